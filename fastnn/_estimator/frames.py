"""Data frames of any library, and the names of their columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as narwhals
import numpy as np

from fastnn._base.cells import is_frame
from fastnn._base.tables import as_numbers
from fastnn._base.types import Array

NAMES = "feature_names_in_", "column_labels_"
"""A model fitted on a frame has the first if all its names were text, and otherwise the second."""

Shortcut = Callable[[dict[str, Any], Any], Array | None]
"""From a model's attributes and an X, the table that it would read, or None if that is in doubt."""


def has_plain_numbers(X: Any) -> bool:
    """Whether a frame becomes an array of numbers as it is."""
    if hasattr(X, "iloc"):
        return all(isinstance(own, np.dtype) and own.kind in "biufc" for own in X.dtypes.tolist())
    is_polars = narwhals.dependencies.is_polars_dataframe(X)
    dtypes = X.dtypes if is_polars else narwhals.from_native(X, eager_only=True).schema.dtypes()
    return all(own.is_float() or own.is_integer() for own in dtypes)


def labels_of(X: Any) -> list[Any] | None:
    if not is_frame(X):
        return None
    return X.columns.tolist() if hasattr(X, "iloc") else narwhals.from_native(X).columns


def has_fitted_names(model: Any, X: Any) -> bool:
    names = vars(model).get(NAMES[0])
    return names is not None and names.tolist() == labels_of(X)


def shortcut_for(model: Any, frame: Any) -> Shortcut | None:
    """For later frames like this one, if it has the model's names and only numbers."""
    is_polars = narwhals.dependencies.is_polars_dataframe(frame)
    if not (is_polars or narwhals.dependencies.is_pandas_dataframe(frame)):
        return None
    if not (has_fitted_names(model, frame) and has_plain_numbers(frame)):
        return None
    return (_like_polars if is_polars else _like_pandas)(frame)


def _like_pandas(frame: Any) -> Shortcut:
    kind, labels = type(frame), labels_of(frame)
    # An index knows itself at once, but one of objects can be edited in place.
    index = frame.columns.copy(deep=True) if frame.columns.dtype == object else frame.columns

    def read(state: dict[str, Any], X: Any) -> Array | None:
        if type(X) is not kind or state[NAMES[0]].tolist() != labels or not index.equals(X.columns):
            return None
        array = X.to_numpy()  # only numbers give floats, and listing the dtypes takes far longer
        return as_numbers(array, "X") if array.dtype.kind == "f" or has_plain_numbers(X) else None

    return read


def _like_polars(frame: Any) -> Shortcut:
    from polars.exceptions import PolarsError

    kind, labels, blank = type(frame), frame.columns, frame.clear()

    def read(state: dict[str, Any], X: Any) -> Array | None:
        if type(X) is not kind or state[NAMES[0]].tolist() != labels:
            return None
        try:
            X.vstack(blank)  # it compares names and dtypes, without making objects of them
        except PolarsError:
            return None
        return as_numbers(X.to_numpy(), "X")

    return read


def column_names(model: Any) -> Array | None:
    """Those that it was fitted on, as text."""
    return next((getattr(model, name) for name in NAMES if hasattr(model, name)), None)


def pass_names(owner: Any, part: Any, columns: Any = slice(None)) -> None:
    vars(part).update({name: vars(owner)[name][columns] for name in NAMES if name in vars(owner)})


def check_labels(model: Any, X: Any, reset: bool) -> None:
    """scikit-learn neither keeps nor compares column names that are not text."""
    if not is_frame(X) or (reset and hasattr(model, NAMES[0])):
        return
    found = [*map(label_as_text, labels_of(X) or ())]
    if reset:
        model.column_labels_ = np.array(found, object)
    elif (names := column_names(model)) is not None:
        fitted = names.tolist()
        if fitted != found and not set(fitted).isdisjoint(found):
            raise ValueError(
                f"The columns must be in the same order as in the fit: {fitted!s:.200}, "
                f"not {found!s:.200}."
            )


def label_as_text(label: Any) -> str:
    """To a frame, 2.0 and 2 are one name."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def find_columns(views: Sequence[Any], model: Any, setting: str) -> list[Array]:
    """The places of columns that are given by place, name, mask or slice, for each view.

    Integers are names, as they are to pandas, if the model's columns have them all for names.
    """
    keys = [key for view in views if not isinstance(view, slice) for key in view]
    are_labels = numbers_are_labels(keys, getattr(model, "column_labels_", None), setting)
    names = column_names(model)
    places = {} if names is None else {name: i for i, name in enumerate(names)}

    def place(key: Any) -> Any:
        return places[str(key)] if isinstance(key, str) or (are_labels and is_number(key)) else key

    def find(view: Any) -> Array:
        try:
            return np.arange(model.n_features_in_)[
                view if isinstance(view, slice) else [*map(place, view)]
            ]
        except (KeyError, IndexError) as error:
            raise ValueError(f"{setting} has a column that X lacks: {error}.") from None
        except (TypeError, ValueError) as error:
            raise ValueError(f"{setting} cannot have {view!r}: {error}.") from None

    return [*map(find, views)]


def numbers_are_labels(keys: Sequence[Any], labels: Array | None, setting: str) -> bool:
    """Whether the integers among some keys to columns are names, as in ``X[keys]``, or places."""
    numbers = {str(key) for key in keys if is_number(key)}
    if labels is None or numbers.isdisjoint(labels):
        return False
    if numbers <= set(labels):
        return True
    if any(label in numbers and label != str(place) for place, label in enumerate(labels)):
        raise ValueError(
            f"{setting} is ambiguous: X has integers for column names, and only some of the "
            "numbers are among them. Give names alone, or rename the columns as text."
        )
    return False


def is_number(key: Any) -> bool:
    return isinstance(key, Integral) and not isinstance(key, bool)
