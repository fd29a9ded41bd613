"""Binary products at any density: CD-1 on half-on rows, long chains, and whole fits of an RBM."""

from functools import cache, partial

import jax
import numpy as np
import pytest

import fastnn
from fastnn._cli.bench.peers import jax_chains
from fastnn._cli.bench.references import initial_layer, reconstruction_error
from fastnn._cli.bench.timing import Contender, Pace
from fastnn._cli.bench.training import synthetic

from . import NATIVE, datasets
from .precisions import in_both

TARGET = 4.5
# Each one's title, rows, hidden units, and the epochs of the model that is sampled.
DATA = {
    "genomes": ("805 × 100, genomes", datasets.genomes, 100, 200),
    "mnist": ("784 × 500, binary MNIST", datasets.binary_mnist, 500, 10),
}
CHAINS = 100, 1000, 10_000


@pytest.fixture
def pace() -> Pace:
    return Pace(rounds=3, pause_seconds=0.1)


def jax_forms(run, check) -> list[Contender]:
    """Only YNNPACK has products in bfloat16."""
    return [
        Contender(f"JAX {bf16=} {ynnpack=}", partial(run, bf16=bf16, ynnpack=ynnpack), check)
        for bf16, ynnpack in [(False, False), (False, True), (True, True)]
    ]


@pytest.mark.parametrize(
    "shape", [(64, 32), (256, 128), (805, 100), (500, 500), (1024, 1024)], ids=str
)
def test_half_on(race, shape):
    task = synthetic("cd_k", shape, 128, density=0.5, turn_seconds=0.15)
    race(
        "CD-1, {} × {}, batch 128, half on".format(*shape),
        task.in_fastnn(**NATIVE),
        task.peers(),
        in_full=task.in_fastnn("full", precision="full", **NATIVE),
        rows=task.rows,
        target=TARGET,
    )


@cache
def trained(name: str) -> fastnn.RBM:
    _, rows, n_hidden, epochs = DATA[name]
    return fastnn.RBM(
        n_hidden, algorithm="pcd", solver="sgd", max_iter=epochs, random_state=0, **NATIVE
    ).fit(rows()[0])


def layer_of(model):
    return model.components_, model.intercept_hidden_, model.intercept_visible_


@pytest.mark.parametrize("n_chains", CHAINS)
@pytest.mark.parametrize("name", DATA)
def test_gibbs(race, name, n_chains):
    """From a trained model, whose large weights make 16-bit sums widen more often."""
    (title, rows, *_), model = DATA[name], trained(name)
    X, n_steps = rows()[0], max(50_000 // n_chains, 20)
    start = X[np.arange(n_chains) % len(X)]

    def ours(precision: str, seed: int = 0) -> np.ndarray:
        return model.set_params(precision=precision).gibbs(start, n_steps, random_state=seed)

    energies = model.free_energy(ours("full", seed=1))

    def check(states: np.ndarray) -> None:
        gap = model.free_energy(states).mean() - energies.mean()
        assert abs(gap) < 5 * energies.std() * np.sqrt(2 / n_chains)
        assert np.abs(states - start).mean() > 0.02

    in_jax = partial(jax_chains.gibbs, *jax.device_put((layer_of(model), start)), n_steps)
    auto, full = in_both(ours, check)
    work, peers = f"`gibbs`, {title}, {n_chains:,} chains", jax_forms(in_jax, check)
    race(work, auto, peers, in_full=full, rows=n_chains * n_steps, target=TARGET)


def race_fits(race, work, X, held_out, n_hidden, k, n_chains, batch_size):
    """`RBM.fit` centres its gradient, as by default. JAX is spared that."""
    shared = {"learning_rate": 0.01, "batch_size": batch_size}
    start = initial_layer(X.shape[1], n_hidden)
    untrained = reconstruction_error(held_out, start)

    def ours(precision: str):
        own = {"precision": precision, "max_iter": 1, "schedule": "constant", "random_state": 0}
        return layer_of(
            fastnn.RBM(
                n_hidden, algorithm="pcd", k=k, n_chains=n_chains, **shared, **own, **NATIVE
            ).fit(X)
        )

    def check(layer) -> None:
        assert reconstruction_error(held_out, layer) < untrained

    arrays = jax.device_put((X, start, X[np.arange(n_chains) % len(X)]))

    def in_jax(**form):
        return jax_chains.pcd(*arrays, k, **form, **shared, seed=0, epochs=1)[1]

    auto, full = in_both(ours, check)
    race(work, auto, jax_forms(in_jax, check), in_full=full, rows=len(X), target=TARGET)


@pytest.mark.parametrize("n_chains", CHAINS)
@pytest.mark.parametrize("name", DATA)
def test_pcd_100(race, name, n_chains):
    title, rows, n_hidden, _ = DATA[name]
    (X, test), steps = rows(), max(1000 // n_chains, 1)
    work = f"`RBM.fit`, PCD-100, {title}, {n_chains:,} chains"
    race_fits(race, work, X[: 100 * steps], test[:500], n_hidden, 100, n_chains, batch_size=100)


def test_default_fit(race):
    X, test = datasets.binary_mnist()
    work = "`RBM.fit`, PCD-1, 784 × 512, batch 128, binary MNIST"
    race_fits(race, work, X[: 256 * 128], test[:500], 512, k=1, n_chains=128, batch_size=128)
