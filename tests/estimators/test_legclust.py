import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.cluster import hierarchy
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors, kneighbors_graph

import fastnn
from fastnn import LEGClust
from fastnn._base.tables import distinct_rows
from fastnn.cluster import _ratio
from fastnn.cluster._forest import joining_merge, joining_tree

from ..reference import entropy
from ..reference.legclust import Clustering
from ..support import BAD_ROWS, CONTAINERS, assert_close, peak_bytes, run_python, seeds, unit_rows

LINKAGES = ["ratio", "layered"]


@pytest.fixture(params=LINKAGES)
def linkage(request):
    return request.param


def assert_same_partition(labels, others):
    pairs = set(zip(labels, others, strict=True))
    assert len(pairs) == len(set(labels)) == len(set(others))


def clumps(rng, n, features):
    """Groups that overlap or lie far apart, and a few equal rows."""
    X = rng.normal(size=(n, features)) + rng.normal(0, 6, (5, features))[rng.integers(5, size=n)]
    return X[rng.permutation(np.r_[:n, rng.integers(n, size=3)])]


def grids():
    """Nearly every distance and score is tied."""
    cells = np.indices((14, 9)).reshape(2, -1).T / 10
    return np.vstack([cells, cells + [1.5, 0.3], cells[:40, ::-1] + [0, 1.1]])  # noqa: RUF005


def spirals():
    radius = np.linspace(np.pi / 2, 6.5 * np.pi, 180)
    arm = np.c_[radius * np.cos(radius), radius * np.sin(radius)]
    return np.vstack([arm, -arm]), np.repeat([0, 1], len(arm))


def ring_and_specks():
    rng = np.random.default_rng(0)
    radius, angle = (
        np.sqrt(np.r_[rng.uniform(0, 0.4, 300), rng.uniform(2, 4, 400)]),
        rng.random(700),
    )
    points = radius * np.exp(2j * np.pi * angle)
    specks = rng.normal(np.repeat([(3, 3), (-3, 3), (3, -3)], 3, axis=0), 0.05)
    return np.vstack([np.c_[points.real, points.imag], specks]), np.repeat(
        range(5), [300, 400, 3, 3, 3]
    )


@given(
    shape=st.tuples(st.integers(2, 70), st.sampled_from([1, 2, 3, 18])),
    m=st.sampled_from([1, 2, 4, 9, 14]),
    k=st.integers(1, 4),
    ranking=st.sampled_from(["entropy", "euclidean"]),
    seed=seeds,
)
def test_every_step_follows_the_literal_version(linkage, shape, m, k, ranking, seed):
    X = clumps(np.random.default_rng(seed), *shape)
    expected = Clustering(X, m, linkage, k, ranking=ranking)
    model = LEGClust(n_neighbors=m, linkage=linkage, min_connections=k, ranking=ranking).fit(X)
    assert model.bandwidth_ == pytest.approx(expected.bandwidth)
    np.testing.assert_array_equal(
        expected.inverse[model.layers_], expected.layers[expected.inverse]
    )
    for n_clusters in range(1, min(shape[0], 12) + 1):
        assert_same_partition(model.cut(n_clusters), expected.cut(n_clusters))
    assert_same_partition(model.set_params(min_cluster_size=6).cut(2), expected.cut(2, 6))


@pytest.mark.parametrize("features", [2, 20])
def test_ties_go_by_sorted_row_however_far_they_reach(backend, features):
    X = grids() if features == 2 else np.r_[np.eye(20), -np.eye(20), 0.3 * np.ones((1, 20))]
    expected, model = Clustering(X, 6), LEGClust(n_neighbors=6, backend=backend).fit(X)
    np.testing.assert_array_equal(
        expected.inverse[model.layers_], expected.layers[expected.inverse]
    )


def test_two_rows_of_points_give_the_known_layers(backend):
    X = np.array([(x, y) for y in (1, 0) for x in range(7)], float)
    X[10, 1] = 0.15
    model = LEGClust(2, n_neighbors=9, bandwidth=1.664911, backend=backend).fit(X)
    assert list(model.layers_[10] + 1) == [10, 12, 4, 3, 5, 9, 13, 2, 6]  # the nearest is 4
    entropies = model.entropy_matrix()
    assert_close([entropies], [entropy.entropy_matrix(X, model.layers_, 1.664911, False)], float)
    assert (np.diff(entropies) > -1e-12).all()
    log_cross = -entropy.entropy_matrix(X, model.layers_, model.bandwidth_, True)[10]
    known = np.repeat([3.822627, 3.803699, 3.765791, 3.706021, 3.649061], [2, 1, 2, 2, 2])
    np.testing.assert_allclose(log_cross, known, atol=1e-6)


