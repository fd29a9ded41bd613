"""A prediction as recorded steps. Running them answers a call, and they also give the ONNX graph.

Networks compute in their own dtype, and probabilities in float64. A step has one dtype, so there is
a new step wherever a value changes from one to the other.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastnn._base.cells import take
from fastnn._base.schema import Schema, as_codes, schema_at
from fastnn._base.tables import as_table, row_blocks
from fastnn._base.types import Array, Table
from fastnn._engine import columns
from fastnn._engine.engine import Engine, not_finite
from fastnn._engine.feed import Feed
from fastnn._engine.run import Run
from fastnn._engine.step import Step
from fastnn._kernels.arrays import all_finite, clear_frames_on_memory_error
from fastnn._kernels.contract import Batches, Routine, Watched
from fastnn._kernels.ops import Buffer, Source

BATCH_ROWS = 128
KEPT_FORMULAS = 8
BLOCK_ELEMENTS = 2**23  # of all the tables between two steps, where those hold more than a batch


class Input(NamedTuple):
    """A further table, which Python makes from the same rows: checked, and as they were given."""

    blank: Table
    make: Callable[[Table, Any], Table]
    columns: Array | None = None
    """If it is only these columns of the rows."""
    maker: Any = None
    """Otherwise, the object that it comes from."""
    schema: Schema = None
    """By which those columns are read."""
    needs_given: bool = False


class Forward:
    """The recorder. `rows` stands for those of any call, if they are as sparse as `example`."""

    def __init__(self, example: Table, widest: Any = np.float64, schema: Schema = None) -> None:
        self.rows = replace(Feed.of(blank_like(example)), schema=schema)
        self.widest = np.dtype(widest)
        self.inputs: list[Input] = []
        self._steps: list[Step] = []
        self._between: list[Array] = []
        self._batches: dict[Any, Buffer] = {}

    def read(self, feed: Feed, dtype: Any) -> Buffer:
        """A feed that began as `rows`. Parts that scale the same columns alike share a batch."""
        step, scaler = self._step(dtype, 0), feed.scaler
        if scaler and scaler.schema != feed.schema:
            feed = self._read_again(feed, scaler.schema)
        if (key := (id(feed.tables[0]), scaler and scaler.key, step)) not in self._batches:
            self._batches[key] = replace(feed, stages=()).record(step)
        x = self._batches[key]
        for stage in feed.stages:
            x = stage(step, x)
        return x

    def cast(self, x: Buffer, dtype: Any = np.float64) -> Buffer:
        step = self._step(dtype, self._number(x))
        return x if step == x.step else self._hand(x, step)

    def together(self, *parts: Buffer) -> list[Buffer]:
        """Buffers of one dtype, in one step."""
        last = self._steps[max(map(self._number, parts))]
        return [part if part.step == last else self._hand(part, last) for part in parts]

    def repeated(self, row: Any) -> Buffer:
        """This row, for each of the batch."""
        return self._step(np.float64, 0).zeros(len(row)) + np.asarray(row, np.float64)

    def at(self, feed: Feed, places: Array) -> Feed:
        """Some of a feed's columns."""
        if np.array_equal(places, np.arange(feed.n_features)):
            return feed
        if feed.stages or (feed.scaler and feed.scaler.as_affine is not feed.scaler):
            return feed.through(lambda _, x: columns.take(x, places), len(places))
        chosen, blank = self._columns(feed)[places], feed.tables[0][:, places]
        schema = schema_at(feed.schema, places)
        self.inputs.append(
            Input(blank, lambda rows, _: _columns_of(rows, chosen), chosen, None, schema)
        )
        return replace(Feed.of(blank), schema=schema).scaled(feed.scaler and feed.scaler.at(places))

    def _columns(self, feed: Feed) -> Array:
        """Which of the rows' columns its table has."""
        found = (own.columns for own in self.inputs if own.blank is feed.tables[0])
        return next((c for c in found if c is not None), np.arange(feed.tables[0].shape[1]))

    def _read_again(self, feed: Feed, schema: Schema) -> Feed:
        """For a part that was fitted apart from its owner, and knows other levels."""
        chosen = self._columns(feed)

        def make(_: Table, given: Any) -> Table:
            return as_codes(take(given, columns=chosen), schema)

        self.inputs.append(Input(np.empty((0, len(chosen))), make, chosen, None, schema, True))
        return replace(feed, tables=(self.inputs[-1].blank,), schema=schema)

    def outside(self, maker: Any, make: Callable[[Table, Any], Array], width: int) -> Buffer:
        """Values that no step can compute, such as the answers of another library's estimator."""
        self.inputs.append(Input(np.empty((0, width)), make, maker=maker, needs_given=True))
        return self.read(Feed.of(self.inputs[-1].blank), np.float64)

    def routine(self, *results: Buffer) -> Routine:
        blanks = [self._emit(result) for result in results]
        tables = [self.rows.tables[0], *(own.blank for own in self.inputs), *blanks]
        programs = [step.program() for step in self._steps]
        return Routine([own for own in programs if own.operations], tables, self._between)

    def _number(self, x: Buffer) -> int:
        return self._steps.index(x.step)

    def _step(self, dtype: Any, first: int) -> Step:
        """The earliest of that dtype from number `first` on. They alternate, from float32."""
        is_double = np.dtype(dtype) == self.widest == np.float64
        number = first + (first + is_double) % 2
        while len(self._steps) <= number:
            self._steps.append(Step(np.float64 if len(self._steps) % 2 else np.float32, BATCH_ROWS))
        return self._steps[number]

    def _emit(self, x: Buffer) -> Array:
        blank = np.empty((0, x.columns), x.step.dtype)
        x.step.emit(x, blank)
        return blank

    def _hand(self, x: Buffer, step: Step) -> Buffer:
        self._between.append(self._emit(x))
        handed = step.batch(Source(self._between[-1]))
        handed.sparse = False
        return handed


