"""Whole fits of the other models, small and large, against the same rules in JAX and PyTorch."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

import fastnn
from fastnn import Conv
from fastnn._cli.bench.timing import Contender, Pace

from . import NATIVE, datasets, jax_models, torch_models

SIZES = pytest.mark.parametrize("is_large", [False, True], ids=["small", "large"])


@pytest.fixture
def pace() -> Pace:
    return Pace(rounds=3)


@pytest.fixture
def against_peers(race) -> Callable:
    """A peer's time leaves out the first weights and the choice of scaling. Ours has them."""

    def run(title: str, model, rule: str, data: tuple, cost: Callable, rate: float) -> None:
        model.set_params(learning_rate=rate, weight_decay=0, random_state=0, **NATIVE)
        start = clone(model).set_params(learning_rate=0.0, max_iter=1).fit(*data)
        start.max_iter = model.max_iter
        first, ours = cost(start), cost(model.fit(*data))

        def by(peers, *form):
            getattr(peers, rule)(trained := deepcopy(start), *data, rate, *form)
            return trained

        def check(trained) -> str:
            # Both must learn, and we must gain nine tenths of what the peer does.
            reached = cost(trained)
            assert 0 < 0.9 * (first - reached) < first - ours
            return f"cost {reached:.4g}"

        race(
            f"`{type(model).__name__}.fit`, {title}, batch {model.batch_size}",
            Contender("fastnn", partial(model.fit, *data), check),
            [
                Contender("JAX", partial(by, jax_models, True), check),
                Contender("JAX without YNNPACK", partial(by, jax_models, False), check),
                Contender("PyTorch", partial(by, torch_models), check),
            ],
            rows=model.max_iter * len(data[0]),
            target=2.0,
        )

    return run


def digits(is_large: bool, count: int) -> tuple[np.ndarray, np.ndarray]:
    if is_large:
        return datasets.grey_mnist()[0][:count], datasets.mnist_labels()[0][:count]
    X, y = load_digits(return_X_y=True)
    return np.float32(X[:1792] / 16), y[:1792]


def reconstruction_cost(X: np.ndarray) -> Callable:
    return lambda model: -model.score(X[:500])


@SIZES
@pytest.mark.parametrize("kind", ["machine", "autoencoder"])
def test_convolutional_blocks(against_peers, kind, is_large):
    X, side = np.float32(digits(is_large, 4096)[0] > 0.5), 28 if is_large else 8
    conv = Conv(40, 11, pool=2) if is_large else Conv(8, 3, pool=2)
    settings = {"image_shape": (side, side), "batch_size": 32, "max_iter": 1 if is_large else 8}
    title = f"{conv.filters} filters of {conv.size} on {side}×{side}"
    if kind == "autoencoder":
        model = fastnn.AutoEncoder(conv, noise="masking", **settings)
        against_peers(title, model, "pooled_autoencoder", (X,), reconstruction_cost(X), 0.003)
        return

    def cost(model) -> float:
        return float(np.abs(model.gibbs(X[:500], random_state=0) - X[:500]).sum(axis=1).mean())

    model = fastnn.RBM(conv, sparsity_target=0.03, **settings)  # as the peer's
    against_peers(title, model, "pooled_machine", (X,), cost, 0.01)


@SIZES
def test_deep_autoencoder(against_peers, is_large):
    X, sizes = digits(is_large, 8192)[0], (1000, 500, 250, 30) if is_large else (64, 32, 2)
    model = fastnn.DeepAutoEncoder(
        sizes, batch_size=128 if is_large else 32, max_iter=2 if is_large else 10
    )
    title, model.loss = "-".join(map(str, (X.shape[1], *sizes))), "cross_entropy"
    against_peers(title, model, "deep_autoencoder", (X,), reconstruction_cost(X), 0.002)


@SIZES
def test_siamese(against_peers, is_large):
    (X, y), sizes = digits(is_large, 32768), (512, 256, 64) if is_large else (32, 8)
    model = fastnn.SiameseNetwork(
        sizes, batch_size=256 if is_large else 32, max_iter=1 if is_large else 10
    )

    def cost(model) -> float:
        d, is_like = pdist(model.transform(X[:500])), pdist(y[:500, None]) == 0
        return (np.mean(d[is_like] ** 2) + np.mean((1 - d[~is_like]).clip(0) ** 2)) / 4

    title = "-".join(map(str, (X.shape[1], *sizes)))
    against_peers(title, model, "siamese", (X, y), cost, 0.002)


@SIZES
def test_product_of_experts(against_peers, is_large):
    (X, y), (views, width) = digits(is_large, 32768), (4, 256) if is_large else (2, 32)
    plan = {"batch_size": 128 if is_large else 32, "max_iter": 2 if is_large else 10}
    model = fastnn.ProductOfExpertsClassifier(views, hidden_layer_sizes=width, **plan)

    def cost(model) -> float:
        return log_loss(y[:1500], model.predict_proba(X[:1500]))

    title = f"{views} views of {X.shape[1] // views} columns, {width} units each"
    against_peers(title, model, "product_of_experts", (X, y), cost, 0.003)


@SIZES
@pytest.mark.parametrize(
    ("kind", "rule"),
    [
        (fastnn.ProductOfStudentT, "student"),
        (fastnn.SpikeSlabRBM, "spike_slab"),
        (fastnn.CovarianceRBM, "covariance"),
    ],
)
def test_covariance(against_peers, kind, rule, is_large):
    X, held = datasets.whitened_tiles(*((12, 100) if is_large else (6, 24)))
    X, model = X[:8192], kind(batch_size=128, max_iter=4, explained_variance=1)
    against_peers(
        f"{X.shape[1]} components of tiles", model, rule, (X,), reconstruction_cost(held), 0.01
    )
