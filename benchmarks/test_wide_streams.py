"""`partial_fit` and the gradient kernels on one small batch after another."""

from functools import partial
from itertools import cycle

import jax
import numpy as np
import pytest
from scipy.special import expit
from sklearn.neural_network import MLPRegressor

import fastnn
from fastnn import kernels
from fastnn._cli.bench.peers import jax_blocks, jax_calls, jax_mlp, jax_real, spams_coding
from fastnn._cli.bench.timing import repeat

from . import N_THREADS, NATIVE, jax_fits
from .calls import QUICK, SEEDED, agrees_with, repeated

BATCH, WARM_UP = 40, 200
SHAPES = pytest.mark.parametrize(("width", "n_hidden"), [(30, 20), (450, 180)])
STREAMED = {"batch_size": BATCH, **SEEDED}


@pytest.fixture
def pace():
    return QUICK


def table(width):
    """Five factors and some noise, as z-scores."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50 * BATCH, 5)) @ rng.normal(size=(5, width))
    X += rng.normal(size=X.shape) / 2
    return np.float32((X - X.mean(axis=0)) / X.std(axis=0))


@pytest.fixture
def race_streams(race):
    """A step takes a batch and returns its model, whose `cost` must soon be under `bound`."""

    def run(work, steps, tables, cost, bound):
        def fed(step):
            batches = cycle(zip(*(np.split(own, len(own) // BATCH) for own in tables), strict=True))
            repeat(WARM_UP, call := lambda: step(*next(batches)))
            return call

        def check(model):
            assert cost(model) < bound

        ours, *rivals = repeated({name: fed(step) for name, step in steps.items()}, check)
        race(f"{work}, batch {BATCH}", ours, rivals, rows=BATCH, target=2)

    return run


def by_adam(rule, parameters, rate):
    """One jitted step, which overwrites its state, in both of XLA's forms."""

    def stepping(ynnpack):
        options, states = jax_blocks.compiler_options(ynnpack), [jax_fits.start(parameters)]
        descend = partial(jax_fits.descend, rule, True)
        step = jax.jit(descend, donate_argnums=0, compiler_options=options)

        def call(*batch):
            states[0] = jax.block_until_ready(step(states[0], rate, *batch))
            return states[0][0][0]

        return call

    return {"JAX": stepping(True), "JAX without YNNPACK": stepping(False)}


@SHAPES
def test_autoencoder(race_streams, width, n_hidden):
    X = expit(2 * table(width))
    model = fastnn.AutoEncoder(n_hidden, noise="masking", **STREAMED)
    rule = jax_fits.as_rule(jax_blocks.masked_backprop_step(0.25))

    def cost(fitted):
        W, c, b = fitted._parameters() if fitted is model else fitted
        return np.square(expit(expit(X @ W.T + c) @ W + b) - X).mean()

    steps = {"fastnn": model.partial_fit} | by_adam(rule, jax_fits.new_layer(n_hidden, X), 0.01)
    race_streams(f"`AutoEncoder.partial_fit`, {width} × {n_hidden}", steps, [X], cost, X.var() / 3)


@SHAPES
def test_gaussian_machine(race_streams, width, n_hidden):
    X, settings = table(width), {"algorithm": "cd", "k": 1, "learning_rate": 0.003}
    model = fastnn.GaussianRBM(n_hidden, **settings, **STREAMED)
    first = jax_fits.new_layer(n_hidden, X)[0], np.zeros(n_hidden), *np.zeros((2, width))

    def cost(fitted):
        if fitted is model:
            return np.square(model.inverse_transform(model.transform(X)) - X).mean()
        W, c, b, logs = map(np.asarray, fitted)
        return np.square(expit(X * np.exp(-logs) @ W.T + c) @ W + b - X).mean()

    peers = by_adam(jax_fits.as_rule(jax_real.gaussian_cd_step(True)), first, 0.003)
    work = f"`GaussianRBM.partial_fit`, CD-1, {width} × {n_hidden}"
    race_streams(work, {"fastnn": model.partial_fit} | peers, [X], cost, 0.4)


@SHAPES
def test_regressor(race_streams, width, n_hidden):
    X = table(width)
    y, settings = np.abs(X[:, :1]) + X[:, 1:2], {"learning_rate": 0.003, "standardize": True}
    model = fastnn.DeepRegressor(n_hidden, **settings, **STREAMED)
    peer = MLPRegressor(hidden_layer_sizes=n_hidden, learning_rate_init=0.003, random_state=0)

    def cost(fitted):
        found = jax_mlp.forward(fitted, X)[1] if isinstance(fitted, tuple) else fitted.predict(X)
        return np.square(np.ravel(found) - y[:, 0]).mean()

    steps = {
        "fastnn": lambda X, y: model.partial_fit(X, y[:, 0]),
        "scikit-learn": lambda X, y: peer.partial_fit(X, y[:, 0]),
    } | by_adam(jax_fits.backprop, jax_fits.new_network([n_hidden], X, y), 0.003)
    work = f"`DeepRegressor.partial_fit`, {width}-{n_hidden}-1"
    race_streams(work, steps, [X, y], cost, y.var() / 4)


@pytest.mark.parametrize(("width", "n_atoms"), [(30, 20), (100, 160)])
def test_dictionary(race_streams, width, n_atoms):
    """The peers learn no encoder. All must gain on atoms that are noise."""
    X, alpha = table(width) / np.float32(width**0.5), 0.1
    atoms = np.random.default_rng(0).standard_normal((n_atoms, width), np.float32)
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    state, settings = {"D": np.asfortranarray(atoms.T)}, {"batchsize": BATCH, "verbose": False}
    settings |= {"lambda1": alpha, "iter": 1, "numThreads": N_THREADS, "return_model": True}

    def in_spams(x):
        state["D"], state["model"] = spams_coding.spams.trainDL(x.T, **state, **settings)
        return state["D"].T

    def cost(fitted):
        D = np.float32(getattr(fitted, "components_", fitted))
        codes = spams_coding.lasso(X, D, alpha).toarray()
        return (np.square(codes @ D - X).sum() / 2 + alpha * np.abs(codes).sum()) / len(X)

    steps = {"fastnn": fastnn.PSD(n_atoms, alpha=alpha, **STREAMED).partial_fit, "SPAMS": in_spams}
    race_streams(f"`PSD.partial_fit`, {width} × {n_atoms}", steps, [X], cost, 0.6 * cost(atoms))


@SHAPES
def test_gradients(race_calls, width, n_hidden):
    X = expit(table(width)[:BATCH])
    layer = jax_fits.new_layer(n_hidden, X)
    placed = jax_calls.on_device(*layer)
    ours, step = (
        partial(kernels.tied_backprop_gradients, **NATIVE),
        jax_blocks.masked_backprop_step(0),
    )

    @jax.jit
    def in_jax(layer, x):
        direction, loss = step(layer, x, None)
        return loss / len(x), [-own / len(x) for own in direction]

    def peer():
        return jax.block_until_ready(in_jax(placed, X))

    def check(result):
        for found, expected in zip(*map(jax.tree.leaves, (result, peer())), strict=True):
            agrees_with(expected)(found)

    calls = {"fastnn": partial(ours, X, *layer), "JAX": peer}
    race_calls(f"`kernels.tied_backprop_gradients`, {width} × {n_hidden}", BATCH, calls, check)
