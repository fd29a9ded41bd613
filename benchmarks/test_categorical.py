"""Training and sampling an RBM on categories, beside `rbms` and JAX."""

from functools import cache, partial

import jax
import numpy as np
import pytest
import torch
from rbms.potts_bernoulli.classes import PBRBM
from rbms.potts_bernoulli.utils import ensure_zero_sum_gauge
from rbms.training.pcd import fit_batch_pcd
from scipy.special import expit, softmax

import fastnn
from fastnn._cli.bench.peers import jax_categories
from fastnn._cli.bench.timing import Contender, Pace

from . import NATIVE, datasets
from .precisions import in_both
from .test_chains import jax_forms

TARGET, BATCH, RATE = 4, 100, 0.05
# Each one's title, rows, states and hidden units.
DATA = {
    "ww": ("31 × 21 × 50, WW domain", lambda: datasets.ww()[:7500], 21, 50),
    "long": (
        "155 × 21 × 200, five WW domains",
        lambda: datasets.ww()[:7500].reshape(1500, -1),
        21,
        200,
    ),
    "bases": ("400 × 4 × 100, pairs of SNPs", lambda: pairs(datasets.genomes()[0]), 4, 100),
}


@pytest.fixture
def pace() -> Pace:
    return Pace(rounds=3, pause_seconds=0.1)


def pairs(bits: np.ndarray) -> np.ndarray:
    return (bits[:2500, :800:2] + 2 * bits[:2500, 1:800:2]).astype(np.int32)


def estimator(name: str, **settings) -> fastnn.CategoricalRBM:
    *_, n_states, n_hidden = DATA[name]
    own = {
        "categories": range(n_states),
        "algorithm": "pcd",
        "batch_size": BATCH,
        "random_state": 0,
    }
    return fastnn.CategoricalRBM(n_hidden, **own, **settings, **NATIVE)


@cache
def trained(name: str) -> fastnn.CategoricalRBM:
    return estimator(name, max_iter=10).fit(DATA[name][1]())


def layer_of(model):
    """With weights of (sites, states, hidden), as `rbms` holds them."""
    shape = model.n_features_in_, -1
    W = np.ascontiguousarray(model.components_.T).reshape(*shape, model.n_components)
    return W, model.intercept_hidden_, model.intercept_visible_.reshape(shape)


def for_jax(layer):
    return jax.device_put(tuple(np.ascontiguousarray(array.T) for array in layer))


def for_rbms(layer) -> PBRBM:
    W, b_hidden, b_visible = map(torch.tensor, layer)
    return PBRBM(W, b_visible, b_hidden)


@pytest.mark.parametrize("n_chains", [100, 2000])
@pytest.mark.parametrize("name", DATA)
def test_gibbs(race, name, n_chains):
    (title, rows, *_), model = DATA[name], trained(name)
    start = np.resize(rows(), (n_chains, model.n_features_in_)).astype(np.int32)
    n_steps = max(20_000_000 // (n_chains * model.components_.shape[1]), 20)

    def ours(precision: str, seed: int = 0) -> np.ndarray:
        return model.set_params(precision=precision).gibbs(start, n_steps, random_state=seed)

    energies, machine = model.free_energy(ours("full", seed=1)), for_rbms(layer_of(model))

    def check(codes: np.ndarray) -> None:
        gap = model.free_energy(codes).mean() - energies.mean()
        assert abs(gap) < 5 * energies.std() * np.sqrt(2 / n_chains)
        assert (codes != start).mean() > 0.1

    def in_rbms() -> np.ndarray:
        chains = machine.init_chains(n_chains, start_v=torch.tensor(start, dtype=torch.float32))
        return machine.sample_state(chains=chains, n_steps=n_steps)["visible"].numpy()

    in_jax = partial(jax_categories.gibbs, for_jax(layer_of(model)), jax.device_put(start), n_steps)
    auto, full = in_both(ours, check)
    peers = [*jax_forms(in_jax, check), Contender("rbms", in_rbms, check)]
    work, size = f"`gibbs`, {title}, {n_chains:,} chains", n_chains * n_steps
    race(work, auto, peers, in_full=full, rows=size, target=TARGET, peer_targets={"rbms": TARGET})


@pytest.mark.parametrize("k", [1, 10])
@pytest.mark.parametrize("name", DATA)
def test_fit(race, name, k):
    """JAX is spared the centring. `rbms` runs its training loop's steps, and writes no files."""
    title, rows, n_states, _ = DATA[name]
    X, epochs = rows().astype(np.int32), 8 if k == 1 else 4
    plain = {"solver": "sgd", "schedule": "constant", "k": k}
    start = layer_of(estimator(name, learning_rate=0.0, max_iter=1, **plain).fit(X))
    one_hot = np.eye(n_states)[X[:500]]

    def error(layer) -> float:
        W, b_hidden, b_visible = layer
        logits = W @ expit(np.tensordot(one_hot, W) + b_hidden).T + b_visible[..., None]
        return np.square(softmax(logits, axis=1).transpose(2, 0, 1) - one_hot).sum()

    def check(layer) -> None:
        assert error(layer) < error(start)

    def ours(precision: str):
        model = estimator(name, learning_rate=RATE, max_iter=epochs, precision=precision, **plain)
        return layer_of(model.fit(X))

    arrays = jax.device_put(X), for_jax(start), jax.device_put(X[:BATCH])

    def in_jax(**form):
        plan = {"learning_rate": RATE, "batch_size": BATCH, "seed": 0, "epochs": epochs}
        return [array.T for array in jax_categories.pcd(*arrays, k, **form, **plan)]

    @torch.no_grad()
    def in_rbms():
        machine, data = for_rbms(start), torch.tensor(X, dtype=torch.float32)
        chains = machine.init_chains(BATCH, start_v=data[:BATCH])
        optimizer = torch.optim.SGD(machine.parameters(), lr=RATE, maximize=True)
        for parameter in machine.parameters():
            parameter.grad = torch.zeros_like(parameter)
        for _ in range(epochs * len(X) // BATCH):
            optimizer.zero_grad(set_to_none=False)
            batch = data[torch.randperm(len(data))[:BATCH]], torch.ones(BATCH)
            chains, _ = fit_batch_pcd(batch, chains, machine, k, 1.0)
            optimizer.step()
            ensure_zero_sum_gauge(machine)
        return [own.numpy() for own in (machine.weight_matrix, machine.hbias, machine.vbias)]

    auto, full = in_both(ours, check)
    peers = [*jax_forms(in_jax, check), Contender("rbms", in_rbms, check)]
    work, size = f"`CategoricalRBM.fit`, PCD-{k}, {title}", epochs * len(X)
    race(work, auto, peers, in_full=full, rows=size, target=TARGET, peer_targets={"rbms": TARGET})
