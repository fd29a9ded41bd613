"""The penalised likelihood of linear experts and their gates, as a function of one vector."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed
from fastnn._kernels.contract import Job
from fastnn._kernels.ops import Source
from fastnn._rules.experts import GateTree, LinearMixture, Weights
from fastnn.modular._mixture import linear
from fastnn.modular._mixture.experts import PRIOR_ROWS, Expert, Family, MixtureData
from fastnn.modular._mixture.gate import SoftmaxGate

BATCH_ELEMENTS, FEWEST_BATCH_ROWS, MOST_BATCH_ROWS = 2**14, 64, 128
ELEMENTS_FOR_A_TEAM = 2**16  # with fewer, barriers cost more than a thread gives
# The curvature is taken from so many rows for each input of each expert, and at least so many.
ROWS_PER_INPUT, FEWEST_ROWS = 5, 500
GATE_STIFFNESS = 0.3  # the responsibilities follow the gates, which makes those softer than in EM


@dataclass(frozen=True)
class Metric:
    """The inverse of the curvature that EM's M-step sees, without its blocks between logits."""

    gates: Array
    experts: Array
    """A matrix for each logit of the gates, and for each expert."""
    outputs: Array
    """A factor for each output of each expert."""
    variances: Array

    def __call__(self, vector: Array) -> Array:
        (n_gates, width, _), end = self.gates.shape, len(vector) - len(self.variances)
        rows = vector[:end].reshape(-1, width)
        gates = rows[:n_gates, None] @ self.gates
        experts = rows[n_gates:].reshape(len(self.experts), -1, width) @ self.experts * self.outputs
        return np.concatenate([gates.ravel(), experts.ravel(), vector[end:] * self.variances])


class Objective:
    """Gives the negated objective and its gradient.

    The vector has each level of gates, the experts, and the logarithms of their variances.
    """

    def __init__(
        self,
        engine: Engine,
        family: Family,
        data: MixtureData,
        branching: Sequence[int],
        alphas: tuple[float, Array],
    ) -> None:
        self._engine, self._family, self._alphas = engine, family, alphas
        (width, n_rows), n_experts = data.design.shape, math.prod(branching)
        self._shapes = [level.shape for level in SoftmaxGate.even(branching, width).levels]
        self._shapes += [(n_experts, family.n_outputs, width), (n_experts, family.n_variances)]
        self._ends = [*pairwise(accumulate(map(math.prod, self._shapes), initial=0))]
        self._vector, self._gradient, self._ridge = np.zeros((3, self._ends[-1][1]))
        *levels, experts, _ = self._parts(self._ridge)
        experts[:] = linear.ridge(alphas[0], width)
        for level in levels:
            level[:] = linear.ridge(alphas[1], width)
        self._constant = family.n_variances * data.weights.sum() * math.log(2 * math.pi) / 2

        feed, widest = Feed.of(data.design.T), max(width, n_experts * family.n_outputs)
        size = min(max(BATCH_ELEMENTS // widest, FEWEST_BATCH_ROWS), MOST_BATCH_ROWS)
        batches = feed.batches(size)
        # A step gives the mean over its rows, so each row's weight is multiplied by their number.
        sizes = np.diff([*map(batches.position, range(batches.per_epoch + 1))])
        rule = self._rule(data, data.weights * sizes.repeat(sizes))
        machine = engine.backend.assemble(engine.record(feed, rule, batches.largest))
        self._job, self._shares = Job(machine, batches, 0, *np.zeros((2, len(sizes)))), 1 / sizes

        self._n_threads = engine.n_threads if n_rows * widest > ELEMENTS_FOR_A_TEAM else 1

        enough = max(ROWS_PER_INPUT * width * n_experts, FEWEST_ROWS)
        self._sample = data if n_rows <= enough else data.sample(enough, np.random.default_rng(0))

    def _rule(self, data: MixtureData, row_weights: Array) -> LinearMixture:
        both, width = (self._vector, self._gradient), len(data.design)
        first, end = self._ends[-2]  # of the experts
        return LinearMixture(
            GateTree.of(self._parts(self._vector)[:-2]),
            Weights(*(own[:first].reshape(-1, width) for own in both)),
            Weights(*(own[first:end].reshape(-1, width) for own in both)),
            Weights(*(own[end:] for own in both)) if self._family.n_variances else None,
            Source(np.asarray(data.y, np.float64).reshape(-1, len(row_weights)).T),
            Source(row_weights[:, None]),
        )

    def __call__(self, vector: Array) -> tuple[float, Array]:
        self._vector[:], self._gradient[:] = vector, 0
        self._job.machine.load()
        self._engine.backend.run([self._job], self._n_threads)
        self._job.machine.store()
        pull = self._ridge * vector
        loss = self._job.losses @ self._shares + self._constant + pull @ vector / 2
        if len(logs := vector[self._ends[-1][0] :]):
            excess = np.expm1(-logs)
            loss += PRIOR_ROWS / 2 * (logs + excess).sum()
            pull[-len(logs) :] = -PRIOR_ROWS / 2 * excess
        return float(loss), self._gradient + pull

    def metric(self, gate: SoftmaxGate, experts: Sequence[Expert]) -> Metric:
        (design, _, weights), family = self._sample, self._family
        counts = gate.posterior(family, experts, self._sample) * weights
        shares = np.exp(gate.log_weights(design))
        by_logit = [np.empty((0, len(weights)))]
        for level in gate.levels:
            branches = level.shape[1] + (level.shape[1] < 3)
            children = shares.reshape(len(level), branches, -1, len(weights)).sum(axis=2)
            bends = children * (1 - children / children.sum(axis=1, keepdims=True).clip(1e-300))
            by_logit.append(bends[:, branches - level.shape[1] :].reshape(-1, len(weights)))
        bends, factors = zip(*(family.curvature(e, design) for e in experts), strict=True)
        gate_weights = GATE_STIFFNESS * weights * np.concatenate(by_logit)
        return Metric(
            linear.inverse_curvatures(design, gate_weights, self._alphas[1]),
            linear.inverse_curvatures(design, counts * np.array(bends), self._alphas[0]),
            np.array(factors)[..., None],
            (2 / (counts.sum(axis=1) + PRIOR_ROWS)).repeat(family.n_variances),
        )

    def pack(self, gate: SoftmaxGate, experts: Sequence[Expert]) -> Array:
        layers, variances = [e.layers[0] for e in experts], [e.variances for e in experts]
        return np.concatenate([*gate.levels, np.array(layers), np.log(variances)], axis=None)

    def unpack(self, vector: Array) -> tuple[SoftmaxGate, list[Expert]]:
        *levels, layers, logs = self._parts(vector)
        pairs = zip(layers, np.exp(logs), strict=True)
        return SoftmaxGate(levels), [Expert([W], "relu", variances) for W, variances in pairs]

    def _parts(self, vector: Array) -> list[Array]:
        pairs = zip(self._ends, self._shapes, strict=True)
        return [vector[first:end].reshape(shape) for (first, end), shape in pairs]
