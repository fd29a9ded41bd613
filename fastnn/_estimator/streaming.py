"""`partial_fit` beside predictions in other threads, and under Ctrl-C.

A model's state is its `__dict__`. An update trains a copy, and then replaces the whole in one
assignment. A prediction keeps to the state that it began with.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


def on_snapshot(method: Method) -> Method:
    @functools.wraps(method)
    def read(self: Any, *arguments: Any, **options: Any) -> Any:
        return method(_with_state(self, self.__dict__), *arguments, **options)

    return cast(Method, read)


def all_at_once(method: Method) -> Method:
    @functools.wraps(method)
    def update(self: Any, *arguments: Any, **options: Any) -> Any:
        twin = _with_state(self, self.__dict__.copy())
        try:
            method(twin, *arguments, **options)
            self.__dict__ = twin.__dict__
        finally:
            # The two share their curve, since a copy would make a long stream quadratic.
            if "loss_curve_" in self.__dict__:
                del self.loss_curve_[self.n_iter_ :]
        return self

    return cast(Method, update)


def _with_state(model: Any, state: dict[str, Any]) -> Any:
    other = object.__new__(type(model))
    other.__dict__ = state
    return other
