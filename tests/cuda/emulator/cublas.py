"""The entry points of libcublas, worked out by NumPy."""

import ctypes
from ctypes import c_int
from types import SimpleNamespace

import numpy as np

from .card import Fault, Refusal, require
from .driver import Words
from .shim import entry_point, preload

NOT_INITIALIZED, INVALID_VALUE, EXECUTION_FAILED, INTERNAL_ERROR, NOT_SUPPORTED = 1, 7, 13, 14, 15
FAST_TF32 = 77
# By the cudaDataType of all three matrices, and the cublasComputeType_t.
DTYPES = {(0, compute): np.dtype(np.float32) for compute in (68, 69, FAST_TF32)}
DTYPES |= {(1, compute): np.dtype(np.float64) for compute in (70, 71)}


class Handle(SimpleNamespace):
    pass


def to_tf32(matrix):
    rounded = (matrix.view(np.uint32) + 0x1000 & 0xFFFFE000).view(np.float32)
    return np.where(np.isfinite(matrix), rounded, matrix)


def multiply(A, B):
    """Summed in order of depth. The host's BLAS would round by the shape and by the processor."""
    total = np.zeros((len(A), B.shape[1]), A.dtype)
    for column, row in zip(A.T, B, strict=True):
        total += column[:, None] * row
    return total


class Cublas:
    def __init__(self, driver):
        self.driver, self.card = driver, driver.card
        entries = {
            name + ("" if name == "cublasGemmEx" else "_v2"): entry_point(
                self.card, getattr(self, name), self.check, INTERNAL_ERROR
            )
            for name in dir(self)
            if name.startswith("cublas")
        }
        for version in (12, 13):
            preload(f"libcublasLt.so.{version}", {})
            preload(f"libcublas.so.{version}", entries)

    def check(self, _):
        require(self.driver.thread.contexts, NOT_INITIALIZED)

    def get(self, handle):
        require(isinstance(self.driver.objects.get(handle), Handle), NOT_INITIALIZED)
        return self.driver.objects[handle]

    def matrix(self, address, rows, columns, leading, dtype):
        if not rows or not columns:
            return np.empty((rows, columns), dtype)
        if address % dtype.itemsize:
            raise Fault("MISALIGNED_ADDRESS", f"a gemm's matrix at {address:#x} is misaligned")
        data = self.card.view(address, ((columns - 1) * leading + rows) * dtype.itemsize)
        strides = dtype.itemsize, leading * dtype.itemsize
        return np.ndarray((rows, columns), dtype, data, strides=strides)

    def cublasCreate(self, out: Words):
        out[0] = self.driver.add(Handle(stream=0, workspace=None))

    def cublasDestroy(self, handle):
        self.get(handle)
        self.driver.remove(handle, Handle)

    def cublasSetStream(self, handle, stream):
        self.get(handle).stream, self.get(handle).workspace = stream, None

    def cublasSetWorkspace(self, handle, address, size):
        require(address % 256 == 0, INVALID_VALUE)
        self.get(handle).workspace = (address, size) if size else None

    def cublasGemmEx(
        self, handle, transa: c_int, transb: c_int, m: c_int, n: c_int, k: c_int,
        alpha, a, a_type: c_int, lda: c_int, b, b_type: c_int, ldb: c_int,
        beta, c, c_type: c_int, ldc: c_int, compute: c_int, algorithm: c_int,
    ):  # fmt: skip
        stream, workspace = self.get(handle).stream, self.get(handle).workspace
        require(a_type == b_type == c_type and (c_type, compute) in DTYPES, NOT_SUPPORTED)
        require({transa, transb} <= {0, 1, 2} and min(m, n, k) >= 0, INVALID_VALUE)
        shapes = [(k, m) if transa else (m, k), (n, k) if transb else (k, n), (m, n)]
        places = list(zip((a, b, c), shapes, (lda, ldb, ldc), strict=True))
        require(all(leading >= max(1, rows) for _, (rows, _), leading in places), INVALID_VALUE)
        require(alpha and beta and max(alpha, beta) < 1 << 50, INVALID_VALUE)  # On the host.
        dtype = DTYPES[c_type, compute]
        alpha, beta = (
            np.frombuffer(ctypes.string_at(p, dtype.itemsize), dtype)[0] for p in (alpha, beta)
        )

        @np.errstate(all="ignore")
        def work():
            A, B, C = (self.matrix(p, *shape, leading, dtype) for p, shape, leading in places)
            if np.shares_memory(A, C) or np.shares_memory(B, C):
                raise Fault("LAUNCH_FAILED", "a gemm's output overlaps an input")
            if workspace:
                self.card.view(*workspace)[:4096] = 0xFF
            if compute == FAST_TF32:
                A, B = to_tf32(A), to_tf32(B)
            product = alpha * multiply(A.T if transa else A, B.T if transb else B) if alpha else 0
            C[:] = product + beta * C if beta else product

        try:
            if m and n:
                self.card.submit(self.driver.stream(stream), work)
        except Refusal as refusal:
            raise Refusal(EXECUTION_FAILED) from refusal
