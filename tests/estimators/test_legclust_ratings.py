"""The suggested number of clusters among a few values that each occur often."""

import numpy as np
import pytest

from fastnn import LEGClust


@pytest.mark.parametrize("width", [2, 3])
def test_a_gap_between_ratings_parts_two_clusters(width):
    X = np.random.default_rng(0).integers(1, 3, (400, width))
    X[200:] += 7
    labels = LEGClust().fit_predict(X)
    np.testing.assert_array_equal(labels == labels[0], np.arange(400) < 200)


@pytest.mark.parametrize("width", [1, 2, 3])
def test_even_ratings_are_one_cluster(width):
    X = np.random.default_rng(0).integers(1, 6, (2000, width))
    assert LEGClust().fit(X).n_clusters_ == 1


@pytest.mark.parametrize("is_even", [True, False])
@pytest.mark.parametrize(
    ("points", "groups"),
    [
        ([(0, 0), (5, 5)], [0, 1]),
        ([(0, 0), (0, 9), (9, 0)], [0, 1, 2]),
        ([(0, 0), (5, 5), (10, 10)], [0, 1, 2]),
        ([(0,), (1,), (10,), (11,), (20,)], [0, 0, 1, 1, 2]),
    ],
)
def test_repeats_make_clusters_of_one_or_two_points(points, groups, is_even):
    counts = 100 if is_even else [60, 250, 200, 70, 300][: len(points)]
    model = LEGClust().fit(np.repeat(points, counts, axis=0))
    np.testing.assert_array_equal(model.labels_, np.repeat(groups, counts))
    np.testing.assert_array_equal(model.cut(groups[-1] + 1), model.labels_)


@pytest.mark.parametrize("shape", [(2,), (3,), (2, 2), (3, 3)], ids=str)
def test_a_small_grid_is_one_cluster_in_any_unit(shape):
    X = np.indices(shape).reshape(len(shape), -1).T.repeat(100, axis=0)
    for changed in X, 10 * X, X / X.std(axis=0) + 0.3:
        assert LEGClust().fit(changed).n_clusters_ == 1


def test_an_enlarged_sample_is_one_cluster():
    X = np.random.default_rng(0).normal(size=(300, 2)).repeat(20, axis=0)
    assert LEGClust().fit(X).n_clusters_ == 1
