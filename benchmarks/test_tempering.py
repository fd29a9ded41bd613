"""Annealing and parallel tempering from a mixture, beside the same path in JAX."""

from copy import copy
from functools import partial

import jax
import numpy as np
import pytest

import fastnn
from fastnn._cli.bench.peers import jax_tempering
from fastnn._cli.bench.references import initial_layer, reconstruction_error
from fastnn._cli.bench.timing import Pace

from . import NATIVE, datasets
from .precisions import in_both
from .test_chains import jax_forms, layer_of

TARGET, N_CHAINS, N_RUNGS, N_STEPS = 3, 100, 6, 1000
DATA = {
    "small": ("64 × 32", lambda: datasets.genomes()[0][:, :64].copy(), 32),
    "genomes": ("805 × 100, genomes", lambda: datasets.genomes()[0], 100),
    "mnist": ("784 × 500, binary MNIST", lambda: datasets.binary_mnist()[0], 500),
}


@pytest.fixture
def pace() -> Pace:
    return Pace(rounds=3, pause_seconds=0.1)


def for_jax(mixture, n_states: int):
    """Its parameters, and some of its states."""
    pulls, _, constants = mixture.natural_parameters()
    states = mixture.draw(n_states, np.random.default_rng(0))
    arrays = pulls, constants.sum(axis=1) + np.log(mixture.shares), states
    *parameters, states = jax.device_put([array.astype(np.float32) for array in arrays])
    return tuple(parameters), states


@pytest.mark.parametrize("name", DATA)
def test_annealing(race, name):
    """Both are given the model's mixture, which fastnn finds once for each set of weights."""
    title, rows, n_hidden = DATA[name]
    fitted = fastnn.RBM(n_hidden, max_iter=20, random_state=0, **NATIVE).fit(rows()[:10_000])
    models = {own: copy(fitted).set_params(precision=own) for own in ("auto", "full")}

    def ours(precision: str, n_steps: int = N_STEPS) -> float:
        return models[precision].log_partition("ais", n_chains=N_CHAINS, n_steps=n_steps).value

    expected = ours("full", 3 * N_STEPS)

    def check(log_z: float) -> None:
        assert abs(log_z - expected) < 3

    arrays = jax.device_put(layer_of(fitted)), *for_jax(fitted._route().mixture, N_CHAINS)
    auto, full = in_both(ours, check)
    peers = jax_forms(partial(jax_tempering.anneal, *arrays, N_STEPS), check)
    work = f"`log_partition`, AIS, {title}"
    race(work, auto, peers, in_full=full, rows=N_CHAINS * N_STEPS, target=TARGET)


@pytest.mark.parametrize("name", DATA)
def test_tempered_fit(race, name):
    """JAX is spared the fitting of the mixture, the centring and the jumps."""
    title, rows, n_hidden = DATA[name]
    X, epochs = rows()[:2500], 8 if name == "mnist" else 30
    shared = {"learning_rate": 0.01, "batch_size": 100}
    own = {"algorithm": "pt", "n_chains": N_CHAINS, "n_temperatures": N_RUNGS, "balance": False}
    model = fastnn.RBM(n_hidden, schedule="constant", random_state=0, **shared, **own, **NATIVE)
    start = initial_layer(X.shape[1], n_hidden)
    untrained = reconstruction_error(X[:500], start)

    def ours(precision: str):
        return layer_of(model.set_params(precision=precision, max_iter=epochs).fit(X))

    def check(layer) -> None:
        assert reconstruction_error(X[:500], layer) < untrained

    mixture, states = for_jax(model.set_params(max_iter=1).fit(X)._mixture, N_CHAINS * N_RUNGS)
    arrays = *jax.device_put((X, start)), mixture, states.reshape(N_CHAINS, N_RUNGS, -1)
    peers = jax_forms(
        partial(jax_tempering.temper, *arrays, **shared, seed=0, epochs=epochs), check
    )
    auto, full = in_both(ours, check)
    work = f"`RBM.fit`, {N_RUNGS} temperatures, {title}"
    race(work, auto, peers, in_full=full, rows=epochs * len(X), target=TARGET)
