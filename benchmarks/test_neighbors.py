"""Each row's 20 nearest neighbours, against SciPy's tree and scikit-learn's products."""

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

from fastnn import kernels
from fastnn._cli.bench.timing import Contender, Pace

from . import N_THREADS, NATIVE

K = 20


@pytest.fixture
def pace() -> Pace:
    return Pace(rounds=3)


@pytest.mark.parametrize(("n", "features"), [(200_000, 2), (30_000, 8), (20_000, 20), (5000, 500)])
def test_nearest_neighbors(race, n, features):
    X = np.random.default_rng(0).standard_normal((n, features))
    expected = np.argsort(cdist(X[:50], X))[:, 1 : K + 1]

    def check(found: tuple[np.ndarray, np.ndarray]) -> None:
        np.testing.assert_array_equal(found[1][:50, -K:], expected)

    def by_tree():
        return KDTree(X, 32, balanced_tree=False).query(X, K + 1, workers=N_THREADS)

    def by_products():
        return NearestNeighbors(n_neighbors=K, algorithm="brute").fit(X).kneighbors()

    peers = [Contender("SciPy", by_tree, check)] * (features <= 8)
    peers += [Contender("scikit-learn", by_products, check)] * (features >= 8)
    ours = Contender("fastnn", lambda: kernels.nearest_neighbors(X, K, **NATIVE), check)
    race(f"`nearest_neighbors`, {n:,} × {features}, float64", ours, peers, rows=n, target=2)
