"""The library's kernels as plain functions on arrays. docs/kernels.md is their manual.

Every function takes ``backend`` ("auto", "native", "numba" or "cuda") and ``n_threads`` (an upper
limit that never changes a result), and gives float32 or float64 as its weights, or else its input,
are. Inputs may have any layout and be read-only. Shapes, dtypes and indices are always checked;
``check_input=False`` skips only the scan of the values.

With ``backend="cuda"`` any array may be on the GPU, and ``precision="tf32"``, where it is offered,
lets large float32 products round their factors to 11 bits for the tensor cores. With
``precision="bf16"``, the native back end rounds them to 8 bits if the processor has AVX512-BF16.
"""

from fastnn._kernels.cuda.arrays import DeviceArray
from fastnn.kernels._autoencoder import (
    prepare_tied_backprop,
    tied_backprop,
    tied_backprop_gradients,
)
from fastnn.kernels._boltzmann import cd_k, cd_k_gradients, prepare_cd_k
from fastnn.kernels._entropy import renyi_entropy, renyi_entropy_matrix
from fastnn.kernels._min_max import min_max_combine
from fastnn.kernels._sparse import prepare_psd, psd_gradients, psd_train, sparse_code
from fastnn.kernels._trainer import Trainer

__all__ = [
    "DeviceArray",
    "Trainer",
    "cd_k",
    "cd_k_gradients",
    "min_max_combine",
    "prepare_cd_k",
    "prepare_psd",
    "prepare_tied_backprop",
    "psd_gradients",
    "psd_train",
    "renyi_entropy",
    "renyi_entropy_matrix",
    "sparse_code",
    "tied_backprop",
    "tied_backprop_gradients",
]
