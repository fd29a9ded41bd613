"""Data frames of any library, and the names of their columns."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as narwhals
import numpy as np

from fastnn._base.types import Array

NAMES = "feature_names_in_", "column_labels_"
"""A model fitted on a frame has the first if all its names were text, and otherwise the second."""


def is_frame(X: Any) -> bool:
    return narwhals.dependencies.is_into_dataframe(X)


def take(X: Any, rows: Any = slice(None), columns: Any = slice(None)) -> Any:
    """Rows and columns of a frame by their places, in the same kind of frame."""
    if hasattr(X, "iloc"):  # which allows names that repeat
        return X.iloc[rows].iloc[:, columns]
    return narwhals.from_native(X, eager_only=True)[rows, columns].to_native()


def column_names(model: Any) -> Array | None:
    """Those that it was fitted on, as text."""
    return next((getattr(model, name) for name in NAMES if hasattr(model, name)), None)


def pass_names(owner: Any, part: Any, columns: Any = slice(None)) -> None:
    vars(part).update({name: vars(owner)[name][columns] for name in NAMES if name in vars(owner)})


def check_labels(model: Any, X: Any, reset: bool) -> None:
    """scikit-learn neither keeps nor compares column names that are not text."""
    if not is_frame(X) or (reset and hasattr(model, NAMES[0])):
        return
    found = [*map(label_as_text, (X if hasattr(X, "iloc") else narwhals.from_native(X)).columns)]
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
