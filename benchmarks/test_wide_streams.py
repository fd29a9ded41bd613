"""`partial_fit`, the trainers and the gradient kernels on one small batch after another."""

from functools import partial
from itertools import cycle

import jax
import numpy as np
import pytest
from scipy.special import expit
from sklearn.neural_network import MLPRegressor
from threadpoolctl import threadpool_limits

import fastnn
from fastnn import kernels
from fastnn._cli.bench.peers import jax_blocks, jax_calls, jax_mlp, jax_real, spams_coding
from fastnn._cli.bench.peers.jax_blocks import masked_backprop_step as masked
from fastnn._cli.bench.timing import repeat

from . import N_THREADS, NATIVE, jax_fits
from .calls import QUICK, SEEDED, agrees_with, factors, repeated

BATCH, WARM_UP, ALPHA = 40, 200, 0.1
SHAPES = pytest.mark.parametrize(("width", "n_hidden"), [(30, 20), (450, 180)])
ATOMS = pytest.mark.parametrize(("width", "n_atoms"), [(30, 20), (100, 160)])
NEW_ATOMS = pytest.mark.parametrize(("width", "n_atoms"), [(26, 18), (120, 210)])
NEW_SHAPES = pytest.mark.parametrize(("width", "n_hidden"), [(38, 26), (520, 210)])
STREAMED = {"batch_size": BATCH, **SEEDED}


@pytest.fixture
def pace():
    return QUICK


table = partial(factors, 50 * BATCH)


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


def by_adam(rule, parameters, rate, chains=()):
    """One jitted step, which overwrites its state, in both of XLA's forms."""

    def stepping(ynnpack):
        options, states = jax_blocks.compiler_options(ynnpack), [jax_fits.start(parameters, chains)]
        descend = partial(jax_fits.descend, rule, True)
        step = jax.jit(descend, donate_argnums=0, compiler_options=options)

        def call(*batch):
            states[0] = jax.block_until_ready(step(states[0], rate, *batch))
            return states[0][0][0]

        return call

    return {"JAX": stepping(True), "JAX without YNNPACK": stepping(False)}


def reconstruction_error(layer, X):
    W, c, b = map(np.asarray, layer)
    return np.square(expit(expit(X @ W.T + c) @ W + b) - X).mean()


@SHAPES
def test_autoencoder(race_streams, width, n_hidden):
    X = expit(2 * table(width))
    model = fastnn.AutoEncoder(n_hidden, noise="masking", **STREAMED)
    rule = jax_fits.as_rule(masked(0.25))

    def cost(fitted):
        return reconstruction_error(fitted._parameters() if fitted is model else fitted, X)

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


def coding(width, n_atoms):
    """Rows, a dictionary of noise with its encoder, and the cost of a dictionary."""
    X = table(width) / np.float32(width**0.5)
    atoms = np.random.default_rng(0).standard_normal((n_atoms, width), np.float32)
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)

    def cost(fitted):
        D = np.float32(getattr(fitted, "components_", fitted))
        codes = spams_coding.lasso(X, D, ALPHA).toarray()
        return (np.square(codes @ D - X).sum() / 2 + ALPHA * np.abs(codes).sum()) / len(X)

    return X, (atoms, atoms.copy(), np.zeros(n_atoms, "f4"), np.ones(n_atoms, "f4")), cost


def by_spams(atoms):
    """It learns no encoder."""
    state, settings = {"D": np.array(atoms.T, order="F")}, {"batchsize": BATCH, "verbose": False}
    settings |= {"lambda1": ALPHA, "iter": 1, "numThreads": N_THREADS, "return_model": True}

    def step(x):
        state["D"], state["model"] = spams_coding.spams.trainDL(x.T, **state, **settings)
        return state["D"].T

    return {"SPAMS": step}


@ATOMS
def test_dictionary(race_streams, width, n_atoms):
    X, (atoms, *_), cost = coding(width, n_atoms)
    steps = {"fastnn": fastnn.PSD(n_atoms, alpha=ALPHA, **STREAMED).partial_fit} | by_spams(atoms)
    race_streams(f"`PSD.partial_fit`, {width} × {n_atoms}", steps, [X], cost, 0.6 * cost(atoms))


