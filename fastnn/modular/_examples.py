"""The labelled rows of a modular model's fit."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastnn._base.tables import stack_tables
from fastnn._base.types import Array, Table
from fastnn._engine.feed import Scaler
from fastnn._estimator.weights import Weights
from fastnn._kernels.ops import Cost
from fastnn.modular._rows import Rows
from fastnn.modular._training_set import TrainingSet


class ScaledExamples(NamedTuple):
    """The rows whose weight matters."""

    X: Rows
    y: Array
    """Labels as given, or z-scored targets of shape (n, n_outputs)."""
    weights: Weights | None
    is_kept: Array
    """For each row that was given, whether it is here."""
    table: Table
    """All that were given, as they were read."""
    scaler: Scaler
    validation: ScaledExamples | None = None
    columns: Any = None
    """The statistics that `scaler` was fitted to."""

    def training_set(self, rows: Array | None = None, held: Array | None = None) -> TrainingSet:
        """Of these rows, and those of the validation; by default, all."""
        own = self._training_set(rows, None)
        if self.validation is None:
            return own
        return own.validated_on(self.validation._training_set(held, own.classes))

    def _training_set(self, rows: Array | None, classes: Array | None) -> TrainingSet:
        rows = np.arange(len(self.X)) if rows is None else rows
        if self.y.ndim == 1:
            return TrainingSet.of_classes(self.X, rows, self.y, self.weights, classes)
        return TrainingSet(self.X, rows, Cost.SQUARED_ERROR, self.y, self.weights)

    def under(self, scaler: Scaler) -> ScaledExamples:
        """The same rows, through another map."""
        X = Rows.read(self.table, np.flatnonzero(self.is_kept), scaler)
        held = self.validation.under(scaler) if self.validation else None
        return self._replace(X=X, scaler=scaler, validation=held)

    def view(self, columns: Array) -> ScaledExamples:
        held = self.validation.view(columns) if self.validation else None
        return self._replace(X=self.X.view(columns), validation=held)

    def excerpt(self, rows: Array) -> ScaledExamples:
        weights = self.weights.at(rows) if self.weights else None
        return self._replace(X=self.X.excerpt(rows), y=self.y[rows], weights=weights)

    def followed_by(self, other: ScaledExamples) -> ScaledExamples:
        """Each side's weights count against their own mean."""
        sides, weights = (self, other), None
        if self.weights or other.weights:
            own = [
                side.weights.relative if side.weights else np.ones(len(side.y)) for side in sides
            ]
            weights = Weights.of(np.concatenate([w / w.mean() for w in own]))
        y, is_kept = np.concatenate([self.y, other.y]), np.r_[self.is_kept, other.is_kept]
        table = stack_tables([self.table, other.table])
        X = Rows.read(table, np.flatnonzero(is_kept), self.scaler)
        return ScaledExamples(X, y, weights, is_kept, table, self.scaler, None, self.columns)
