"""`partial_fit` beside predictions in other threads, and under Ctrl-C.

A model's state is its `__dict__`. An update trains a copy, and then replaces the whole in one
assignment. A prediction keeps to the state that it began with.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.engine import Engine
from fastnn._engine.forward import blank_like
from fastnn._engine.optimizers import Descent
from fastnn._estimator.kept import INPUT_ATTRIBUTES, watch, with_state
from fastnn._estimator.learners import EXPLODED_LOSS_RATIO
from fastnn._kernels.contract import Routine
from fastnn._kernels.ops import Program

RATES_AT_ONCE = 1024
Method = TypeVar("Method", bound=Callable[..., Any])


def on_snapshot(method: Method) -> Method:
    @functools.wraps(method)
    def read(self: Any, *arguments: Any, **options: Any) -> Any:
        return method(with_state(self, self.__dict__), *arguments, **options)

    return cast(Method, read)


def all_at_once(method: Method) -> Method:
    @functools.wraps(method)
    def update(self: Any, *arguments: Any, **options: Any) -> Any:
        twin = with_state(self, self.__dict__.copy())
        try:
            method(twin, *arguments, **options)
            self.__dict__ = twin.__dict__
        finally:
            # The two share their curve, since a copy would make a long stream quadratic.
            if "loss_curve_" in self.__dict__:
                del self.loss_curve_[self.n_iter_ :]
        return self

    return cast(Method, update)


class Stream:
    """The step of a `partial_fit`, kept assembled for the calls that follow it.

    It takes plain rows, while the settings stay the same. Anything else it declines, and so it does
    an epoch that may have diverged.
    """

    def __init__(self, model: Any, engine: Engine, program: Program, descent: Descent) -> None:
        tables = [source.table for source in program.sources]
        blanks = {id(table): blank_like(table) for table in tables}
        routine = Routine([program.on_tables(blanks)], [*blanks.values()], (), model._domain)
        fixed = [*model._settings, *INPUT_ATTRIBUTES]
        watched = watch(model, [*model._learns, "optimizer_state_", "scaler_"], fixed)
        self._prepared = engine.backend.prepare(routine, watched, engine.n_threads)
        self._descent, self._factors = replace(descent, state={}), (0, np.empty(0))
        scaler = model.scaler_
        self._still = (
            None if scaler is None or scaler.constant is None else np.flatnonzero(scaler.constant)
        )

    def go_on(self, model: Any, *tables: Array) -> bool:
        """Train a model for an epoch on rows, and any targets. Returns whether it did."""
        X, n_rows = tables[0], len(tables[0])
        if self._prepared is None or not self._prepared.holds(vars(model)):
            return False
        if (
            self._still is not None
            and (np.abs(X[:, self._still] - model.scaler_.shift[self._still]) > 0).any()
        ):
            return False
        start, count = model.n_steps_, -(-n_rows // model._batch_size(n_rows))
        rates = model._rate() * self._factors_at(start, count)
        made = self._prepared.train(vars(model), tables, model.seed_, start, rates)
        if made is None:
            return False
        attributes, first_loss, total = made
        if not total / n_rows <= EXPLODED_LOSS_RATIO * max(first_loss / -(-n_rows // count), 1):
            return False
        vars(model).update(attributes)
        model.loss_curve_.append(total / n_rows)
        model.n_steps_, model.n_iter_ = start + count, len(model.loss_curve_)
        return True

    def _factors_at(self, start: int, count: int) -> Array:
        first, factors = self._factors
        if not first <= start <= first + len(factors) - count:
            steps = np.arange(start, start + max(count, RATES_AT_ONCE))
            first, factors = self._factors = start, self._descent.factors(steps, range(0))
        return factors[start - first : start - first + count]