@pytest.fixture
def one_blas_thread():
    """NumPy's threads would spin against those of SPAMS."""
    with threadpool_limits(1, "blas"):
        yield


def by_spams_and_sgd(arrays, rate, n_threads):
    """The kernels' own rule, with the codes from SPAMS. It moves copies of the arrays."""
    D, W, bias, gain = map(np.copy, arrays)

    def step(x):
        codes = spams_coding.lasso(x, D, ALPHA, n_threads).toarray()
        units, size = np.tanh(x @ W.T + bias), np.float32(rate / len(x))
        D[...] -= codes.T @ (size * (codes @ D - x))
        D[...] /= np.sqrt(np.einsum("ij,ij->i", D, D))[:, None]
        errors = size * (gain * units - codes)
        deltas = errors * gain * (1 - units * units)
        W[...] -= deltas.T @ x
        bias[...] -= deltas.sum(axis=0)
        gain[...] -= np.einsum("ij,ij->j", errors, units)
        return D

    return step


def stepping(trainer, rate):
    def step(x):
        trainer.step(x, rate)
        return trainer

    return {"fastnn": step}


@NEW_ATOMS
@pytest.mark.usefixtures("one_blas_thread")
def test_prepared_dictionary(race_streams, width, n_atoms):
    X, arrays, cost = coding(width, n_atoms)
    trainer = kernels.prepare_psd(*arrays, alpha=ALPHA, batch_size=BATCH, **NATIVE)

    def synced_cost(fitted):
        trainer.sync()
        return cost(arrays[0] if fitted is trainer else fitted)

    steps = stepping(trainer, 1.0) | {
        f"SPAMS on {n}": by_spams_and_sgd(arrays, 1.0, n) for n in (1, N_THREADS)
    }
    work = f"{width} × {n_atoms}"
    race_streams(f"`kernels.prepare_psd`, {work}", steps, [X], synced_cost, 0.6 * cost(arrays[0]))


