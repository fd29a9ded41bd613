"""The suggested number of clusters in rounded data, and among a few much repeated values."""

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


def test_three_adjacent_values_are_one_cluster_in_any_unit():
    X = np.repeat([1.0, 2, 3], [56, 243, 1])[:, None]
    for changed in X, X / 7 + 1e5, np.float32(X / 10), X * 1e-290:
        assert LEGClust().fit(changed).n_clusters_ == 1


@pytest.mark.parametrize(("width", "n_rounded"), [(1, 1), (4, 4), (2, 1)])
@pytest.mark.parametrize("n_lumps", [1, 2])
def test_rounding_makes_no_clusters_and_hides_none(width, n_rounded, n_lumps):
    y, n_right = np.arange(600) % n_lumps, 0
    for seed in range(10):
        X = np.random.default_rng(seed).normal(size=(600, width)) + 12 * y[:, None]
        X[:, :n_rounded] = 1.5 * np.round(X[:, :n_rounded] / 1.5 + seed / 10)
        n_right += np.array_equal(LEGClust().fit_predict(X), y)
    assert n_right >= 9


def test_levels_far_apart_for_the_other_columns_are_clusters():
    y = np.arange(600) % 3
    X = np.c_[10 * y, np.random.default_rng(0).normal(size=600)]
    np.testing.assert_array_equal(LEGClust().fit_predict(X), y)


def test_counts_show_more_clusters_than_a_sample_could():
    centres = 5 * np.indices((10, 10)).reshape(2, -1).T
    X = np.random.default_rng(0).normal(centres.repeat(300, axis=0)).round()
    assert LEGClust().fit(X).n_clusters_ == 100


def test_a_few_far_rows_outrank_the_steps_of_a_rounded_column():
    X = np.random.default_rng(0).normal(size=(2000, 2))
    X[:, 0] = X[:, 0].round()
    X[:10] = X[:10] + np.array([0, 15])
    labels = LEGClust().fit_predict(X)
    np.testing.assert_array_equal(labels == labels[0], np.arange(2000) < 10)
