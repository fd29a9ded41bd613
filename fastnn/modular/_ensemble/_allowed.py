"""The values that an ensemble's own settings may take."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastnn._base.checks import COUNT, FRACTION, NONE, Allowed, integer, number, one_of
from fastnn._rules.settings import CLASSIFIER, SIZES
from fastnn.combiners import COMBINERS, Combiner
from fastnn.modular._ensemble import _foreign_members as foreign_members


def _list_of(accepts: Callable[[Any], bool], description: str) -> Allowed:
    return Allowed(
        lambda v: isinstance(v, list | tuple) and len(v) > 0 and all(map(accepts, v)), description
    )


def _is_design(entry: Any) -> bool:
    return (SIZES | CLASSIFIER).accepts(foreign_members.without_name(entry))


def _is_sequence(value: Any) -> bool:
    return not isinstance(value, str) and hasattr(value, "__len__")


ESTIMATORS = (
    Allowed(CLASSIFIER.accepts, "an estimator")
    | _list_of(_is_design, "a list of estimators and layer sizes, alone or after a name in a pair")
    | NONE
)
DIVERSITY = one_of("initialization", "bootstrap", "subspace") | _list_of(
    lambda v: isinstance(v, slice) or _is_sequence(v), "a list of views of the columns"
)
COUNT_OR_SHARE = COUNT | number(lambda v: 0 < v <= 1, "a share in (0, 1]")
CV = (
    integer(2)
    | FRACTION
    | Allowed(lambda v: hasattr(v, "get_n_splits"), "a splitter")
    | _list_of(_is_sequence, "a list of splits")
)


def combiners(regresses: bool) -> Allowed:
    def applies(combiner: Any) -> bool:
        return combiner.regresses or not regresses

    names = one_of(*(name for name, combiner in COMBINERS.items() if applies(combiner)))
    objects = Allowed(lambda v: isinstance(v, Combiner) and applies(v), "such a Combiner")
    return names | objects
