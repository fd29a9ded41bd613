"""The log-likelihood of a mixture of linear experts, and its gradient (Chen, section 28.5).

Each row's responsibilities weigh the errors of the experts, and are the targets of the gates.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.columns import apply, clip, log, reduce, softmax
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Buffer, Family, Function, Reduction, Source, Term

MOST_PRODUCT = 512  # ones and zeros; up to there a product moves columns faster than `reduce`


class Weights(NamedTuple):
    """An array that a step reads, and the one to which it adds the gradient of its batch's mean."""

    values: Array
    gradient: Array

    def times(self, x: Buffer) -> Buffer:
        return x.step.forward(x, Layer(x.step.constant(self.values), transposed=True))

    def gather(self, term: Term) -> None:
        step = term.left.step
        step.total(term, into=step.state(self.gradient), keep=1)


@dataclass(frozen=True)
class LinearMixture:
    gates: Sequence[tuple[int, Weights]]
    """For each level that has a choice, its number of nodes and a row for each of their logits."""
    experts: Weights
    """A row for each output of each expert."""
    log_variances: Weights | None
    """One row with a value for each of those, or None for classes."""
    n_experts: int
    targets: Source
    row_weights: Source

    def __call__(self, step: Step, x: Buffer) -> None:
        y, weights = step.batch(self.targets), step.batch(self.row_weights)
        x.sparse = y.sparse = weights.sparse = False
        choices = [log_choices(gate.times(x), n_nodes) for n_nodes, gate in self.gates]
        outputs = self.experts.times(x)
        if self.log_variances:
            log_variances = step.constant(self.log_variances.values)
            logs, errors, halves = gaussian(outputs, y, log_variances)
        else:
            logs, errors = self._categorical(outputs, y)
        logs = along_paths(choices, logs)
        total = step.cumulant(logs, Family.ONE_OF)
        step.count(total, weights, scale=-1)
        counts = step.multiply_add(total, z=logs, scale=-1, function=Function.EXP) * weights

        each = spread(counts, errors.columns)
        self.experts.gather(Term(errors * each, x))
        if self.log_variances:
            self.log_variances.gather(step.mean((halves + 0.5) * each))
        for (n_nodes, gate), level in zip(self.gates, choices, strict=True):
            arriving = weights if n_nodes == 1 else spread(sums(counts, n_nodes), level.columns)
            excess = apply(Function.EXP, level) * arriving - sums(counts, level.columns)
            gate.gather(Term(_at_logits(excess, len(gate.values)), x))

    def _categorical(self, logits: Buffer, y: Buffer) -> tuple[Buffer, Buffer]:
        """Log probabilities of the true class, and their negated slopes in the logits."""
        chances = choices_of(logits, self.n_experts)
        is_true = indicators(y, chances.columns, self.n_experts)
        logs = log(sums(chances * is_true, self.n_experts))
        return logs, _at_logits(chances - is_true, logits.columns)


def gaussian(means: Buffer, y: Buffer, log_variances: Buffer) -> tuple[Buffer, Buffer, Buffer]:
    """Log densities less their constant, their negated slopes in the means, and the exponents."""
    gaps = regroup(y, np.arange(means.columns)[:, None] % y.columns, -1, means)
    errors = gaps * apply(Function.EXP, -log_variances)
    halves = -0.5 * gaps * errors
    return sums(halves + -0.5 * log_variances, means.columns // y.columns), errors, halves


def indicators(y: Buffer, width: int, n_experts: int) -> Buffer:
    """For each class of each expert, whether it is the true one."""
    return clip(1 - apply(Function.ABS, y - np.arange(width) % (width // n_experts)), 0)


def along_paths(choices: Sequence[Buffer], logs: Buffer) -> Buffer:
    """Each expert's `logs`, plus those of the choices that lead to it."""
    for level in choices:
        logs = regroup(level, _repeats(level, logs.columns), 1, logs)
    return logs


def choices_of(logits: Buffer, n_nodes: int) -> Buffer:
    logits = _with_zeros(logits, n_nodes)
    return softmax(logits, logits.columns // n_nodes)


def log_choices(logits: Buffer, n_nodes: int) -> Buffer:
    """The logarithms of those, which do not underflow."""
    logits = _with_zeros(logits, n_nodes)
    if n_nodes == 1:
        totals = logits.step.cumulant(logits, Family.ONE_OF)
    else:
        totals = reduce(logits, Reduction.LOG_SUM_EXP, _runs(logits, n_nodes))
    return regroup(totals, _repeats(totals, logits.columns), -1, logits)


def _with_zeros(logits: Buffer, n_choices: int) -> Buffer:
    """A choice between two has one logit, that of the second."""
    if logits.columns > n_choices:
        return logits
    return regroup(logits, [own for i in range(n_choices) for own in ([], [i])])


def _at_logits(errors: Buffer, n_logits: int) -> Buffer:
    """Without the columns that `_with_zeros` added."""
    return errors if errors.columns == n_logits else regroup(errors, _runs(errors, n_logits)[:, 1:])


def sums(x: Buffer, n_groups: int) -> Buffer:
    return x if x.columns == n_groups else regroup(x, _runs(x, n_groups))


def spread(x: Buffer, width: int) -> Buffer:
    """Each column as often as fills that width."""
    return x if x.columns in (1, width) else regroup(x, _repeats(x, width))


def _runs(x: Buffer, count: int) -> Array:
    return np.arange(x.columns).reshape(count, -1)


def _repeats(x: Buffer, width: int) -> Array:
    return np.arange(x.columns).repeat(width // x.columns)[:, None]


def regroup(x: Buffer, groups: Any, sign: int = 1, addend: Buffer | None = None) -> Buffer:
    """The sum of each group of columns. With an `addend`, that plus `sign` times the sum."""
    if x.columns * len(groups) > MOST_PRODUCT:
        totals = reduce(x, Reduction.SUM, groups)
        return x.step.multiply_add(totals, z=addend, scale=sign) if addend else totals
    matrix = np.zeros((x.columns, len(groups)))
    for column, group in enumerate(groups):
        matrix[group, column] = sign
    return x.step.forward(x, Layer(x.step.constant(matrix), addend, exact=True))
