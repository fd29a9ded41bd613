"""The log-likelihood of a mixture of linear experts, and its gradient (Chen, section 28.5).

Each row's responsibilities weigh the errors of the experts, and are the targets of the gates.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.columns import apply, clip, log, reduce, softmax, take
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Buffer, Family, Function, Reduction, Source, Term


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
            logs, errors, slopes = self._gaussian(outputs, y, self.log_variances)
        else:
            logs, errors = self._categorical(outputs, y)
        for level in choices:
            logs = logs + spread(level, self.n_experts)
        total = step.cumulant(logs, Family.ONE_OF)
        step.count(total, weights, scale=-1)
        counts = step.multiply_add(total, z=logs, scale=-1, function=Function.EXP) * weights

        each = spread(counts, errors.columns)
        self.experts.gather(Term(errors * each, x))
        if self.log_variances:
            self.log_variances.gather(step.mean(slopes * each))
        for (n_nodes, gate), level in zip(self.gates, choices, strict=True):
            arriving = weights if n_nodes == 1 else spread(_sums(counts, n_nodes), level.columns)
            excess = apply(Function.EXP, level) * arriving - _sums(counts, level.columns)
            gate.gather(Term(_at_logits(excess, len(gate.values)), x))

    def _gaussian(self, means: Buffer, y: Buffer, log_variances: Weights) -> tuple[Buffer, ...]:
        """Log densities less their constant, and their negated slopes in means and variances."""
        logs = means.step.constant(log_variances.values)
        tiled = y if y.columns == 1 else take(y, np.arange(means.columns) % y.columns)
        gaps = means - tiled
        errors = gaps * apply(Function.EXP, -logs)
        halves = -0.5 * gaps * errors
        return _sums(halves + -0.5 * logs, self.n_experts), errors, halves + 0.5

    def _categorical(self, logits: Buffer, y: Buffer) -> tuple[Buffer, Buffer]:
        """Log probabilities of the true class, and their negated slopes in the logits."""
        every = with_zeros(logits, self.n_experts)
        n_classes = every.columns // self.n_experts
        chances = softmax(every, n_classes)
        is_true = clip(1 - apply(Function.ABS, y - np.arange(every.columns) % n_classes), 0)
        logs = log(_sums(chances * is_true, self.n_experts))
        return logs, _at_logits(chances - is_true, logits.columns)


def log_choices(logits: Buffer, n_nodes: int) -> Buffer:
    logits = with_zeros(logits, n_nodes)
    if n_nodes == 1:
        return logits - logits.step.cumulant(logits, Family.ONE_OF)
    totals = reduce(logits, Reduction.LOG_SUM_EXP, np.arange(logits.columns).reshape(n_nodes, -1))
    return logits - spread(totals, logits.columns)


def with_zeros(logits: Buffer, n_choices: int) -> Buffer:
    """A choice between two has one logit, that of the second."""
    if logits.columns > n_choices:
        return logits
    return take(logits, np.c_[np.full(n_choices, -1), np.arange(n_choices)])


def _at_logits(errors: Buffer, n_logits: int) -> Buffer:
    """Without the columns that `with_zeros` added."""
    return errors if errors.columns == n_logits else take(errors, range(1, errors.columns, 2))


def _sums(x: Buffer, n_groups: int) -> Buffer:
    if x.columns == n_groups:
        return x
    return reduce(x, Reduction.SUM, np.arange(x.columns).reshape(n_groups, -1))


def spread(x: Buffer, width: int) -> Buffer:
    """Each column as often as fills that width."""
    if x.columns in (1, width):
        return x
    return take(x, np.arange(x.columns).repeat(width // x.columns))
