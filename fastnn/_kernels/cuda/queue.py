"""Single steps that the host does not wait for, on any stream."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastnn._kernels.cuda import arrays, records
from fastnn._kernels.cuda.arrays import DeviceArray
from fastnn._kernels.cuda.blas import WORKSPACE_BYTES, Gemm
from fastnn._kernels.cuda.kernels import single

if TYPE_CHECKING:
    from fastnn._kernels.cuda.machine import CudaMachine


class Queue:
    """The job and its step number stay on the card, so that a graph's replays make new steps."""

    def __init__(self, machine: CudaMachine, batches: Sequence[DeviceArray]) -> None:
        self._machine, self._batches, self._device = machine, batches, machine.device
        self._job, *parts, self._losses = arrays.carve(
            self._device,
            ((records.n_words(records.DeviceJobRecord),), np.int64),
            ((1,), machine.dtype),
            ((machine.batch_rows,), np.int64),
            ((machine.layout.n_losses,), machine.dtype),
            ((2,), np.float64),
        )
        self.loss = self._losses[:1]
        self._addresses = [part.address for part in (*parts, self._losses)]
        self._device.zero(parts[-1].address, parts[-1].size * machine.dtype.itemsize)
        finish = single.finish_kernel(machine.dtype).on(1, self._job.address)
        work = [*machine.one_step(self._job.address), finish]
        # Other streams may be in cuBLAS at the same time.
        has_products = any(isinstance(item, Gemm) for item in work)
        self._room = arrays.empty(self._device, (WORKSPACE_BYTES * has_products,), np.uint8)
        self._graph = self._device.graph(work, self._room.address)
        self._target, self._begun_at = batches[0].as_argument, 0

    def begin(self, seed: int, step: int) -> None:
        machine, signed = self._machine, int(np.uint64(seed).view(np.int64))
        shape = machine.batch_rows, machine.layout.n_losses, machine.memory.address
        fields = 0, 1, step, 0, signed, False, 0, 1, 0, 0, *shape, 0, *self._addresses
        image = records.pack(records.DeviceJobRecord._make(fields), machine.dtype)
        self._device.upload(np.frombuffer(image, np.uint8), self._job.address)
        self._device.zero(self._losses.address + 8, 8)
        self._device.synchronize()
        self._begun_at = step

    def take(self, X: Any) -> DeviceArray:
        """Rows that are ready on the stream that will read them."""
        if not arrays.is_on_a_gpu(X):
            raise ValueError("X must be on the GPU, since a copy from the host would wait.")
        table, width = arrays.adopt(self._device, X, "X", waits=False), self._batches[0].shape[1]
        if table.shape[1:] != (width,) or not table.shape[0]:
            raise ValueError(f"X must have some rows of {width} features, not shape {table.shape}.")
        table.note_shared()
        return table

    def step(self, table: DeviceArray, rate: float, stream: int | None = None) -> None:
        """On a caller's stream, or else the device's own."""
        arguments = self._job.address, rate, *table.shape, *table.as_argument, *self._target
        start = single.START.on(arrays.blocks_for(table), *arguments)
        self._device.launch_then(start, self._graph, stream)

    def lend(self) -> None:
        """Note that other streams use this memory."""
        for array in self._job, self._room, *self._batches, *self._machine.allocations:
            array.note_shared()

    def finish(self) -> tuple[int, float, float] | None:
        """Wait for all streams. After any steps: the next number, and the last and first loss."""
        self._device.wait_for_all()
        number = int(np.asarray(self._job)[records.DeviceJobRecord._fields.index("start")])
        last, first = np.asarray(self._losses).tolist()
        return None if number == self._begun_at else (number, last, first)