@NEW_ATOMS
@pytest.mark.usefixtures("one_blas_thread")
def test_psd_train(race, width, n_atoms):
    """One epoch each of the same rule, which must end at the same cost."""
    X, arrays, cost = coding(width, n_atoms)
    settings = {"alpha": ALPHA, "learning_rate": 4.0, "batch_size": BATCH, **NATIVE}

    def train():
        kernels.psd_train(X, *(own := [*map(np.copy, arrays)]), shuffle=False, **settings)
        return own[0]

    def peer(n_threads=1):
        return [*map(by_spams_and_sgd(arrays, 4.0, n_threads), np.split(X, len(X) // BATCH))][-1]

    def check(atoms):
        assert cost(atoms) == pytest.approx(cost(peer()), rel=0.01)
        assert cost(atoms) < 0.6 * cost(arrays[0])

    peers = {f"SPAMS on {n}": partial(peer, n) for n in (1, N_THREADS)}
    ours, *rivals = repeated({"fastnn": train} | peers, check)
    work = f"`kernels.psd_train`, {width} × {n_atoms}, {len(X):,} rows, batch {BATCH}"
    race(work, ours, rivals, rows=len(X), target=2)


def by_sgd(step, layer, rate):
    """As `by_adam`, for a step of `jax_blocks`. It returns its loss too, as a `Trainer` does."""

    def update(layer, key, x):
        key, own = jax.random.split(key)
        direction, loss = step(layer, x, own)
        moved = jax.tree.map(lambda value, d: value + rate / len(x) * d, layer, direction)
        return moved, key, loss / len(x)

    def stepping(ynnpack):
        options = jax_blocks.compiler_options(ynnpack)
        jitted = jax.jit(update, donate_argnums=(0, 1), compiler_options=options)
        state = [tuple(jax_calls.on_device(*layer)), jax.random.key(0, impl=jax_blocks.GENERATOR)]

        def call(x):
            *state[:], loss = jitted(*state, x)
            loss.block_until_ready()
            return state[0]

        return call

    return {"JAX": stepping(True), "JAX without YNNPACK": stepping(False)}


@NEW_SHAPES
@pytest.mark.parametrize("name", ["prepare_cd_k", "prepare_tied_backprop"])
def test_trainers(race_streams, name, width, n_hidden):
    X, rate = np.float32(table(width) > 0), 0.05
    layer, is_machine = jax_fits.new_layer(n_hidden, X), name == "prepare_cd_k"
    layer = tuple(map(np.float32, layer))
    peers = by_sgd(jax_blocks.cd_step if is_machine else masked(0.25), layer, rate)
    if is_machine:
        peers["JAX in bfloat16"] = by_sgd(partial(jax_blocks.cd_step, bf16=True), layer, rate)[
            "JAX"
        ]
    noise = {} if is_machine else {"noise": "masking", "noise_level": 0.25}
    trainer = getattr(kernels, name)(*layer, batch_size=BATCH, seed=0, **noise, **NATIVE)

    def cost(fitted):
        trainer.sync()
        return reconstruction_error(layer if fitted is trainer else fitted, X)

    work = f"`kernels.{name}`, {width} × {n_hidden}"
    race_streams(work, stepping(trainer, rate) | peers, [X], cost, 0.6 * X.var())


def all_agree_with(expected):
    def check(result):
        for found, own in zip(*map(jax.tree.leaves, (result, expected)), strict=True):
            agrees_with(own)(found)

    return check


def gradients_by(name, X, arrays, **settings):
    kernel = partial(getattr(kernels, name), **settings, **NATIVE)
    return (
        partial(kernel(*arrays), X) if name.startswith("prepare") else partial(kernel, X, *arrays)
    )


def race_gradients(race_calls, name, width, n_hidden):
    X = expit(table(width)[:BATCH])
    layer = jax_fits.new_layer(n_hidden, X)
    placed = jax_calls.on_device(*layer)

    @jax.jit
    def in_jax(layer, x):
        direction, loss = masked(0)(layer, x, None)
        return loss / len(x), [-own / len(x) for own in direction]

    def peer():
        return jax.block_until_ready(in_jax(placed, X))

    calls = {"fastnn": gradients_by(name, X, layer), "JAX": peer}
    race_calls(f"`kernels.{name}`, {width} × {n_hidden}", BATCH, calls, all_agree_with(peer()))


@SHAPES
def test_gradients(race_calls, width, n_hidden):
    race_gradients(race_calls, "tied_backprop_gradients", width, n_hidden)


@NEW_SHAPES
def test_prepared_gradients(race_calls, width, n_hidden):
    race_gradients(race_calls, "prepare_tied_backprop_gradients", width, n_hidden)


@NEW_ATOMS
@pytest.mark.parametrize("name", ["psd_gradients", "prepare_psd_gradients"])
def test_gradients_of_a_dictionary(race_calls, name, width, n_atoms):
    """The peer has its codes from SPAMS, and the rest from NumPy."""
    X, arrays, _ = coding(width, n_atoms)
    x, (D, W, bias, gain) = X[:BATCH], arrays

    def peer(n_threads):
        codes, units = spams_coding.lasso(x, D, ALPHA, n_threads).toarray(), np.tanh(x @ W.T + bias)
        residual, error = codes @ D - x, (gain * units - codes) / BATCH
        loss = (np.vdot(residual, residual) / 2 + ALPHA * np.abs(codes).sum()) / BATCH
        at_sums = (error - (at_gain := error * units) * units) * gain
        return loss, (codes.T @ (residual / BATCH), at_sums.T @ x, at_sums.sum(0), at_gain.sum(0))

    def check(result):
        for found, own in zip(*map(jax.tree.leaves, (result, peer(1))), strict=True):
            assert np.linalg.norm(found - own) < 0.01 * np.linalg.norm(own)

    peers = {"SPAMS": partial(peer, N_THREADS), "SPAMS on one thread": partial(peer, 1)}
    calls = {"fastnn": gradients_by(name, x, arrays, alpha=ALPHA)} | peers
    race_calls(f"`kernels.{name}`, {width} × {n_atoms}", BATCH, calls, check)