def test_long_thin_spirals_are_followed():
    X, y = spirals()
    assert_same_partition(LEGClust(2).fit_predict(X), y)


@pytest.mark.parametrize(
    "make", [ring_and_specks, lambda: make_moons(500, noise=0.07, random_state=0)]
)
def test_shapes_and_their_number_are_found(make):
    X, y = make()
    assert_same_partition(LEGClust().fit_predict(X), y)


def test_both_rules_count_separate_blobs(linkage):
    X, y = make_blobs(600, centers=[(0, 0), (9, 0), (0, 9), (9, 9)], random_state=0)
    assert_same_partition(LEGClust(linkage=linkage).fit_predict(X), y)


@pytest.mark.parametrize("X", [grids(), clumps(np.random.default_rng(0), 300, 20).round(1)])
def test_order_repeats_offsets_units_and_constants_change_nothing(linkage, X):
    def fit(X, n_clusters=7):
        return LEGClust(n_clusters, linkage=linkage).fit_predict(X)

    rng, labels = np.random.default_rng(0), fit(X)
    rows = rng.permutation(np.arange(len(X)).repeat(3))
    np.testing.assert_array_equal(fit(X[rows]), labels[rows])
    for changed in (
        X + 1e8,
        X * 2.54,
        X * 1e-290,
        X * 1e290,
        X / 7 - 1e5,
        X + 1.7e9,
        X.astype(np.float32),
    ):
        assert adjusted_rand_score(fit(changed), labels) >= 0.99
    np.testing.assert_array_equal(fit(np.c_[X, np.full((len(X), 3), 1e15)]), labels)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("shape", [(300,), (30, 30), (4, 4, 4, 4)], ids=str)
def test_a_grid_with_no_clusters_is_cut_alike_at_any_offset(linkage, metric, shape):
    X, model = (
        np.indices(shape).reshape(len(shape), -1).T,
        LEGClust(5, linkage=linkage, metric=metric),
    )
    for offset in 1e8, 1.7e9:
        assert adjusted_rand_score(model.fit_predict(X / 10 + offset), model.fit_predict(X)) >= 0.99


def test_groups_too_far_apart_for_dot_products():
    blobs, y = make_blobs(300, 20, centers=3, random_state=0)
    model = LEGClust(6).fit(X := np.r_[blobs, blobs + 1e9])
    assert_same_partition(model.labels_, np.r_[y, y + 3])
    np.testing.assert_array_equal(model.predict(X), model.labels_)


def test_specks_count_only_if_they_are_large_enough():
    moons, y = make_moons(600, noise=0.05, random_state=0)
    specks = np.random.default_rng(0).normal(
        np.repeat([(9, 0), (0, 9), (-9, 0)], [4, 4, 2], 0), 0.01
    )
    assert LEGClust().fit(np.r_[moons, specks]).n_clusters_ == 4
    assert_same_partition(LEGClust(min_cluster_size=30).fit_predict(np.r_[moons, specks])[:600], y)


def test_repeats_carry_weight():
    blobs, y = make_blobs(400, centers=[(20, 0), (0, 20)], random_state=0)
    for model in LEGClust(3), LEGClust():
        assert_same_partition(
            model.fit_predict(np.r_[blobs, np.zeros((300, 2))]), np.r_[y, [2] * 300]
        )
    X, y = make_blobs(1500, centers=[(2, 2), (7, 3), (4, 8)], random_state=0)
    assert adjusted_rand_score(LEGClust().fit_predict(X.round()), y) > 0.9


def test_far_outliers_take_no_cluster_and_are_scored():
    y = np.arange(600) % 2
    X = (noise := np.random.default_rng(0).standard_cauchy((600, 2))) + 12 * y[:, None]
    model = LEGClust(2, noise_threshold=10).fit(X)
    is_noise, radii = model.labels_ < 0, np.linalg.norm(noise, axis=1)
    assert adjusted_rand_score(model.labels_[~is_noise], y[~is_noise]) > 0.85
    np.testing.assert_array_equal(is_noise, model.outlier_scores_ > 10)
    assert is_noise[radii > 30].all()
    assert not is_noise[radii < 2].any()
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    assert model.set_params(noise_threshold=None).cut(2).min() == 0


@pytest.mark.parametrize("shape", [(1000, 2), (500, 5), (300, 30)], ids=str)
def test_one_gaussian_is_one_cluster(shape):
    assert LEGClust().fit(np.random.default_rng(0).normal(size=shape)).n_clusters_ == 1


@pytest.mark.parametrize("n_rows", [1, 5])
def test_equal_rows_are_one_cluster(linkage, n_rows, tmp_path):
    fastnn.save(LEGClust(linkage=linkage).fit(np.ones((n_rows, 2))), tmp_path / "model")
    model = fastnn.load(tmp_path / "model")
    assert (model.labels_.tolist(), model.predict([[3, 4]]).tolist()) == ([0] * n_rows, [0])
    assert model.entropy_matrix().shape == (n_rows, 0)