def blank_like(table: Table) -> Table:
    return np.empty((0, table.shape[1])) if isinstance(table, np.ndarray) else table[:0]


def _columns_of(rows: Table, places: Array) -> Table:
    return rows.take(places, axis=1) if isinstance(rows, np.ndarray) else as_table(rows[:, places])


@clear_frames_on_memory_error()
def run_routine(engine: Engine, routine: Routine, tables: list[Table], seed: int) -> Array:
    """The result, on a back end that cannot keep the routine assembled."""
    *blanks, last = routine.tables
    n_rows = tables[0].shape[0]
    result = np.empty((n_rows, last.shape[1]), last.dtype)
    width = sum(blank.shape[1] for blank in routine.between)
    for rows in row_blocks(n_rows, width, BLOCK_ELEMENTS) if width else [slice(0, n_rows)]:
        count = len(result[rows])
        own = {
            id(b): t if count == n_rows else t[rows] for b, t in zip(blanks, tables, strict=True)
        }
        made = {id(b): np.empty((count, b.shape[1]), b.dtype) for b in routine.between}
        made[id(last)] = result[rows]
        for program in routine.programs:
            size = engine.backend.evaluation_rows(max(b.columns for b in program.buffers))
            batches = Batches(count, -(-count // size), seed, first_step=rows.start)
            program.resize(batches.largest)
            Run(engine, program.on_tables(own | made), batches, epochs=1).finish()
        for table in made.values():
            if not all_finite(table, engine.n_threads):
                raise not_finite(routine.programs[0].dtype)
    return result


def evaluate_formula(
    engine: Engine, formula: Callable[..., Feed], table: Table, arrays: Sequence[Array]
) -> Array:
    """The rows of formula(feed, *arrays), by steps that are kept for any arrays laid out alike.

    So the formula must be the same object in each call, and only hand its arrays to the steps.
    """
    given = table, *arrays
    if all(type(own) is np.ndarray for own in given) and all(own.flags.forc for own in arrays):
        layouts = [(own.shape, own.dtype, "C" if own.flags.c_contiguous else "F") for own in arrays]
        prepared = _prepare_formula(engine, formula, table.shape[1], *layouts)
        result = prepared and prepared.predict({"arrays": [*arrays]}, (table,), 0, True)
        if result is not None:
            return result
    return engine.evaluate(formula(Feed.of(table), *arrays))


@functools.lru_cache(KEPT_FORMULAS)
def _prepare_formula(
    engine: Engine, formula: Callable[..., Feed], width: int, *layouts: Any
) -> Any:
    """It is recorded on blank arrays, so that it holds none of a caller's."""
    forward, blanks = Forward(np.empty((0, width))), [np.zeros(*own) for own in layouts]
    routine = forward.routine(forward.read(formula(forward.rows, *blanks), engine.dtype))
    return engine.backend.prepare(routine, Watched({"arrays": blanks}, {}, ()), engine.n_threads)
