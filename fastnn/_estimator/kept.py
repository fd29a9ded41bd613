"""Predictions that stay assembled between calls, for as long as their model stays the same."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from sklearn.frozen import FrozenEstimator

from fastnn._base.cells import is_frame, take
from fastnn._base.schema import Schema
from fastnn._base.tables import dense, row_blocks
from fastnn._base.types import Array, Table
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed
from fastnn._engine.forward import Forward, Input, run_routine
from fastnn._estimator import frames
from fastnn._kernels.contract import Routine, Watched

INPUT_ATTRIBUTES = "n_features_in_", *frames.NAMES
NAMED = "feature_names_in_"  # a model with these warns of any table that has none
FEW_VALUES = 2**16


class Question(NamedTuple):
    """What a call asks of a model, by the names of two of its methods."""

    record: str
    """It takes a `Forward`, the feed of its rows and the `arguments`, and returns the answer."""
    read: str = "_read"
    """It checks the user's X, and returns its feed."""
    arguments: tuple[Any, ...] = ()


PREDICTION, TRANSFORM = Question("_record_prediction"), Question("_record_transform")


class Keeper:
    """`_kept` is no part of the model's state: it is neither copied, pickled nor compared."""

    __slots__ = ("_kept",)
    _kept: dict[Any, Any]
    _schema: Any
    _predicts_from: Any = ()
    """The attributes that its recorded steps use. An edit of any of them is seen at once."""

    def _answer(self, question: Question, X: Any, seed: int = 0) -> Array:
        """A plain array takes one trip into compiled code, which checks it and the model too."""
        try:
            result = self._kept[question].predict(self.__dict__, (X,), seed)
        except (AttributeError, KeyError):
            result = None
        if result is None and type(X) in (csr_array, csr_matrix):
            prediction = kept_by(self).get((question, False))
            result = prediction and prediction.predict_sparse(self.__dict__, X, seed)
        if result is not None:
            return result
        model = with_state(self, self.__dict__)
        feed = getattr(model, question.read)(X)
        (table,) = feed.tables
        prediction = kept_prediction(model, question, table)
        if isinstance(table, np.ndarray) and (call := _direct_call(model, prediction, X, feed)):
            self._kept[question] = call
        return prediction(model, table, X, seed)

    def _shortcut(self, X: Any) -> frames.Shortcut | None:
        """For later tables like this one, where the model has names or categories to check."""
        return None if self._schema else frames.shortcut_for(self, X)


class ShortcutCall(NamedTuple):
    read: frames.Shortcut
    call: Any

    def predict(self, state: dict[str, Any], tables: tuple[Any], seed: int) -> Array | None:
        table = self.read(state, tables[0])
        return None if table is None else self.call.predict(state, (table,), seed)


def _direct_call(model: Any, prediction: Prediction, X: Any, feed: Feed) -> Any:
    """What can answer a later X that nothing has checked, as `Prepared.predict` does."""
    inputs = prediction.inputs
    if not prediction.prepared or any(own.maker is not None for own in inputs):
        return None
    call = prediction if inputs else prediction.prepared
    if not (hasattr(model, NAMED) or model._schema):
        return call
    has_other_columns = model._schema and not feed.schema  # such as codes to decode
    if has_other_columns or any(own.needs_given for own in inputs):
        return None
    read = model._shortcut(X)
    return read and ShortcutCall(read, call)


def as_given(X: Any, table: Table, schema: Schema) -> Any:
    """What other readers are shown: a frame or an array with categories, and else its table."""
    if is_frame(X):
        return X
    schema = None if isinstance(X, Feed) else schema
    return (
        np.asarray(dense(X), object if isinstance(X, list | tuple) else None) if schema else table
    )


def kept_by(model: Any) -> dict[Any, Any]:
    if not hasattr(model, "_kept"):
        model._kept = {}
    return model._kept


def with_state(model: Any, state: dict[str, Any]) -> Any:
    """Another model of its class, with these attributes. They share what they keep."""
    other = object.__new__(type(model))
    other.__dict__, other._kept = state, kept_by(model)
    return other


