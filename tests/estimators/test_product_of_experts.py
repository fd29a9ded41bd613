"""Products of experts, with views that are absent."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from fastnn import DeepClassifier, ProductOfExpertsClassifier, ProductOfExpertsRegressor

from ..support import assert_same_bits
from .models import SHORT


def sums(n, seed=0):
    """Each view has its own part of the target, and the noise grows with the last column."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, 4))
    return X, 2 * X[:, 0] + np.sin(3 * X[:, 2]) + (0.35 + 0.3 * X[:, 3]) * rng.normal(size=n)


def without(X, columns):
    return np.where(np.isin(range(X.shape[1]), columns), np.nan, X)


@cache
def regressor():
    return ProductOfExpertsRegressor(random_state=0).fit(*sums(3000))


def test_a_missing_view_leaves_the_other_s_part():
    X = sums(500, seed=1)[0]
    parts = {(2, 3): 2 * X[:, 0], (0, 1): np.sin(3 * X[:, 2]), (0, 1, 2, 3): 0 * X[:, 0]}
    for columns, expected in parts.items():
        assert np.std(regressor().predict(without(X, columns)) - expected) < 0.15


@pytest.mark.parametrize("columns", [(), (0, 1), (2, 3)])
def test_intervals_hold_their_share(columns):
    X, y = sums(4000, seed=1)
    for coverage in 0.5, 0.9:
        low, high = regressor().predict_interval(without(X, columns), coverage)
        assert np.mean((low <= y) & (y <= high)) == pytest.approx(coverage, abs=0.04)
    means, deviations = regressor().predict(without(X, columns), return_std=True)
    assert np.std((y - means) / deviations) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("n_targets", [1, 2])
def test_the_means_beside_the_deviations_are_the_predictions(n_targets):
    X, y = sums(200)
    Y = np.c_[np.maximum(y, 0), y][:, :n_targets].squeeze()
    model = ProductOfExpertsRegressor(max_iter=20, random_state=0).fit(X, Y)
    means, deviations = model.predict(3 * X, return_std=True)
    assert_same_bits([means], [model.predict(3 * X)])
    assert deviations.shape == Y.shape


def test_one_expert_s_deviations_follow_the_noise():
    X, model = sums(500, seed=1)[0], ProductOfExpertsRegressor(1, random_state=0).fit(*sums(3000))
    assert np.corrcoef(model.predict(X, return_std=True)[1], X[:, 3])[0, 1] > 0.9


def test_intervals_hold_on_a_table_that_is_learned_by_heart():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2150, 30))
    Y = X[:, :2] + rng.normal(size=(2150, 2))
    model = ProductOfExpertsRegressor(weight_decay=0, max_iter=60, random_state=0).fit(
        X[:150], Y[:150]
    )
    low, high = model.predict_interval(X[150:], 0.8)
    assert np.mean((low <= Y[150:]) & (Y[150:] <= high)) == pytest.approx(0.8, abs=0.07)


def test_it_beats_one_network_with_the_view_imputed(digits):
    X, y = digits
    models = [
        kind(random_state=0).fit(X[::2], y[::2])
        for kind in (ProductOfExpertsClassifier, DeepClassifier)
    ]
    for half in np.split(np.arange(64), 2):
        ours, imputed = (
            log_loss(y[1::2], own.predict_proba(without(X[1::2], half))) for own in models
        )
        assert ours < 0.7 * imputed


def test_views_go_by_name_and_may_be_absent_in_training():
    X, y = sums(400)
    frame = pd.DataFrame(
        {"a": X[:, 0], "b": np.where(X[:, 2] > 0, "up", "down"), "c": X[:, 3], "d": y}
    )
    frame.loc[::3, ["b", "c"]] = None
    model = ProductOfExpertsClassifier([["a"], ["c", "b"]], **SHORT).fit(frame, y > 0)
    assert [view.tolist() for view in model.views_] == [[0], [1, 2]]
    expected = model.predict_proba(frame)
    assert_same_bits([model.predict_proba(frame.assign(d=0.0))], [expected])
    model.coefs_[-1] *= 2
    changed = model.predict_proba(frame) != expected
    assert changed[1::3].any()
    assert not changed[::3].any()


def test_bad_views_and_coverages_are_named():
    X, y = sums(20)
    for views in [[0], []], [[0], [9]], [["a"]], [0, 1], "ab":
        with pytest.raises(ValueError, match="views"):
            ProductOfExpertsRegressor(views).fit(X, y)
    with pytest.raises(ValueError, match="coverage"):
        regressor().predict_interval(X, 90)


def warm_started(model, X, y):
    model.set_params(max_iter=2, warm_start=True).fit(X, y)
    return model.set_params(max_iter=200).fit(X, y)


def streamed(model, X, y):
    model.fit(X[:40], y[:40])
    for seed in range(30):
        model.partial_fit(*sums(1000, seed + 2))
    return model


def stopped_early(model, X, y):
    return model.set_params(early_stopping=True, max_iter=300).fit(X, y)


def with_light_junk(model, X, y):
    return model.fit(np.r_[X, X[:150]], np.r_[y, -2 * y[:150]], np.repeat([1, 1e-3], [400, 150]))


@pytest.mark.parametrize("train", [warm_started, streamed, stopped_early, with_light_junk])
def test_intervals_follow_the_way_it_was_trained(train):
    model, (X, y) = train(ProductOfExpertsRegressor(random_state=0), *sums(400)), sums(2000, 1)
    low, high = model.predict_interval(X, coverage=0.8)
    assert np.mean((low < y) & (y < high)) == pytest.approx(0.8, abs=0.1)


def test_each_output_has_its_own_coverage():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 4))
    Y = np.c_[X[:, 0] + X[:, 2] + rng.normal(size=len(X)), X[:, 1], X[:, 3]]
    model = ProductOfExpertsRegressor([[0, 1], [2, 3]], random_state=0).fit(X[:600], Y[:600])
    low, high = model.predict_interval(X[600:], 0.5)
    assert ((low <= Y[600:]) & (Y[600:] <= high))[:, 0].mean() == pytest.approx(0.5, abs=0.07)
