"""The log-likelihood of a mixture of linear experts, and its gradient (Chen, section 28.5).

Each row's responsibilities weigh the errors of the experts, and are the targets of the gates.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise, starmap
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


class GateTree(NamedTuple):
    """The nodes that have a choice, level by level, and their branches in the same order."""

    sizes: list[int]
    """Each node's number of logits."""
    paths: Array
    """For each expert, the branches that lead to it."""

    @classmethod
    def of(cls, levels: Sequence[Array]) -> GateTree:
        """From weights of shape (nodes, logits, inputs + 1)."""
        sizes, paths, first = [], np.empty((1, 0), np.intp), 0
        for n_nodes, size, _ in (level.shape for level in levels if level.size):
            paths = paths.repeat(max(size, 2), axis=0)
            paths = np.column_stack([paths, first + np.arange(len(paths))])
            sizes += [size] * n_nodes
            first += len(paths)
        return cls(sizes, paths)

    def shares(self, logits: Buffer) -> Buffer:
        """For each expert, the product of the choices that lead to it."""
        step, columns, factors, n_nodes = logits.step, _columns(self.sizes), [], 1
        for level in self.paths.T.tolist():
            own = columns[level[0] : level[-1] + 1]
            if len(own) == 2 * n_nodes:  # a sigmoid is quicker than a softmax of two
                signs = step.constant(np.array([1.0 if columns[b] else -1.0 for b in level]))
                each = regroup(logits, [columns[b] or columns[b + 1] for b in level])
                factors += [step.multiply_add(each, signs, function=Function.SIGMOID)]
            else:
                factors += [spread(choices_of(regroup(logits, own), n_nodes), len(level))]
            n_nodes = len(own)
        return math.prod(factors[1:], start=factors[0])

    def excess(self, choices: Buffer, counts: Buffer, weights: Buffer) -> Buffer:
        """At each logit, what its gate sends down that branch beyond the experts' counts."""
        below = [np.flatnonzero((self.paths == b).any(axis=1)) for b in range(choices.columns)]
        taken, arriving = regroup(counts, below), weights
        if len(self.sizes) > 1:
            arriving = regroup(taken, [own for own in _branches(self.sizes) for _ in own])
        return _at_logits(apply(Function.EXP, choices) * arriving - taken, self.sizes)


