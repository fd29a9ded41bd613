"""Free energies and exact partition functions of the models of covariance. Rows are whitened."""

from itertools import product

import numpy as np
from scipy.special import logsumexp


def softplus(x):
    return np.logaddexp(0, x)


def student(v, W, c, log_shapes):
    return np.log1p(np.square(v @ W.T + c) / 2) @ (np.exp(log_shapes) + 0.5)


def spike_slab(v, W, c, mu, log_gated, log_precisions):
    y = v @ W.T
    logits = c + mu * y + y * y / 2 - (v * v) @ np.exp(log_gated).T / 2
    return (v * v) @ np.exp(log_precisions) / 2 - softplus(logits).sum(axis=1)


def mean_covariance(v, C, log_P, d, log_precisions, b, W, c, is_gamma=False):
    q = np.square(v @ C.T) @ np.exp(log_P).T / 2
    G = np.log1p(q) @ np.exp(d) if is_gamma else -softplus(d - q).sum(axis=1)
    return (v * v) @ np.exp(log_precisions) / 2 - v @ b - softplus(v @ W.T + c).sum(axis=1) + G


def _states(count):
    return map(np.array, product([0, 1], repeat=count))


def _log_normal_integral(A, r):
    assert np.linalg.eigvalsh(A)[0] > 0
    return (r @ np.linalg.solve(A, r) + len(r) * np.log(2 * np.pi) - np.linalg.slogdet(A)[1]) / 2


def spike_slab_log_z(W, c, mu, log_gated, log_precisions):
    def term(h):
        A = np.diag(np.exp(log_precisions) + h @ np.exp(log_gated)) - (W.T * h) @ W
        return c @ h + _log_normal_integral(A, (mu * h) @ W)

    return logsumexp([*map(term, _states(len(c)))])


def mean_covariance_log_z(C, log_P, d, log_precisions, b, W, c):
    def term(h, m):
        A = np.diag(np.exp(log_precisions)) + (C.T * (h @ np.exp(log_P))) @ C
        return d @ h + c @ m + _log_normal_integral(A, b + m @ W)

    return logsumexp([term(h, m) for h in _states(len(d)) for m in _states(len(c))])
