"""How the native back end holds each buffer: in panels, with masks, or where it already lies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from fastnn._kernels.host import HostMachine, PanelLayout, aligned_zeros
from fastnn._kernels.ops import (
    Accumulate,
    Affine,
    Buffer,
    Descend,
    Gather,
    Program,
    Source,
    Stacked,
)

PANEL, STRIP, MASK_BITS = 128, 16, 64  # as in src/records.hpp and src/masks.hpp
COPIED_WEIGHTS = 2**12  # up to here, a prediction copies them in less time than it would save
WIDE, SPARSE = 1024, 1 / 16  # the columns and the density from which a batch stays in its CSR table


def learns(program: Program) -> bool:
    return any(isinstance(op, Descend | Accumulate) for op in program.operations)


def is_float(buffer: Buffer) -> bool:
    """Whether the kernels can read its home themselves."""
    home = buffer.home
    return home is not None and home.dtype in (np.float32, np.float64) and home.flags.aligned


class Placement:
    """The buffers that take no room: weights that stay at home, and batches in their tables."""

    def __init__(self, program: Program, predicts: bool) -> None:
        self.at_home = {
            buffer
            for op in program.operations
            if isinstance(op, Stacked)
            for buffer in (op.weights, op.bias)
        }
        self.in_tables = {
            op.output: op.source
            for op in program.operations
            if isinstance(op, Gather) and _is_wide_and_sparse(op.source)
        }
        if not (predicts or self.in_tables):
            return
        uses = defaultdict(list)
        for op in program.operations:
            for name, buffer in op.buffers():
                uses[buffer].append((op, name))
        may_stay = {
            buffer
            for buffer, own in uses.items()
            if predicts
            and is_float(buffer)
            and all(type(op) is Affine and name == "weights" for op, name in own)
        }
        for batch in [*self.in_tables]:
            _, *readers = uses[batch]
            products = [op for op, name in readers if type(op) is Affine and name == "input"]
            n_terms = sum(name == "left" for _, name in readers)
            if len(products) + n_terms < len(readers) or any(
                op.transposed and op.weights not in may_stay for op in products
            ):
                del self.in_tables[batch]
            else:
                self.at_home |= may_stay.intersection(op.weights for op in products)
        self.at_home |= {b for b in may_stay if b.rows * b.columns > COPIED_WEIGHTS}

    def takes_room(self, buffer: Buffer) -> bool:
        return buffer not in self.at_home and buffer not in self.in_tables


def _is_wide_and_sparse(source: Source) -> bool:
    table, (n_rows, width) = source.table, source.table.shape
    if isinstance(table, np.ndarray) or width < WIDE or not table.has_canonical_format:
        return False
    return table.nnz / max(n_rows, 1) + len(source.filled) <= SPARSE * width


class NativeMachine(HostMachine):
    """In a prepared call the `live` buffers read their homes afresh, and state goes to new ones."""

    def __init__(
        self,
        program: Program,
        n_threads: int | None,
        rounds: bool = False,
        live: Collection[Buffer] | None = None,
    ) -> None:
        self.bf16 = rounds and program.dtype == np.float32 and learns(program)
        is_prediction = live is not None and not learns(program)
        self.predicts = is_prediction and not program.draws
        self._placement = Placement(program, is_prediction)
        self.homes = {b: Source(b.home) for b in {*(live or ()), *self._placement.at_home}}
        self.destinations = {b: Source(b.home) for b in live or () if b.stored}
        super().__init__(program, n_threads)

    def layout(self, buffer: Buffer) -> PanelLayout | None:
        return panel_layout(buffer) if self._placement.takes_room(buffer) else None

    def notes(self, buffer: Buffer) -> tuple[int, int, int, int]:
        masks = None
        # Those of a single strip would not be renewed by src/small.hpp.
        if buffer.sparse and buffer.columns > STRIP and self._placement.takes_room(buffer):
            masks = aligned_zeros(2 * buffer.rows * -(-buffer.columns // MASK_BITS), np.uint64)
        home, destination, table = (
            self.source_record(sources[buffer]) if buffer in sources else 0
            for sources in (self.homes, self.destinations, self._placement.in_tables)
        )
        return self._address(masks), home, destination, table


def panel_layout(buffer: Buffer) -> PanelLayout:
    # An odd number of strips per row spreads a column of rows over all the cache's sets.
    strips = -(-min(buffer.columns, PANEL) // STRIP) | 1
    return PanelLayout(PANEL, STRIP * -(-buffer.rows // STRIP), STRIP * strips)
