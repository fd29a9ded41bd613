import pickle

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import NearestNeighbors

import fastnn
from fastnn import LEGClust

MEASURED = [("manhattan", {}), ("minkowski", {"p": 3}), ("seuclidean", {"V": [1, 4, 9]})]
MEASURED += [("mahalanobis", {"VI": np.array([[2.0, 1, 0], [1, 3, 1], [0, 1, 1]])})]


@pytest.mark.parametrize(("metric", "params"), [("cosine", {}), ("correlation", {}), *MEASURED])
def test_a_metric_or_its_graph_chooses_the_neighbours(metric, params):
    X = np.random.default_rng(0).normal(size=(80, 3))
    options = params if metric == "minkowski" else {"metric_params": params}
    search = NearestNeighbors(n_neighbors=9, metric=metric, **options).fit(X)
    model, given = (LEGClust(3, n_neighbors=7, metric=metric, metric_params=params) for _ in "ab")
    indices = search.kneighbors()[1]
    np.testing.assert_array_equal(np.sort(model.fit(X).layers_), np.sort(indices[:, :7]))
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    graphs = indices, search.kneighbors(X)[1].tolist(), search.kneighbors_graph(mode="distance")
    for graph in (*graphs, search.kneighbors_graph(n_neighbors=7).tolil()):
        np.testing.assert_array_equal(given.fit_predict(X, neighbors=graph), model.labels_)
        np.testing.assert_array_equal(given.layers_, model.layers_)


@pytest.mark.parametrize(("metric", "params"), [("euclidean", {}), *MEASURED])
def test_a_matrix_of_distances_gives_what_its_metric_does(metric, params, tmp_path):
    X = make_blobs(230, 3, centers=8, center_box=(-30, 30), random_state=0)[0]
    X, new = X[np.r_[:200, :20]], X[200:]
    model = LEGClust(10, n_neighbors=8, ranking="euclidean", metric=metric, metric_params=params)
    metric = "minkowski" if metric == "euclidean" else metric  # which takes no dot products
    given = LEGClust(10, n_neighbors=8, metric="precomputed")
    fastnn.save(given.fit(pairwise_distances(X, metric=metric, **params)), tmp_path / "model")
    found = fastnn.load(tmp_path / "model").predict(pairwise_distances(new, X, metric, **params))
    expected = np.r_[model.fit_predict(X), model.predict(new)]
    assert adjusted_rand_score(np.r_[given.labels_, found], expected) == 1
    with pytest.raises(ValueError, match="coordinates"):
        given.entropy_matrix()


def test_components_join_by_the_metric():
    rng = np.random.default_rng(0)
    X = rng.normal(0, 100, (40, 3)).repeat(4, axis=0) + rng.normal(0, 1e-3, (160, 3))
    model = LEGClust(n_neighbors=3, metric="chebyshev").fit(X)
    lengths = np.abs(np.subtract(*model.points_[model.merges_.T])).max(axis=1)
    expected = hierarchy.linkage(squareform(pairwise_distances(X, metric="chebyshev")), "single")
    np.testing.assert_allclose(np.sort(lengths)[-39:], expected[-39:, 2])


def test_cosine_ignores_the_lengths_of_rows():
    rng, (X, y) = np.random.default_rng(0), make_blobs(300, 6, centers=4, random_state=0)
    X, y = np.r_[X, X[:30], np.zeros((40, 6))], np.r_[y, y[:30], [4] * 40]
    stretched = X * 10 ** rng.uniform(-200, 200, (len(X), 1))
    plain, model = (LEGClust(5, metric="cosine").fit(rows) for rows in (X, stretched))
    assert adjusted_rand_score(model.labels_, y) > 0.95
    np.testing.assert_array_equal(model.children_, plain.children_)
    np.testing.assert_allclose(model.entropy_matrix(), plain.entropy_matrix())
    np.testing.assert_array_equal(model.predict(X), plain.labels_)


def test_haversine_crosses_the_date_line_and_the_pole():
    noise, y = np.random.default_rng(0).normal(size=(300, 2)), np.arange(300) % 3
    X = np.array([(0, np.pi), (0, 0), (0, 0)])[y] + 0.05 * noise
    X[y == 2] = np.c_[np.pi / 2 - 0.05 * np.hypot(*noise.T), np.arctan2(*noise.T)][y == 2]
    X[:, 1] = (X[:, 1] + np.pi) % (2 * np.pi) - np.pi
    model = LEGClust(metric="haversine").fit(X)
    assert adjusted_rand_score(model.labels_, y) == 1
    expected = NearestNeighbors(n_neighbors=20, metric="haversine").fit(X).kneighbors()[1]
    np.testing.assert_array_equal(np.sort(model.layers_), np.sort(expected))


def test_predict_keeps_its_search_until_the_model_changes(monkeypatch):
    X, _ = make_moons(200, noise=0.05, random_state=0)
    model, made, make = LEGClust(2).fit(X), [], LEGClust._space
    stored = pickle.dumps(model)
    monkeypatch.setattr(LEGClust, "_space", lambda *a: made.append(1) or make(*a))
    for _ in range(3):
        np.testing.assert_array_equal(model.predict(X), model.labels_)
    assert (len(made), pickle.dumps(model)) == (1, stored)
    np.testing.assert_array_equal(model.fit(-X).predict(-X), model.labels_)


def test_rows_that_the_metric_cannot_tell_apart_are_repeats():
    X = make_blobs(100, 300, centers=4, random_state=0)[0]
    thrice = np.r_[X, 3 * X, 0.7 * X].astype(np.float32)
    units = thrice / np.linalg.norm(thrice, axis=1, keepdims=True)
    for metric, rows in [
        ("cosine", thrice),
        ("jaccard", thrice.clip(0)),
        ("precomputed", pairwise_distances(np.r_[X, X, X])),
        ("precomputed", 1 - units @ units.T),
    ]:
        model = LEGClust(metric=metric).fit(rows)
        kinds = model.point_indices_.reshape(3, -1)
        assert (kinds == kinds[0]).all()
        assert model.n_clusters_ == 4


def test_tied_and_coarse_distances_in_any_order():
    X, y = make_blobs(400, centers=[(0, 0), (9, 0), (0, 9), (9, 9)], random_state=0)
    D, order = pairwise_distances(X).round(), np.random.default_rng(0).permutation(400)
    model = LEGClust(4, metric="precomputed")
    labels = model.fit_predict(D)
    assert adjusted_rand_score(labels, y) > 0.95
    assert model.outlier_scores_.max() < 100
    np.testing.assert_array_equal(model.fit_predict(D[order][:, order]), labels[order])
    assert cross_val_score(model, D, y, scoring="adjusted_rand_score", cv=2).min() > 0.9


def test_the_entropies_of_format_1_stay_euclidean():
    X = 100 * np.random.default_rng(0).normal(size=(50, 3))
    model, old = LEGClust(2).fit(X), LEGClust.__new__(LEGClust)
    new_names = {*LEGClust._attributes_in_format_1, "noise_threshold"}
    state = {name: value for name, value in vars(model).items() if name not in new_names}
    old.__setstate__(state | {"metric": "cosine"})
    np.testing.assert_array_equal(old.entropy_matrix(), model.entropy_matrix())
