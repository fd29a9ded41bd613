"""The two Rényi entropy kernels in float64, against PyTorch."""

from functools import partial

import numpy as np
import torch
from scipy.spatial import KDTree

from fastnn import kernels

from . import N_THREADS
from .peers import torch_entropy
from .references import direct_cross_term, kernel_matrix
from .timing import Contender

N_FEATURES = 8
N_NEIGHBORS = 20
TOLERANCE = 1e-9
OPTIONS = {"backend": "native", "n_threads": N_THREADS}


def gaussian_sample(n_rows: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((n_rows, N_FEATURES))


def direct_entropy(X: np.ndarray, bandwidth: float) -> float:
    total = sum(kernel_matrix(rows, X, bandwidth).sum() for rows in np.array_split(X, 1000))
    return -np.log(total / (len(X) ** 2 * (4 * np.pi * bandwidth**2) ** (N_FEATURES / 2)))


def test_renyi_entropy_matrix(race):
    X = gaussian_sample(50_000)
    distances, nearest = KDTree(X, leafsize=32).query(X, N_NEIGHBORS + 1, workers=N_THREADS)
    neighbors = np.ascontiguousarray(nearest[:, 1:])  # the nearest is the point itself
    bandwidth = float(np.median(distances[:, -1]))  # as LEGClust would choose
    checked = np.linspace(0, len(X) - 1, 2000, dtype=int)
    expected = [direct_cross_term(X[p], X[neighbors[p]], bandwidth) for p in checked]

    def check(result: np.ndarray | torch.Tensor) -> str:
        entropies = np.asarray(result)
        assert np.isfinite(entropies).all()
        error = np.abs(entropies[checked] - expected).max()
        assert error < TOLERANCE
        return f"error {error:.0e}"

    arguments = (X, neighbors, bandwidth)
    ours = partial(kernels.renyi_entropy_matrix, *arguments, cross_only=True, **OPTIONS)
    tensors = torch.from_numpy(X), torch.from_numpy(neighbors)
    race(
        "renyi_entropy_matrix",
        Contender("fastnn", ours, check),
        [Contender("PyTorch", partial(torch_entropy.cross_terms, *tensors, bandwidth), check)],
        rows=len(X),
        target=4.0,
    )


def test_renyi_entropy_of_sample(race):
    X, bandwidth = gaussian_sample(20_000), 0.8
    expected = direct_entropy(X, bandwidth)

    def check(entropy: float) -> str:
        error = abs(entropy - expected)
        assert error < TOLERANCE
        return f"error {error:.0e}"

    race(
        "renyi_entropy",
        Contender("fastnn", partial(kernels.renyi_entropy, X, bandwidth, **OPTIONS), check),
        [Contender("PyTorch", partial(torch_entropy.renyi_entropy, X, bandwidth), check)],
        rows=len(X),
        target=3.0,
    )
