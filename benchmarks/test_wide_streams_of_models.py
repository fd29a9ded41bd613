"""`partial_fit` of the other models, against one jitted step of the rule that their fits race."""

from copy import deepcopy
from functools import partial

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.special import expit
from sklearn.metrics import log_loss

import fastnn
from fastnn.blocks._unsupervised import COSTS

from . import jax_answers, jax_fits, jax_models
from .calls import by_state, graded, labels
from .jax_models import by_loss
from .test_wide_streams import BATCH, STREAMED, by_adam, pace, race_streams, table  # noqa: F401
from .torch_models import COVARIANCE_PACES

RATE = 0.003
PCD = {"algorithm": "pcd", "k": 1, "n_chains": BATCH, "solver": "adam"}


@pytest.fixture
def race_rule(race_streams):  # noqa: F811
    """Both start from our first weights, and must gain half of what four epochs of `fit` do.

    `peer` takes the model. It gives the rules, the first arrays and chains, and a map of those
    arrays to the model's.
    """

    def run(title, model, data, cost, peer, **first_call):
        model.set_params(learning_rate=0.0, weight_decay=0.0, **STREAMED)
        model.partial_fit(*data, **first_call)
        start, (rules, arrays, chains, as_ours) = deepcopy(model), peer(model)
        model.set_params(learning_rate=RATE)
        fitted = deepcopy(model).set_params(max_iter=4, warm_start=True).fit(*data)
        first, reached = cost(start), cost(fitted)
        assert reached < first

        def cost_of(trained):
            if trained is not model:
                values, trained = as_ours([*map(np.asarray, trained)]), deepcopy(start)
                for array, own in zip(trained._parameters(), values, strict=True):
                    array[...] = own
            return cost(trained)

        steps = {"fastnn": model.partial_fit} | by_adam(rules[0], arrays, RATE, chains)
        for rule in rules[1:]:
            steps["JAX in bfloat16"] = by_adam(rule, arrays, RATE, chains)["JAX"]
        work = f"`{type(model).__name__}.partial_fit`, {title}"
        race_streams(work, steps, data, cost_of, (first + reached) / 2)

    return run


def scaled(model, x):
    return x if model.scaler_ is None else (x - model.scaler_.shift) * model.scaler_.gain


def by_rule(rule, reads, chains=lambda model: ()):
    """`reads` takes the model and a batch, and gives the rule's own batch."""

    def peer(model):
        def on_batch(parameters, chains, key, *batch):
            return rule(parameters, chains, key, *reads(model, *batch))

        return [on_batch], model._parameters(), chains(model), list

    return peer


def named(*sizes):
    return "-".join(map(str, sizes))


@pytest.mark.parametrize(("width", "sizes"), [(36, (24, 4)), (420, (260, 90, 12))])
def test_deep_autoencoder(race_rule, width, sizes):
    X, model = expit(2 * table(width)), fastnn.DeepAutoEncoder(sizes, loss="cross_entropy")
    peer = by_rule(by_loss(jax_models._reconstruction_loss), lambda model, x: [scaled(model, x)])
    race_rule(named(width, *sizes), model, [X], lambda model: -model.score(X), peer)


@pytest.mark.parametrize(("width", "sizes"), [(36, (28, 6)), (420, (220, 110, 24))])
def test_siamese(race_rule, width, sizes):
    y, model = labels(X := table(width), 6), fastnn.SiameseNetwork(sizes, standardize=True)

    def cost(model):
        d, is_like = pdist(model.transform(X[:300])), pdist(y[:300, None]) == 0
        return np.mean(d[is_like] ** 2) + np.mean((1 - d[~is_like]).clip(0) ** 2)

    peer = by_rule(by_loss(jax_models._contrastive_loss), lambda model, x, y: [scaled(model, x), y])
    race_rule(named(width, *sizes), model, [X, np.int32(y)], cost, peer)


