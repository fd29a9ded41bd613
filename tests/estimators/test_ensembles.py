import pickle
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import ensemble
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GroupKFold, KFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from fastnn import DeepClassifier, DeepRegressor, EnsembleClassifier, EnsembleRegressor
from fastnn.combiners import COMBINERS, LinearWeights, Product, SoftCompetition
from fastnn.modular import _member_tasks

from ..support import assert_same_bits

QUICK = {"hidden_layer_sizes": 16, "max_iter": 40, "weight_decay": 1e-4, "random_state": 0, "cv": 3}
LEARNED = [name for name, combiner in COMBINERS.items() if combiner.learns]
FOR_REGRESSION = ["sum", "median", "linear", "soft_competition", "switch"]


def classifier(*arguments, **settings):
    return EnsembleClassifier(*arguments, **QUICK | settings)


def regressor(*arguments, **settings):
    return EnsembleRegressor(*arguments, **QUICK | settings)


@pytest.fixture(scope="module")
def trees():
    X, y = make_blobs(120, 4, centers=3, random_state=1)
    return pd.DataFrame(X + 20, columns=list("abcd")), np.array(["ash", "box", "elm"])[y]


@pytest.fixture(scope="module")
def line():
    X = np.random.default_rng(0).normal(5, 2, (150, 3))
    return X, 1000 + X @ [30, -20, 10]


@pytest.mark.parametrize("combiner", COMBINERS)
def test_every_combiner_with_bootstraps_and_a_class_of_one_row(trees, combiner):
    X, y = trees[0], np.r_[["bay"], trees[1][1:]]
    model = classifier([8, (8, 8), SVC()], diversity="bootstrap", combiner=combiner).fit(X, y)
    probabilities = pickle.loads(pickle.dumps(model)).predict_proba(X)
    assert all(list(m.classes_) == ["ash", "bay", "box", "elm"] for m in model.estimators_)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert np.mean(model.classes_[probabilities.argmax(axis=1)] == y) > 0.95


@pytest.mark.parametrize("combiner", FOR_REGRESSION)
@pytest.mark.parametrize("flat", [True, False])
def test_regression_in_the_units_of_y(line, combiner, flat):
    X, y = line[0], line[1] if flat else np.c_[line[1], -line[0][:, 0]]
    model = regressor([16, 16, LinearRegression()], combiner=combiner).fit(X, y)
    assert model.predict(X).shape == y.shape
    assert model.score(X, y) > 0.98
    assert_allclose(model.member_outputs(X)[:, 2], y)


@pytest.mark.parametrize("combiner", [*sorted(COMBINERS.keys() - FOR_REGRESSION), Product()])
def test_regression_refuses_the_rest_by_name(line, combiner):
    with pytest.raises(ValueError, match=f"combiner must be 'sum'.*got '?{combiner}"):
        regressor(combiner=combiner).fit(*line)


@pytest.mark.parametrize("combiner", LEARNED)
@pytest.mark.parametrize("settings", [{}, {"cv": 0.5, "diversity": "bootstrap"}], ids=str)
def test_a_member_that_memorises_does_not_win(combiner, settings):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 2))
    y = (X[:, 0] > 0) ^ (rng.random(800) < 0.2)
    members = [KNeighborsClassifier(1), KNeighborsClassifier(25)]
    model = classifier(members, combiner=combiner, **settings).fit(X, y)
    # Where they disagree, the memoriser is right on these rows and would be wrong on new ones.
    votes = model.member_outputs(X).argmax(axis=2)
    disputed = votes[:, 0] != votes[:, 1]
    assert np.mean(model.predict(X)[disputed] == votes[disputed, 1]) > 0.5


def test_the_combiner_sees_exactly_the_out_of_fold_outputs(line):
    X, y = line[0], line[1] + np.random.default_rng(1).normal(0, 40, 150)
    members, weights = [KNeighborsRegressor(1), Ridge(300)], 1 * (np.arange(150) % 5 > 0)
    model = regressor(members, combiner="linear", cv=KFold(3)).fit(X, y, weights)
    X, y = X[weights > 0], y[weights > 0]
    outputs = np.column_stack([cross_val_predict(m, X, y, cv=KFold(3)) for m in members])
    assert_allclose(model.combiner_.weights_, LinearWeights().fit(outputs, y).weights_)


