"""A step that gives gradients, kept assembled on the card between calls."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.arrays import address_of, all_finite, extremes
from fastnn._kernels.contract import Domain, Routine
from fastnn._kernels.cuda import arrays
from fastnn._kernels.cuda.machine import CudaMachine


def _layout(array: Array) -> tuple[Any, ...]:
    return array.shape, array.strides


class KeptMachine:
    """A `KeptStep`. Its buffers' homes move to a call's arrays, and back."""

    def __init__(self, machine: CudaMachine, routine: Routine, blanks: list[Array]) -> None:
        self._machine, self._blanks, self._domain = machine, blanks, routine.domain
        self._batches: Any = routine.tables
        self._queue, self._lock = machine.queue(self._batches), threading.Lock()
        numbers = {address_of(blank): number for number, blank in enumerate(blanks)}
        self._places = [
            (buffer, number, _layout(buffer.home) != _layout(blanks[number]))
            for buffer in routine.programs[0].buffers
            if buffer.home is not None
            and (number := numbers.get(address_of(buffer.home))) is not None
        ]

    def derive(
        self, given: list[Array], n_checked: int, tables: tuple[Array, ...], seed: int, step: int
    ) -> float | None:
        if not (self._is_within(tables[0]) and all(map(all_finite, given[:n_checked]))):
            return None
        machine = self._machine
        with self._lock:
            try:
                self._move_to(given)
                machine.load()
                for batch, table in zip(self._batches[1:], tables[1:], strict=True):
                    batch[...] = table
                self._queue.begin(seed, step)
                self._queue.step(rows := arrays.to_device(machine.device, tables[0]), 0.0)
                loss = float(np.asarray(self._queue.loss)[0])
                del rows  # only now has it been read
                if not (np.isfinite(loss) and machine.is_finite()):
                    return np.nan
                machine.store()
                return loss
            finally:
                self._move_to(self._blanks)

    def _is_within(self, table: Array) -> bool:
        if self._domain == Domain.GAPS:
            return True
        (low, high), top = extremes(table), float(np.finfo(self._machine.dtype).max)
        return 0 <= low <= high <= 1 if self._domain == Domain.UNIT else -top <= low <= high <= top

    def _move_to(self, homes: list[Array]) -> None:
        for buffer, number, is_turned in self._places:
            own = homes[number]
            buffer.home = own[None] if own.ndim == 1 else own.T if is_turned else own
        self._machine.find_homes()