@pytest.mark.parametrize(("n_views", "width", "n_hidden"), [(2, 13, 20), (5, 84, 150)])
@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
def test_product(race_rule, kind, n_views, width, n_hidden):
    X, is_real = table(n_views * width), kind == "Regressor"
    y = np.abs(X[:, 0]) + X[:, -1] if is_real else np.int32(labels(X, 6))
    settings = {"hidden_layer_sizes": n_hidden, "standardize": True}
    model = getattr(fastnn, f"ProductOfExperts{kind}")(n_views, **settings)

    def reads(model, x, y):
        unit, x = getattr(model, "target_scaler_", None), scaled(model, x)
        y = (y[:, None] - np.float32(unit.shift)) * np.float32(unit.scale) if is_real else y
        return y, *(x[:, i * width :][:, :width] for i in range(n_views))

    def cost(model):
        return -model.score(X, y) if is_real else log_loss(y, model.predict_proba(X))

    loss = jax_models._normal_product_loss if is_real else jax_models._product_loss
    peer = by_rule(by_loss(loss, model.view_dropout), reads)
    classes = {} if is_real else {"classes": range(6)}
    race_rule(f"{n_views} × {width}-{n_hidden}", model, [X, y], cost, peer, **classes)


def whitened(model, x):
    return [scaled(model, x) @ np.float32(model._leading)]


def by_spikes(model):
    peer = by_rule(jax_models._spike_slab_rule, whitened, lambda model: model.chains_)
    return *peer(model)[:3], lambda own: [jax_models._bounded(own[0], own[4]), *own[1:]]


def by_covariance(model):
    rules, arrays, *_ = by_rule(jax_models._covariance_rule, whitened)(model)
    learned, chains = map(np.divide, arrays, COVARIANCE_PACES), (model.chains_, model.log_step_)
    return rules, [*learned], chains, partial(map, np.multiply, COVARIANCE_PACES)


COVARIANCES = {
    "ProductOfStudentT": by_rule(by_loss(jax_models._student_loss), whitened),
    "SpikeSlabRBM": by_spikes,
    "CovarianceRBM": by_covariance,
}


@pytest.mark.parametrize("width", [14, 76])
@pytest.mark.parametrize("name", COVARIANCES)
def test_covariance(race_rule, name, width):
    rng, has_chains = np.random.default_rng(0), name != "ProductOfStudentT"
    sources = rng.laplace(size=(50 * BATCH, width)) * rng.gamma(4, size=(50 * BATCH, 1))
    X = np.float32(sources @ (np.eye(width) + rng.normal(size=(width, width)) / width))
    model = getattr(fastnn, name)(explained_variance=1, **{"n_chains": BATCH} if has_chains else {})

    def cost(model):
        return -model._answer(COSTS, X).mean() - model._log_constant_of(effort=0.1)

    race_rule(f"{width} components", model, [X], cost, COVARIANCES[name])


def confusion(X):
    """The share of rows that are no likelier than one whose columns have been shuffled apart."""
    apart = np.random.default_rng(0).permuted(X[:400], axis=0)
    return lambda model: np.mean(model.free_energy(X[:400]) >= model.free_energy(apart))


@pytest.mark.parametrize(("width", "sizes"), [(44, (30, 12)), (380, (170, 60))])
def test_deep_machine(race_rule, width, sizes):
    X = np.float32(table(width) > 0)

    def peer(model):
        (W, U), (b, c, d), mean = model.coefs_, model.intercepts_, X.mean(axis=0)
        centred = W, U, b + W.sum(1) / 2, c + mean @ W + U.sum(1) / 2, d + U.sum(0) / 2

        def as_ours(arrays):
            W, U, b, c, d = arrays
            visible = np.r_[b - W.sum(1) / 2, d - U.sum(0) / 2]
            return np.c_[W.T, U], c - mean @ W - U.sum(1) / 2, visible

        chains = *np.hsplit(model.chains_, [width]), mean
        return [*map(jax_fits._deep_rule, (False, True))], centred, chains, as_ours

    model = fastnn.DeepBoltzmannMachine(sizes, **PCD)
    race_rule(f"PCD-1, {named(width, *sizes)}", model, [X], confusion(X), peer)


@pytest.mark.parametrize(("width", "n_states", "n_hidden"), [(16, 5, 22), (70, 12, 130)])
def test_categorical_machine(race_rule, width, n_states, n_hidden):
    X = graded(table(width), n_states)

    def peer(model):
        W, c, b = model._parameters()

        def as_ours(own):
            return own[0].swapaxes(1, 2).reshape(W.shape), own[1], own[2].T.ravel()

        first = by_state(W, n_states), c, by_state(b, n_states)
        return [*map(jax_answers.categorical_rule, (False, True))], first, X[:BATCH], as_ours

    model = fastnn.CategoricalRBM(n_hidden, **PCD)
    race_rule(f"PCD-1, {width} × {n_states} × {n_hidden}", model, [X], confusion(X), peer)
