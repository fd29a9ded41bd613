"""Rényi's quadratic entropy, straight from its definition."""

from itertools import permutations

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp


def log_kernel(A, B, h):
    return -cdist(A, B, "sqeuclidean") / (4 * h**2)


def entropy(X, h):
    n, m = X.shape
    return 2 * np.log(n) + m / 2 * np.log(4 * np.pi * h**2) - logsumexp(log_kernel(X, X, h))


def entropy_matrix(X, neighbors, h, cross_only):
    X, result = np.asarray(X, float), np.empty(neighbors.shape)
    for point, around in enumerate(neighbors):
        D = np.reshape([a - b for a, b in permutations(X[around], 2)], (-1, X.shape[1]))
        for j, q in enumerate(X[around] - X[point]):
            cross = cross_only and -logsumexp(log_kernel(D, [q], h))
            result[point, j] = cross if cross_only else entropy(np.vstack([D, q]), h)
    return result
