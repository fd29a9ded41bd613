import pickle
from unittest.mock import Mock

import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVC

from fastnn import SelfGeneratingClassifier, SelfGeneratingRegressor
from fastnn.modular import _member_tasks
from fastnn.modular._tree import _radial
from fastnn.modular._tree._partitions import Region, find_cut

from ..reference import trees
from ..support import assert_same_bits

PARTITIONS = ["fisher", "hyperplane", "som"]
QUICK = {"weight_decay": 1e-5, "learning_rate": 0.03, "random_state": 0, "n_threads": 1}


def classifier(*arguments, **settings):
    return SelfGeneratingClassifier(*arguments, **QUICK | settings)


def regressor(*arguments, **settings):
    return SelfGeneratingRegressor(*arguments, **QUICK | settings)


def spirals(n, seed=0, turns=2):
    radius, y = np.random.default_rng(seed).uniform(0.1, 1, n), np.arange(n) % 2
    angle = np.pi * (2 * turns * radius + y)
    return radius[:, None] * np.c_[np.cos(angle), np.sin(angle)], y


def noise(n, features=3):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, features)), rng.integers(2, size=n)


@pytest.mark.parametrize("partition", PARTITIONS)
def test_small_leaves_solve_the_two_spirals(partition):
    train, test = spirals(800), spirals(1000, seed=1)
    assert classifier(4, max_depth=0, standardize=True).fit(*train).score(*test) < 0.75
    assert (
        classifier(4, partition=partition, max_iter=200, standardize=True).fit(*train).score(*test)
        > 0.98
    )


def test_radial_basis_leaves_solve_the_two_spirals():
    model = classifier("rbf").fit(*spirals(800, turns=3))
    assert len(model.leaves_) > 1
    assert model.score(*spirals(1000, seed=1, turns=3)) > 0.98


@pytest.mark.parametrize("overlap", [0, 0.3, 0.9])
def test_credits_and_predictions_follow_the_reference(overlap):
    X, y = spirals(300)
    labels = np.array(["arm", "other arm", "rim"])[np.where(X[:, 0] > 0.6, 2, y)]
    model = classifier("linear", overlap=overlap, prune=False, max_depth=4, max_iter=10)
    model.fit(X, labels)
    new = np.random.default_rng(1).uniform(-1.5, 1.5, (200, 2))
    scaled = model.scaler_.transform(new)
    expected = trees.credit_table(
        scaled, model.children_, model.normals_, model.offsets_, model.half_widths_
    )
    np.testing.assert_allclose(model.credits(new), expected, atol=1e-12)
    np.testing.assert_allclose(model.credits(new).sum(axis=1), 1)
    assert (np.count_nonzero(expected, axis=1).max() > 1) == (overlap > 0)
    np.testing.assert_array_equal(np.count_nonzero(model.credits(X), axis=0), model.leaf_sizes_)

    assert any(len(leaf.classes_) < 3 for leaf in model.leaves_)
    mixture = np.zeros((len(new), 3))
    for leaf, credits in zip(model.leaves_, expected.T, strict=True):
        columns = np.searchsorted(model.classes_, leaf.classes_)
        mixture[:, columns] += credits[:, None] * leaf.predict_proba(new)
    np.testing.assert_allclose(model.predict_proba(new), mixture, atol=1e-6)


@pytest.mark.parametrize("make", [classifier, regressor])
def test_one_step_for_all_the_leaves_agrees_with_routing(make):
    X = np.random.default_rng(0).normal(size=(400, 3))
    y = np.digitize(X[:, 0] + np.sin(5 * X[:, 1]), [-1, 0, 1])
    model = make(["linear", 4], max_depth=4, max_iter=3, prune=False).fit(X, y)
    model.half_widths_[::3] = 0  # some hard cuts among the soft ones
    assert len(model.leaves_) > 12
    assert model._suits_one_step(len(X))
    np.testing.assert_allclose(model._predict(X), model._by_routing(X), atol=1e-6)


def test_a_leaf_is_asked_only_about_the_rows_that_reach_it():
    X, y = spirals(200)
    model = regressor(DummyRegressor(), prune=False, max_depth=3).fit(X, y)
    model.leaves_ = [Mock(wraps=leaf) for leaf in model.leaves_]
    model.predict(X[:3])
    asked = [sum(len(c.args[0]) for c in leaf.predict.call_args_list) for leaf in model.leaves_]
    assert asked == np.count_nonzero(model.credits(X[:3]), axis=0).tolist()
    assert [leaf.predict.called for leaf in model.leaves_] == [n > 0 for n in asked]
    assert 0 in asked


