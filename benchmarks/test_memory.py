"""The memory that a fit needs beyond its float32 input."""

import tracemalloc
from collections.abc import Callable

import numpy as np
import pytest

import fastnn

from . import N_THREADS, datasets
from .scoreboard import Measurement

N_HIDDEN = 128
SETTINGS = {"max_iter": 1, "batch_size": 100, "tol": None, "random_state": 0}
ESTIMATORS = {
    "RBM": {"n_components": N_HIDDEN},
    "RBM(balance=False)": {"n_components": N_HIDDEN, "balance": False},
    "AutoEncoder": {"n_components": N_HIDDEN},
    "PSD": {"n_components": N_HIDDEN, "alpha": 1.0},
    "DeepClassifier": {"hidden_layer_sizes": (N_HIDDEN,)},
}
# Ample for parameters, batch buffers and an index per row, but too little for a byte per pixel
# (a quarter of X) or the hidden units of every row (a sixth).
LARGEST_SHARE_OF_X = 0.1
BALANCING = 80e6  # its chains and rows are as many however long the table is


def peak_bytes(work: Callable[[], object]) -> int:
    """Return the most that ``work`` holds at once; all of fastnn's buffers are traced arrays."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_memory(scoreboard, name):
    (X, _), y = datasets.grey_mnist(), datasets.mnist_labels()[0]
    parameters = ESTIMATORS[name] | SETTINGS
    model = getattr(fastnn, name.partition("(")[0])(
        backend="native", n_threads=N_THREADS, **parameters
    )
    model.fit(X[:1000], y[:1000])  # so that imports on first use are not counted

    peak = peak_bytes(lambda: model.fit(X, y))
    assert np.isfinite(model.loss_curve_).all()
    limit = LARGEST_SHARE_OF_X * X.nbytes + BALANCING * (name == "RBM")
    used, allowed = f"{peak / 1e6:.1f} MB", f"{limit / 1e6:.1f} MB"
    scoreboard.post(
        Measurement(
            f"Peak of `{name}.fit`, 128 units, beyond MNIST", used, f"≤ {allowed}", peak <= limit
        )
    )
    assert peak <= limit, f"{name}.fit held {used} beyond its input; the limit is {allowed}."
