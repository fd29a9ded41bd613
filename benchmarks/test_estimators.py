"""What the estimators add to their kernels."""

import pytest

import fastnn
from fastnn import kernels
from fastnn._cli.bench.references import initial_layer, reconstruction_error
from fastnn._cli.bench.timing import Contender, Pace

from . import NATIVE, datasets

N_ROWS = 128 * 128  # the fewest for which the default batch is 128
# The kernels have neither centring nor Adam, so each block is also timed without its own.
PLAIN = {"algorithm": "pcd", "solver": "sgd"}
FITS = {
    "RBM": (fastnn.RBM, PLAIN),
    "RBM-uncentred": (fastnn.RBM, PLAIN | {"centered": False}),
    "AutoEncoder": (fastnn.AutoEncoder, {}),
    "AutoEncoder-sgd": (fastnn.AutoEncoder, {"solver": "sgd", "momentum": 0.0}),
}


@pytest.mark.parametrize("pace", [Pace(rounds=3)], ids=[pytest.HIDDEN_PARAM])
@pytest.mark.parametrize("name", FITS)
def test_fit_against_kernel(race, name):
    kind, changes = FITS[name]
    train, test = datasets.binary_mnist() if kind is fastnn.RBM else datasets.grey_mnist()
    X, held_out = train[:N_ROWS], test[:1000]
    model = kind(max_iter=20, random_state=0, **changes, **NATIVE)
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
