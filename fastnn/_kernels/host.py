"""A program laid out in host memory, for both CPU back ends."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from numbers import Number
from typing import Any, NamedTuple, cast

import numpy as np

from fastnn._base.threads import run_tasks, thread_count
from fastnn._base.types import Array
from fastnn._kernels.contract import Job
from fastnn._kernels.ops import Buffer, Operation, Program, Source
from fastnn._kernels.records import JOB, MATRIX, RECORDS, SOURCE, TABLE_DTYPES

COPIES_TO_START_A_THREAD = 2**21
CACHE_LINE = 64
HUGE_PAGE = 2**21
LARGEST_REUSED = 2**25  # bytes; malloc takes a larger block from the system, already zeroed
GAP = 16  # elements after each buffer, so that equal ones begin in different sets of the cache


def aligned_zeros(size: int, dtype: Any = np.uint8) -> Array:
    """Large blocks fill whole huge pages, which spread evenly over L2, and which NumPy asks for."""
    n_bytes = size * np.dtype(dtype).itemsize
    unit = HUGE_PAGE if n_bytes > HUGE_PAGE else CACHE_LINE
    is_fresh = n_bytes > LARGEST_REUSED  # otherwise `zeros` would write to the wide margins too
    block = (np.zeros if is_fresh else np.empty)(unit * (n_bytes // unit + 2), np.uint8)
    aligned = block[-block.ctypes.data % unit :][:n_bytes]
    if not is_fresh:
        aligned.fill(0)
    return aligned.view(dtype)


class PanelLayout(NamedTuple):
    """A buffer is cut into panels of `width` columns, each stored as (rows, stride)."""

    width: int
    rows: int
    stride: int


class Panel(NamedTuple):
    """Some columns of a buffer, and their part of its home."""

    values: Array
    home: Array
    is_stored: bool


class JobRecord(NamedTuple):
    """Addresses, and their owner: a second Ctrl-C may leave a thread running after its caller."""

    fields: Array
    job: Job

    @property
    def machine(self) -> HostMachine:
        return cast(HostMachine, self.job.machine)


class HostMachine:
    """Owns a program's buffers and records. A back end subclasses it to pad or annotate them."""

    rounds = predicts = False

    def __init__(self, program: Program, n_threads: int | None) -> None:
        self.program, self._n_threads, self.work = program, n_threads, program.work
        self._alive: list[Array] = []  # everything that a record points at
        self._buffers: list[Array] = []
        self._panels: list[Panel] = []
        self._sources: dict[Source, int] = {}
        self._matrices = self._allocate(program)
        most_per_example = max(1, *(buffer.per_example for buffer in program.buffers))
        self.waits = np.ones(len(program.operations), np.uint8)
        """Whether a team waits after each operation."""
        self._header = (
            self._list(map(self._encode, program.operations)),
            self._address(self.waits),
            self._list(self._matrices.values()),
            self._address(np.zeros(program.batch_rows, np.int64)),
            self._address(np.zeros(program.batch_rows * most_per_example, np.float64)),
            most_per_example,
        )
        self._read_homes()

    def layout(self, buffer: Buffer) -> PanelLayout | None:
        """None for a buffer that takes no room."""
        return PanelLayout(buffer.columns, buffer.rows, buffer.columns)

    def panel_stride(self, buffer: Buffer, size: int) -> int:
        """What its kernels take for the distance between panels, which have this size."""
        return size

    def notes(self, buffer: Buffer) -> tuple[int, ...]:
        """The last fields of its record, which are the back end's own."""
        return 0, 0, 0, 0, 0

    def load(self) -> None:
        for data in self._buffers:
            data.fill(0)  # a run that diverged may have left NaN even in the padding
        self._read_homes()

    def _read_homes(self) -> None:
        self._on_each(self._panels, lambda part: np.copyto(part.values, part.home, "unsafe"))

    def store(self) -> None:
        self._on_each(self._state, lambda part: np.copyto(part.home, part.values, "unsafe"))

    def is_finite(self) -> bool:
        return all(self._on_each(self._state, lambda part: np.isfinite(part.values).all()))

    @property
    def _state(self) -> list[Panel]:
        return [panel for panel in self._panels if panel.is_stored]

    def _on_each(self, panels: list[Panel], function: Callable[[Panel], Any]) -> list[Any]:
        worthwhile = sum(panel.values.size for panel in panels) // COPIES_TO_START_A_THREAD
        return run_tasks(function, panels, thread_count(self._n_threads, worthwhile))

    def describe(self, job: Job) -> JobRecord:
        batches = job.batches
        fields = (
            *self._header,
            batches.n_rows,
            batches.per_epoch,
            np.uint64(batches.seed).view(np.int64),
            batches.shuffle,
            batches.first_step,
            0 if batches.rows is None else batches.rows.ctypes.data,
            job.start,
            len(job.rates),
            job.rates.ctypes.data,
            job.losses.ctypes.data,
            self.rounds,
            self.predicts,
            *(0, 0, 0, 0),
        )
        return JobRecord(np.array([fields], JOB), job)

    def _allocate(self, program: Program) -> dict[Buffer, int]:
        """Place the buffers in one block, and return the address of each one's record."""
        layouts = {buffer: own for buffer in program.buffers if (own := self.layout(buffer))}
        sizes = [
            -(-b.columns // width) * rows * stride for b, (width, rows, stride) in layouts.items()
        ]
        self._block = aligned_zeros(sum(sizes) + GAP * len(sizes), program.dtype)
        base, start, places = self._block.ctypes.data, 0, {}
        for (buffer, (width, rows, stride)), size in zip(layouts.items(), sizes, strict=True):
            address = base + start * self._block.itemsize
            places[buffer] = address, stride, self.panel_stride(buffer, rows * stride)
            self._buffers.append(data := self._block[start : start + size])
            if buffer.home is not None:
                panels = data.reshape(-1, rows, stride)
                for number in range(len(panels)):
                    home = buffer.home[:, number * width : (number + 1) * width]
                    values = panels[number, : buffer.rows, : home.shape[1]]
                    self._panels.append(Panel(values, home, buffer.stored))
            start += size + GAP

        def fields(buffer: Buffer) -> tuple[int, ...]:
            address, *strides = places.get(buffer, (0, 0, 0))
            shape = buffer.rows, buffer.columns, *strides, buffer.per_example, buffer.sparse
            return address, *shape, *self.notes(buffer)

        first = self._address(np.array([*map(fields, program.buffers)], MATRIX))
        return {buffer: first + i * MATRIX.itemsize for i, buffer in enumerate(program.buffers)}

    def _encode(self, value: Any) -> Any:
        """A field's 8 bytes: a number as it is, anything else as the address of its record."""
        match value:
            case None:
                return 0
            case Buffer():
                return self._matrices[value]
            case Source():
                return self.source_record(value)
            case tuple():
                return self._list(map(self._encode, value))
            case int() | float() | Number() | np.generic():  # the plain types are quicker to tell
                return value
        code = [value.code] if isinstance(value, Operation) else []
        fields = (*code, *map(self._encode, vars(value).values()))
        return self._address(np.array([fields], RECORDS[type(value)]))

    def source_record(self, source: Source) -> int:
        if source in self._sources:
            return self._sources[source]
        table, filled = source.table, None
        if isinstance(table, np.ndarray):
            data, layout = table, (*(step // table.itemsize for step in table.strides), 0, 0)
        else:
            data = np.ascontiguousarray(table.data)
            indptr = np.ascontiguousarray(table.indptr, np.int64)
            indices = np.ascontiguousarray(table.indices, np.int32)
            layout, columns = (0, 0, self._address(indptr), self._address(indices)), source.filled
            filled = np.r_[len(columns), columns].astype(np.int32)
        scaling = map(self._address, source.scaling)
        fields = (self._address(data), TABLE_DTYPES.index(data.dtype), *table.shape, *layout)
        record = np.array([(*fields, *scaling, self._address(filled))], SOURCE)
        return self._sources.setdefault(source, self._address(record))

    def _list(self, addresses: Iterable[int]) -> int:
        """A list of records, ended by a null."""
        return self._address(np.array([*addresses, 0], np.int64))

    def _address(self, array: Array | None) -> int:
        if array is None:
            return 0
        self._alive.append(array)
        return array.ctypes.data
