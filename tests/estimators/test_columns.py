"""Each column is scaled on its own merits, and counts only once it has varied."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone, is_regressor

from fastnn import RBM, AutoEncoder, DeepRegressor, StackedEncoder
from fastnn._engine.feed import Feed
from fastnn._estimator.columns import Columns

from ..support import assert_same_bits, make_engine
from .models import LEARNERS, MODELS, ON_IMAGES, PREDICTORS, SHORT, by_default, outputs


def towns_and(column, rng):
    return np.c_[np.eye(8)[rng.integers(8, size=len(column))], column]


@pytest.mark.parametrize("name", PREDICTORS)
def test_a_year_beside_indicators_is_learned(name):
    rng = np.random.default_rng(0)
    year = rng.integers(2015, 2025, 1000)
    X, model = towns_and(year, rng), by_default(name)
    y = year - 2020.0 if is_regressor(model) else year >= 2020
    assert model.fit(X[:600], y[:600]).score(X[600:], y[600:]) > (0.9 if name == "belief" else 0.99)


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("start", "width"), [(2015, 10), (-73.99, 0.02), (1.7e9, 8e4), (0.5, 1e-3), (0, 1e6)]
)
def test_any_full_column_beside_indicators_is_z_scored(start, width, hold):
    rng = np.random.default_rng(0)
    X = towns_and(start + width * rng.random(200), rng)
    scaled = DeepRegressor((), max_iter=1).fit(hold(X), X[:, 0]).scaler_.transform(X)
    np.testing.assert_allclose(scaled[:, :8], X[:, :8])
    np.testing.assert_allclose(scaled[:, 8], (X[:, 8] - X[:, 8].mean()) / X[:, 8].std(), atol=1e-6)


@pytest.mark.parametrize("width", [9, 60])
def test_a_rare_flag_beside_sparse_amounts_keeps_its_size(width):
    rng = np.random.default_rng(0)
    amounts = rng.exponential(40, (700, width)) * (rng.random((700, width)) < 0.3)
    X = np.c_[amounts, rng.random(700) < 0.04]
    assert DeepRegressor(max_iter=1).fit(X, X[:, 0]).scaler_.scale[-1] == pytest.approx(1)


def test_flags_that_are_nearly_always_on_do_no_harm():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(2400, 2)), rng.random((2400, 30)) > 0.003]
    y = X[:, 0] + np.sin(2 * X[:, 1])
    assert DeepRegressor(random_state=0).fit(X[:1200], y[:1200]).score(X[1200:], y[1200:]) > 0.96


def test_a_belief_network_learns_a_year_beside_many_categories():
    rng = np.random.default_rng(1)
    X = np.c_[np.eye(100)[rng.integers(100, size=1000)], rng.integers(2015, 2025, 1000)]
    y = X[:, -1] >= 2020
    assert by_default("belief").fit(X[:700], y[:700]).score(X[700:], y[700:]) > 0.85


@pytest.mark.parametrize("zeros", [0, 0.6])
def test_a_belief_network_learns_a_share_beside_indicators(zeros):
    rng = np.random.default_rng(0)
    X = towns_and(rng.random(1000).round(2) * (rng.random(1000) >= zeros), rng)
    y = X[:, -1] > 0.5
    assert by_default("belief").fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.9


SCALING = {
    name: MODELS[name] for name in MODELS if name not in ("rbm", "autoencoder", "psd", *ON_IMAGES)
} | {
    "rbm": RBM(8, input_range="scale", **SHORT),
    "deep boltzmann": clone(MODELS["deep boltzmann"]).set_params(input_range="scale"),
    "autoencoder": AutoEncoder(8, input_range="scale", **SHORT),
    "stack": StackedEncoder((8, 4), pretrain=RBM(input_range="scale", **SHORT), random_state=0),
}


@pytest.mark.parametrize(("before", "later"), [(0.01, 1), (0, 500), (1e-9, -3)])
@pytest.mark.parametrize("name", SCALING)
def test_a_column_that_was_constant_moves_no_prediction(name, before, later):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 3)), rng.integers(2, size=60)
    seen, changed = (np.c_[X, np.full(60, value)] for value in (before, later))
    model = clone(SCALING[name]).fit(seen, y)
    assert_same_bits([outputs(model, changed)], [outputs(model, seen)])


def test_a_column_counts_once_a_stream_has_varied_it():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(400, 2)).astype(float)
    model = clone(LEARNERS["regressor"]).partial_fit(X * [1, 0], X[:, 0])
    for _ in range(60):
        model.partial_fit(X, X.sum(axis=1))
    assert model.score(X, X.sum(axis=1)) > 0.95


@pytest.mark.parametrize("is_weighted", [False, True])
def test_wide_sparse_columns_have_the_statistics_of_dense_ones(is_weighted):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 1100)) * (rng.random((60, 1100)) < 0.05)
    X[:, :4] = np.c_[1e8 + rng.random(60), np.full(60, -2), rng.random(60) < 0.9, -rng.random(60)]
    table, rows = sparse.csr_array(X), rng.permutation(60)[:40]
    table.data[-1] = X[-1, table.indices[-1]] = 0  # a zero that is stored
    weights, engine = rng.random(45) if is_weighted else None, make_engine("auto", np.float32)
    found, expected = (
        Columns(engine, Feed.of(own, rows).followed_by(Feed.of(own[-5:])), weights)
        for own in (table, X)
    )
    for name in "extent", "mean", "moments", "span":
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), 1e-9, 1e-15)
