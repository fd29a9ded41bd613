"""How good a model the RBM's defaults learn, at a size where the likelihood is exact."""

import numpy as np
from scipy.special import logsumexp

import fastnn

from . import N_THREADS, datasets
from .scoreboard import Measurement

TARGET = -137


def softplus(x: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, x)


def exact_log_likelihood(rbm: fastnn.RBM, X: np.ndarray) -> float:
    """Return the mean log p(x), with the partition function summed over every hidden state."""
    W, b_hidden, b_visible = (
        array.astype(np.float64)
        for array in (rbm.components_, rbm.intercept_hidden_, rbm.intercept_visible_)
    )
    states = (np.arange(2 ** len(W))[:, None] >> np.arange(len(W))) & 1
    log_partition = logsumexp(
        [h @ b_hidden + softplus(h @ W + b_visible).sum(axis=1) for h in np.split(states, 64)]
    )
    return np.mean(X @ b_visible + softplus(X @ W.T + b_hidden).sum(axis=1)) - log_partition


def test_rbm_log_likelihood(scoreboard):
    train, test = datasets.binary_mnist()
    rbm = fastnn.RBM(n_components=16, random_state=0, n_threads=N_THREADS)
    likelihood = exact_log_likelihood(rbm.fit(train), test)
    met = TARGET <= likelihood < 0
    work = "Exact test log-likelihood of `RBM(16)` on binary MNIST"
    scoreboard.post(Measurement(work, f"{likelihood:.1f}", f"≥ {TARGET}", met))
    assert met, f"The test log-likelihood is {likelihood:.1f}, and the target {TARGET}."
