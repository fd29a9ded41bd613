"""A small RBM's distribution, by enumerating its states."""

from itertools import product

import numpy as np
from scipy.special import logsumexp


def states(units):
    return np.array(list(product([0.0, 1.0], repeat=units)))


def free_energy(V, W, c, b):
    H = states(len(W))
    return -logsumexp(V @ W.T @ H.T + H @ c + (V @ b)[:, None], axis=1)


def log_probability(V, W, c, b):
    H = states(len(W))
    return -free_energy(V, W, c, b) - logsumexp(H @ c + np.logaddexp(0, H @ W + b).sum(axis=1))
