"""What the combiners share: reading outputs and answers, and giving back probabilities."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_array, check_is_fitted

from fastnn._base.pools import one_thread
from fastnn._base.types import Array
from fastnn._engine.columns import across, apply, clip, reduce, share
from fastnn._engine.feed import Feed
from fastnn._engine.forward import Forward
from fastnn._estimator import fields as f
from fastnn._estimator.base import Estimator
from fastnn._estimator.declarations import declared, fitted
from fastnn._estimator.fields import need
from fastnn._estimator.kept import Question, kept_prediction
from fastnn._estimator.labels import encode_labels, read_labels
from fastnn._estimator.validation import read_real_targets, require_targets
from fastnn._estimator.weights import read_weights, require_some_weight
from fastnn._kernels.arrays import all_finite
from fastnn._kernels.ops import Buffer, Function, Reduction, Sharing


class Evidence(NamedTuple):
    """The rows of positive weight that a combiner learns from."""

    outputs: Array
    """Of shape (n, members, columns)."""
    answers: Array
    """What a perfect member would output, of shape (n, columns)."""
    weights: Array
    """Their mean is 1."""
    feed: Feed | None
    """Their inputs, for a combiner that reads those."""

    @property
    def errors(self) -> Array:
        return self.outputs - self.answers[:, None]

    @property
    def squared_errors(self) -> Array:
        return np.square(self.errors).sum(axis=2)


def safe_log(values: Array) -> Array:
    """Zero counts as the least positive number, so that sums of logs can still be compared."""
    return np.log(np.maximum(values, np.finfo(np.float64).tiny))


class Outputs(NamedTuple):
    """The members' outputs within a step, side by side."""

    values: Buffer
    n_members: int

    @property
    def width(self) -> int:
        return self.values.columns // self.n_members

    def reduce(self, reduction: Reduction, values: Buffer | None = None) -> Buffer:
        """Over the members, for each column of these outputs or of values in their shape."""
        return reduce(values or self.values, reduction, across(self.n_members, self.width))

    def for_each_column(self, per_member: Array) -> Array:
        return per_member.repeat(self.width)

    def votes(self) -> Buffer:
        return share(self.values, Sharing.WINNER, self.width * np.arange(self.n_members + 1))

    def probabilities(self, support: Buffer) -> Buffer:
        """In proportion to the positive support. Where every class is ruled out, the mean."""
        support = clip(support, 0)
        is_undecided = apply(Function.STEP, -reduce(support, Reduction.MAX))
        return share(is_undecided * self.reduce(Reduction.SUM) + support, Sharing.PROPORTION)


@f.described("tuple")
def _outputs_shape(value: Any, sizes: f.Sizes) -> None:
    need(type(value) is tuple and len(value) in (1, 2), "must be a tuple of one or two sizes")
    for axis, length in zip(("members", "columns"), value, strict=False):
        f.size(axis)(length, sizes)


@f.described("ndarray")
def _classes(value: Any, sizes: f.Sizes) -> None:
    need("columns" in sizes, "needs outputs with a column for each class")
    f.labels("columns", ordered=False)(value, sizes)


