"""A step in which the rows count unequally, whatever its rule."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from fastnn._base.types import Array
from fastnn._engine.columns import apply
from fastnn._engine.step import Optimizer, Step
from fastnn._kernels import ops
from fastnn._kernels.ops import Buffer, Cost, Function, Program, Source, Term


class WeightedStep(Step):
    """Each loss and each mean over the batch is weighted, by a column with a mean of 1."""

    def __init__(self, dtype: Any, batch_rows: int, optimizer: Optimizer, weights: Array) -> None:
        super().__init__(dtype, batch_rows, optimizer)
        self._weighed: dict[Buffer, Buffer] = {}
        self._weights = self.batch(Source(weights))
        self._is_recorded = False

    def program(self) -> Program:
        self._is_recorded = True  # the optimiser's terms have their weights already
        return super().program()

    def record(self, operation: ops.Operation) -> None:
        super().record(operation)
        for buffer in operation.written():
            self._weighed.pop(buffer, None)
        if isinstance(operation, ops.Lasso):  # which has counted each row's penalty once
            sizes = apply(Function.ABS, operation.output)
            super().loss(Cost.ITSELF, sizes, sizes, self._weights - 1, operation.alpha, False)

    def loss(
        self,
        cost: Cost,
        prediction: Buffer,
        target: Buffer,
        row_weights: Buffer | None = None,
        scale: float = 1.0,
        gradient: bool = True,
        level: float = 0.0,
    ) -> Buffer:
        assert row_weights is None
        super().loss(cost, prediction, target, self._weights, scale, False, level)
        return (
            super().loss(cost, prediction, target, None, 0, True, level) if gradient else prediction
        )

    def total(self, *terms: Term, into: Buffer | None = None, keep: float = 0.0) -> Buffer:
        return super().total(*map(self._weigh, terms), into=into, keep=keep)

    def descend(self, parameter: Buffer, *terms: Term, **rows: Buffer | None) -> None:
        super().descend(parameter, *map(self._weigh, terms), **rows)

    def _weigh(self, term: Term) -> Term:
        if self._is_recorded or not term.left.per_example:
            return term
        factor = term.right if term.left.sparse else term.left  # so that zeros are still skipped
        if factor not in self._weighed:
            self._weighed[factor] = self.multiply_add(factor, self._weights)
        own = self._weighed[factor]
        return replace(term, right=own) if term.left.sparse else replace(term, left=own)
