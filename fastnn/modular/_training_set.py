"""What one member of a modular network is to learn."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from sklearn.dummy import DummyClassifier

from fastnn._base.types import Array
from fastnn._engine.feed import Feed
from fastnn._estimator.labels import distinct_labels, encode_labels
from fastnn._estimator.penalty import Problem
from fastnn._estimator.weights import Weights, usual_share
from fastnn._kernels.ops import Cost, Source
from fastnn._rules.network import Targets
from fastnn.modular._foreign import fit_weighted
from fastnn.modular._rows import Rows


class TrainingSet(NamedTuple):
    """Some rows of a table that many share, and a target and a weight for every row of it."""

    table: Rows
    rows: Array
    cost: Cost
    values: Array
    """Real targets, zeros and ones, or under softmax a column of places in `classes`."""
    weights: Weights | None = None
    classes: Array | None = None
    validation: TrainingSet | None = None
    """The user's own held-out rows, if any."""

    @classmethod
    def of_classes(
        cls, table: Rows, rows: Array, labels: Array, weights: Weights | None, classes: Any = None
    ) -> TrainingSet:
        """Of the rows in these classes; by default, those that the rows have."""
        if classes is None:
            classes = distinct_labels(labels[rows])
        else:
            rows = rows[np.isin(labels[rows], classes)]
        codes = np.zeros((len(table), 1), np.float32)
        codes[rows, 0] = encode_labels(labels[rows], classes)
        return cls(table, rows, Cost.SOFTMAX, codes, weights, classes)

    def validated_on(self, held: TrainingSet) -> TrainingSet:
        return self._replace(validation=held if len(held.rows) else None)

    @property
    def problem(self) -> Problem:
        held = self.validation.problem if self.validation else None
        return Problem(self.feed, self.targets, self.n_outputs, held)

    def at_rows(self, rows: Array) -> TrainingSet:
        return self._replace(rows=rows)

    @property
    def feed(self) -> Feed:
        return self.table.feed(self.rows)

    @property
    def n_outputs(self) -> int:
        return self.values.shape[1] if self.classes is None else len(self.classes)

    @property
    def strata(self) -> Array:
        """For each row of the table, the class that a split should keep in proportion."""
        return self._strata_of(self.values)

    def _strata_of(self, values: Array) -> Array:
        if self.cost == Cost.SQUARED_ERROR:
            return np.zeros(len(values), np.intp)
        return values.argmax(axis=1) if values.shape[1] > 1 else values[:, 0].astype(np.intp)

    @property
    def answers(self) -> Array:
        """What a perfect member would output for each of the rows."""
        if self.classes is None:
            return self.values[self.rows]
        return self.values[self.rows] == np.arange(len(self.classes))

    @property
    def row_weights(self) -> Array:
        return np.ones(len(self.rows)) if self.weights is None else self.weights.relative[self.rows]

    @property
    def usual_share(self) -> float:
        if self.weights is None:
            return 1.0
        return usual_share(self.row_weights, self._strata_of(self.values[self.rows]))

    @property
    def targets(self) -> Targets:
        values = Source(self.table.aligned(self.values))
        if self.weights is None:
            return Targets(self.cost, values)
        weights = self.table.aligned(self.weights.relative)
        unit = np.full(1, 1 / self.row_weights.mean())
        return Targets(self.cost, values, Source(weights[:, None], np.zeros(1), unit))

    def fit_foreign(self, estimator: Any) -> Any:
        """Fit anyone's estimator."""
        weights = self.weights.given[self.rows] if self.weights else None
        return self._fit(estimator, self.table[self.rows], weights)

    def only_answer(self) -> DummyClassifier:
        """For a training set of one class, which needs no more of the rows than their shape."""
        shape = len(self.rows), self.table.shape[1]
        return self._fit(DummyClassifier(), np.broadcast_to(0.0, shape), None)

    def _fit(self, estimator: Any, X: Array, weights: Array | None) -> Any:
        y = self.values[self.rows]
        y = y[:, 0] if y.shape[1] == 1 else y
        y = y if self.classes is None else self.classes[y.astype(np.intp)]
        return fit_weighted(estimator, X, y, weights)
