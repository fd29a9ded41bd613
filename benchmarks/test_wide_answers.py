"""Error bars, completions and couplings, beside the same sums and sweeps in JAX."""

from functools import cache, partial

import jax
import numpy as np
import pytest

import fastnn
from fastnn._cli.bench.peers.jax_blocks import compiled
from fastnn.blocks._categorical_rbm import COUPLING_ROWS

from . import jax_answers, jax_predictions
from .calls import PARTS, PLAIN, QUICK, agrees_with, by_state, factors, graded, on, repeated, rows
from .test_wide_densities import FORMS, PCD, in_forms

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
N_STATES, N_STEPS = 7, 200
REGRESSORS = {
    "4 views of 14": (fastnn.ProductOfExpertsRegressor(4, **PARTS), 56),
    "5 experts": (fastnn.MixtureOfExpertsRegressor(5, **PLAIN), 26),
}
ERROR_BARS = {  # the model, its method, that method's option, and the peer
    "product": ("4 views of 14", "predict", {"return_std": True}, jax_predictions.product_moments),
    "interval": (
        *("4 views of 14", "predict_interval", {"coverage": 0.8}),
        partial(jax_predictions.product_moments, coverage=0.8),
    ),
    "mixture": ("5 experts", "predict", {"return_std": True}, jax_predictions.mixture_moments),
}
MACHINES = {  # the model, its columns, and their values given z-scores
    "330 × 110": (fastnn.RBM(110, **PCD), 330, lambda X: np.float32(X > 0)),
    "52 × 70": (fastnn.GaussianRBM(70, **PCD), 52, np.float32),
    "140-90-30": (fastnn.DeepBoltzmannMachine((90, 30), **PCD), 140, lambda X: np.float32(X > 0)),
    "34 × 7 × 56": (fastnn.CategoricalRBM(56, **PCD), 34, partial(graded, n_states=N_STATES)),
}


@pytest.fixture
def pace():
    return QUICK


@cache
def regressor(title):
    model, width = REGRESSORS[title]
    X = rows(8000, width)
    return model.fit(X[:1500], np.sin(4 * X[:1500, :3].sum(axis=1))), X


@pytest.mark.parametrize("n_rows", [1, 8000])
@pytest.mark.parametrize("name", ERROR_BARS)
def test_predict(race_calls, name, n_rows):
    title, method, option, peer = ERROR_BARS[name]
    model, X = regressor(title)
    forms = jax_predictions.in_forms(peer, model).items()
    peers = {form: lambda X, own=own: own(X).T for form, own in forms}
    calls = on(X[:n_rows], fastnn=partial(getattr(model, method), **option), **peers)
    with_std = " with `return_std`" * ("return_std" in option)
    work = f"`{type(model).__name__}.{method}`{with_std}, {title}"
    race_calls(work, n_rows, calls, agrees_with(calls["JAX"]()))


@cache
def machine(title):
    model, width, values = MACHINES[title]
    X = values(factors(4000, width))
    return model.fit(X), X


def as_states(model):
    """For the peer: its kind of unit, its layer and mixture, and its maps from and to a table."""
    (W, c, b), means = model._parameters()[:3], model.mixture_means_
    pulls, _, constants = model._mixture.natural_parameters()
    if isinstance(model, fastnn.GaussianRBM):
        sigma, scaler = np.exp(model.log_variance_ / 2), model.scaler_
        units, W, b, pulls = jax_answers.normal, W / sigma, b / sigma, means / sigma
        constants, unit = -(pulls**2) / 2, sigma / scaler.scale
        maps = (lambda X: (X - scaler.shift) / unit), (lambda v: v * unit + scaler.shift)
    elif isinstance(model, fastnn.CategoricalRBM):
        W, b, pulls = (by_state(own, N_STATES).reshape(own.shape) for own in (W, b, pulls))
        units, states = jax_answers.categories(N_STATES), np.arange(N_STATES)[:, None]
        maps = (
            lambda X: (1 - np.abs(X[:, None] - states).clip(0, 1)).reshape(len(X), -1),
            lambda v: v.reshape(len(v), N_STATES, -1).argmax(axis=1),
        )
    else:
        units, width = jax_answers.binary, model.n_features_in_
        upper = np.full(len(b) - width, np.nan)
        maps = (lambda X: np.c_[X, np.tile(upper, (len(X), 1))]), (lambda v: v[:, :width])
    mixture = pulls, constants.sum(axis=1) + np.log(model.mixture_shares_)
    return units, jax.device_put(jax.tree.map(np.float32, ((W, c, b), mixture))), *maps


@pytest.mark.parametrize("n_rows", [1, 36])
@pytest.mark.parametrize("title", MACHINES)
def test_impute(race, title, n_rows):
    """The peer has as many temperatures and sweeps, and is spared the choice of a good start."""
    model, whole = machine(title)
    units, arrays, into_states, into_table = as_states(model)
    ranks = rows(n_rows, whole.shape[1]).argsort(axis=1)
    X = np.where(gaps := ranks < whole.shape[1] // 4, np.float32(np.nan), whole[:n_rows])
    plan = units, 2 + int(np.isnan(into_states(X[:1])).sum() ** 0.5 // 4), N_STEPS

    def in_jax(bf16, ynnpack):
        v = np.float32(into_states(X))
        given = np.nan_to_num(v), ~np.isnan(v)
        found = compiled(jax_answers.completed, ynnpack)(plan, bf16, *arrays, *given)
        return np.where(gaps, into_table(np.asarray(found)), X)

    def check(found):
        error, spread = (np.abs(own - longer)[gaps].mean() for own in (found, whole.mean(axis=0)))
        assert error < 0.4 * spread
        assert np.array_equal(found[~gaps], X[~gaps])

    longer = model.impute(X, 3 * N_STEPS, random_state=1)
    forms = FORMS if n_rows > 1 else FORMS[1:]  # on one row the first is far the slowest
    peers = {f"JAX {number}": partial(in_jax, *form) for number, form in enumerate(forms)}
    ours, *rivals = repeated({"fastnn": partial(model.impute, X, N_STEPS)} | peers, check)
    work = f"`{type(model).__name__}.impute`, {title}, a quarter missing, batch {n_rows}"
    race(work, ours, rivals, rows=n_rows, target=2)


@pytest.mark.parametrize(("n_sites", "n_states", "n_hidden"), [(22, 5, 30), (130, 18, 160)])
def test_couplings(race, n_sites, n_states, n_hidden):
    """Each side draws its own rows for the hidden units' variances."""
    X = graded(factors(1500, n_sites), n_states)
    model = fastnn.CategoricalRBM(n_hidden, **PCD).fit(X)
    W, means, chains = (
        np.float32(by_state(own, n_states))
        for own in (model.components_, model.mixture_means_, model.chains_)
    )
    arrays = W, model.intercept_hidden_, model.mixture_shares_, means, chains.reshape(-1, W[0].size)
    peers = in_forms(jax_answers.couplings, COUPLING_ROWS, *arrays, forms=[(0, False), (0, True)])

    def check(found):
        assert np.linalg.norm(found - expected) < 0.1 * np.linalg.norm(expected)

    expected = peers["JAX 0"]()
    ours, *rivals = repeated({"fastnn": model.couplings} | peers, check)
    work = f"`CategoricalRBM.couplings`, {n_sites} × {n_states} × {n_hidden}"
    race(work, ours, rivals, rows=1, target=1)
