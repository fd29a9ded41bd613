"""The CUDA back end: steps go to `jobs`, and the stand-alone kernels are launched from here."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels import get_backend
from fastnn._kernels.arrays import clear_frames_on_memory_error
from fastnn._kernels.contract import Job, Routine, Watched
from fastnn._kernels.cuda import arrays, language, tables
from fastnn._kernels.cuda.arrays import DeviceArray, to_device
from fastnn._kernels.cuda.device import open_device
from fastnn._kernels.cuda.jobs import run_jobs
from fastnn._kernels.cuda.kept import KeptMachine
from fastnn._kernels.cuda.kernels import entropy, min_max, pair_sum
from fastnn._kernels.cuda.machine import CudaMachine
from fastnn._kernels.ops import Program
from fastnn._kernels.searches import Search, Ties

EVALUATION_ELEMENTS, MOST_EVALUATION_ROWS = 2**22, 2**14
LAUNCH_WORK = 10**11  # multiply-adds: a fraction of a second, so that Ctrl-C is heard
KEPT_BYTES = 2**25  # of a step that stays assembled between calls
SHARED_BYTES = 48 * 1024  # beyond this a block's workspace goes to global memory


class CudaBackend:
    """Lives for one call of the library, during which the caller's tables do not change."""

    name = "cuda"
    on_host = False

    def __init__(self, precision: str = "full", card: int | None = None) -> None:
        self.device = open_device(card)
        self.card: int | None = self.device.ordinal
        self.instruction_set = "sm_{}{}".format(*self.device.capability)
        self.precision = "tf32" if precision == "tf32" else "full"
        self._uploads: Any = weakref.WeakValueDictionary()  # machines share their tables

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return arrays.empty(self.device, shape, dtype)

    def evaluation_rows(self, width: int) -> int:
        elements = min(EVALUATION_ELEMENTS, self.device.free_bytes() // 256)
        return min(max(elements // width, 1), MOST_EVALUATION_ROWS)

    def prepare(self, routine: Routine, watched: Watched, n_threads: int | None) -> None:
        return None

    def keep(
        self, routine: Routine, arrays: list[Array], n_threads: int | None
    ) -> KeptMachine | None:
        (program,) = routine.programs
        if sum(b.rows * b.columns for b in program.buffers) * program.dtype.itemsize > KEPT_BYTES:
            return None
        return KeptMachine(self.assemble(program), routine, arrays)

    @clear_frames_on_memory_error()
    def assemble(self, program: Program, n_threads: int | None = 1) -> CudaMachine:
        return CudaMachine(self.device, program, self.precision, self._uploads)

    def run(self, jobs: Sequence[Job], n_threads: int | None) -> None:
        run_jobs(jobs)

    def entropy_matrix(
        self,
        X: Array,
        neighbors: Array,
        scale: float,
        normalizer: float | None,
        entropies: Array,
        n_threads: int | None,
    ) -> None:
        (n, m), n_features, within = neighbors.shape, X.shape[1], normalizer is not None
        is_whole = isinstance(X, DeviceArray) or tables.fits(self.device, X.nbytes)
        points = to_device(self.device, X) if is_whole else None
        per_warp = entropy.workspace_elements(m)
        blocks, shared_bytes, scratch = self._workspaces(n, entropy.WARPS, per_warp, np.float64)
        work = 8 * m * m * (n_features + 32 + (m * m // 2 if within else m))
        size = max(LAUNCH_WORK // work, blocks * entropy.WARPS)
        row_bytes = 8 * m if is_whole else 8 * (m + 1) * n_features
        for rows, result in self._chunks(entropies, row_bytes, size, X, neighbors):
            if points is None:  # a table of just these points, and then of their neighbours
                count, around = len(result), np.asarray(neighbors[rows])
                table = to_device(self.device, X[np.r_[rows, around.ravel().astype(np.int64)]])
                indices, first = count + np.arange(count * m).reshape(count, m), 0
            else:
                table, indices, first = points, neighbors[rows], rows.start
            sent = to_device(self.device, indices)
            launch = entropy.entropy_kernel(scratch is None).on(
                blocks,
                *(*table.as_argument, n_features, *sent.as_argument, *sent.shape, first),
                *(scale, within, normalizer or 0, *result.as_argument[:2]),
                *(per_warp, scratch.address if scratch else 0),
                shared_bytes=shared_bytes,
            )
            self.device.launch(launch)
            self.device.synchronize()

    def search(self, points: Array, ties: Ties, n_threads: int | None) -> Search:
        return get_backend("auto").search(points, ties, n_threads)

    def pair_sum(self, X: Array, scale: float, n_threads: int | None) -> float:
        points, kernel = to_device(self.device, X), pair_sum.pair_sum_kernel(X.dtype)
        address, _, down, across = points.as_argument
        # Scaling by powers of two is exact, and keeps the squares in range.
        mantissa, exponent = math.frexp(scale)
        factors = 2.0 ** (exponent // 2), 2.0 ** (exponent - exponent // 2), mantissa**2
        n_tiles, sums = -(-len(X) // pair_sum.TILE), []
        blocks = min(n_tiles**2, 8 * self.device.n_processors)
        results = self.empty((blocks * kernel.threads // language.WARP,), X.dtype)
        size = max(LAUNCH_WORK // (pair_sum.TILE * len(X) * (X.shape[1] + 16)), 1)
        for begin in range(0, n_tiles, size):
            launch = kernel.on(
                blocks,
                *(address, *X.shape, down, across, *factors),
                *(begin, min(begin + size, n_tiles), results.address),
                shared_bytes=pair_sum.SHARED_ELEMENTS * X.dtype.itemsize,
            )
            self.device.launch(launch)
            sums.append(np.asarray(results).sum(dtype=np.float64))
        return math.fsum(sums)

    def min_max(self, outputs: Array, parts: Array, scores: Array, n_threads: int | None) -> bool:
        dtype, (n, n_modules) = scores.dtype, outputs.shape
        pairs = to_device(self.device, min_max.pair_table(parts))
        blocks, shared_bytes, scratch = self._workspaces(n, min_max.WARPS, len(pairs), dtype)
        poisons, is_finite = self.empty((blocks * min_max.WARPS,), dtype), True
        for rows, result in self._chunks(scores, 8 * n_modules, n, outputs):
            values = to_device(self.device, outputs[rows]).astype(dtype, copy=False)
            address, _, down, across = values.as_argument
            launch = min_max.min_max_kernel(dtype).on(
                blocks,
                *(len(values), address, down, across, pairs.address, len(parts), result.address),
                *(poisons.address, scratch.address if scratch else 0),
                shared_bytes=shared_bytes,
            )
            self.device.launch(launch)
            is_finite &= not np.asarray(poisons).any()
        return is_finite

    def _workspaces(
        self, n_rows: int, warps: int, elements: int, dtype: Any
    ) -> tuple[int, int, DeviceArray | None]:
        """For blocks of `warps` that take a row each and need so many elements each: how many
        blocks to launch, and their shared memory or else their global memory."""
        blocks = min(-(-n_rows // warps), 48 * self.device.n_processors)
        n_bytes = warps * elements * np.dtype(dtype).itemsize
        if n_bytes <= SHARED_BYTES:
            return blocks, n_bytes, None
        blocks = min(blocks, max(self.device.free_bytes() // 8 // n_bytes, 1))
        return blocks, 0, self.empty((blocks * warps, elements), dtype)

    def _chunks(
        self, result: Any, row_bytes: int, size: int, *inputs: Any
    ) -> Iterator[tuple[slice, DeviceArray]]:
        """At most `size` rows at a time, each with a place on the card for its part of `result`."""
        if not all(isinstance(array, DeviceArray) for array in (result, *inputs)):
            size = min(size, tables.chunk_rows(self.device, row_bytes))
        for start in range(0, len(result), size):
            rows = slice(start, min(start + size, len(result)))
            if isinstance(result, DeviceArray):
                yield rows, result[rows]
            else:
                part = self.empty(result[rows].shape, result.dtype)
                yield rows, part
                self.device.download(part.address, result[rows])
