import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors

from fastnn import kernels

from ..reference import entropy as reference
from ..support import BAD_ROWS, CONTAINERS, assert_close, seeds, sizes, small_sizes, unit_rows

# From windows far wider than the data, through the edge of the fast forms, to far narrower.
bandwidths = st.sampled_from([30, 1, 0.2, 0.08, 0.05, 0.003])


@given(n=sizes | st.just(1100), features=small_sizes, bandwidth=bandwidths, seed=seeds)
def test_entropy(backend, dtype, n, features, bandwidth, seed):
    X = np.random.default_rng(seed).normal(0, features**-0.5, (n, features)).astype(dtype)
    ours = kernels.renyi_entropy(X, bandwidth, backend=backend)
    assert ours == pytest.approx(
        reference.entropy(X, bandwidth), abs=1e-5 if dtype == np.float32 else 1e-11
    )


@pytest.mark.parametrize("cross_only", [False, True])
@given(st.tuples(small_sizes, small_sizes), st.integers(2, 7), bandwidths, seeds)
def test_entropy_matrix(backend, dtype, cross_only, shape, m, bandwidth, seed):
    (n, features), rng = shape, np.random.default_rng(seed)
    X, neighbors = rng.normal(0, features**-0.5, shape).astype(dtype), rng.integers(n, size=(n, m))
    ours = kernels.renyi_entropy_matrix(
        X, neighbors, bandwidth, cross_only=cross_only, backend=backend
    )
    assert ours.dtype == dtype
    expected = reference.entropy_matrix(X, neighbors, bandwidth, cross_only)
    assert_close([ours], [expected], dtype, slack=1 if dtype == np.float32 else 100)


@pytest.mark.parametrize("cross_only", [False, True])
@pytest.mark.parametrize("longest", [169.9, 170.1])
def test_opposite_neighbours_at_the_edge_of_the_fast_form(backend, cross_only, longest):
    X = 2 * np.sqrt(longest) * np.array([[0], [1], [-1], [0.999], [-0.999], [0.5], [0.001]])
    neighbors = np.tile(np.arange(1, 7), (7, 1))
    ours = kernels.renyi_entropy_matrix(X, neighbors, 1, cross_only=cross_only, backend=backend)
    np.testing.assert_allclose(
        ours, reference.entropy_matrix(X, neighbors, 1, cross_only), atol=1e-10
    )


def test_two_rows_of_points_give_the_known_values(backend):
    X = np.array([(x, y) for y in (1, 0) for x in range(7)], float)
    X[10, 1] = 0.15
    _, neighbors = NearestNeighbors(n_neighbors=9).fit(X).kneighbors()
    ours = kernels.renyi_entropy_matrix(X, neighbors, 1.664911, cross_only=True, backend=backend)
    log_cross = dict(zip(neighbors[10] + 1, -ours[10], strict=True))
    expected = {10: 3.822627, 4: 3.803699, 3: 3.765791, 9: 3.706021, 2: 3.649061}
    assert {point: log_cross[point] for point in expected} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("m", [1, 20])
def test_few_and_many_neighbours(backend, m):
    rng = np.random.default_rng(0)
    X, neighbors = rng.normal(size=(40, 3)), rng.integers(40, size=(40, m))
    ours = kernels.renyi_entropy_matrix(X, neighbors, 1, backend=backend)
    assert_close([ours[:2]], [reference.entropy_matrix(X, neighbors[:2], 1, False)], np.float64)


def test_offsets_and_units(backend):
    rng = np.random.default_rng(0)
    X, neighbors = rng.integers(-99, 99, (50, 3)) / 64, rng.integers(50, size=(50, 4))

    def both(points, bandwidth):
        matrix = kernels.renyi_entropy_matrix(points, neighbors, bandwidth, backend=backend)
        return np.r_[kernels.renyi_entropy(points, bandwidth, backend=backend), matrix.ravel()]

    np.testing.assert_allclose(both(X + 1e8, 0.5), both(X, 0.5), rtol=1e-12)
    for unit in 1e-200, 1e200:
        np.testing.assert_allclose(both(X * unit, 0.5 * unit) - 3 * np.log(unit), both(X, 0.5))


@pytest.mark.parametrize("container", CONTAINERS)
def test_any_container(container, tmp_path):
    rng = np.random.default_rng(0)
    X, neighbors = unit_rows(rng, (9, 20), "binary"), rng.integers(9, size=(9, 3))
    held = CONTAINERS[container](X, tmp_path)
    assert kernels.renyi_entropy(held, 1) == pytest.approx(kernels.renyi_entropy(X, 1), rel=1e-6)
    ours = kernels.renyi_entropy_matrix(held, np.asfortranarray(neighbors, ">u2"), 1)
    np.testing.assert_allclose(ours, kernels.renyi_entropy_matrix(X, neighbors, 1), rtol=1e-6)
    out = np.empty_like(ours)
    assert kernels.renyi_entropy_matrix(held, neighbors.tolist(), 1, out=out) is out
    np.testing.assert_array_equal(out, ours)


@pytest.mark.parametrize("case", BAD_ROWS)
def test_bad_rows(case):
    spoil, match = BAD_ROWS[case]
    with pytest.raises(ValueError, match=match):
        kernels.renyi_entropy(spoil(np.eye(5)), 1)
    with pytest.raises(ValueError, match=match):
        kernels.renyi_entropy_matrix(spoil(np.eye(5)), np.zeros((5, 2), int), 1)


@pytest.mark.parametrize(
    ("neighbors", "bandwidth", "match"),
    [
        ([[0, 1], [1, 2]], 1, "index 2 is out of range"),
        ([[0, 1], [-1, 1]], 1, "index -1 is out of range"),
        ([[0.0, 1.0]] * 2, 1, "integer"),
        ([[0, 1]], 1, "shape"),
        ([[0], [1]], 1, "M from 2"),
        ([[0] * 1001] * 2, 1, "to 1000"),
        ([[0, 1]] * 2, 0, "bandwidth"),
        ([[0, 1]] * 2, 1e-200, "overflows"),
    ],
)
def test_bad_neighbours_and_bandwidths(backend, neighbors, bandwidth, match):
    with pytest.raises(ValueError, match=match):
        kernels.renyi_entropy_matrix(
            np.eye(2), neighbors, bandwidth, cross_only=True, check_input=False, backend=backend
        )


@pytest.mark.parametrize("cross_only", [False, True])
@pytest.mark.parametrize("far", [500, 1e5, 1e9])
def test_an_outlier_costs_no_accuracy(backend, cross_only, far):
    X = np.random.default_rng(0).integers(-99, 99, (7, 3)) / 64
    X[0] = far
    neighbors = np.array([np.delete(np.arange(7), point) for point in range(7)])
    ours = kernels.renyi_entropy_matrix(X, neighbors, 1, cross_only=cross_only, backend=backend)
    np.testing.assert_allclose(
        ours, reference.entropy_matrix(X, neighbors, 1, cross_only), 1e-13, 1e-9
    )
