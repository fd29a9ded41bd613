"""How the native back end holds each buffer: in panels, with masks, or where it already lies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from fastnn._kernels.host import HostMachine, PanelLayout, aligned_zeros
from fastnn._kernels.native.barriers import waits_after
from fastnn._kernels.native.rounding import may_pair, rounded_copies
from fastnn._kernels.ops import (
    Accumulate,
    Affine,
    Backpropagate,
    Buffer,
    Convolve,
    Correlate,
    Deconvolve,
    Descend,
    Gather,
    Operation,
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


class Storage:
    """The buffers that take no room, at home or in their tables, and those that need no masks."""

    def __init__(self, program: Program, predicts: bool) -> None:
        operations = program.operations
        self.at_home = {
            b for op in operations if isinstance(op, Stacked) for b in (op.weights, op.bias)
        }
        self.in_tables = {
            op.output: op.source
            for op in operations
            if isinstance(op, Gather) and _is_wide_and_sparse(op.source)
        }
        self.in_rows = _only_convolved(operations)
        """Their panels lie side by side, so that the hardware prefetches a whole image."""
        self._unmasked = set(self.in_rows)
        if not (predicts or self.in_tables):
            return
        self._uses: dict[Buffer, list[tuple[Operation, str]]] = defaultdict(list)
        for op in operations:
            for name, buffer in op.buffers():
                self._uses[buffer].append((op, name))
        weights = set(filter(self._is_only_weights, self._uses)) if predicts else set()
        self.at_home |= {b for b in weights if b.rows * b.columns > COPIED_WEIGHTS}
        for batch in [*self.in_tables]:
            if self._may_stay_in_table(batch, weights):
                self.at_home |= weights.intersection(op.weights for op in self._products(batch))
            else:
                del self.in_tables[batch]
        if predicts:
            self._unmasked |= {b for b in self._uses if b.sparse and not self._repays_masks(b)}

    def takes_room(self, buffer: Buffer) -> bool:
        return buffer not in self.at_home and buffer not in self.in_tables

    def has_masks(self, buffer: Buffer) -> bool:
        is_wide = buffer.columns > STRIP  # src/small.hpp would not renew those of a single strip
        return (
            buffer.sparse and is_wide and self.takes_room(buffer) and buffer not in self._unmasked
        )

    def _products(self, x: Buffer) -> list[Affine]:
        return [op for op, name in self._uses[x] if isinstance(op, Affine) and name == "input"]

    def _is_only_weights(self, buffer: Buffer) -> bool:
        uses = self._uses[buffer]
        return is_float(buffer) and all(type(op) is Affine and n == "weights" for op, n in uses)

    def _may_stay_in_table(self, batch: Buffer, weights: set[Buffer]) -> bool:
        """If one table fills it, and it is only ever a left factor, of rows that can be summed."""
        products, (_, *readers) = self._products(batch), self._uses[batch]
        is_left = len(products) + sum(name == "left" for _, name in readers) == len(readers)
        return is_left and all(op.weights in weights or not op.transposed for op in products)

    def _repays_masks(self, x: Buffer) -> bool:
        sizes = (op.weights.rows * op.weights.columns for op in self._products(x))
        return any(size > COPIED_WEIGHTS or size > 2 * STRIP * x.columns for size in sizes)


def _only_convolved(operations: Sequence[Operation]) -> set[Buffer]:
    """The wide batches that convolutions use, and no product."""

    def used_by(*kinds: type) -> set[Buffer]:
        return {b for op in operations if isinstance(op, kinds) for _, b in op.buffers()}

    images = {
        b for b in used_by(Convolve, Deconvolve, Correlate) if b.per_example and b.columns > PANEL
    }
    return images and images - used_by(Affine, Backpropagate, Accumulate, Descend)


def _is_wide_and_sparse(source: Source) -> bool:
    table, (n_rows, width) = source.table, source.table.shape
    if isinstance(table, np.ndarray) or width < WIDE or not table.has_canonical_format:
        return False
    return table.nnz / max(n_rows, 1) + len(source.filled) <= SPARSE * width


class NativeMachine(HostMachine):
    """In a prepared call the `live` buffers read their homes afresh, and state goes to new ones."""

    _has_fewest_waits = False

    def __init__(
        self,
        program: Program,
        n_threads: int | None,
        rounds: bool = False,
        live: Collection[Buffer] | None = None,
    ) -> None:
        rounds = rounds and program.dtype == np.float32
        self.rounds = rounds and may_pair(program)
        self._rounded = rounded_copies(program, live is not None) if rounds else {}
        is_prediction = live is not None and not learns(program)
        self.predicts = is_prediction and not program.draws
        self._storage = Storage(program, is_prediction)
        self.homes = {
            b: Source(b.home) for b in {*(live or ()), *self._storage.at_home} if b.loaded
        }
        self.destinations = {b: Source(b.home) for b in live or () if b.stored}
        super().__init__(program, n_threads)

    def layout(self, buffer: Buffer) -> PanelLayout | None:
        if buffer in self._storage.in_rows:
            rows, width = panel_layout(buffer).rows, STRIP * -(-buffer.columns // STRIP)
            return PanelLayout(width, rows, width | STRIP)
        return panel_layout(buffer) if self._storage.takes_room(buffer) else None

    def panel_stride(self, buffer: Buffer, size: int) -> int:
        return PANEL if buffer in self._storage.in_rows else size

    def expect_team(self) -> None:
        """Drop the waits that no thread needs. One thread has none, and is spared the search."""
        if not self._has_fewest_waits:
            self.waits[:] = waits_after(self.program.operations, self._storage.at_home)
            self._has_fewest_waits = True

    def notes(self, buffer: Buffer) -> tuple[int, ...]:
        masks = None
        if self._storage.has_masks(buffer):
            masks = aligned_zeros(2 * buffer.rows * -(-buffer.columns // MASK_BITS), np.uint64)
        home, destination, table = [
            self.source_record(sources[buffer]) if buffer in sources else 0
            for sources in (self.homes, self.destinations, self._storage.in_tables)
        ]
        rounded = self._rounded.get(buffer)
        return self._address(masks), home, destination, table, self._address(rounded)


def panel_layout(buffer: Buffer) -> PanelLayout:
    # An odd number of strips per row spreads a column of rows over all the cache's sets.
    strips = -(-min(buffer.columns, PANEL) // STRIP) | 1
    return PanelLayout(PANEL, STRIP * -(-buffer.rows // STRIP), STRIP * strips)
