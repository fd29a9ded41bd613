import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from fastnn import kernels
from fastnn._kernels import get_backend
from fastnn._kernels.searches import Ties

from ..support import CONTAINERS, seeds

KINDS = {
    "normal": lambda X: X,
    "offset": lambda X: X + 1e9,
    "tied": lambda X: X.round(),
    "mostly equal": lambda X: X * (X[:, :1] > 1),
    "far groups": lambda X: X + 1e7 * np.sign(X[:, :1]),
    "tight groups": lambda X: 1e-4 * X + np.sign(X[:, :1]),
    "heavy tails": lambda X: X**9,
}


def by_sorting(distances, k):
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, order, axis=1), order


def assert_nearest(found, distances):
    """Lengths within the ties' width may come in either order, but equal ones may not."""
    lengths, order = by_sorting(distances, found[0].shape[1])
    np.testing.assert_allclose(found[0], lengths, rtol=1e-11)
    reached = np.take_along_axis(distances, found[1], axis=1)
    np.testing.assert_allclose(reached, lengths, rtol=1e-11)
    assert (np.diff(np.sort(found[1])) > 0).all()
    is_plain = ~(
        (gaps := np.diff(np.sort(distances)[:, :-1])) * (gaps < 1e-11 * lengths.max())
    ).any(1)
    np.testing.assert_array_equal(found[1][is_plain], order[is_plain])


@given(
    n=st.integers(2, 400),
    features=st.sampled_from([1, 2, 3, 4, 7, 13, 41]),
    k=st.sampled_from([1, 3, 20, 70]),
    kind=st.sampled_from(list(KINDS)),
    seed=seeds,
)
def test_the_neighbours_are_those_of_a_full_sort(backend, n, features, k, kind, seed):
    both = KINDS[kind](np.random.default_rng(seed).normal(size=(n + 37, features)))
    X, queries, k = both[:n], both[n:], min(k, n - 1)
    found = kernels.nearest_neighbors(X, k, backend=backend)
    assert_nearest(found, cdist(X, X) + np.diag([np.inf] * n))
    found = kernels.nearest_neighbors(X, k + 1, queries=queries, backend=backend)
    assert_nearest(found, cdist(queries, X))


@pytest.mark.parametrize("features", [2, 30])
def test_what_float32_cannot_tell_apart(backend, features):
    rng = np.random.default_rng(0)
    X, radii = rng.normal(size=(200, features)), 1 + 1e-11 * rng.permutation(200)
    X *= (radii / np.linalg.norm(X, axis=1))[:, None]
    _, found = kernels.nearest_neighbors(X, 9, queries=X[:1] * 0, backend=backend)
    np.testing.assert_array_equal(found[0], np.argsort(radii)[:9])


@pytest.mark.parametrize("unit", [1e-300, 1e300])
def test_units_and_far_queries(backend, unit):
    X = np.random.default_rng(0).random((1500, 6))
    queries = np.r_[X[:5], 1e3 * X[:40], 1e6 * X[:5], X[:40] + 1e5 * np.eye(6)[0]]
    lengths, found = kernels.nearest_neighbors(X * unit, 4, queries=queries * unit, backend=backend)
    assert_nearest((lengths / unit, found), cdist(queries, X))


def test_many_equal_rows_take_no_longer_than_others(backend):
    lengths, found = kernels.nearest_neighbors(np.ones((100_000, 2)), 2, backend=backend)
    assert not lengths.any()
    assert found[[0, 1, 2, -1]].tolist() == [[1, 2], [0, 2], [0, 1], [0, 1]]


@given(st.sampled_from([2, 4, 16]), st.integers(2, 40), seeds)
def test_each_label_s_shortest_way_out(backend, features, n_labels, seed):
    rng = np.random.default_rng(seed)
    labels, rows = np.arange(700) % n_labels, np.flatnonzero(rng.random(700) < 0.8)
    X = (rng.random((n_labels, features))[labels] + 0.3 * rng.random((700, features))) / 2
    targets, lengths = get_backend(backend).search(X, Ties(), 2).exits(labels, rows)
    expected = by_sorting(np.where(labels[rows, None] == labels, np.inf, cdist(X[rows], X)), 1)
    is_found = np.isfinite(lengths)
    np.testing.assert_array_equal(targets[is_found], expected[1][is_found])
    for own in labels[rows] == np.unique(labels[rows])[:, None]:
        assert lengths[own].min() == pytest.approx(expected[0][own].min(), rel=1e-12)


@pytest.mark.parametrize("container", CONTAINERS)
def test_any_container(container, tmp_path):
    X = np.random.default_rng(0).integers(2, size=(40, 21)).astype(float)
    held = CONTAINERS[container](X, tmp_path)
    _, found = kernels.nearest_neighbors(held, 5, queries=held)
    np.testing.assert_array_equal(found, by_sorting(cdist(X, X), 5)[1])


def test_threads_change_nothing(backend):
    X = np.random.default_rng(0).random((6000, 6), np.float32)
    one, two = (kernels.nearest_neighbors(X, 9, backend=backend, n_threads=n) for n in (1, 2))
    np.testing.assert_equal(one, two)
    assert [array.dtype for array in one] == [np.float32, np.int64]


@pytest.mark.parametrize(
    ("X", "k", "queries", "match"),
    [
        (np.eye(4), 4, None, "exceeds the 3 other rows"),
        (np.eye(4), 5, np.eye(4), "exceeds the 4 rows"),
        (np.eye(4), 0, None, "n_neighbors"),
        (np.eye(4), 1001, None, "n_neighbors"),
        (np.eye(4), 1, np.eye(3), "queries has 3 features"),
        (np.eye(4), 1, np.full((1, 4), np.inf), "queries contains infinity"),
        (np.eye(4), 1, np.full((1, 4), 1e200), "too far out"),
        (np.full((4, 2), np.nan), 1, None, "X contains NaN"),
    ],
)
def test_bad_arguments_are_named(X, k, queries, match):
    with pytest.raises(ValueError, match=match):
        kernels.nearest_neighbors(X, k, queries=queries)
