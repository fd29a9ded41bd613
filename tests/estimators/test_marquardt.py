"""solver="lm"."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_wine, make_friedman1, make_multilabel_classification
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

from fastnn import PSD, RBM, AutoEncoder, DeepClassifier, DeepRegressor
from fastnn.deep._curvature import NormalEquations
from fastnn.deep._noise import is_truth_table, noise_bound

from ..support import assert_same_bits, make_engine

X, y = make_friedman1(120, 5, random_state=0)
LINEAR = {"solver": "lm", "standardize": False, "dtype": "float64", "random_state": 0}


def regressor(**settings):
    defaults = {"hidden_layer_sizes": 6, "activation": "tanh", "max_iter": 8, "random_state": 0}
    return DeepRegressor(**{"solver": "lm"} | defaults | settings)


def test_with_no_hidden_layer_it_converges_to_ridge_regression():
    Y, weights = np.c_[y, X[:, 0] ** 2], np.arange(len(X)) % 4
    model = DeepRegressor((), weight_decay=0.05, **LINEAR).fit(X, Y, weights)
    ridge = Ridge(0.05 * weights.sum()).fit(X, Y, weights)
    np.testing.assert_allclose(model.predict(X), ridge.predict(X), atol=1e-5)
    assert model.n_steps_ + 1 == model.n_iter_ == len(model.loss_curve_) < 20


def test_and_to_logistic_regression():
    labels, weights = np.digitize(y, [12, 17]), 1 + np.arange(len(X)) % 3
    model = DeepClassifier((), weight_decay=0.01, class_weight={0: 5}, **LINEAR)
    model.fit(X, labels, weights)
    weights = weights * np.where(labels == 0, 5, 1)
    peer = LogisticRegression(C=100 / weights.sum(), tol=1e-10).fit(X, labels, weights)
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-5)
    expected = log_loss(labels, peer.predict_proba(X), sample_weight=weights)
    assert model.loss_curve_[-1] == pytest.approx(expected, rel=1e-5)


def test_and_to_one_logistic_regression_per_label():
    X, Y = make_multilabel_classification(80, 6, n_classes=3, random_state=0)
    model = DeepClassifier((), weight_decay=0.1, **LINEAR).fit(sparse.csr_array(X), Y)
    peer = LogisticRegression(C=10 / len(X), solver="newton-cholesky", tol=1e-10)
    expected = np.transpose([peer.fit(X, column).predict_proba(X)[:, 1] for column in Y.T])
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-5)


def test_it_fits_a_smooth_function_far_closer_than_adam():
    x = np.linspace(-3, 3, 100)[:, None]
    lm, adam = (regressor(solver=s, max_iter=100).fit(x, np.sin(x[:, 0])) for s in ("lm", "adam"))
    assert lm.loss_curve_[-1] < min(1e-6, adam.loss_curve_[-1] / 100)


@pytest.mark.parametrize("pretrain", [None, RBM(), AutoEncoder()], ids=str)
def test_wine_is_learned(pretrain):
    X, y = load_wine(return_X_y=True)
    model = DeepClassifier(5, pretrain=pretrain, solver="lm", random_state=0).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.9
    assert model.set_params(weight_decay=0).fit(X[::2], y[::2]).n_iter_ < 100


def test_the_callback_sees_an_objective_that_only_falls(backend):
    objectives = []

    def watch(model):
        errors = (model.predict(X) - y) * model.target_scaler_.scale
        assert model.loss_curve_[-1] == pytest.approx(np.mean(errors**2) / 2, rel=1e-4)
        penalty = sum(np.sum(W.astype(float) ** 2) for W in model.coefs_) * 0.01 / 2
        objectives.append(model.loss_curve_[-1] + penalty)
        return len(objectives) == 7

    model = regressor(activation="relu", weight_decay=0.01, callback=watch, backend=backend)
    assert model.fit(X, y).n_iter_ == model.n_steps_ == 7
    assert (np.diff(objectives) < 0).all()


def test_a_constant_target_has_converged_from_the_start():
    model = regressor(weight_decay=0).fit(X, np.full(len(X), 7.0))
    assert (model.n_iter_, model.n_steps_, model.loss_curve_) == (1, 0, [0])


def test_tol_watches_the_penalised_loss():
    assert regressor(tol=10, n_iter_no_change=2).fit(X, y).n_iter_ == 3
    model = DeepRegressor((), warm_start=True, **LINEAR).fit(X, y)
    model.optimizer_state_.clear()  # or one undamped step would go all the way
    start = model.n_iter_
    model.set_params(weight_decay=0.1, tol=0, n_iter_no_change=1, max_iter=4).fit(X, y)
    assert model.n_iter_ == start + 4
    assert (np.diff(model.loss_curve_[start:]) > 0).all()


def test_early_stopping_restores_the_best_weights():
    labels = y + np.random.default_rng(0).normal(0, 3, len(y)) > 14
    model = DeepClassifier(6, solver="lm", n_iter_no_change=3, random_state=0)
    curve = model.fit(X[:60], labels[:60], X_val=X[60:], y_val=labels[60:]).validation_loss_curve_
    assert len(curve) == model.n_iter_ == np.argmin(curve) + 4
    assert log_loss(labels[60:], model.predict_proba(X[60:])) == pytest.approx(min(curve), 1e-5)


def test_a_warm_start_continues_exactly():
    whole, halves = regressor().fit(X, y), regressor(max_iter=4, warm_start=True).fit(X, y)
    assert_same_bits(halves.fit(X, y)._parameters(), whole._parameters())
    assert (halves.loss_curve_, halves.n_steps_) == (whole.loss_curve_, 8)


def test_solvers_take_over_from_each_other():
    model = regressor(solver="adam", warm_start=True).fit(X, y)
    scores = [model.score(X, y), model.set_params(solver="lm").fit(X, y).score(X, y)]
    assert scores[1] > scores[0]
    assert model.set_params(solver="adam").partial_fit(X, y).n_iter_ == 17


def test_damping_left_by_another_problem_is_not_taken_for_convergence():
    model = regressor(warm_start=True).fit(X, y)
    model.optimizer_state_["damping"] = np.array(1e20)
    assert model.fit(X, -y).score(X, -y) > 0.5


def test_ctrl_c_keeps_the_finished_iterations(monkeypatch):
    expected, model, calls = regressor(max_iter=3).fit(X, y), regressor(), []
    accumulate = NormalEquations.__call__

    def interrupted(self, weights):
        calls.append(None)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return accumulate(self, weights)

    monkeypatch.setattr(NormalEquations, "__call__", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert_same_bits(model._parameters(), expected._parameters())
    assert model.loss_curve_ == expected.loss_curve_


def test_threads_change_no_bit(eager_threads):
    def fit(n_threads):
        with threadpool_limits(n_threads):
            model = regressor(hidden_layer_sizes=60, max_iter=2, dtype="float64")
            return model.set_params(n_threads=n_threads).fit(X, y)._parameters()

    assert_same_bits(fit(2), fit(1))


def test_verbose_shows_the_iterations(capsys):
    regressor().fit(X, y)
    assert not capsys.readouterr().err
    model = regressor(verbose=True).fit(X, y)
    printed = capsys.readouterr().err
    assert "8/8" in printed
    assert f"loss={model.loss_curve_[-1]:.4g}" in printed


@pytest.mark.parametrize(
    ("settings", "method", "match"),
    [
        ({"dropout": 0.1}, "fit", "cannot use dropout"),
        ({"distort": lambda X, rng: X}, "fit", "cannot use distort"),
        ({}, "partial_fit", "no partial_fit"),
        ({"hidden_layer_sizes": 1429}, "fit", r'10,000 .* 5-1429-1 network has 10,004.*"adam"'),
        ({"hidden_layer_sizes": (10**6, 10**6)}, "fit", "at most 10,000"),
    ],
)
def test_what_cannot_work_is_refused_before_pre_training(settings, method, match):
    block = RBM(callback=lambda _: pytest.fail("pre-training began"))
    with pytest.raises(ValueError, match=match):
        getattr(regressor(activation="auto", pretrain=block, **settings), method)(X, y)


def test_a_warm_start_is_held_to_the_limit_too():
    model = regressor(hidden_layer_sizes=1429, solver="adam", max_iter=1, warm_start=True)
    model.set_params(standardize=True).fit(X, y)
    with pytest.raises(ValueError, match="10,004"):
        model.set_params(solver="lm").fit(X, y)
    assert model.n_iter_ == 1


def test_overflow_is_an_error_that_keeps_the_model():
    model = regressor(activation="relu", standardize=True, warm_start=True).fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match="too large for float32"):
        model.fit(1e39 * X, y)
    assert_same_bits([model.predict(X)], [before])


def test_other_estimators_refuse_it():
    for block in RBM(), AutoEncoder(), PSD():
        with pytest.raises(ValueError, match="solver must be"):
            block.set_params(solver="lm").fit(X)


def test_the_automatic_decay_does_not_take_a_fast_wave_for_noise():
    x = np.linspace(-3, 3, 200)[:, None]
    y = np.sin(7 * x[:, 0])
    model = DeepRegressor(30, activation="tanh", solver="lm", random_state=0)
    assert model.fit(x, y).score(x, y) > 0.9


def test_the_automatic_decay_does_not_learn_pure_noise():
    X, y = np.split(np.random.default_rng(0).normal(size=(600, 6)), [5], axis=1)
    model = DeepRegressor(20, activation="tanh", solver="lm", random_state=0)
    assert model.fit(X[:100], y[:100]).score(X[100:], y[100:]) > -0.3


@pytest.mark.parametrize("kind", [DeepRegressor, DeepClassifier])
@pytest.mark.parametrize("bits", [2, 3])
def test_the_automatic_decay_does_not_take_parity_for_noise(kind, bits):
    X = np.indices([2] * bits).reshape(bits, -1).T
    model = kind(4, activation="tanh", solver="lm", random_state=0)
    assert model.fit(X, X.sum(axis=1) % 2).score(X, X.sum(axis=1) % 2) > 0.999


def test_rows_that_may_be_noisy_are_no_truth_table():
    X, y = np.indices((2, 2)).reshape(2, -1).T * 1.0, np.c_[[0.0, 1, 1, 0]]
    assert is_truth_table(np.c_[X + 0.1 * np.eye(4, 2), 1 - X, np.ones(4)], y)
    assert not is_truth_table(X, y + np.c_[[0, 0.1, 0, 0.2]])
    assert not is_truth_table(np.r_[X, X], np.r_[y, 1 - y])
    assert not is_truth_table(np.eye(4), y)
    switches = np.indices((2,) * 5).reshape(5, -1).T * 1.0
    parity = switches.sum(axis=1, keepdims=True) % 2
    assert is_truth_table(switches, parity)
    assert not is_truth_table(switches, np.r_[[[1.0]], switches[1:, :1]])
    assert not is_truth_table(X + np.c_[[0, 0.5, 0, 0]], y)


def test_the_noise_bound_takes_the_first_of_the_nearest_rows(backend):
    rng = np.random.default_rng(0)
    X, y = rng.integers(-3, 4, (60, 2)) * 100.0, rng.normal(size=(60, 2))
    squares = np.square(X[:, None] - X).sum(axis=2) + 1e9 * np.eye(60)
    expected = np.square(y - y[squares.argmin(axis=1)]).mean() / 2
    assert noise_bound(make_engine(backend, np.float64), X, y) == pytest.approx(expected)
