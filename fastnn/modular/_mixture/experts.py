"""Experts, and the distributions whose parameters they output. Examples run along the last axis."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from fastnn._base.types import Array
from fastnn._estimator.weights import Weights
from fastnn._kernels.ops import Cost
from fastnn.modular._members import HIDDEN
from fastnn.modular._mixture import linear
from fastnn.modular._rows import Rows
from fastnn.modular._training_set import TrainingSet

NEGLIGIBLE = 1e-3  # at full pace, a row of less responsibility is left out of an expert's step

# Each variance sees this fraction of a row whose squared error is the whole target's variance.
# That bounds it below, and an expert with no rows falls back on the target's.
PRIOR_ROWS = 0.003


class MixtureData(NamedTuple):
    design: Array
    y: Array
    """Class numbers of shape (n,), or z-scored targets of shape (n_outputs, n)."""
    weights: Array

    def at(self, rows: Array) -> MixtureData:
        return MixtureData(self.design.take(rows, -1), self.y.take(rows, -1), self.weights[rows])

    def sample(self, size: int, rng: np.random.Generator) -> MixtureData:
        """So many draws by weight, which together weigh as much as all the rows."""
        total = self.weights.sum()
        draws = rng.choice(len(self.weights), size, p=self.weights / total)
        rows, counts = np.unique(draws, return_counts=True)
        return self.at(rows)._replace(weights=counts * (total / size))


class Expert(NamedTuple):
    layers: list[Array]
    """Each is (outputs, inputs + 1). A linear expert has one."""
    activation: str
    variances: Array
    """One for each output of a Gaussian expert, and none for the others."""

    def outputs(self, design: Array) -> Array:
        """Means, or logits."""
        for W in self.layers[:-1]:
            design = linear.with_ones(HIDDEN[self.activation](W @ design))
        return self.layers[-1] @ design

    def penalty(self, alpha: float) -> float:
        prior = PRIOR_ROWS * np.sum(np.log(self.variances) + 1 / self.variances - 1) / 2
        return float(prior) + sum(linear.penalty(W, alpha) for W in self.layers)


class ExpertTask(NamedTuple):
    """An expert's part in an M-step."""

    expert: Expert
    counts: Array
    """Its responsibility for each row, times the row's weight."""
    pace: float
    """At most 1, and lower after a rejected step. The next is then shorter, and sees more rows."""
    seed: tuple[int, ...]
    """It owes nothing to the other starts, which may be in other processes."""

    def rows_that_matter(self, data: MixtureData) -> Array:
        return np.flatnonzero(self.counts > NEGLIGIBLE * self.pace**4 * data.weights)


@dataclass(frozen=True)
class Gaussian:
    """Independent outputs, each with a variance of its own."""

    n_outputs: int

    @property
    def n_variances(self) -> int:
        return self.n_outputs

    @property
    def n_free_outputs(self) -> int:
        return self.n_outputs

    def log_density(self, expert: Expert, design: Array, y: Array) -> Array:
        squares, variances = np.square(expert.outputs(design) - y), expert.variances
        return (-0.5 / variances) @ squares - np.log(2 * np.pi * variances).sum() / 2

    def mean(self, outputs: Array) -> Array:
        return outputs

    def curvature(self, expert: Expert, design: Array) -> tuple[Array, Array]:
        """That of each row's loss in a usual output, and how many times flatter each output is."""
        usual = np.mean(1 / expert.variances)
        return np.full(design.shape[1], usual), usual * expert.variances

    def linear_step(self, task: ExpertTask, data: MixtureData, alpha: float) -> Array:
        alphas = alpha * task.expert.variances
        return linear.ridge_regression(data.design, data.y, task.counts, alphas)

    def with_best_variances(self, expert: Expert, data: MixtureData, counts: Array) -> Expert:
        squares = np.square(data.y - expert.outputs(data.design)) @ counts
        return expert._replace(variances=(squares + PRIOR_ROWS) / (counts.sum() + PRIOR_ROWS))

    def training_set(self, table: Rows, rows: Array, y: Array, counts: Array) -> TrainingSet:
        return TrainingSet(
            table, rows, Cost.SQUARED_ERROR, np.ascontiguousarray(y.T), Weights.of(counts)
        )


@dataclass(frozen=True)
class Categorical:
    """Bernoulli for two classes, and multinomial for more."""

    n_classes: int
    n_variances = 0

    @property
    def n_outputs(self) -> int:
        return linear.n_logits(self.n_classes)

    @property
    def n_free_outputs(self) -> int:
        return self.n_classes - 1

    def log_density(self, expert: Expert, design: Array, y: Array) -> Array:
        return linear.log_softmax(expert.outputs(design))[y, np.arange(len(y))]

    def mean(self, outputs: Array) -> Array:
        return linear.normalise(linear.all_logits(outputs))[0]

    def curvature(self, expert: Expert, design: Array) -> tuple[Array, Array]:
        chances = self.mean(expert.outputs(design))
        return np.mean(chances * (1 - chances), axis=0), np.ones(self.n_outputs)

    def linear_step(self, task: ExpertTask, data: MixtureData, alpha: float) -> Array:
        rows = task.rows_that_matter(data)
        by_class = np.zeros((self.n_classes, len(rows)))
        by_class[data.y[rows], np.arange(len(rows))] = task.counts[rows]
        problem = linear.SoftmaxProblem(data.design.take(rows, axis=1), by_class, alpha)
        return problem.improve(task.expert.layers[0])

    def with_best_variances(self, expert: Expert, data: MixtureData, counts: Array) -> Expert:
        return expert

    def training_set(self, table: Rows, rows: Array, y: Array, counts: Array) -> TrainingSet:
        codes = y[:, None].astype(np.float64)
        if self.n_classes == 2:
            return TrainingSet(table, rows, Cost.CROSS_ENTROPY, codes, Weights.of(counts))
        return TrainingSet(
            table, rows, Cost.SOFTMAX, codes, Weights.of(counts), np.arange(self.n_classes)
        )


Family: TypeAlias = Gaussian | Categorical
