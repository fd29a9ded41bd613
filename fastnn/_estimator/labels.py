"""Class labels of any type, and their weights."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_array, column_or_1d

from fastnn._base.checks import NON_NEGATIVE
from fastnn._base.tables import dense, refuse_masked
from fastnn._base.types import Array

MOST_CLASSES = 2**24  # their numbers must be exact in float32


def read_labels(y: Any) -> Array:
    """A vector of labels as given, or a matrix of zeros and ones."""
    if type(y) is np.ndarray and y.ndim == 1 and y.size and y.dtype.kind in "biuU":
        return y  # the checks below would pass, and cost a quarter of a small `partial_fit`
    refuse_masked(y, "y")
    # NumPy would turn a list's numbers and NaNs into text, if it held any text.
    labels = np.asarray(dense(y), object if isinstance(y, list) else None)
    if labels.dtype.kind in "OT":
        labels = _of_one_type(labels.astype(object))
    labels = check_array(labels, dtype=None, ensure_2d=False, input_name="y")
    if labels.ndim == 2 and labels.shape[1] > 1:
        if not np.isin(labels, (0, 1)).all():
            raise ValueError("Unknown label type: y with several columns must hold only 0 and 1.")
        return labels
    labels = column_or_1d(labels, warn=True)
    if labels.dtype.kind == "f" and type_of_target(np.unique(labels), "y") == "continuous":
        raise ValueError("Unknown label type: y is continuous, and a classifier needs classes.")
    return labels


def _of_one_type(labels: Array) -> Array:
    kinds = set(map(type, labels.flat))
    if all(issubclass(kind, str) for kind in kinds):
        return labels
    if all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds):
        return np.array(labels.tolist())
    if len(kinds) == 1 and hasattr(labels.flat[0], "left"):  # intervals, from pandas.cut
        return labels
    names = ", ".join(sorted(kind.__name__ for kind in kinds))
    raise ValueError(
        f"Unknown label type: y holds {names}, but must be all text or all numbers, with no NaN."
    )


def distinct_labels(labels: Array) -> Array:
    """Sorted. Sorting all of a column of text objects would take longer than a small fit."""
    return np.unique(np.fromiter(set(labels), object) if labels.dtype == object else labels)


def encode_labels(labels: Array, classes: Array) -> Array:
    """Each label's place in `classes`."""
    if len(classes) > MOST_CLASSES:
        raise ValueError(f"y has {len(classes):,} classes, and the limit is {MOST_CLASSES:,}.")
    if labels.dtype == classes.dtype and labels.dtype.kind in "biuU":
        codes = classes.searchsorted(labels)  # and they are right, if the classes are sorted
        if classes.take(codes, mode="clip").tobytes() == labels.tobytes():
            return codes
    found = distinct_labels(labels)
    places = {label: place for place, label in enumerate(classes.tolist())}
    if unknown := [label for label in found.tolist() if label not in places]:
        raise ValueError(f"y has labels {unknown} that are not among the classes {classes}.")
    if labels.dtype == object:
        return np.fromiter(map(places.__getitem__, labels), np.intp, len(labels))
    codes = np.array([places[label] for label in found.tolist()], np.intp)
    return codes[found.searchsorted(labels)]


def class_weights(class_weight: Any, classes: Array, codes: Array, weights: Array) -> Array:
    """The weight of each row's class. "balanced" gives every class that occurs the same total."""
    if class_weight == "balanced":
        totals = np.bincount(codes, weights, len(classes))
        each = totals.sum() / max(np.count_nonzero(totals), 1)
        return (each / np.where(totals, totals, 1))[codes]
    if not isinstance(class_weight, dict) or not all(
        map(NON_NEGATIVE.accepts, class_weight.values())
    ):
        raise ValueError(f"class_weight must map labels to finite weights >= 0: {class_weight!r}.")
    labels = classes.tolist()
    # A fold may lack a class, but a stray key beside an unweighted class is likelier a slip.
    if (stray := class_weight.keys() - labels) and set(labels) - class_weight.keys():
        raise ValueError(f"class_weight names {stray}, which is not among the classes {classes}.")
    return np.array([class_weight.get(label, 1.0) for label in labels], np.float64)[codes]
