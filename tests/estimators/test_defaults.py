"""Default settings on tables that are noisy, tiny or spoiled, and on a user's held-out rows."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_diabetes
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score

from fastnn import (
    RBM,
    DeepClassifier,
    DeepRegressor,
    EnsembleRegressor,
    MinMaxClassifier,
    SelfGeneratingRegressor,
)

from ..support import assert_same_bits
from .frames import mixed
from .models import MODELS, SHORT, WEIGHTED, by_default

DEFAULTS = [name for name in WEIGHTED if name != "pre-trained"]
SINGLE = "classifier", "regressor", "rbm classifier", "product classifier", "product regressor"
MODULAR = [name for name in DEFAULTS if name not in SINGLE]


def labelled(model, y):
    return y > 0.3 if is_classifier(model) else y


def loss(model, X, y):
    if is_classifier(model):
        return log_loss(y, model.predict_proba(X))
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.mark.parametrize("name", DEFAULTS)
def test_noise_is_not_learned(name):
    rng, model = np.random.default_rng(0), by_default(name)
    X, y = rng.normal(size=(2400, 10)), labelled(model, rng.normal(size=2400))
    mean = np.full(2000, y[:400].mean())
    constant = log_loss(y[400:], mean) if is_classifier(model) else np.std(y[400:])
    assert loss(model.fit(X[:400], y[:400]), X[400:], y[400:]) < 1.02 * constant


@pytest.mark.parametrize("name", DEFAULTS)
def test_one_wild_value_does_no_damage(name):
    rng, model = np.random.default_rng(0), by_default(name)
    X = rng.normal(size=(1400, 4))
    y = labelled(model, X[:, 0] + X[:, 1] + rng.normal(0, 0.5, 1400))
    clean = loss(model.fit(X[:400], y[:400]), X[400:], y[400:])
    X[[0, 400], 0] = 99999
    assert loss(model.fit(X[:400], y[:400]), X[401:], y[401:]) < 1.1 * clean
    assert np.abs(model.predict(X[400:401]) * 1.0) <= 1.5 * y.max()


@pytest.mark.parametrize("name", ["regressor", "correlated regressor"])
@pytest.mark.parametrize(
    ("width", "rate", "container"),
    [(20, 0.5, csr_array), (300, 0.2, np.array), (1100, 0.02, csr_array)],
)
def test_a_wild_count_is_held_to_a_limit(name, width, rate, container):
    counts = np.random.default_rng(0).poisson(rate, (300, width)).astype(float)
    y = counts[:, : width // 2].sum(axis=1)
    model, rows = by_default(name).fit(container(counts), y), counts[[0, 0]]
    rows[:, 0] = 1000, 99999
    large, wild = model.predict(container(rows))
    assert large == wild < 3 * y.max()


@pytest.mark.parametrize(
    "settings",
    [{}, {"solver": "sgd"}, {"solver": "lm", "hidden_layer_sizes": 20}, {"pretrain": RBM()}],
    ids=str,
)
def test_diabetes_is_fitted_as_well_as_by_a_line(settings):
    model = DeepRegressor(random_state=0, **settings)
    assert cross_val_score(model, *load_diabetes(return_X_y=True), cv=3).mean() > 0.45


@pytest.mark.parametrize("seed", range(3))
def test_a_tiny_table_gets_enough_steps(seed):
    x, later = np.random.default_rng(seed).uniform(-3, 3, (60, 1)), np.linspace(-2.7, 2.7, 99)
    model = DeepRegressor(random_state=seed).fit(x, np.sin(2 * x[:, 0]))
    assert model.score(later[:, None], np.sin(2 * later)) > 0.97


def test_adam_s_decay_only_shrinks_a_weight_that_has_no_gradient(backend):
    X, y = np.c_[np.arange(64.0), np.zeros(64)], np.arange(64) % 2
    model = DeepClassifier(3, standardize=False, schedule="constant", warm_start=True, **SHORT)
    before = model.set_params(backend=backend, weight_decay=0.5).fit(X, y).coefs_[0][1].copy()
    np.testing.assert_allclose(model.fit(X, y).coefs_[0][1], before * (1 - 0.003 * 0.5) ** 16, 1e-5)


def test_no_trials_are_made_for_pixels_a_stream_or_a_few_epochs(digits):
    X, y = np.tile(digits[0] > 0.5, (10, 1)), np.tile(digits[1], 10)
    models = [
        DeepClassifier(2, max_iter=6).fit(X, y),
        DeepClassifier(2, max_iter=5).fit(X[:99], y[:99]),
        DeepClassifier(2).partial_fit(X[:99], y[:99], range(10)),
    ]
    assert {(model.penalty_, model.weight_decay_) for model in models} == {(None, 0)}
    assert DeepClassifier(2).fit(X[:99], y[:99]).weight_decay_ > 0


@pytest.mark.parametrize("name", [name for name in MODULAR if "tree" not in name])
def test_held_out_rows_steer_a_modular_model_and_are_not_learned(name):
    (X, y), (X_val, y_val), model = mixed(), mixed(seed=1), clone(MODELS[name])
    y, y_val = (labelled(model, own - 2) for own in (y, y_val))
    true, false = (
        clone(model).fit(X, y, X_val=X_val, y_val=own, sample_weight_val=1 + np.arange(240) % 2)
        for own in (y_val, np.random.default_rng(0).permutation(y_val))
    )
    chosen = next(own for own in ("penalty_", "weight_penalty_", "alpha_") if hasattr(true, own))
    assert getattr(false, chosen) > 2 * getattr(true, chosen)
    assert_same_bits([true.scaler_.recipe], [model.fit(X, y).scaler_.recipe])


def test_members_stop_on_held_out_rows_and_keep_all_their_own():
    (X, y), (X_val, y_val) = mixed(), mixed(seed=1)
    model = EnsembleRegressor(
        diversity="subspace", weight_decay=0, n_iter_no_change=3, random_state=0
    )
    model.fit(X, y, X_val=X_val, y_val=y_val)
    for member, view in zip(model.estimators_, model.views_, strict=True):
        errors = (member.predict(X_val.iloc[:, view]) - y_val) * model.target_scaler_.scale
        assert np.mean(errors**2) / 2 == pytest.approx(min(member.validation_loss_curve_), 1e-4)
        assert member.n_samples_seen_ == 240


def test_a_tree_is_pruned_on_held_out_rows():
    x = np.linspace(-3, 3, 400)[:, None]
    model, y = SelfGeneratingRegressor("linear", max_depth=2, random_state=0), np.abs(x[:, 0])
    assert len(model.fit(x, y, X_val=x, y_val=y).leaves_) > 1
    assert model.fit(x, y, X_val=x, y_val=np.full(400, 1.5)).leaf_sizes_.tolist() == [400]


def test_held_out_rows_that_cannot_be_used_are_refused():
    X, y = np.eye(6), np.arange(6) % 2
    for model, held, match in [
        (MinMaxClassifier(weight_decay=0), {"X_val": X, "y_val": y}, "no use for X_val"),
        (MinMaxClassifier(), {"X_val": X}, "together"),
        (MinMaxClassifier(), {"X_val": X, "y_val": y + 1}, "2"),
        (MinMaxClassifier(), {"X_val": X[:, 1:], "y_val": y}, "X_val.*5 features"),
        (EnsembleRegressor(), {"X_val": X, "y_val": X}, "6 columns"),
    ]:
        with pytest.raises(ValueError, match=match):
            model.fit(X, y, **held)


def test_a_category_of_thousands_of_levels_is_not_learned_by_heart():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=6000), rng.integers(2000, size=6000)]
    y = X[:, 0] + rng.logistic(size=6000) > 0
    model = DeepClassifier(categorical_features=[1], random_state=0).fit(X[:4000], y[:4000])
    assert loss(model, X[4000:], y[4000:]) < 0.66  # 0.60 is the least, and the constant has 0.69