class Prediction(NamedTuple):
    question: Question
    engine: Engine
    routine: Routine
    inputs: list[Input]
    schema: Schema
    prepared: Any
    """None if it is assembled for each call. Otherwise only this may run the routine."""

    @classmethod
    def record(
        cls, model: Any, question: Question, example: Table, prepares: bool = True
    ) -> Prediction:
        engine, forward = model._engine(), Forward(example, schema=model._schema)
        watched = watch(model, model._predicts_from, [*model._settings, *INPUT_ATTRIBUTES])
        result = getattr(model, question.record)(forward, forward.rows, *question.arguments)
        routine = replace(forward.routine(result), domain=model._domain)
        prepared = engine.backend.prepare(routine, watched, engine.n_threads) if prepares else None
        return cls(question, engine, routine, forward.inputs, model._schema, prepared)

    def __call__(self, model: Any, table: Table, given: Any = None, seed: int = 0) -> Array:
        """For checked rows, and those as they were `given`."""
        results = []
        for tables in self._blocks(table, as_given(given, table, model._schema)):
            if self.prepared is None:
                result = run_routine(self.engine, self.routine, tables, seed)
            else:
                result = self.prepared.predict(vars(model), (*map(for_call, tables),), seed, True)
            if result is None:  # this finds out why: an overflow, or an edit by another thread
                afresh = self.record(model, self.question, table, prepares=False)
                return afresh(model, table, given, seed)
            results.append(result)
        return results[0] if len(results) == 1 else np.concatenate(results)

    def _blocks(self, table: Table, given: Any) -> Iterator[list[Table]]:
        if not self.inputs:
            yield [table]
            return
        width = sum(blank.shape[1] for blank in self.routine.tables)
        is_needed = given is not table and any(own.needs_given for own in self.inputs)
        for rows in row_blocks(table.shape[0], width):
            block = table[rows]
            shown = take(given, rows) if is_needed else block
            yield [block, *(own.make(block, shown) for own in self.inputs)]

    def predict(self, state: dict[str, Any], tables: tuple[Any], seed: int) -> Array | None:
        """As `Prepared.predict`, where all the other inputs are columns of the first."""
        (X,), width = tables, self.routine.tables[0].shape[1]
        if type(X) is not np.ndarray or X.shape[1:] != (width,) or X.size > FEW_VALUES:
            return None
        return self.prepared.predict(state, (X, *[own.make(X, X) for own in self.inputs]), seed)

    def predict_sparse(self, state: dict[str, Any], X: Table, seed: int) -> Array | None:
        """Likewise for a CSR matrix that nothing has checked."""
        if (
            self.inputs
            or self.schema
            or X.ndim != 2
            or X.indices.dtype != np.int32
            or NAMED in state
        ):
            return None
        return self.prepared.predict(state, (for_call(X),), seed)


def kept_prediction(model: Any, question: Question, table: Table) -> Prediction:
    kept, key = kept_by(model), (question, isinstance(table, np.ndarray))
    if (old := kept.get(key)) and old.prepared.holds(vars(model)):
        return old
    kept.pop(question, None)
    prediction = Prediction.record(model, question, table)
    if prediction.prepared:
        kept[key] = prediction
    return prediction


def watch(model: Any, names: Iterable[str], fixed: Iterable[str], part: Any = None) -> Watched:
    state = vars(model)
    values = {name: _watchable(state[name]) for name in names if name in state}
    same = {name: state[name] for name in fixed if name in state and name not in values}
    return Watched(values, same, [name for name in (*names, *fixed) if name not in state], part)


def _watchable(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_watchable, value))
    if isinstance(value, FrozenEstimator):
        return watch(value, ["estimator"], [], value)
    return watch(value, value._predicts_from, [], value) if isinstance(value, Keeper) else value


def for_call(table: Table) -> Any:
    if isinstance(table, np.ndarray):
        return np.asarray(table)
    from fastnn._kernels.native._core import Csr

    if table.indices.dtype != np.int32:  # it has been checked that they fit
        table = copy.copy(table)
        table.indices = table.indices.astype(np.int32)
    return Csr(table)