def test_all_networks_train_in_one_call_and_copies_never_see_their_fold(trees, monkeypatch):
    monkeypatch.setattr(
        _member_tasks, "train_together", train := Mock(wraps=_member_tasks.train_together)
    )
    splits = list(KFold(3).split(trees[0]))
    classifier(n_estimators=2, diversity="bootstrap", combiner="bayes", cv=splits).fit(*trees)
    (call,) = train.call_args_list
    allowed = 2 * [range(120), *(rows for rows, _ in splits)]
    for member, rows in zip(call.args[0], allowed, strict=True):
        assert set(member.training_set.rows) < set(rows)
        assert member.training_set.weights.given[member.training_set.rows].sum() == len(rows)


def test_seeds_and_subspaces_make_members_differ(trees):
    first, second = classifier(n_estimators=2).fit(*trees).estimators_
    assert not np.allclose(first.coefs_[0], second.coefs_[0])
    model = classifier(diversity="subspace", max_features=3).fit(*trees)
    assert {member.n_features_in_ for member in model.estimators_} == {3}
    assert len({tuple(view) for view in model.views_}) > 1


def test_clones_of_a_seeded_estimator_differ_and_a_list_keeps_its_seeds(trees):
    seeded = make_pipeline(StandardScaler(), DeepClassifier(4, max_iter=2, random_state=7))
    outputs = classifier(seeded, n_estimators=2).fit(*trees).member_outputs(trees[0])
    assert not np.allclose(outputs[:, 0], outputs[:, 1])
    assert classifier([seeded]).fit(*trees).estimators_[0][-1].random_state == 7


def test_a_member_sees_only_its_view(trees):
    X, y = trees
    views = [["d", "a"], [1], slice(1, 3), X.columns == "d"]
    model = classifier([8, 8, GaussianNB(), GaussianNB()], diversity=views).fit(X, y)
    assert [list(view) for view in model.views_] == [[3, 0], [1], [1, 2], [3]]
    change = model.member_outputs(X.assign(d=20.0)) != model.member_outputs(X)
    assert list(change.any(axis=(0, 2))) == [True, False, False, True]


