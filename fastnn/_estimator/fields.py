"""The terms in which fitted attributes are declared. Axes of one name must have one length."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fastnn._base import checks as allowed
from fastnn._engine.encoder import Encoder, Recipe
from fastnn._engine.feed import Scaler
from fastnn._engine.step import ACTIVATIONS
from fastnn._kernels.ops import Curve

Axis: TypeAlias = str | int | None
"""A named length of at least 1, a fixed one, or one that a rule checks."""


class Sizes(dict[str, int]):
    def bind(self, axis: Axis, length: int) -> None:
        if isinstance(axis, str):
            need(length >= 1, f"has no {axis}")
            need(
                self.setdefault(axis, length) == length,
                f"has {length} {axis}, where the model has {self[axis]}",
            )
        else:
            need(axis in (None, length), f"has an axis of {length} in place of {axis}")


@dataclass(frozen=True)
class Field:
    check: Callable[[Any, Sizes], None]
    """Raises ValueError with the rest of a sentence that starts with the attribute's name."""
    description: str
    axes: tuple[Any, ...] = ()
    """Those of an array of floats."""

    def __call__(self, value: Any, sizes: Sizes) -> None:
        self.check(value, sizes)


def described(description: str) -> Callable[[Callable[[Any, Sizes], None]], Field]:
    return lambda check: Field(check, description)


def need(holds: Any, complaint: str) -> None:
    if not holds:
        raise ValueError(complaint)


def need_shapes(name: str, arrays: Sequence[np.ndarray], shapes: Sequence[Sequence[int]]) -> None:
    found, due = [array.shape for array in arrays], [tuple(shape) for shape in shapes]
    need(found == due, f"{name} has the shapes {found!s:.100}, where {due!s:.100} would fit.")


# Single values


def scalar(values: allowed.Allowed) -> Field:
    complaint = f"must be {values.description}"
    return Field(lambda value, _: need(values.accepts(value), complaint), values.description)


def size(axis: str) -> Field:
    @described("int")
    def check(value: Any, sizes: Sizes) -> None:
        scalar(allowed.COUNT)(value, sizes)
        sizes.bind(axis, int(value))

    return check


def maybe(field: Field) -> Field:
    return Field(
        lambda value, sizes: None if value is None else field(value, sizes),
        f"{field.description} or None",
    )


def list_of(field: Field, axis: Axis = None, kind: type = list) -> Field:
    @described(f"{kind.__name__} of {field.description}")
    def check(value: Any, sizes: Sizes) -> None:
        need(type(value) is kind, f"must be a {kind.__name__}")
        sizes.bind(axis, len(value))
        for item in value:
            field(item, sizes)

    return check


FLAG = scalar(allowed.FLAG)
TALLY = scalar(allowed.integer(0))
NUMBER = scalar(allowed.number(lambda _: True, "a number"))
FINITE = scalar(allowed.number(math.isfinite, "a finite number"))
POSITIVE = scalar(allowed.number(lambda value: value > 0, "a number above 0"))
ACTIVATION = scalar(allowed.one_of(*ACTIVATIONS))


@described("list of float")
def curve(value: Any, sizes: Sizes) -> None:
    is_curve = type(value) is list and all(isinstance(item, float) for item in value)
    need(is_curve, "must be a list of floats")


# Arrays


def _array_of(axes: Sequence[Axis]) -> str:
    return f"ndarray of shape ({', '.join(str(axis or 'any') for axis in axes)})"


def array(dtypes: Sequence[Any] | None, *axes: Axis) -> Field:
    @described(_array_of(axes))
    def check(value: Any, sizes: Sizes) -> None:
        need(isinstance(value, np.ndarray), "must be an array")
        if dtypes and value.dtype not in dtypes:
            names = " or ".join(np.dtype(dtype).name for dtype in dtypes)
            raise ValueError(f"must be of {names}, not {value.dtype}")
        need(value.ndim == len(axes), f"must have {len(axes)} axes, not {value.ndim}")
        for axis, length in zip(axes, value.shape, strict=True):
            sizes.bind(axis, length)

    return check


