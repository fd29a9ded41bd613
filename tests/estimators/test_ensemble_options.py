"""Weights, samples, out-of-bag scores and names, held to scikit-learn's ensembles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_iris
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import fastnn
from fastnn import EnsembleClassifier, EnsembleRegressor
from fastnn.combiners import Product, Sum

from ..test_onnx import run
from .models import MODELS

X, y = load_iris(return_X_y=True)
X = X + np.random.default_rng(0).normal(0, 0.5, X.shape)
NAMED = [("nb", GaussianNB()), ("line", LogisticRegression()), ("near", KNeighborsClassifier(1))]
QUICK = {"hidden_layer_sizes": 4, "max_iter": 5, "weight_decay": 0.0, "random_state": 0}


def rows_of(member):
    """Those on which a nearest-neighbour member was fitted."""
    return (member._fit_X[:, None] == X).all(axis=2).argmax(axis=1)


def test_weights_are_those_of_a_voting_ensemble():
    weights = np.array([3, 1.5, 2])
    soft, hard = (VotingClassifier(NAMED, voting=v, weights=weights) for v in ("soft", "hard"))
    model = EnsembleClassifier(NAMED, weights=weights).fit(X, y)
    assert_allclose(model.predict_proba(X), soft.fit(X, y).predict_proba(X), atol=1e-12)
    logs = np.log(model.member_outputs(X).clip(1e-300))
    expected = softmax(np.einsum("m,nmc->nc", weights / weights.mean(), logs), axis=1)
    assert_allclose(Product(weights).combine(model.member_outputs(X)), expected, atol=1e-12)
    assert_allclose(
        model.set_params(combiner="vote").fit(X, y).predict(X), hard.fit(X, y).predict(X)
    )
    members = [("line", Ridge()), ("near", KNeighborsRegressor())]
    ours, theirs = (kind(members, weights=[1, 4]) for kind in (EnsembleRegressor, VotingRegressor))
    assert_allclose(ours.fit(X, y - 1).predict(X), theirs.fit(X, y - 1).predict(X), atol=1e-12)


@pytest.mark.parametrize("combiner", ["sum", "product", "vote"])
def test_weights_are_saved_exported_and_may_be_edited(combiner, tmp_path):
    model = EnsembleClassifier(weights=np.r_[1, 1.1, 0, 1, 1], combiner=combiner, **QUICK).fit(X, y)
    fastnn.save(model, tmp_path / "model")
    assert_allclose(fastnn.load(tmp_path / "model").predict_proba(X), model.predict_proba(X))
    graph = fastnn.to_onnx(model, dtype="float32")
    assert_allclose(run(graph, X.astype(np.float32))["predict"], model.predict(X))
    model.combiner_.weights[:] = 0, 0, 1, 0, 0
    assert_allclose(model.predict(X), model.estimators_[2].predict(X))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weights": [1, 2]}, "2 numbers, for 5 members"),
        ({"weights": [0] * 5}, "not all 0"),
        ({"weights": [1, 1, 1, 1, -1]}, "at least 0"),
        ({"weights": [1] * 5, "combiner": "median"}, "needs the combiner"),
        ({"weights": [1] * 5, "combiner": Sum([2] * 5)}, "none of its own"),
        ({"max_samples": 151}, "150 rows"),
        ({"max_samples": 1.5}, "a share"),
        ({"oob_score": True}, "rows that some member is not trained on"),
        ({"oob_score": True, "max_samples": 0.5, "combiner": "vote"}, "mean"),
        ({"oob_score": True, "estimators": [FrozenEstimator(GaussianNB().fit(X, y))]}, "frozen"),
    ],
)
def test_what_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        EnsembleClassifier(**QUICK | settings).fit(X, y)


@pytest.mark.parametrize("diversity", ["bootstrap", "initialization"])
@pytest.mark.parametrize(("max_samples", "count"), [(0.5, 75), (100, 100), (1, 3)])
def test_max_samples(diversity, max_samples, count):
    member = KNeighborsClassifier(1)
    model = EnsembleClassifier(member, diversity=diversity, max_samples=max_samples, random_state=0)
    samples = [*map(rows_of, model.fit(X, y).estimators_)]
    assert len({rows.tobytes() for rows in samples}) == 5
    for rows in samples:
        assert len(rows) == count
        assert np.ptp(np.bincount(y[rows])) <= 1
        assert (len(set(rows)) < count) == (diversity == "bootstrap" and count > 3)


@pytest.mark.parametrize("classifies", [True, False])
def test_out_of_bag_predictions_come_from_the_members_that_left_a_row_out(classifies):
    kind = EnsembleClassifier if classifies else EnsembleRegressor
    member, weights = KNeighborsClassifier(1) if classifies else KNeighborsRegressor(1), [1, 2, 3]
    settings = {"diversity": "bootstrap", "oob_score": True, "random_state": 0}
    model = kind([member] * 3, weights=weights, **settings).fit(X, y)
    found = model.oob_decision_function_ if classifies else model.oob_prediction_
    outputs, samples = model.member_outputs(X), [*map(rows_of, model.estimators_)]
    for row in range(len(X)):
        says = [w * (row not in rows) for w, rows in zip(weights, samples, strict=True)]
        assert_allclose(found[row], np.average(outputs[row], 0, says) if any(says) else np.nan)
    known = ~np.isnan(found.reshape(150, -1)[:, 0])
    right = np.mean(found[known].argmax(-1) == y[known])
    assert_allclose(model.oob_score_, right if classifies else r2_score(y[known], found[known]))
    assert model.oob_score_ < model.score(X, y)
    assert not hasattr(model.set_params(oob_score=False).fit(X, y), "oob_score_")


def test_networks_out_of_bag(tmp_path):
    model = EnsembleRegressor(max_samples=0.2, oob_score=True, **QUICK)
    model.fit(X, np.c_[y, -y], np.arange(150) > 0)
    fastnn.save(model, tmp_path / "model")
    found = fastnn.load(tmp_path / "model").oob_prediction_
    assert found.shape == (150, 2)
    assert np.isnan(found[0]).all()
    assert np.isclose(found, model.predict(X)).all(axis=1).sum() > 20  # rows that nobody drew


def test_a_search_reaches_members_by_name():
    given = [*NAMED, ("net", 2)]
    grid = {"near__n_neighbors": [3, 9], "net": [(3,)], "nb": [GaussianNB(var_smoothing=0.5)]}
    search = GridSearchCV(EnsembleClassifier(given, **QUICK), grid, cv=2).fit(X, y)
    members = search.best_estimator_.named_estimators_
    assert members.near.n_neighbors == search.best_params_["near__n_neighbors"]
    assert (members.net.coefs_[0].shape[1], members.nb.var_smoothing) == (3, 0.5)
    assert EnsembleClassifier(given).set_params(net=5).get_params()["net"] == 5
    assert given[3] == ("net", 2)


def test_fitted_members_keep_their_names():
    model = EnsembleClassifier([("net", 2), NAMED[0]], **QUICK).fit(X, y)
    with pytest.raises(ValueError, match="net is only layer sizes"):
        model.set_params(net__activation="tanh")
    assert model.set_params(estimators=NAMED).named_estimators_.nb is model.estimators_[1]


def test_class_weights_do_not_weigh_the_out_of_bag_score():
    model = EnsembleClassifier(max_samples=0.01, oob_score=True, class_weight={2: 50}, **QUICK)
    assert model.fit(X, y).oob_score_ == np.mean(model.oob_decision_function_.argmax(axis=1) == y)


def test_a_name_that_could_mean_two_things_reaches_no_member():
    model = EnsembleClassifier([("a", 2), ("a", 3), ("cv", 4)], **QUICK).set_params(cv=7).fit(X, y)
    assert (model.cv, model.estimators[2], model.named_estimators_) == (7, ("cv", 4), {})
    with pytest.raises(ValueError, match="Invalid parameter 'a'"):
        model.set_params(a=5)


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if is_classifier(model)])
def test_log_probabilities(name):
    model = clone(MODELS[name]).fit(X / 10 + 0.2, y)
    assert_allclose(
        np.exp(model.predict_log_proba(X / 10 + 0.2)), model.predict_proba(X / 10 + 0.2)
    )