def test_the_candidates_are_ranked_and_nested_groups_give_both_counts():
    centres = [(x + far, 0) for x in (0, 7, 14) for far in (0, 60)]
    model = LEGClust(4).fit(make_blobs(900, centers=centres, random_state=0)[0])
    assert {2, 6} <= {*model.candidates_[:3]}
    assert (np.diff(model.candidate_strengths_) <= 0).all()


def test_the_digits_are_about_ten(digits):
    assert adjusted_rand_score(LEGClust().fit_predict(digits[0]), digits[1]) > 0.75


@given(st.integers(2, 30), seeds)
def test_the_merge_that_joins_two_points(n, seed):
    rng = np.random.default_rng(seed)
    pairs = rng.permutation(np.c_[1:n, rng.integers(np.arange(1, n))])
    labels, expected = np.arange(n), np.zeros((n, n), int)
    for i, j in pairs:
        expected += labels[:, None] != labels
        labels[labels == labels[j]] = labels[i]
    tree = joining_tree(pairs)
    for a, b in np.argwhere(expected):
        assert joining_merge(*tree, a, b) == expected[a, b] - 1


def test_many_small_clusters_are_counted():
    X, y = make_blobs(1000, centers=30 * np.indices((10, 5)).reshape(2, -1).T, random_state=0)
    assert_same_partition(LEGClust().fit_predict(X), y)


def test_merging_in_many_calls_changes_nothing(monkeypatch):
    """Python hears Ctrl-C between them."""
    X = clumps(np.random.default_rng(0), 600, 8)
    expected = LEGClust().fit(X).linkage_matrix_
    monkeypatch.setattr(_ratio, "VISITS", 50)
    np.testing.assert_array_equal(LEGClust().fit(X).linkage_matrix_, expected)


def test_scipy_reads_the_hierarchy(linkage):
    X = clumps(np.random.default_rng(0), 200, 2)
    model = LEGClust(3, n_neighbors=6, linkage=linkage, min_cluster_size=1).fit(X)
    tree = model.linkage_matrix_
    assert hierarchy.is_valid_linkage(tree)
    assert hierarchy.is_monotonic(tree)
    assert sorted(hierarchy.dendrogram(tree, no_plot=True)["leaves"]) == list(range(len(X)))
    np.testing.assert_array_equal(tree[:, :3], np.c_[model.children_, model.distances_])
    for n_clusters in 2, 5, 30, 150, 200:
        assert_same_partition(
            hierarchy.fcluster(tree, n_clusters, "maxclust"), model.cut(n_clusters)
        )


def test_cutting_again_equals_fitting_again_and_predict_follows(linkage):
    X, _ = make_moons(300, noise=0.05, random_state=0)
    model, again = (LEGClust(n_clusters, linkage=linkage).fit(X) for n_clusters in (2, 6))
    np.testing.assert_array_equal(model.cut(6), again.labels_)
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    new, _ = make_moons(100, noise=0.05, random_state=1)
    nearest = NearestNeighbors(n_neighbors=1).fit(X).kneighbors(new)[1][:, 0]
    np.testing.assert_array_equal(model.predict(new, n_clusters=6), again.labels_[nearest])
    assert model.predict([[1e300, 0]]).shape == (1,)


