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
