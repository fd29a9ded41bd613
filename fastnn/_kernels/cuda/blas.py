"""Large products, by cuBLAS. It is loaded when the first is recorded."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from nvmath.bindings import cublas

WORKSPACE_BYTES = 2**25  # what cuBLAS recommends for Hopper
_DATA_TYPES = {"float32": 0, "float64": 1}  # CUDA_R_32F and CUDA_R_64F


class Matrix(NamedTuple):
    address: int
    stride: int
    transposed: bool = False


class Gemm(NamedTuple):
    """result = left @ right"""

    rows: int
    columns: int
    depth: int
    left: Matrix
    right: Matrix
    result: Matrix
    dtype: np.dtype[Any]
    precision: str


class Blas:
    def __init__(self) -> None:
        self._handle = cublas.create()

    def use(self, stream: int, workspace: int) -> None:
        cublas.set_stream(self._handle, stream)
        # Left to find its own, cuBLAS would put allocations into the graph.
        cublas.set_workspace(self._handle, workspace, WORKSPACE_BYTES)

    def multiply(self, gemm: Gemm) -> None:
        kinds, data_type = cublas.ComputeType, _DATA_TYPES[gemm.dtype.name]
        single = kinds.COMPUTE_32F_FAST_TF32 if gemm.precision == "tf32" else kinds.COMPUTE_32F
        one, zero = np.ones(1, gemm.dtype), np.zeros(1, gemm.dtype)
        # cuBLAS reads by columns, so it is asked for the transposed product.
        cublas.gemm_ex(
            self._handle,
            *(int(gemm.right.transposed), int(gemm.left.transposed)),
            *(gemm.columns, gemm.rows, gemm.depth, one.ctypes.data),
            *(gemm.right.address, data_type, gemm.right.stride),
            *(gemm.left.address, data_type, gemm.left.stride),
            *(zero.ctypes.data, gemm.result.address, data_type, gemm.result.stride),
            single if gemm.dtype == np.float32 else kinds.COMPUTE_64F,
            cublas.GemmAlgo.DEFAULT,
        )