def reports(*axes: Axis) -> Field:
    """Floats that no prediction is computed from, and which need not be finite."""
    return array((np.float32, np.float64), *axes)


def floats(*axes: Axis, positive: bool = False) -> Field:
    def check(value: Any, sizes: Sizes) -> None:
        reports(*axes)(value, sizes)
        low, high = value.min(initial=1), value.max(initial=1)
        need(np.isfinite(low) and np.isfinite(high), "holds NaN or infinity")
        need(low > 0 or not positive, "must be above 0")

    return Field(check, _array_of(axes), axes)


def integers(*axes: Axis, least: int = 0, below: str | None = None) -> Field:
    @described(_array_of(axes))
    def check(value: Any, sizes: Sizes) -> None:
        array((np.int32, np.int64), *axes)(value, sizes)
        need(value.min(initial=least) >= least, f"has an entry below {least}")
        if below:
            need(value.max(initial=0) < sizes[below], f"points past the {sizes[below]} {below}")

    return check


def flags(*axes: Axis) -> Field:
    return array((bool,), *axes)


def labels(axis: str, ordered: bool = True) -> Field:
    @described(_array_of([axis]))
    def check(value: Any, sizes: Sizes) -> None:
        array(None, axis)(value, sizes)
        try:
            n_distinct = len(set(value.tolist()))
            order = np.argsort(value, kind="stable")
        except TypeError:
            raise ValueError("has labels that cannot be compared") from None
        need(n_distinct == len(value), "has a label twice")
        need(not ordered or (np.diff(order) == 1).all(), "is not sorted")

    return check


@described("ndarray of str")
def feature_names(value: Any, sizes: Sizes) -> None:
    array((object,), "features")(value, sizes)
    need(all(isinstance(name, str) for name in value), "must be text")


# Parts


def scaler(axis: str) -> Field:
    @described("Scaler")
    def check(value: Any, sizes: Sizes) -> None:
        need(type(value) is Scaler, "must be a Scaler")
        floats(axis)(value.shift, sizes)
        floats(axis, positive=True)(value.scale, sizes)
        maybe(flags(axis))(value.constant, sizes)
        need(value.limit > 0, "must have a limit above 0")

    return check


def encoder(axis: str, outputs: str) -> Field:
    @described("Encoder or Scaler")
    def check(value: Any, sizes: Sizes) -> None:
        need(type(value) in (Scaler, Encoder), "must be an Encoder or a Scaler")
        plain = Scaler(value.shift, value.scale, value.clip, value.constant, value.limit)
        scaler(axis)(plain, sizes)
        if type(value) is Encoder:
            floats(len(Recipe._fields), outputs)(value.recipe, sizes)
            sources, count = value.recipe[0], sizes[axis]
            is_known = (
                np.isin(sources, range(count)).all() and np.isin(value.recipe[1], [*Curve]).all()
            )
            need(is_known and np.array_equal(sources[:count], range(count)), "has a damaged recipe")
            need(len(value.schema or value.shift) == count, "has other columns in its schema")
        sizes.bind(outputs, value.n_outputs)

    return check


def is_fitted(model: Any) -> bool:
    """A part is built before its owner, with all its fitted attributes or with none."""
    return any(name.endswith("_") for name in vars(model))


def part(*kinds: type, or_any: tuple[type, ...] = ()) -> Field:
    """Of exactly one of those classes, or of any subclass of the others."""
    names = " or ".join(kind.__name__ for kind in kinds)
    complaint = f"must hold a fitted {names}"

    def check(value: Any, sizes: Sizes) -> None:
        need((type(value) in kinds or isinstance(value, or_any)) and is_fitted(value), complaint)

    return Field(check, names)
