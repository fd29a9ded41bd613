"""The memory that a fit needs beyond its float32 input."""

import tracemalloc
from collections.abc import Callable

import numpy as np
import pytest

import fastnn

from . import N_THREADS, datasets
from .calls import PLAIN, rows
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
MODULAR = {
    "MixtureOfExpertsClassifier": (
        {"n_experts": 4, "n_init": 1, "alpha": 1, "gate_alpha": 1, "max_iter": 3},
        "4 experts",
    ),
    "SelfGeneratingClassifier": (
        {"estimator": "mlp", "max_depth": 2, "prune": False, "weight_decay": 0},
        "depth 2",
    ),
}
MOST_TIMES_X = 9  # these hold the rows in float64, and copies of them; one more would exceed it


def peak_bytes(work: Callable[[], object]) -> int:
    """Return the most that ``work`` holds at once; all of fastnn's buffers are traced arrays."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def hold_to(scoreboard) -> Callable:
    def run(limit: float, work: str, model, X: np.ndarray, y: np.ndarray) -> None:
        model.fit(X[:1000], y[:1000])  # so that imports on first use are not counted
        peak = peak_bytes(lambda: model.fit(X, y))
        used, allowed = f"{peak / 1e6:.1f} MB", f"{limit / 1e6:.1f} MB"
        scoreboard.post(Measurement(f"Peak of {work}", used, f"≤ {allowed}", peak <= limit))
        assert peak <= limit, f"{work}: it held {used}; the limit is {allowed}."

    return run


@pytest.mark.parametrize("name", ESTIMATORS)
def test_memory(hold_to, name):
    (X, _), y = datasets.grey_mnist(), datasets.mnist_labels()[0]
    parameters = ESTIMATORS[name] | SETTINGS
    model = getattr(fastnn, name.partition("(")[0])(
        backend="native", n_threads=N_THREADS, **parameters
    )
    limit = LARGEST_SHARE_OF_X * X.nbytes + BALANCING * (name == "RBM")
    hold_to(limit, f"`{name}.fit`, 128 units, beyond MNIST", model, X, y)
    assert np.isfinite(model.loss_curve_).all()


@pytest.mark.parametrize("name", MODULAR)
def test_memory_of_modular_networks(hold_to, name):
    X, (settings, title) = rows(200_000, 40), MODULAR[name]
    y, model = X[:, 0] + X[:, 1] * X[:, 2] > 0.7, getattr(fastnn, name)(**PLAIN | settings)
    hold_to(MOST_TIMES_X * X.nbytes, f"`{name}.fit`, {title}, beyond 200,000 × 40", model, X, y)
    assert model.score(X[:5000], y[:5000]) > 0.9