@pytest.mark.parametrize("partition", PARTITIONS)
@pytest.mark.parametrize("make", [classifier, regressor])
@pytest.mark.parametrize("n_points", [1, 12])
def test_growth_ends_on_contradictory_duplicates(make, partition, n_points):
    X, y = np.repeat(noise(n_points)[0], 4, axis=0), np.arange(4 * n_points) % 2
    settings = {"prune": False, "tol": 0, "min_samples_leaf": 1, "overlap": 0}
    model = make("rbf", partition=partition, **settings).fit(X, y)
    assert model.leaf_sizes_.tolist() == [4] * n_points
    np.testing.assert_allclose(getattr(model, "predict_proba", model.predict)(X), 0.5)


@pytest.mark.parametrize("partition", PARTITIONS)
def test_a_large_overlap_at_most_quadruples_the_rows(partition):
    settings = {"prune": False, "tol": 0, "min_samples_leaf": 1, "overlap": 0.999}
    model = classifier(DummyClassifier(), partition=partition, **settings).fit(*noise(40))
    assert 2 * 40 < model.leaf_sizes_.sum() <= 4 * 40
    assert all(len(leaf.classes_) == 1 for leaf in model.leaves_)


def test_depth_and_leaf_size_limit_growth():
    model = regressor(DummyRegressor(), prune=False, overlap=0, max_depth=2).fit(*noise(300))
    assert len(model.leaves_) == 4
    model.set_params(max_depth=None, min_samples_leaf=40).fit(*noise(300))
    assert 40 <= model.leaf_sizes_.min() <= model.leaf_sizes_.max() < 80


def test_noise_is_not_shattered():
    X, flips = noise(600)
    y = (X[:, 0] > 0) ^ (flips & (np.arange(600) % 2))
    pruned = classifier(8, max_iter=50).fit(X, y)
    assert len(pruned.leaves_) <= 5
    assert len(classifier(8, max_iter=50, prune=False, max_depth=5).fit(X, y).leaves_) > 20


def test_the_held_out_rows_are_learned_in_the_end():
    X, _ = noise(40)
    model = regressor(KNeighborsRegressor(1), max_depth=0).fit(X, X[:, 0])
    np.testing.assert_allclose(model.predict(X), X[:, 0], atol=1e-12)


