"""What the estimators add to their kernels, and their inference against scikit-learn's."""

from functools import cache, partial

import numpy as np
import pytest
from sklearn.neural_network import BernoulliRBM, MLPClassifier

import fastnn
from fastnn import kernels
from fastnn._cli.bench.references import initial_layer, reconstruction_error
from fastnn._cli.bench.timing import Contender, Pace, repeat

from . import NATIVE, classifier, datasets

N_ROWS = 128 * 128  # the fewest for which the default batch is 128
CALLS = {1: 500, 32: 200, 256: 50, 60_000: 1}  # in a turn, by the rows of each
# The kernels have neither centring nor Adam, so each block is also timed without its own.
FITS = {
    "RBM": (fastnn.RBM, {}),
    "RBM-uncentred": (fastnn.RBM, {"centered": False}),
    "AutoEncoder": (fastnn.AutoEncoder, {}),
    "AutoEncoder-sgd": (fastnn.AutoEncoder, {"solver": "sgd", "momentum": 0.0}),
}


@pytest.mark.parametrize("pace", [Pace(rounds=3)], ids=[pytest.HIDDEN_PARAM])
@pytest.mark.parametrize("name", FITS)
def test_fit_against_kernel(race, name):
    kind, changes = FITS[name]
    train, test = datasets.binary_mnist() if kind is fastnn.RBM else datasets.grey_mnist()
    X, held_out = train[:N_ROWS], test[:1000]
    model = kind(random_state=0, **changes, **NATIVE)
    settings = {"learning_rate": 0.05, "batch_size": 128, "seed": 0, "epochs": model.max_iter}
    kernel = kernels.cd_k if kind is fastnn.RBM else kernels.tied_backprop

    def fit():
        model.fit(X)
        assert model.n_steps_ == model.max_iter * N_ROWS // 128
        return model.components_, model.intercept_hidden_, model.intercept_visible_

    def bare():
        layer = initial_layer(X.shape[1], model.n_components)
        chains = {"chains": X[:128].copy()} if kind is fastnn.RBM else {}
        kernel(X, *layer, **chains, **settings, **NATIVE)
        return layer

    def check(layer) -> None:
        assert reconstruction_error(held_out, layer) < 0.6 * held_out.var(axis=0).sum()

    changed = ", ".join(f"{key}={value!r}" for key, value in changes.items())
    race(
        f"`{kind.__name__}({changed}).fit`",
        Contender("fastnn", fit, check),
        [Contender(f"`{kernel.__name__}`", bare, check)],
        rows=model.max_iter * N_ROWS,
        target=0.8,  # a quarter more time
    )


@cache
def rbms() -> tuple[fastnn.RBM, BernoulliRBM]:
    X = datasets.grey_mnist()[0]
    ours = fastnn.RBM(max_iter=1, random_state=0, **NATIVE).fit(X[:N_ROWS])
    peer = BernoulliRBM(ours.n_components, n_iter=1).fit(X[:10])
    peer.components_[...], peer.intercept_hidden_[...] = ours.components_, ours.intercept_hidden_
    assert peer.components_.dtype == np.float32
    return ours, peer


@cache
def classifiers() -> tuple[fastnn.DeepClassifier, MLPClassifier]:
    X, y = datasets.grey_mnist()[0][:N_ROWS], datasets.mnist_labels()[0][:N_ROWS]
    ours = fastnn.DeepClassifier(classifier.HIDDEN, max_iter=1, random_state=0, **NATIVE).fit(X, y)
    peer = MLPClassifier(classifier.HIDDEN).partial_fit(X[:200], y[:200], classes=ours.classes_)
    for theirs, array in zip(
        peer.coefs_ + peer.intercepts_, [*ours.coefs_, *ours.intercepts_], strict=True
    ):
        assert theirs.dtype == np.float32
        theirs[...] = array
    return ours, peer


@pytest.mark.parametrize("n_rows", CALLS)
@pytest.mark.parametrize(
    ("models", "method", "shape"),
    [(rbms, "transform", "784 × 256"), (classifiers, "predict", "784-512-256-10")],
    ids=["transform", "predict"],
)
def test_inference(race, models, method, shape, n_rows):
    X, calls = datasets.grey_mnist()[0][:n_rows], CALLS[n_rows]
    ours, peer = (partial(repeat, calls, partial(getattr(m, method), X)) for m in models())
    expected = peer()

    def check(result: np.ndarray) -> None:
        assert result.shape == expected.shape
        assert np.mean(np.abs(result - expected) < 1e-4) > 0.9999  # rounding may break a tie

    rows = "one row" if n_rows == 1 else f"{n_rows:,} rows"
    race(
        f"`{type(models()[0]).__name__}.{method}`, {shape}, {rows}",
        Contender("fastnn", ours, check),
        [Contender("scikit-learn", peer, check)],
        rows=calls * n_rows,
        target=1,
    )