def test_unlike_estimators_equal_scikit_learns_vote(trees, monkeypatch):
    monkeypatch.setattr("fastnn._base.tables.BLOCK_ELEMENTS", 100)
    X, y = trees
    members = [("bayes", GaussianNB()), ("near", KNeighborsClassifier(50))]
    expected = ensemble.VotingClassifier(members, voting="soft").fit(X, y).predict_proba(X)
    for rows in X, sparse.csr_array(X):
        assert_allclose(classifier(members).fit(rows, y).predict_proba(rows), expected, atol=1e-12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("prefit", [False, True])
def test_fitted_members_keep_their_names_units_and_classes_through_clone(trees, prefit):
    X, y = trees
    named = GaussianNB().fit(X[["c", "a"]][y != "ash"], y[y != "ash"])
    nameless = GaussianNB().fit(X.to_numpy(), np.where(y == "box", "yew", y))
    members = [m if prefit else FrozenEstimator(m) for m in (named, nameless)]
    model = clone(classifier([*members, 8], prefit=prefit, combiner="linear")).fit(X, y)
    outputs = model.member_outputs(X)
    assert list(model.classes_) == ["ash", "box", "elm", "yew"]
    assert_allclose(outputs[:, 0, [1, 2]], named.predict_proba(X[["c", "a"]]))
    assert_allclose(outputs[:, 1, [0, 2, 3]], nameless.predict_proba(X.to_numpy()))
    assert model.score(X, y) > 0.95


def test_regressors_work_in_the_users_units(line):
    X, y = line
    high, low = (FrozenEstimator(LinearRegression().fit(X, y + offset)) for offset in (30, -10))
    model = regressor([high, low], combiner="linear").fit(X, y)
    assert_allclose(model.combiner_.weights_, [0.25, 0.75])
    assert_allclose(model.predict(X), y)
    counts = PoissonRegressor(solver="newton-cholesky")
    assert_allclose(regressor([counts]).fit(X, y).predict(X), counts.fit(X, y).predict(X))


def test_a_fold_of_one_class_is_no_obstacle():
    X, y = np.arange(12.0)[:, None], np.arange(12) == 11
    model = classifier([LogisticRegression(C=100), 4], combiner="linear").fit(X, y)
    assert not model.predict(X[:8]).any()


@pytest.mark.parametrize("diversity", ["initialization", "bootstrap"])
def test_sample_and_class_weights_reach_every_member(diversity):
    X, y = np.zeros((200, 1)), np.arange(200) % 2
    members = [4, DummyClassifier(), make_pipeline(StandardScaler(), LogisticRegression())]
    model = classifier(members, diversity=diversity, class_weight={0: 1, 1: 2})
    outputs = model.fit(X, y, sample_weight=1 + y).member_outputs(X[:1])
    assert_allclose(outputs[0, :, 1], 0.8, atol=0.03)


def test_the_thread_count_changes_nothing(trees, eager_threads):
    model = classifier(diversity="subspace", combiner="switch", max_iter=3)
    one, two = (model.set_params(n_threads=n).fit(*trees).predict_proba(trees[0]) for n in (1, 2))
    assert_same_bits([one], [two])


@pytest.mark.parametrize(
    ("settings", "match"),
    [
        ({"estimators": [4, 4], "n_estimators": 3}, "n_estimators"),
        ({"estimators": [4, 4], "diversity": [[0]]}, "diversity"),
        ({"estimators": Ridge()}, "estimators must be classifiers"),
        ({"estimators": GaussianNB(), "prefit": True}, "prefit"),
        ({"estimators": [GaussianNB().fit(np.eye(4), range(4))], "prefit": True}, "classes"),
        ({"diversity": [["a"], ["z"]]}, "diversity.*'z'"),
        ({"prefit": True}, "prefit"),
        ({"estimators": [SVC]}, "estimators"),
        ({"diversity": [slice("a", "c")]}, "diversity"),
        ({"combiner": "linear", "cv": GroupKFold(2)}, "cv.*list of splits"),
        ({"diversity": [[4]]}, "diversity"),
        ({"diversity": [[]]}, "diversity"),
        ({"diversity": "subspace", "max_features": 5}, "max_features"),
        ({"combiner": SoftCompetition(0)}, "n_kernels"),
        ({"combiner": "linear", "cv": [([0, 1], [1, 2])]}, "cv.*holds out"),
        ({"combiner": "linear", "cv": [([0, 1], [999])]}, "cv"),
    ],
)
def test_impossible_settings_are_named(trees, settings, match):
    with pytest.raises(ValueError, match=match):
        classifier(**settings).fit(*trees)


SMALL = {"hidden_layer_sizes": 16, "max_iter": 40, "learning_rate": 0.03, "random_state": 0}
WRAPPERS = {
    "AdaBoost": lambda network: {"estimator": network, "n_estimators": 3, "random_state": 0},
    "Bagging": lambda network: {"estimator": network, "n_estimators": 3, "random_state": 0},
    "Stacking": lambda network: {"estimators": [("network", network)], "cv": 2},
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_our_networks_work_inside_scikit_learns_ensembles(trees, line, name):
    cases = ("Classifier", DeepClassifier, trees), ("Regressor", DeepRegressor, line)
    for kind, network, data in cases:
        model = getattr(ensemble, name + kind)(**WRAPPERS[name](network(**SMALL)))
        assert model.fit(*data).score(*data) > 0.95


def test_boosting_improves_on_a_weak_network():
    X = np.random.default_rng(0).normal(size=(300, 2))
    y = np.hypot(*X.T) > 1.2
    weak = DeepClassifier(**SMALL | {"hidden_layer_sizes": 1, "standardize": True})
    first, *_, last = (
        ensemble.AdaBoostClassifier(weak, n_estimators=15, random_state=0)
        .fit(X, y)
        .staged_score(X, y)
    )
    assert last > first + 0.1
