"""Numba's simulator in the place of a card, for ``NUMBA_ENABLE_CUDASIM=1``."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.cuda import language, simulated
from fastnn._kernels.cuda.blas import Gemm, Matrix
from fastnn._kernels.cuda.compiler import Launch
from fastnn._kernels.cuda.device import Allocation, Device

_one_at_a_time = threading.Lock()


class SimulatedDevice(Device):
    def __init__(self) -> None:
        self.ordinal, self.capability = 0, (0, 0)
        self.n_processors, self.shared_bytes = 1, simulated.SHARED_BYTES

    def free_bytes(self) -> int:
        return 2**32

    def allocate(self, n_bytes: int) -> Allocation:
        memory = np.full(n_bytes, 0xFF, np.uint8)  # NaN, so that reading it unwritten shows
        return Allocation(memory.ctypes.data, lambda _: memory)

    def zero(self, address: int, n_bytes: int) -> None:
        ctypes.memset(address, 0, n_bytes)

    def upload(self, array: Array, address: int) -> None:
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def download(self, address: int, array: Array) -> None:
        ctypes.memmove(array.ctypes.data, address, array.nbytes)

    def synchronize(self) -> None:
        """Nothing is ever queued."""

    def view(self, array: Any, by_dlpack: bool) -> Any:
        raise ValueError("Numba's simulator cannot exchange arrays with other libraries.")

    def launch(self, launch: Launch) -> None:
        with _one_at_a_time:
            language.simulate(
                launch.kernel.function, launch.blocks, launch.threads, *launch.arguments
            )

    def graph(self, work: Sequence[Launch | Gemm]) -> Callable[[], None]:
        def run() -> None:
            for item in work:
                if isinstance(item, Gemm):
                    _multiply(item)
                else:
                    self.launch(item)

        return run


def _multiply(gemm: Gemm) -> None:
    def view(matrix: Matrix, rows: int, columns: int) -> Array:
        if matrix.transposed:
            return view(matrix._replace(transposed=False), columns, rows).T
        elements = simulated.pointer(matrix.address, gemm.dtype).elements(0, rows * matrix.stride)
        return elements.reshape(rows, -1)[:, :columns]

    left, right = view(gemm.left, gemm.rows, gemm.depth), view(gemm.right, gemm.depth, gemm.columns)
    view(gemm.result, gemm.rows, gemm.columns)[...] = left @ right