@dataclass(frozen=True)
class LinearMixture:
    tree: GateTree
    gates: Weights
    """A row for each logit of the tree."""
    experts: Weights
    """A row for each output of each expert."""
    log_variances: Weights | None
    """One row with a value for each of those, or None for classes."""
    targets: Source
    row_weights: Source

    def __call__(self, step: Step, x: Buffer) -> None:
        y, weights = step.batch(self.targets), step.batch(self.row_weights)
        x.sparse = y.sparse = weights.sparse = False
        outputs = self.experts.times(x)
        if self.log_variances:
            log_variances = step.constant(self.log_variances.values)
            logs, errors, halves = gaussian(outputs, y, log_variances)
        else:
            logs, errors = self._categorical(outputs, y)
        choices = log_choices(self.gates.times(x), self.tree.sizes) if self.tree.sizes else None
        logs = regroup(choices, self.tree.paths, logs) if choices else logs
        total = step.cumulant(logs, Family.ONE_OF)
        step.count(total, weights, scale=-1)
        counts = step.multiply_add(total, z=logs, scale=-1, function=Function.EXP) * weights

        each = spread(counts, errors.columns)
        self.experts.gather(Term(errors * each, x))
        if self.log_variances:
            self.log_variances.gather(step.mean((halves + 0.5) * each))
        if choices:
            self.gates.gather(Term(self.tree.excess(choices, counts, weights), x))

    def _categorical(self, logits: Buffer, y: Buffer) -> tuple[Buffer, Buffer]:
        """Log probabilities of the true class, and their negated slopes in the logits."""
        count = len(self.tree.paths)
        chances = choices_of(logits, count)
        is_true = indicators(y, chances.columns, count)
        logs = log(sums(chances * is_true, count))
        return logs, _at_logits(chances - is_true, [logits.columns // count] * count)


def gaps_to(means: Buffer, y: Buffer) -> Buffer:
    """Each expert's means, less y."""
    return regroup(y, np.arange(means.columns)[:, None] % y.columns, means, sign=-1)


def gaussian(means: Buffer, y: Buffer, log_variances: Buffer) -> tuple[Buffer, Buffer, Buffer]:
    """Log densities less their constant, their negated slopes in the means, and the exponents."""
    gaps = gaps_to(means, y)
    errors = gaps * apply(Function.EXP, -log_variances)
    halves = -0.5 * gaps * errors
    return sums(halves + -0.5 * log_variances, means.columns // y.columns), errors, halves


def indicators(y: Buffer, width: int, n_experts: int) -> Buffer:
    """For each class of each expert, whether it is the true one."""
    return clip(1 - apply(Function.ABS, y - np.arange(width) % (width // n_experts)), 0)


def choices_of(logits: Buffer, n_nodes: int) -> Buffer:
    """The probability of each branch, for nodes of one size."""
    logits = regroup(logits, _columns([logits.columns // n_nodes] * n_nodes))
    return softmax(logits, logits.columns // n_nodes)


def log_choices(logits: Buffer, sizes: Sequence[int]) -> Buffer:
    """Their logarithms, which do not underflow, for nodes with these numbers of logits."""
    logits, nodes = regroup(logits, _columns(sizes)), _branches(sizes)
    if len(nodes) == 1:
        totals = logits.step.cumulant(logits, Family.ONE_OF)
    else:
        totals = reduce(logits, Reduction.LOG_SUM_EXP, nodes)
    return regroup(totals, [[i] for i, own in enumerate(nodes) for _ in own], logits, sign=-1)


def _branches(sizes: Sequence[int]) -> list[range]:
    """Those of each node. A choice between two has one logit, that of the second."""
    return [*starmap(range, pairwise(accumulate((max(size, 2) for size in sizes), initial=0)))]


def _with_logits(sizes: Sequence[int]) -> list[int]:
    return [b for size, own in zip(sizes, _branches(sizes), strict=True) for b in own[-size:]]


def _columns(sizes: Sequence[int]) -> list[list[int]]:
    """For each branch, its logit or none."""
    columns = {branch: [i] for i, branch in enumerate(_with_logits(sizes))}
    return [columns.get(branch, []) for branch in range(max(columns) + 1)]


def _at_logits(errors: Buffer, sizes: Sequence[int]) -> Buffer:
    return regroup(errors, [[branch] for branch in _with_logits(sizes)])


def sums(x: Buffer, n_groups: int) -> Buffer:
    return regroup(x, np.arange(x.columns).reshape(n_groups, -1))


def spread(x: Buffer, width: int) -> Buffer:
    """Each column as often as fills that width."""
    return x if x.columns == 1 else regroup(x, np.arange(width)[:, None] // (width // x.columns))


def regroup(x: Buffer, groups: Any, addend: Buffer | None = None, sign: int = 1) -> Buffer:
    """The sum of each group of columns. With an `addend`, that plus `sign` times the sum."""
    groups = groups.tolist() if isinstance(groups, np.ndarray) else [*map(list, groups)]
    is_same, is_small = (
        groups == [[i] for i in range(x.columns)],
        x.columns * len(groups) <= MOST_PRODUCT,
    )
    if is_small and (addend or not is_same):
        matrix = np.zeros((x.columns, len(groups)))
        matrix[[*chain(*groups)], [i for i, group in enumerate(groups) for _ in group]] = sign
        return x.step.forward(x, Layer(x.step.constant(matrix), addend, exact=True))
    totals = x if is_same else reduce(x, Reduction.SUM, groups)
    return x.step.multiply_add(totals, z=addend, scale=sign) if addend else totals
