"""Whole fits on dense, real-valued rows, where there is nothing to skip."""

from functools import cache

import jax
import numpy as np
import pytest

import fastnn
from fastnn._cli.bench.peers import jax_blocks, jax_mlp, jax_real, torch_mlp
from fastnn._cli.bench.timing import Contender, Pace

from . import NATIVE, classifier
from .precisions import in_both

TARGET, N_ROWS, BATCH, EPOCHS = 1.8, 80 * 128, 128, 10
SGD = {"solver": "sgd", "momentum": 0.0, "schedule": "constant", "random_state": 0}


@pytest.fixture
def pace() -> Pace:
    return Pace(rounds=3, pause_seconds=0.1)


@cache
def rows(n_features: int) -> np.ndarray:
    """Twenty factors and some noise, as z-scores."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((N_ROWS, 20)) @ rng.standard_normal((20, n_features))
    X += 2 * rng.standard_normal(X.shape)
    return ((X - X.mean(axis=0)) / X.std(axis=0)).astype(np.float32)


def race_fits(race, work, model, data, peers, check):
    def fit(precision: str) -> list[float]:
        settings = {"precision": precision, "batch_size": BATCH, "max_iter": EPOCHS, **NATIVE}
        return model.set_params(**settings).fit(*data).loss_curve_

    auto, full = in_both(fit, check)
    rivals = [Contender(name, run, check) for name, run in peers.items()]
    race(work, auto, rivals, in_full=full, rows=EPOCHS * N_ROWS, target=TARGET)


def falls_to(share: float):
    def check(losses) -> str:
        assert len(losses) == EPOCHS
        assert 0 < losses[-1] < share * losses[0]
        return f"last loss {losses[-1]:.3g}"

    return check


@pytest.mark.parametrize("widths", [(100, 128, 64), (300, 256, 128), (1000, 1024, 512)], ids=str)
def test_network(race, widths):
    X, hidden = rows(widths[0]), widths[1:]
    y, settings = X[:, :10].argmax(axis=1), {"learning_rate": 1e-3, "batch_size": BATCH}
    plain = classifier.PLAIN_ADAM | {"standardize": False, "weight_decay": 0}
    model = fastnn.DeepClassifier(hidden, **settings, **plain)

    def peer(fit, table, **form):
        return lambda: fit(table, y, hidden=hidden, epochs=EPOCHS, seed=0, **settings, **form)[0]

    peers = {
        "JAX": peer(jax_mlp.fit, jax.device_put(X), tiny=False),
        "PyTorch": peer(torch_mlp.fit, X),
    }
    work = "`DeepClassifier.fit`, {}-{}-{}-10, Adam".format(*widths)
    race_fits(race, work, model, (X, y), peers, falls_to(0.6))


def in_jax(step, X, n_hidden, spread, n_arrays, rate):
    rng, table = np.random.default_rng(0), jax.device_put(X)
    W = spread * rng.standard_normal((n_hidden, X.shape[1]), np.float32)
    start = W, np.zeros(n_hidden, np.float32), *np.zeros((n_arrays - 2, X.shape[1]), np.float32)
    settings = {"learning_rate": rate, "batch_size": BATCH, "seed": 0, "epochs": EPOCHS}
    return {
        "JAX": lambda: jax_blocks.train_in_place(step, table, [*map(np.copy, start)], **settings)
    }


@pytest.mark.parametrize("learn_variance", [False, True])
def test_gaussian_rbm(race, learn_variance):
    """Ours centres its gradient, as by default. JAX is spared that."""
    X, rate = rows(400), 0.003
    settings = {"algorithm": "cd", "k": 1, "learn_variance": learn_variance, "learning_rate": rate}
    peers = in_jax(jax_real.gaussian_cd_step(learn_variance), X, 256, 656**-0.5, 4, rate)
    work = (
        f"`GaussianRBM.fit`, CD-1, 400 × 256, {'learned' if learn_variance else 'fixed'} variance"
    )
    race_fits(race, work, fastnn.GaussianRBM(256, **settings, **SGD), (X,), peers, falls_to(0.9))


@pytest.mark.parametrize("shape", [(400, 256), (1000, 1000)], ids=str)
def test_contractive(race, shape):
    X, rate = rows(shape[0]) / 4, 0.003  # the scale that the estimator gives its rows
    settings = {"loss": "squared_error", "contraction": 0.1, "learning_rate": rate}
    peers = in_jax(jax_real.contractive_step(0.1), X, shape[1], (2 / sum(shape)) ** 0.5, 3, rate)
    work = "`AutoEncoder.fit`, {} × {}, contractive".format(*shape)
    race_fits(
        race, work, fastnn.AutoEncoder(shape[1], **settings, **SGD), (X,), peers, falls_to(0.9)
    )
