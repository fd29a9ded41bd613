"""``renyi_entropy_matrix`` in float64, against batched PyTorch."""

from functools import partial

import numpy as np
import torch

from fastnn import kernels
from fastnn._cli.bench.peers import torch_entropy
from fastnn._cli.bench.references import direct_cross_term

from .card import to_host

N_FEATURES = 8
N_NEIGHBORS = 20
CHECKED_POINTS = 1000
TOLERANCE = 1e-9


def nearest_in_groups(X: torch.Tensor, n_groups: int) -> tuple[torch.Tensor, float]:
    """Return each point's neighbours among every ``n_groups``-th row, and LEGClust's bandwidth.

    A search of all the rows would take longer than the benchmarks. These neighbours are as widely
    scattered in memory as true ones.
    """
    neighbors = torch.empty(len(X), N_NEIGHBORS, dtype=torch.int64, device=X.device)
    for first in range(n_groups):
        group = X[first::n_groups].float()
        distances, nearest = torch.cdist(group, group).topk(N_NEIGHBORS + 1, largest=False)
        neighbors[first::n_groups] = first + n_groups * nearest[:, 1:]  # the nearest is itself
    return neighbors, distances[:, -1].median().item()


def test_renyi_entropy_matrix(race, card):
    n_rows, n_groups = card.size((1_000_000, 100), (2_000, 4))
    points = np.random.default_rng(0).standard_normal((n_rows, N_FEATURES))
    X = card.tensor(points)
    neighbors, bandwidth = nearest_in_groups(X, n_groups)
    checked, indices = np.linspace(0, n_rows - 1, CHECKED_POINTS, dtype=int), to_host(neighbors)
    expected = [direct_cross_term(points[p], points[indices[p]], bandwidth) for p in checked]
    with_torch = partial(torch_entropy.cross_terms, X, neighbors, bandwidth)
    whole = to_host(with_torch())

    def check(result) -> str:
        entropies = to_host(card.from_fastnn(result))
        error = np.abs(entropies[checked] - expected).max()
        assert error < TOLERANCE
        assert np.abs(entropies - whole).max() < TOLERANCE
        return f"error {error:.0e}"

    arrays = card.for_fastnn(X), card.for_fastnn(neighbors)
    options = {"cross_only": True, "backend": card.backend}
    ours = partial(kernels.renyi_entropy_matrix, *arrays, bandwidth, **options)
    race(
        f"renyi_entropy_matrix {n_rows:,}x{N_FEATURES}",
        card.contender("fastnn", ours, check),
        [card.contender("eager", with_torch, check)],
        rows=n_rows,
        target=5.0,
    )
