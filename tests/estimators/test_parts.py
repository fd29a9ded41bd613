"""A member, expert, leaf or block that is taken out of its model works on the user's own rows."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.base import clone, is_regressor
from sklearn.datasets import load_wine
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

import fastnn

from .models import MODELS, outputs

pytestmark = pytest.mark.filterwarnings("error:.*feature names")

FRAME, y = load_wine(return_X_y=True, as_frame=True)
PRICE = 1e4 + 300 * FRAME["alcohol"] + FRAME["proline"]
BRIEF = {"max_iter": 30, "weight_decay": 1e-4, "random_state": 0}


@pytest.fixture(params=["frame", "array"])
def X(request):
    return FRAME if request.param == "frame" else FRAME.to_numpy()


def fitted(model, X):
    return clone(model).fit(X, PRICE if is_regressor(model) else y)


@pytest.mark.parametrize(
    "model",
    [
        fastnn.EnsembleClassifier(**BRIEF),
        fastnn.EnsembleRegressor(**BRIEF),
        fastnn.NegativeCorrelationClassifier(3, **BRIEF),
        fastnn.NegativeCorrelationRegressor(3, **BRIEF),
    ],
    ids=lambda model: type(model).__name__,
)
def test_members_answer_as_they_do_within_the_model(model, X):
    model = fitted(model, X)
    alone = np.stack([outputs(member, X) for member in model.estimators_], axis=1)
    assert_allclose(alone, model.member_outputs(X).reshape(alone.shape), rtol=1e-4, atol=1e-5)


def test_a_member_takes_the_columns_of_its_view():
    model = fitted(fastnn.EnsembleClassifier(diversity="subspace", **BRIEF), FRAME)
    for member, view in zip(model.estimators_, model.views_, strict=True):
        assert member.score(FRAME.iloc[:, view], y) > 0.8


@pytest.mark.parametrize("kind", [fastnn.EnsembleClassifier, fastnn.EnsembleRegressor])
def test_members_of_mixed_kinds_and_views_answer_as_they_do_alone(kind):
    X, views = FRAME.to_numpy(copy=True), [[0, 1, 2, 3], [5, 4, 3, 2], [6], [7, 8, 9, 0]] * 2
    designs = [6, 6, 6, (), (), (4, 3), 5, 5]
    model = fitted(kind(designs, diversity=views, standardize=True, **BRIEF), X)
    X[:, -1] = 1e300  # which no member reads
    for _ in range(2):
        pairs = zip(model.estimators_, views, strict=True)
        alone = np.stack([outputs(member, X[:, view]) for member, view in pairs], axis=1)
        assert_allclose(alone, model.member_outputs(X).reshape(alone.shape), rtol=1e-5, atol=1e-6)
        model.estimators_[1].coefs_[0][0] += 1


def test_a_clone_of_a_member_scales_for_itself(X):
    member = fitted(fastnn.EnsembleClassifier(**BRIEF), X).estimators_[0]
    assert clone(member).fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize("part", [None, LogisticRegression()])
def test_experts_gate_and_clusterer(part, X):
    settings = {"clusterer": "kmeans", "experts": part, "gate": part, **BRIEF}
    model = fitted(fastnn.ClusteredModularClassifier(2, **settings), X)
    assert_allclose(model.gate_.predict_proba(X), model.gate_weights(X), atol=1e-6)
    np.testing.assert_array_equal(model.clusterer_.predict(X), model.clusterer_.labels_)
    for region, expert in enumerate(model.experts_):
        own = model.regions_ == region
        assert expert.score(X[own], y[own]) > 0.9


@pytest.mark.parametrize("leaf", ["linear", "mlp", "rbf", Ridge()], ids=str)
def test_leaves_predict_in_the_units_of_the_target(leaf, X):
    model = fastnn.SelfGeneratingRegressor(leaf, max_depth=2, tol=0, prune=False, **BRIEF)
    model = fitted(model, X)
    alone = np.column_stack([leaf.predict(X) for leaf in model.leaves_])
    assert len(model.leaves_) > 1
    assert_allclose((model.credits(X) * alone).sum(axis=1), model.predict(X), rtol=1e-5)


@pytest.mark.parametrize("combiner", ["soft_competition", "switch"])
def test_a_gate_among_combiners(combiner, X):
    model = fitted(fastnn.EnsembleClassifier(combiner=combiner, cv=2, **BRIEF), X)
    combined = model.combiner_.combine(model.member_outputs(X), X)
    assert_allclose(combined, model.predict_proba(X), atol=1e-6)
    model = fitted(fastnn.EnsembleRegressor(combiner=combiner, cv=2, **BRIEF), X)
    assert_allclose(model.combiner_.predict(model.member_outputs(X), X), model.predict(X))


def test_a_wrapped_part_keeps_its_other_methods(X):
    clusterer = fitted(fastnn.ClusteredModularClassifier(**BRIEF), X).clusterer_
    np.testing.assert_array_equal(clusterer.cut(2), clusterer.labels_)
    assert fastnn.plot.dendrogram(clusterer, ax=Figure().subplots()).collections
    (leaf,) = fitted(fastnn.SelfGeneratingRegressor(BayesianRidge(), tol=1), X).leaves_
    mean, deviation = leaf.predict(X, return_std=True)
    assert_allclose(deviation, np.std(PRICE - mean), atol=1)


@pytest.mark.parametrize(
    ("estimator", "keyword"),
    [
        (Ridge(), "sample_weight"),
        (LogisticRegression(), "sample_weight"),
        (make_pipeline(Ridge()), "ridge__sample_weight"),
    ],
    ids=["regressor", "classifier", "pipeline"],
)
def test_a_wrapped_part_is_scaled_by_the_weights_of_its_rows(estimator, keyword):
    model = fastnn.modular.ScaledEstimator(estimator)
    X, targets = FRAME.to_numpy(copy=True), np.array(PRICE if is_regressor(model) else y)
    weights = np.arange(len(X)) % 3
    kept = weights > 0
    X[~kept] *= 50
    targets[~kept] = targets.max() * (50 if is_regressor(model) else 1)
    without = clone(model).fit(X[kept], targets[kept], **{keyword: weights[kept]})
    model.fit(X, targets, **{keyword: weights})
    assert_allclose(model.scaler_.shift, np.average(X, axis=0, weights=weights))
    assert_allclose(outputs(model, X[kept]), outputs(without, X[kept]), rtol=1e-6, atol=1e-6)


def test_blocks(X):
    network = fitted(clone(MODELS["pre-trained"]).set_params(learning_rate=0.0), X)
    totals = network.scaler_.transform(np.asarray(X)) @ network.coefs_[0] + network.intercepts_[0]
    assert_allclose(network.blocks_[0].transform(X), 1 / (1 + np.exp(-totals)), atol=1e-5)
    assert clone(network.blocks_[0]).fit(X).scaler_.transform(np.asarray(X)).max() <= 1


@pytest.mark.parametrize("first", [fastnn.RBM(max_iter=2), fastnn.GaussianRBM(max_iter=2)], ids=str)
def test_the_blocks_of_a_belief_network(first, X):
    blocks = [first, fastnn.RBM(max_iter=2)]
    model = fastnn.DeepBeliefNetwork((9, 5), pretrain=blocks, max_iter=1, learning_rate=0.0)
    lower, upper = model.fit(X).blocks_
    assert_allclose(upper.transform(lower.transform(X)), model.transform(X), atol=1e-5)
