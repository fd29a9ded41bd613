"""What an argument may be, and the error if it is not."""

from __future__ import annotations

import math
import reprlib
import sys
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np


class Allowed(NamedTuple):
    accepts: Callable[[Any], bool]
    description: str

    def __or__(self, other: Allowed) -> Allowed:
        description = f"{self.description} or {other.description}"
        return Allowed(lambda value: self.accepts(value) or other.accepts(value), description)


def _is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def integer(low: int, high: int = 2**62) -> Allowed:
    return Allowed(
        lambda v: (type(v) is int or _is_integer(v)) and low <= int(v) <= high,
        f"an integer of at least {low}" if high == 2**62 else f"an integer from {low} to {high}",
    )


def number(within: Callable[[float], bool], description: str) -> Allowed:
    def accepts(value: Any) -> bool:
        is_huge = isinstance(value, int) and abs(value) > sys.float_info.max
        return isinstance(value, Real) and not is_huge and within(float(value))

    return Allowed(accepts, description)


def one_of(*options: str | None) -> Allowed:
    return Allowed(
        lambda v: (v is None or isinstance(v, str)) and v in options,
        " or ".join(map(repr, options)),
    )


COUNT = integer(1)
FLAG = Allowed(lambda v: isinstance(v, bool | np.bool_), "True or False")
AUTO, NONE = one_of("auto"), one_of(None)
POSITIVE = number(lambda v: 0 < v < math.inf, "a finite number above 0")
NON_NEGATIVE = number(lambda v: 0 <= v < math.inf, "a finite number of at least 0")
BELOW_ONE = number(lambda v: 0 <= v < 1, "a number in [0, 1)")
FRACTION = number(lambda v: 0 < v < 1, "a number in (0, 1)")
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 200


def check(name: str, value: Any, allowed: Allowed) -> None:
    if not allowed.accepts(value):
        raise ValueError(f"{name} must be {allowed.description}, got {_brief.repr(value)}.")