def test_the_simplest_candidate_that_solves_a_region_gets_it():
    X, blob = make_blobs(200, centers=[[0, 0], [9, 9], [0, 9], [9, 0]], random_state=0)
    for y, place in (blob % 2, 0), (blob // 2, 1):
        model = classifier(["linear", 16, "rbf"]).fit(X, y)
        assert model.leaf_candidates_.tolist() == [place]
        assert len(model.leaves_[0].coefs_) == place + 1


@pytest.mark.parametrize(("estimator", "widths"), [((5, 3), [5, 3]), ("mlp", [7]), ([5, 3], [5])])
def test_a_tuple_of_sizes_is_one_network_and_a_list_is_many(estimator, widths):
    model = classifier(estimator, hidden_layer_sizes=7, tol=1, max_iter=1).fit(*noise(30))
    assert [len(bias) for bias in model.leaves_[0].intercepts_[:-1]] == widths


def test_a_level_is_trained_in_one_call(monkeypatch):
    spy = Mock(wraps=_member_tasks.train_together)
    monkeypatch.setattr(_member_tasks, "train_together", spy)
    classifier(2, prune=False, max_depth=3, max_iter=1).fit(*noise(400))
    assert [len(call.args[0]) for call in spy.call_args_list] == [1, 2, 4, 8]


def test_each_partition_finds_its_own_direction():
    rng = np.random.default_rng(0)
    y, cluster = rng.integers(2, size=(2, 2000))
    X = rng.normal(size=(2000, 3)) @ [[1, 0.7, 0], [0, 0.7, 0], [0, 0, 0.3]]
    X += np.c_[2 * y, 0 * y, 6 * cluster]
    expected = {
        "fisher": LinearDiscriminantAnalysis().fit(X, y).coef_[0],
        "hyperplane": X[y == 1].mean(axis=0) - X[y == 0].mean(axis=0),
        "som": X[cluster == 1].mean(axis=0) - X[cluster == 0].mean(axis=0),
    }
    for partition, direction in expected.items():
        cut = find_cut(Region(X, y, np.ones(2000)), partition, 0.2, 1, rng)
        assert abs(cut.normal @ direction) > 0.995 * np.linalg.norm(direction)
        assert abs(X.mean(axis=0) @ cut.normal - cut.offset) < 0.15
        assert 0.1 < np.mean(np.abs(X @ cut.normal - cut.offset) < cut.half_width) <= 0.2


def test_identical_rows_are_not_cut_whatever_their_means_round_to():
    rng = np.random.default_rng(0)
    for n in range(3, 60):
        region = Region(np.tile(rng.random(3), (n, 1)), rng.integers(2, size=n), np.ones(n))
        assert find_cut(region, "fisher", 0.3, 1, rng) is None


@pytest.mark.parametrize("estimator", [LinearRegression(), "rbf", 8], ids=str)
def test_regression_is_close_and_continuous(estimator):
    def curves(x):
        return np.c_[100 + 10 * np.sin(12 * x), np.abs(x)]

    x, grid = np.random.default_rng(0).uniform(-1, 1, (400, 1)), np.linspace(-1, 1, 50_001)[:, None]
    model = regressor(estimator, max_iter=150).fit(x, curves(x))
    assert model.score(grid, curves(grid)) > 0.98
    fine = model.predict(grid)
    steps = [np.abs(np.diff(values, axis=0)).max() for values in (fine, fine[::10])]
    assert steps[0] < 0.2 * steps[1]  # a jump would be as high on either grid


@pytest.mark.parametrize("estimator", ["linear", "rbf", LogisticRegression()], ids=str)
def test_weights_settle_contradictions(estimator):
    X, y = np.repeat(noise(40)[0], 2, axis=0), np.tile(["no", "yes"], 40)
    by_class = classifier(estimator, class_weight={"no": 1, "yes": 4}, max_depth=2).fit(X, y)
    by_row = classifier(estimator, max_depth=2).fit(X, y, np.where(y == "no", 4, 1))
    assert by_class.predict_proba(X)[:, 1].mean() == pytest.approx(0.8, abs=0.05)
    assert by_row.predict_proba(X)[:, 1].mean() == pytest.approx(0.2, abs=0.05)


def test_light_rows_do_not_force_a_split():
    X, _ = noise(200)
    is_wrong = np.arange(200) % 10 == 0
    y, model = X[:, 0] + 5 * is_wrong, regressor(LinearRegression(), prune=False, max_depth=1)
    assert len(model.fit(X, y).leaves_) == 2
    assert len(model.fit(X, y, np.where(is_wrong, 1e-6, 1)).leaves_) == 1


def test_leaves_without_probabilities_and_a_class_of_one_row():
    X, y = spirals(400, turns=1)
    y[0] = 7
    model = classifier(SVC(kernel="linear", C=100)).fit(X, y)
    assert model.predict_proba(X).shape == (400, 3)
    assert model.score(X, y) > 0.95


def test_ridge_gives_the_leave_one_out_error(monkeypatch):
    monkeypatch.setattr(_radial, "RIDGES", [0.5])
    rng = np.random.default_rng(0)
    units, y, weights = rng.random((12, 4)), rng.random((12, 2)), rng.random(12) + 0.5
    weights /= weights.mean()
    error, coef, intercept = _radial._ridge(units, y, weights)
    whole = Ridge(0.5).fit(units, y, weights)
    np.testing.assert_allclose(units @ coef + intercept, whole.predict(units))
    fits = [Ridge(0.5).fit(units[k], y[k], weights[k]) for k in ~np.eye(12, dtype=bool)]
    left_out = np.vstack([fit.predict(units[[i]]) for i, fit in enumerate(fits)])
    assert error == pytest.approx(weights @ np.square(left_out - y).sum(axis=1))


@pytest.mark.usefixtures("eager_threads")
def test_threads_and_pickling_change_nothing(backend):
    X, y = spirals(120)
    settings = {"partition": "som", "prune": False, "max_depth": 2, "max_iter": 3}
    one, three = (
        classifier([4, "rbf"], backend=backend, n_threads=n, **settings).fit(X, y) for n in (1, 3)
    )
    assert_same_bits([pickle.loads(pickle.dumps(three)).predict_proba(X)], [one.predict_proba(X)])


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        *((classifier, "estimator", v) for v in ([], "svm", [4, 0], [[4], None], SVC, Ridge())),
        (regressor, "estimator", ["linear", SVC()]),
        (regressor, "estimator", FrozenEstimator(Ridge().fit(*noise(30)))),
        (regressor, "partition", "median"),
        (regressor, "overlap", 1),
        (regressor, "n_iter_no_change", 0),
    ],
)
def test_impossible_settings_are_named(make, name, value):
    with pytest.raises(ValueError, match=name):
        make(**{name: value}).fit(*noise(30))


def test_binned_rows_are_never_all_dense_at_once(monkeypatch):
    X, sizes = np.random.default_rng(0).normal(size=(600, 3)), []
    monkeypatch.setattr("fastnn._base.tables.BLOCK_ELEMENTS", X.size)
    monkeypatch.setattr("fastnn.modular._rows.require_dense_rows", lambda n, d: sizes.append(n * d))
    model = SelfGeneratingRegressor(max_depth=1, **QUICK).fit(X, np.abs(X[:, 0]))
    assert model.score(X, np.abs(X[:, 0])) > 0.9
    assert max(sizes) <= X.size
