"""What a prepared call checks of its model each time, and where it finds the model's arrays."""

from __future__ import annotations

from bisect import bisect_left
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fastnn._base.types import Array
from fastnn._kernels.contract import Routine, Watched
from fastnn._kernels.native._core import Alike, Entries, Items, Same, Unedited
from fastnn._kernels.native.machine import is_float, learns
from fastnn._kernels.ops import Buffer


class Watch:
    """An array that holds the homes of buffers is read afresh. Any other must stay unedited.

    So a step that reads an array through views may not also use a value computed from it.
    """

    def __init__(self, watched: Watched, routine: Routine) -> None:
        programs = routine.programs
        trains = any(map(learns, programs)) and not routine.gives_gradients
        buffers = [b for program in programs for b in program.buffers if b.stored or not trains]
        self._starts = {
            b: b.home.ctypes.data for b in buffers if b.home is not None and is_float(b)
        }
        self._buffers = sorted(self._starts, key=self._starts.__getitem__)
        self.live: dict[Buffer, tuple[int, int]] = {}
        """For each buffer that is read afresh, its array's number and its offset there in bytes."""
        self.n_arrays, self.overlaps = 0, False
        self.root = self._expect(watched)
        if self.overlaps:  # nothing tells whose a buffer is, so none may be replaced
            self.n_arrays, self.root = 0, self._expect(watched)

    def _expect(self, value: Any) -> Same:
        match value:
            case Watched():
                fixed = {name: Same(own) for name, own in value.fixed.items()}
                return Entries(fixed | self._entries(value.values), value.absent, value.part)
            case dict():
                return Entries(self._entries(value))
            case list() | tuple() if type(value) in (list, tuple):
                return Items(type(value), map(self._expect, value))
            case np.ndarray():
                return self._expect_array(value)
        return Same(value)

    def _entries(self, values: dict[str, Any]) -> dict[str, Same]:
        return {name: self._expect(value) for name, value in values.items()}

    def _expect_array(self, array: Array) -> Same:
        first, stop = (
            bisect_left(self._buffers, bound, key=self._starts.__getitem__)
            for bound in byte_bounds(array)
        )
        if first == stop:
            return Unedited(array)
        within, start = self._buffers[first:stop], array.ctypes.data
        self.overlaps |= any(buffer in self.live for buffer in within)
        self.live |= {buffer: (self.n_arrays, self._starts[buffer] - start) for buffer in within}
        if self.overlaps:
            return Same(array)
        self.n_arrays += 1
        return Alike(array, self.n_arrays - 1)
