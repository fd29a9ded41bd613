"""The losses of `DeepRegressor`, and the floor under every regressor's predictions."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone, is_regressor
from sklearn.linear_model import PoissonRegressor, QuantileRegressor
from sklearn.metrics import mean_poisson_deviance

import fastnn
from fastnn import DeepRegressor, SelfGeneratingRegressor

from ..support import assert_same_bits
from ..test_onnx import run
from .models import MODELS

_rng = np.random.default_rng(0)
X = _rng.normal(size=(1000, 3))
LINE = X @ [0.6, -0.4, 0]
COUNTS = _rng.poisson(np.exp(LINE))
NOISY = LINE + 0.2 * _rng.normal(size=1000)
ROBUST = ["huber", "quantile"]
REGRESSORS = {name: model for name, model in MODELS.items() if is_regressor(model)}


def linear(loss, **settings):
    return DeepRegressor((), loss=loss, learning_rate=0.02, max_iter=40, random_state=0, **settings)


@pytest.mark.parametrize("solver", ["adam", "lm"])
def test_poisson_with_no_hidden_layer_is_a_poisson_regression(solver):
    model = linear("poisson", solver=solver, weight_decay=0).fit(X, COUNTS)
    assert_allclose(model.predict(X), PoissonRegressor(alpha=0).fit(X, COUNTS).predict(X), 0.02)
    deviance = mean_poisson_deviance(COUNTS, model.predict(X))
    assert_allclose(2 * COUNTS.mean() * model.loss_curve_[-1], deviance, 0.01)


@pytest.mark.parametrize("share", [0.1, 0.5, 0.95])
def test_quantile_with_no_hidden_layer_is_a_quantile_regression(share):
    found = linear("quantile", quantile=share, weight_decay=0).fit(X, NOISY).predict(X)
    expected = QuantileRegressor(quantile=share, alpha=0).fit(X, NOISY).predict(X)
    assert_allclose(found, expected, atol=0.03)
    assert abs(np.mean(found > NOISY) - share) < 0.01


@pytest.mark.parametrize(
    ("loss", "solver"), [("huber", "adam"), ("huber", "lm"), ("quantile", "adam")]
)
@pytest.mark.parametrize("outlier", [50, 1e30])
def test_outliers_among_the_targets_do_little(loss, solver, outlier):
    y = np.where(np.arange(1000) % 50 == 49, outlier, NOISY)
    assert_allclose(linear(loss, solver=solver).fit(X, y).predict(X), LINE, atol=0.08)


@pytest.mark.parametrize("loss", ROBUST)
def test_a_fifth_of_the_targets_far_from_a_narrow_band_are_no_outliers(loss):
    y = np.where(X[:, 0] > 0.9, 5 + X[:, 0], 1e-9 * NOISY)
    assert DeepRegressor(loss=loss, random_state=0).fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize("loss", [*ROBUST, "poisson"])
def test_units_weights_files_and_graphs(loss, tmp_path):
    model = DeepRegressor(8, loss=loss, max_iter=3, random_state=0)
    found = model.fit(X, COUNTS).predict(X)
    assert_allclose(clone(model).fit(X, 2.0**40 * COUNTS).predict(X), 2.0**40 * found, 1e-6)
    junk = np.r_[X, X[:1]], np.r_[COUNTS, -1e9], np.r_[np.ones(1000), 0]
    assert_same_bits([clone(model).fit(*junk).predict(X)], [found])
    fastnn.save(model, tmp_path / "model")
    assert_same_bits([fastnn.load(tmp_path / "model").predict(X)], [found])
    assert_allclose(run(fastnn.to_onnx(model), X)["predict"], found, atol=1e-5)
    assert_same_bits([model.set_params(loss="squared_error").predict(X)], [found])


@pytest.mark.parametrize("loss", [*ROBUST, "poisson"])
def test_a_kept_stream_learns_as_a_fresh_one(loss):
    kept, fresh = (DeepRegressor(8, loss=loss, random_state=0) for _ in range(2))
    y = np.where((np.arange(1000) == 500) & (loss in ROBUST), 1e30, COUNTS)
    for rows in np.split(np.arange(1000), 10):
        kept.partial_fit(X[rows], y[rows])
        fresh = copy.deepcopy(fresh).partial_fit(X[rows], y[rows])
    assert_allclose(kept.predict(X), fresh.predict(X), atol=1e-5)


@pytest.mark.parametrize("loss", [*ROBUST, "poisson"])
@pytest.mark.parametrize("value", [0, 7])
def test_a_constant_target(loss, value):
    model = DeepRegressor(8, loss=loss, random_state=0).fit(X[:200], np.full(200, value))
    assert_allclose(model.predict(X[:200]), value, atol=0.02)  # a logarithm never reaches 0


def test_what_a_loss_refuses():
    with pytest.raises(ValueError, match="at least 0"):
        DeepRegressor(loss="poisson").fit(X, NOISY)
    with pytest.raises(ValueError, match="smooth"):
        DeepRegressor(3, loss="quantile", solver="lm").fit(X, NOISY)
    model = DeepRegressor(3, loss="poisson").partial_fit(X, COUNTS).partial_fit(X, COUNTS)
    before = model.predict(X)
    with pytest.raises(ValueError, match="at least 0"):
        model.partial_fit(X, COUNTS - 1)
    with pytest.raises(ValueError, match="loss is huber"):
        model.set_params(loss="huber").partial_fit(X, COUNTS)
    assert_same_bits([model.predict(X)], [before])


@pytest.mark.parametrize("name", REGRESSORS)
def test_a_target_that_was_never_negative_is_not_predicted_to_be(name):
    y, far = np.c_[LINE - LINE.min(), LINE], 30 * X
    model = clone(REGRESSORS[name]).fit(X, y)
    found = model.predict(far)
    assert_allclose(run(fastnn.to_onnx(model), far)["predict"], found, atol=1e-3)
    model.never_negative_[:] = False
    free = model.predict(far)
    assert (free.min(axis=0) < 0).all()
    assert_allclose(found, np.c_[free[:, 0].clip(0), free[:, 1]], atol=1e-12)
    assert clone(model).fit(X, y[:, 0]).predict(far).min() == 0


def test_a_tree_that_routes_its_rows_has_that_floor_too():
    model = SelfGeneratingRegressor("rbf", max_depth=1, random_state=0)
    y = np.maximum(LINE, 0)
    assert model.fit(X[:200], y[:200]).predict(X).min() == 0


def test_a_stream_lifts_the_floor_at_its_first_negative_target():
    model = linear("squared_error")
    for _ in range(3):
        model.partial_fit(X, LINE - LINE.min())
    assert model.predict(30 * X).min() == 0
    assert model.partial_fit(X, LINE).predict(30 * X).min() < 0
