"""The library's kernels as plain functions on arrays. docs/kernels.md is their manual.

Every function takes ``backend`` ("auto", "native", "numba" or "cuda") and ``n_threads`` (an upper
limit that never changes a result), and gives float32 or float64 as its weights, or else its input,
are. Inputs may have any layout and be read-only. Shapes, dtypes and indices are always checked;
``check_input=False`` skips only the scan of the values, where it is offered. A 0-d array
may stand for any number.

With ``backend="cuda"`` any array may be on the GPU.

Where ``precision`` is offered, "auto" lets the native back end round the products of float32
training within the bounds in docs/algorithms.md, and "full" does not. Neither rounds a gradient
that is returned. "tf32" is "auto" that also lets a GPU round large products for its tensor cores.
"""

from fastnn._kernels.cuda.arrays import DeviceArray
from fastnn.kernels._autoencoder import (
    prepare_tied_backprop,
    prepare_tied_backprop_gradients,
    tied_backprop,
    tied_backprop_gradients,
)
from fastnn.kernels._boltzmann import cd_k, cd_k_gradients, prepare_cd_k, prepare_cd_k_gradients
from fastnn.kernels._entropy import renyi_entropy, renyi_entropy_matrix
from fastnn.kernels._gradients import Gradients
from fastnn.kernels._min_max import min_max_combine
from fastnn.kernels._neighbors import nearest_neighbors
from fastnn.kernels._psd import prepare_psd, prepare_psd_gradients, psd_gradients, psd_train
from fastnn.kernels._sampling import free_energy, gibbs, log_partition
from fastnn.kernels._sparse import sparse_code
from fastnn.kernels._trainer import Trainer

__all__ = [
    "DeviceArray",
    "Gradients",
    "Trainer",
    "cd_k",
    "cd_k_gradients",
    "free_energy",
    "gibbs",
    "log_partition",
    "min_max_combine",
    "nearest_neighbors",
    "prepare_cd_k",
    "prepare_cd_k_gradients",
    "prepare_psd",
    "prepare_psd_gradients",
    "prepare_tied_backprop",
    "prepare_tied_backprop_gradients",
    "psd_gradients",
    "psd_train",
    "renyi_entropy",
    "renyi_entropy_matrix",
    "sparse_code",
    "tied_backprop",
    "tied_backprop_gradients",
]
