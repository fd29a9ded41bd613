from itertools import combinations, product

import numpy as np
import pytest
from scipy.special import expit
from sklearn.cluster import DBSCAN, KMeans
from sklearn.datasets import make_blobs

from fastnn import MinMaxClassifier
from fastnn.modular import _min_max

from ..reference.min_max import combine
from ..support import assert_close, assert_same_bits, peak_bytes, watch_training

QUICK = {"max_iter": 80, "weight_decay": 1e-4, "random_state": 0}
SPLITS = ["hyperplane", "random", "legclust", "kmeans", KMeans(n_init=1)]


def min_max(sizes=6, **settings):
    return MinMaxClassifier(sizes, **QUICK | settings)


@pytest.fixture(scope="module")
def blobs():
    X, y = make_blobs([90, 40, 21], centers=[(0, 0), (7, 0), (0, 7)], random_state=0)
    return X, np.array(["ash", "box", "elm"])[y]


def module_outputs(model, X):
    def output(module):
        values = model.scaler_.transform(X)
        for layer, (W, b) in enumerate(zip(model.coefs_, model.intercepts_, strict=True)):
            values = (np.tanh(values) if layer else values) @ W[module] + b[module]
        return expit(values[:, 0])

    return np.transpose([output(module) for module in range(len(model.coefs_[0]))])


def test_each_module_separates_its_subsets_and_they_combine_as_lu_and_ito_say(backend, blobs):
    X, y = blobs
    model = min_max((5, 3), activation="tanh", max_module_samples=60, backend=backend).fit(X, y)
    assert list(model.parts_) == [3, 2, 1]
    subsets = [
        [(y == label) & (model.subsets_ == k) for k in range(count)]
        for label, count in zip(model.classes_, model.parts_, strict=True)
    ]
    pairs = [pair for both in combinations(subsets, 2) for pair in product(*both)]
    outputs = module_outputs(model, X)
    for column, (first, second) in zip(outputs.T, pairs, strict=True):
        assert column[first].mean() > 0.8 > 0.2 > column[second].mean()
    scores = combine(outputs, model.parts_)
    assert_close([model.predict_proba(X)], [scores / scores.sum(axis=1, keepdims=True)], np.float32)


@pytest.mark.parametrize("split", SPLITS, ids=str)
def test_no_module_is_too_large(blobs, split):
    X, y = blobs
    X = np.where(np.arange(len(X))[:, None] % 2 & (y == "ash")[:, None], 0, X)  # many equal rows
    model = min_max(max_module_samples=41, split=split).fit(X, y)
    assert max(np.bincount(model.subsets_[y == label]).max() for label in model.classes_) <= 20
    assert model.score(X, y) > 0.97
    assert list(min_max(max_module_samples=130, split=split).fit(X, y).parts_) == [1, 1, 1]


def test_a_clusterer_that_takes_no_count_has_its_smallest_clusters_merged():
    centres = [(0, 0), (20, 0), (40, 0), (20, 20)]
    X, blob = make_blobs([30, 12, 8, 30], centers=centres, cluster_std=0.1, random_state=0)
    model = min_max(max_module_samples=60, split=DBSCAN()).fit(X, blob == 3)
    np.testing.assert_array_equal(model.subsets_, np.array([0, 1, 1, 0])[blob])


def test_hyperplanes_cut_across_the_longest_direction():
    rng = np.random.default_rng(0)
    along = rng.uniform(0, 40, 80)
    X = np.r_[np.c_[along, rng.normal(along, 0.01)], [[0, 40]]]
    model = min_max(max_module_samples=40).fit(X, np.arange(81) == 80)
    assert np.count_nonzero(np.diff(model.subsets_[np.argsort(along)])) == 3


@pytest.mark.parametrize("split", ["hyperplane", "kmeans"])
def test_linear_modules_that_fail_are_split_until_they_solve_xor(split):
    X, corner = make_blobs(200, centers=[(0, 0), (8, 8), (0, 8), (8, 0)], random_state=0)
    y, settings = corner > 1, {"split": split, "learning_rate": 0.1}
    assert min_max((), **settings).fit(X, y).score(X, y) < 0.8
    model = min_max((), max_module_error=0.02, **settings).fit(X, y)
    assert (model.parts_.sum(), model.score(X, y)) == (3, 1)


@pytest.mark.parametrize("split", SPLITS[:4])
def test_splitting_ends_on_contradictory_rows(split):
    X, y = np.arange(3.0).repeat(8)[:, None], np.arange(24) % 2
    model = min_max(max_module_error=0, max_parts=5, split=split, max_iter=2).fit(X, y)
    assert 1 < model.parts_.max() <= 5
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_modules_share_one_table_and_one_call(blobs, monkeypatch):
    calls = watch_training(monkeypatch, lambda jobs, _: jobs)
    expected = min_max(max_module_samples=60, max_iter=2).fit(*blobs)
    (jobs,) = calls
    tables = [job.machine.program.operations[0].source.table for job in jobs]
    assert (len(tables), len(set(map(id, tables)))) == (11, 1)
    monkeypatch.setattr(_min_max, "MODULES_AT_ONCE", 4)
    assert_same_bits(min_max(max_module_samples=60, max_iter=2).fit(*blobs).coefs_, expected.coefs_)


def test_prediction_never_holds_every_row_of_every_module(monkeypatch):
    X, y = np.random.default_rng(0).normal(size=(4000, 2)), np.arange(40) % 20
    model = min_max(max_iter=1).fit(X[:40], y)
    expected = model.predict_proba(X)
    monkeypatch.setattr("fastnn._base.tables.BLOCK_ELEMENTS", 2**15)
    peak = peak_bytes(lambda: assert_close([model.predict_proba(X)], [expected], np.float64))
    assert peak < len(X) * 190 * 8 / 2


def test_a_class_of_no_weight_and_a_lone_class(blobs):
    X, y = blobs
    model = min_max().fit(X, y, sample_weight=y != "box")
    assert (list(model.parts_), set(model.subsets_[y == "box"])) == ([1, 0, 1], {-1})
    assert not model.predict_proba(X)[:, 1].any()
    assert set(min_max().fit(X, y, sample_weight=y == "box").predict(X)) == {"box"}


def test_too_many_modules_are_refused_quickly():
    X, y = np.zeros((10**6, 1)), np.arange(10**6) % 2
    with pytest.raises(MemoryError, match="1,000,000 subsets"):
        min_max(max_module_samples=2).fit(X, y)