@pytest.mark.parametrize("features", [2, 8, 20])
def test_unlinked_components_join_by_single_linkage(backend, linkage, features):
    rng = np.random.default_rng(0)
    X = rng.normal(0, 100, (150, features)).repeat(4, axis=0) + rng.normal(0, 1e-3, (600, features))
    model = LEGClust(n_neighbors=3, linkage=linkage, min_cluster_size=1, backend=backend).fit(X)
    lengths = np.linalg.norm(np.subtract(*model.points_[model.merges_.T]), axis=1)
    np.testing.assert_allclose(np.sort(lengths)[-149:], hierarchy.linkage(X, "single")[-149:, 2])
    assert_same_partition(model.cut(150), np.arange(600) // 4)


def test_a_graph_over_equal_rows_is_filled_out():
    X = np.random.default_rng(0).normal(size=(40, 2)).repeat(np.r_[30, 3, [1] * 38], axis=0)
    model = LEGClust(3).fit(X, neighbors=kneighbors_graph(X, 8))
    np.testing.assert_array_equal(model.layers_, LEGClust(3, n_neighbors=8).fit(X).layers_)


@pytest.mark.parametrize("container", CONTAINERS)
def test_any_container_gives_the_same_hierarchy(container, tmp_path):
    X = unit_rows(np.random.default_rng(0), (40, 21), "binary")
    held, expected = CONTAINERS[container](X, tmp_path), LEGClust(3).fit(X)
    model = LEGClust(3).fit(held)
    np.testing.assert_array_equal(model.linkage_matrix_, expected.linkage_matrix_)
    np.testing.assert_array_equal(model.predict(held), expected.labels_)


@pytest.mark.parametrize("case", BAD_ROWS)
def test_bad_rows_are_named_and_lose_nothing(case):
    (spoil, match), model = BAD_ROWS[case], LEGClust(2).fit(np.eye(6))
    for call in model.fit, model.predict:
        with pytest.raises(ValueError, match=match):
            call(spoil(np.eye(6)))
    assert len(model.cut(3)) == 6


def test_impossible_requests_are_named():
    X = np.eye(4).repeat(2, axis=0)
    for match, model, rows, neighbors in [
        ("n_clusters=5 exceeds the 4 distinct", LEGClust(5), X, None),
        ("square matrix", LEGClust(metric="precomputed"), X, None),
        ("neighbors=graph", LEGClust(metric="precomputed"), kneighbors_graph(X, 2), None),
        ("similarities", LEGClust(metric="precomputed"), np.eye(4), None),
        ("triangle", LEGClust(metric="precomputed"), np.tri(4, k=-1), None),
        ("definite", LEGClust(metric="mahalanobis", metric_params={"V": 0 * X[:4]}), X, None),
        ("Negative", LEGClust(metric="precomputed"), np.eye(4) - 1, None),
        ("radians", LEGClust(metric="haversine"), 40 * X[:, :2], None),
        ("cannot tell them apart", LEGClust(metric=lambda a, b: 0.0), X, None),
        ("metric", LEGClust(metric="furlongs"), X, None),
        ("metric_params", LEGClust(metric="seuclidean"), X, None),
        ("outlier", LEGClust(), np.r_[np.arange(60.0), 1e200][:, None], None),
        ("not finite", LEGClust(metric="correlation"), np.r_[X, np.ones((1, 4))], None),
        ("index 8 is out of range", LEGClust(), X, np.full((8, 2), 8)),
        ("integer indices", LEGClust(), X, np.ones((8, 8))),
        ("must have shape", LEGClust(), X, kneighbors_graph(X[1:], 2)),
        ("finite distances", LEGClust(), X, -kneighbors_graph(X, 2)),
        ("links no row", LEGClust(), X, np.arange(8)[:, None]),
        *((name, LEGClust(**{name: -1.5}), X, None) for name in LEGClust().get_params()),
    ]:
        with pytest.raises(ValueError, match=match):
            model.fit(rows, neighbors=neighbors)
    for n_clusters in 0, 5, None:
        with pytest.raises(ValueError, match="n_clusters"):
            LEGClust().fit(X).cut(n_clusters)
    with pytest.raises(MemoryError, match="GiB"):
        LEGClust().fit(sparse.csr_array((10**6, 10**7)))


def test_threads_change_nothing():
    for features in 3, 17:
        X = clumps(np.random.default_rng(0), 2500, features)
        one, three = (LEGClust(n_threads=n).fit(X).linkage_matrix_ for n in (1, 3))
        np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize("features", [2, 16])
def test_memory_is_linear_with_many_components(linkage, features):
    def peak(n):
        rng = np.random.default_rng(0)
        X = rng.random((n // 4, features)).repeat(4, axis=0) + 1e-6 * rng.random((n, features))
        return peak_bytes(lambda: LEGClust(n_neighbors=3, linkage=linkage).fit(X))

    peak(40)
    assert (peak(6000) - peak(3000)) / 3000 < 2000  # a row of distances would add 72,000


def test_fit_then_fork_then_fit():
    run_python("""
        import os, numpy as np, fastnn
        X = np.random.default_rng(0).random((900, 20))
        def fit():
            return [
                fastnn.ClusteredModularClassifier(clusterer=name, max_iter=1, random_state=0)
                .fit(X, X[:, 0] > 0.5).predict_proba(X) for name in ("legclust", "kmeans")
            ]
        before = fit()
        if os.fork() == 0:
            os._exit(0 if np.array_equal(fit(), before) else 1)
        assert os.wait()[1] == 0
    """)


@given(st.integers(1, 200), st.integers(1, 30), st.sampled_from([0.02, 0.5, 1]), seeds)
def test_distinct_rows_are_numpy_s(n, width, density, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(-1, 2, (n, width)) * (rng.random((n, width)) < density) * 1.0
    _, firsts, kinds = np.unique(X, axis=0, return_index=True, return_inverse=True)
    np.testing.assert_equal(distinct_rows(X), (firsts, kinds.ravel()))
