"""Where everything lies in a machine's memory: its records first, and then its buffers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastnn._kernels import ops
from fastnn._kernels.cuda import records
from fastnn._kernels.cuda.language import WARP
from fastnn._kernels.cuda.records import OPERATION_WORDS, RECORDS, WORD, Long, Operand, n_words
from fastnn._kernels.cuda.schedule import (
    BLOCK,
    TILES,
    Factor,
    Kind,
    Task,
    TaskProduct,
    place_products,
    schedule,
)
from fastnn._kernels.ops import Buffer, Operation, Program, Source

MOST_WARPS = 8192  # for one task; beyond that each does more
LEFTOVER_WARPS = 2048  # for the sparse codes that the first kernel leaves
SECTOR = 8  # float32 elements


def rounded_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


class LocatedTask(NamedTuple):
    """A task, and where its record is."""

    task: Task
    word: int
    record: records.TaskRecord


class Layout:
    """A resident machine runs in one block's shared memory, and has no tiles or cuBLAS."""

    def __init__(self, program: Program, precision: str, is_resident: bool) -> None:
        self.dtype, self.is_resident = program.dtype, is_resident
        stages = schedule(program)
        results = [] if is_resident else place_products(stages, precision)
        self.n_losses = 0
        self._n_words = n_words(records.Header) + len(stages) * n_words(records.Stage)
        self.stages = [self._place_tasks(stage) for stage in stages]

        self.operands: dict[Buffer, Operand] = {}
        self.n_elements = rounded_up(self._n_words * WORD // self.dtype.itemsize, SECTOR)
        buffers = [*program.buffers, *results]
        from_host = [b for b in buffers if isinstance(b.home, np.ndarray)]
        state_on_card = self._place_buffers([b for b in buffers if b.stored and b not in from_host])
        state_on_host = self._place_buffers([b for b in from_host if b.stored])
        constants = self._place_buffers([b for b in from_host if not b.stored])
        self.state = slice(state_on_card.start, state_on_host.stop)
        self.from_host = slice(state_on_host.start, constants.stop)
        self._place_buffers([b for b in buffers if b not in self.operands])

    @property
    def n_bytes(self) -> int:
        return self.n_elements * self.dtype.itemsize

    def _place_buffers(self, buffers: list[Buffer]) -> slice:
        first = self.n_elements
        for buffer in buffers:
            stride = rounded_up(buffer.columns, SECTOR)
            if self.is_resident:  # rows an odd number of vectors apart fall in different banks
                stride = rounded_up(buffer.columns, 4) | 4
            self.operands[buffer] = Operand(
                Long(self.n_elements), stride, buffer.columns, buffer.per_example
            )
            self.n_elements += rounded_up(buffer.rows, 4) * stride
        return slice(first, self.n_elements)

    def _reserve(self, count: int, words_each: int) -> int:
        first, self._n_words = self._n_words, self._n_words + count * words_each
        return first

    def _place_tasks(self, tasks: list[Task]) -> list[LocatedTask]:
        """Tiles come first, so that each has a whole block. Codes have kernels of their own."""
        tasks = sorted(tasks, key=lambda task: (task.kind == Kind.CODES, -task.tile))
        placed, end, first = [], 0, self._reserve(len(tasks), n_words(records.TaskRecord))
        for number, task in enumerate(tasks):
            lanes, n_warps = _lanes_per_row(task), _n_warps(task)
            end += 0 if task.kind == Kind.CODES else n_warps
            has_loss = any(isinstance(op, ops.Loss | ops.Lasso) for op in task.operations)
            record = records.TaskRecord(
                *(end, n_warps, *task.shape, lanes, task.tile),
                *(
                    self._reserve(len(task.products), n_words(records.ProductRecord)),
                    len(task.products),
                ),
                *(self._reserve(len(task.operations), OPERATION_WORDS), len(task.operations)),
                self.n_losses if has_loss else -1,
            )
            self.n_losses += has_loss * n_warps + (task.kind == Kind.CODES) * LEFTOVER_WARPS
            placed.append(LocatedTask(task, first + number * n_words(records.TaskRecord), record))
        return placed

    @np.errstate(over="ignore")
    def encode(self, tables: Mapping[Source, records.Table]) -> bytearray:
        """The records, as the start of the machine's memory."""
        image = bytearray(self.state.start * self.dtype.itemsize)

        def put(word: int, record: Any) -> None:
            packed = records.pack(record, self.dtype)
            image[word * WORD : word * WORD + len(packed)] = packed

        stages = n_words(records.Header)
        put(0, records.Header(Long(0), Long(self.n_elements), stages, len(self.stages)))
        for number, stage in enumerate(self.stages):
            put(stages + number * n_words(records.Stage), stage_record(stage))
            for task, word, record in stage:
                put(word, record)
                for i, product in enumerate(task.products):
                    put(
                        record.products + i * n_words(records.ProductRecord), self._product(product)
                    )
                for i, op in enumerate(task.operations):
                    put(record.operations + i * OPERATION_WORDS, self._operation(op, task, tables))
        return image

    def _product(self, product: TaskProduct) -> records.ProductRecord:
        def encode(factor: Factor) -> records.FactorRecord:
            return records.FactorRecord(*self.operands[factor.buffer][:2], factor.along_depth)

        left = Factor(product.result, False) if product.result else product.left
        depth = 0 if product.result else product.depth
        return records.ProductRecord(
            encode(left), encode(product.right), depth, product.weight, product.per_row
        )

    def _operation(self, op: Operation, task: Task, tables: Mapping[Source, records.Table]) -> Any:
        def encode(value: Any) -> Any:
            if isinstance(value, Buffer):
                operand = self.operands[value]
                is_broadcast = value.rows == 1 and (1, value.per_example) != task.shape[::2]
                return operand._replace(stride=0) if is_broadcast else operand
            if isinstance(value, Source):
                return tables[value]
            if isinstance(value, ops.Windows):
                return records.Windows(**vars(value))
            return Operand(Long(0), 0) if value is None else value

        kind = RECORDS[type(op)]
        return kind(op.code, *(encode(getattr(op, f)) for f in kind._fields[1:]))


def stage_record(stage: list[LocatedTask]) -> records.Stage:
    return records.Stage(stage[0].word, stage[-1].record.end)


def _lanes_per_row(task: Task) -> int:
    """A power of two that leaves a lane about four columns."""
    return min(1 << (task.shape.columns // 4).bit_length(), WARP) if task.kind == Kind.ROWS else 0


def _n_warps(task: Task) -> int:
    rows, columns, _ = task.shape
    if task.tile:
        return task.n_tiles(*TILES[task.tile - 1]) * BLOCK // WARP
    if task.kind == Kind.CODES:
        return min(rounded_up(rows, BLOCK // WARP), MOST_WARPS)
    threads = rows * _lanes_per_row(task) if task.kind == Kind.ROWS else -(-rows // 4) * columns
    return min(-(-threads // WARP), MOST_WARPS)
