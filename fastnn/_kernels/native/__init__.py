"""The native back end: C++ SIMD kernels, compiled for several instruction sets."""

from __future__ import annotations

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.contract import LayerKernel
from fastnn._kernels.cpu import CpuBackend
from fastnn._kernels.host import HostMachine, JobRecord, PanelLayout, aligned_zeros
from fastnn._kernels.native._core import Kernels, instruction_sets
from fastnn._kernels.ops import Accumulate, Activation, Buffer, Descend, Program

PANEL, STRIP, MASK_BITS = 128, 16, 64  # as in src/records.hpp and src/masks.hpp


class NativeMachine(HostMachine):
    def layout(self, buffer: Buffer) -> PanelLayout:
        # An odd number of strips per row spreads a column of rows over all the cache's sets.
        strips = -(-min(buffer.columns, PANEL) // STRIP) | 1
        return PanelLayout(PANEL, STRIP * -(-buffer.rows // STRIP), STRIP * strips)

    def masks(self, buffer: Buffer) -> Array | None:
        if not buffer.sparse or buffer.columns <= STRIP:  # src/small.hpp would not renew them
            return None
        return aligned_zeros(2 * buffer.rows * -(-buffer.columns // MASK_BITS), np.uint64)


class NativeBackend(CpuBackend):
    name = "native"
    step_work_per_thread = 500_000

    def __init__(self, instruction_set: str | None = None, precision: str = "full") -> None:
        available = instruction_sets()
        self.instruction_set = instruction_set or available[-1]
        if self.instruction_set not in available:
            raise ValueError(
                f"FASTNN_INSTRUCTION_SET is {instruction_set!r}, but this machine runs {available}."
            )
        self.has_bf16 = self._kernels(np.dtype(np.float32)).has_bf16()
        self._rounds = self.has_bf16 and precision == "bf16"

    def assemble(self, program: Program, n_threads: int | None = 1) -> HostMachine:
        learns = any(isinstance(op, Descend | Accumulate) for op in program.operations)
        return NativeMachine(
            program, n_threads, self._rounds and learns and program.dtype == np.float32
        )

    def layer_kernel(self) -> LayerKernel:
        return self._forward

    def _forward(self, X: Array, weights: Array, bias: Array, activation: Activation) -> Array:
        Y, transposed = np.empty((len(X), len(bias)), X.dtype), not weights.flags.c_contiguous
        rows = np.require(weights.T if transposed else weights, X.dtype, ["C", "A"])
        self._kernels(X.dtype).forward(X, rows, transposed, bias, activation, Y)
        return Y

    def replay(self, record: JobRecord, n_threads: int) -> None:
        self._kernels(record.machine.program.dtype).replay(record.fields.ctypes.data, n_threads)

    def neighbor_sums_rows(
        self,
        X: Array,
        first: int,
        neighbors: Array,
        scale: float,
        within: bool,
        log_cross: Array,
        inner: Array,
    ) -> None:
        self._kernels(X.dtype).neighbor_sums(X, first, neighbors, scale, within, log_cross, inner)

    def pair_sum_rows(
        self, columns: Array, half_squares: Array, precision: float, begin: int, end: int
    ) -> float:
        return self._kernels(columns.dtype).pair_sum(columns, half_squares, precision, begin, end)

    def min_max_rows(self, outputs: Array, parts: Array, scores: Array) -> bool:
        return self._kernels(outputs.dtype).min_max(outputs, parts, scores)

    def _kernels(self, dtype: np.dtype) -> Kernels:
        return Kernels(self.instruction_set, dtype == np.float64)