@declared
class Combiner(Estimator):
    """The base of the combiners. A subclass gives `_combine`, and `_learn` if it learns."""

    outputs_shape_ = fitted(_outputs_shape, "That of one row of the outputs.")
    classes_ = fitted(f.maybe(_classes), "The class of each column, or None in regression.")
    _is_abstract = True

    learns: ClassVar[bool] = True
    """Whether it must be fitted, on outputs for rows that the members were not trained on."""
    regresses: ClassVar[bool] = False
    """Whether it applies to real predictions as well as to probabilities."""
    reads_inputs: ClassVar[bool] = False
    """Whether it needs `X`."""

    def _learn(self, evidence: Evidence) -> None:
        pass

    def _combine(self, outputs: Outputs, classifies: bool) -> Buffer:
        """Probabilities, or predictions."""
        raise NotImplementedError

    def _record(self, forward: Forward, feed: Feed, outputs: Buffer) -> Buffer:
        """Within an ensemble, for its members' outputs side by side and the rows that they saw."""
        return self._combine(Outputs(outputs, self.outputs_shape_[0]), self.classes_ is not None)

    def fit(
        self, outputs: Any, y: Any, X: Any = None, sample_weight: Any = None, *, classes: Any = None
    ) -> Self:
        """Learn from the members' outputs for rows that they were not trained on.

        Parameters
        ----------
        outputs : array of shape (n, n_members, n_columns) or (n, n_members)
            Each member's probabilities or predictions.
        y : array
            Real targets if it has the shape of one member's outputs. Otherwise n labels, and
            the outputs are probabilities.
        X : array of shape (n, n_features), optional
            For soft competition and the associative switch.
        sample_weight : array of shape (n,), optional
            Only the ratios matter.
        classes : array of shape (n_columns,), optional
            The class of each column. By default the sorted labels of `y`.

        Returns
        -------
        self
        """
        with self._fitting(resume=False), one_thread():
            require_targets(self, y)
            given = _read_outputs(outputs)
            self.outputs_shape_ = given.shape[1:]
            answers = self._read_answers(y, classes)
            if len(answers) != len(given):
                raise ValueError(f"y has {len(answers)} rows, but outputs has {len(given)}.")
            table = self._as_table(given, self.classes_ is None)
            feed = self._read_inputs(X, len(given))
            tables = [answers, table.reshape(len(table), -1), *(feed.tables if feed else ())]
            read = read_weights(sample_weight, tables)
            require_some_weight(read)
            weights = read.relative if read else np.ones(len(given))
            kept = weights > 0
            weights = weights[kept] / weights[kept].mean()
            if feed and not kept.all():
                feed = replace(feed, tables=(feed.tables[0][np.flatnonzero(kept)],))
            self._learn(Evidence(table[kept], answers[kept], weights, feed))
        return self

    def combine(self, outputs: Any, X: Any = None) -> Array:
        """Probabilities that sum to 1, or predictions, in the shape of one member's outputs.

        A fixed rule that was not fitted takes three axes for probabilities, two for predictions.

        Parameters
        ----------
        outputs : array of shape (n, n_members, n_columns) or (n, n_members)
        X : array of shape (n, n_features), optional
            For soft competition and the associative switch.

        Returns
        -------
        ndarray of shape (n, n_columns) or (n,)
        """
        given = _read_outputs(outputs)
        if self.learns:
            check_is_fitted(self)
        shape = getattr(self, "outputs_shape_", given.shape[1:])
        is_regression = self.classes_ is None if hasattr(self, "classes_") else given.ndim == 2
        if given.shape[1:] != shape and not (is_regression and (*given.shape[1:], 1) == shape):
            raise ValueError(f"A row of outputs must have shape {shape}, not {given.shape[1:]}.")
        flat = self._as_table(given, is_regression).reshape(len(given), -1)
        merged = self._merge(flat, X, given.shape[1], not is_regression)
        return merged.reshape(given[:, 0].shape)

    def _merge(self, flat: Array, X: Any, n_members: int, classifies: bool) -> Array:
        # An unfitted rule takes any width, and keeps a step for each.
        question = Question("_record_alone", arguments=(flat.shape[1], n_members, classifies))
        return kept_prediction(self, question, flat)(self, flat)

    def _record_alone(
        self, forward: Forward, feed: Feed, width: int, n_members: int, classifies: bool
    ) -> Buffer:
        return self._combine(Outputs(forward.read(feed, np.float64), n_members), classifies)

    def predict(self, outputs: Any, X: Any = None) -> Array:
        """The likeliest class, or the combined prediction.

        Parameters
        ----------
        outputs : array of shape (n, n_members, n_columns) or (n, n_members)
        X : array of shape (n, n_features), optional
            For soft competition and the associative switch.

        Returns
        -------
        ndarray of shape (n,), or for several targets (n, n_columns)
        """
        check_is_fitted(self)
        merged = self.combine(outputs, X)
        return merged if self.classes_ is None else self.classes_[merged.argmax(axis=1)]

    def _read_answers(self, y: Any, classes: Any) -> Array:
        self.classes_ = None
        if np.shape(y)[1:] == self.outputs_shape_[1:]:
            if classes is not None:
                raise ValueError(
                    "classes needs flat labels in y, and outputs of shape (n, n_members, "
                    "n_classes). Give a member's vote as a row of zeros with a single 1."
                )
            return read_real_targets(y)[0].astype(np.float64)
        if np.ndim(y) != 1 or len(self.outputs_shape_) != 2:
            raise ValueError(
                f"y must be flat labels or have the shape of a member's outputs, not {np.shape(y)}."
            )
        labels, n_columns = read_labels(y), self.outputs_shape_[1]
        self.classes_ = np.unique(labels) if classes is None else np.asarray(classes)
        if len(self.classes_) != n_columns:
            raise ValueError(
                f"outputs has {n_columns} columns for {len(self.classes_)} classes. "
                "Pass classes, with the class of each column."
            )
        return 1.0 * (encode_labels(labels, self.classes_)[:, None] == np.arange(n_columns))

    def _as_table(self, given: Array, is_regression: bool) -> Array:
        if is_regression:
            if not self.regresses:
                raise ValueError(
                    f"{type(self).__name__} is not for regression. It needs probabilities of "
                    "shape (n, n_members, n_classes), and labels."
                )
            return given.reshape(*given.shape[:2], -1)
        totals = given.sum(axis=2, keepdims=True)
        if given.min() < 0 or not totals.all():
            raise ValueError("outputs must be probabilities: none negative, and not all zero.")
        return given / totals

    def _read_inputs(self, X: Any, n_rows: int) -> Feed | None:
        if not self.reads_inputs:
            return None
        if X is None:
            raise ValueError(f"{type(self).__name__} depends on the input, so it needs X.")
        feed = self._read(X) if hasattr(self, "n_features_in_") else self._read_first(X)
        if (found := feed.tables[0].shape) != (shape := (n_rows, feed.n_features)):
            raise ValueError(f"X must have shape {shape}, not {found}.")
        return feed

    def _check_fitted(self) -> None:
        super()._check_fitted()
        need(self.regresses or self.classes_ is not None, "classes_ must be an array.")


def _read_outputs(outputs: Any) -> Array:
    if np.ndim(outputs) not in (2, 3) or 0 in np.shape(outputs):
        raise ValueError(
            "outputs must have shape (n, n_members, n_columns) or (n, n_members), with no empty "
            f"axis, not {np.shape(outputs)}."
        )
    if type(outputs) is np.ndarray and outputs.dtype == np.float64 and all_finite(outputs):
        return outputs  # the checks below would pass, and take longer than a small combination
    return check_array(outputs, dtype=np.float64, allow_nd=True, input_name="outputs")
