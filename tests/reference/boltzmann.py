"""RBMs by the book. Parameters are (W, c, b), with log σ² after them for Gaussian visible units."""

from itertools import pairwise, product

import numpy as np
from scipy import stats
from scipy.special import expit, logsumexp, softmax


def states(units):
    return np.array(list(product([0.0, 1.0], repeat=units)))


def one_hot_states(sizes):
    return np.array([np.concatenate(own) for own in product(*map(np.eye, sizes))])


def energies(V, H, W, c, b, z=None):
    """(28.4), or the energy of Cho, Ilin and Raiko: a row per v, and a column per h."""
    if z is None:
        return -(V @ W.T @ H.T + H @ c + (V @ b)[:, None])
    return (np.square(V - b) @ np.exp(-z) / 2)[:, None] - (V * np.exp(-z)) @ W.T @ H.T - H @ c


def free_energy(V, W, *rest):
    return -logsumexp(-energies(V, states(len(W)), W, *rest), axis=1)


def log_partition(W, c, b, z=None):
    H = states(len(W))
    if z is None:
        return logsumexp(H @ c + np.logaddexp(0, H @ W + b).sum(axis=1))
    # Each h has a normal density, whose mass is its peak over a standard one's.
    peaks = -np.diag(energies(H @ W + b, H, W, c, b, z))
    return logsumexp(peaks - stats.norm.logpdf(0, scale=np.exp(z / 2)).sum())


def log_probability(V, *parameters):
    return -free_energy(V, *parameters) - log_partition(*parameters)


def hidden_law(kind, inputs, threshold=0.0, skew=0.0):
    """The points of a quadrature, and on a last axis the log of their mass at each input."""
    if kind == "binary":
        return np.array([0.0, 1.0]), inputs[..., None] * [0, 1]
    nodes, weights = np.polynomial.legendre.leggauss(120)
    h, weights = 12 * (nodes + 1), 12 * weights
    if kind != "relu":
        h, weights = np.r_[h, -h], np.r_[weights, weights]
    threshold, skew = (np.asarray(own)[..., None] for own in (threshold, skew))
    potential = np.square(h / np.exp(skew * np.sign(h))) / 2 + threshold * np.abs(h)
    return h, inputs[..., None] * h - potential + np.log(weights)


def log_marginal(V, W, c, b, z=None, hidden="binary", shape=()):
    """For any kind of hidden unit."""
    signal, own = (V, V @ b) if z is None else (V * np.exp(-z), -np.square(V - b) @ np.exp(-z) / 2)
    return own + logsumexp(hidden_law(hidden, signal @ W.T + c, *shape)[1], axis=-1).sum(axis=1)


def hidden_means(inputs, hidden, shape=()):
    h, logits = hidden_law(hidden, inputs, *shape)
    return softmax(logits, axis=-1) @ h


def one_hot_draws(draws, logits, edges, into):
    for u, (first, stop) in zip(draws.uniform(logits.shape).T, pairwise(edges), strict=False):
        cumulative = softmax(logits[:, first:stop], axis=1).cumsum(axis=1)
        draws.closest_call = min(draws.closest_call, np.abs(cumulative - u[:, None]).min())
        into[:, first:stop] = np.eye(stop - first)[(cumulative[:, :-1] <= u[:, None]).sum(axis=1)]
    return into


class Gibbs:
    """Sweeps with binary hidden units, on the engine's random numbers."""

    def __init__(self, parameters, draws, n_classes=0):
        self.W, self.c, self.b, *z = parameters
        self.precision = np.exp(-z[0]) if z else None
        self.draws, self.n_classes = draws, n_classes

    def signal(self, v):
        return v if self.precision is None else v * self.precision

    def hidden(self, v):
        return expit(self.signal(v) @ self.W.T + self.c)

    def means(self, h):
        inputs, n = h @ self.W + self.b, self.n_classes
        if self.precision is not None:
            return inputs
        return np.c_[expit(inputs[:, :-n]), softmax(inputs[:, -n:], 1)] if n else expit(inputs)

    def visible(self, h):
        means, width = self.means(h), len(self.b)
        if self.precision is not None:
            return means + self.draws.normal(means.shape) / np.sqrt(self.precision)
        v = self.draws.bernoulli(means) if self.n_classes < width else means
        edges = width - self.n_classes, width
        return one_hot_draws(self.draws, h @ self.W + self.b, edges, v) if self.n_classes else v

    def sweep(self, v):
        return self.visible(self.draws.bernoulli(self.hidden(v)))


def contrastive_divergence(
    v0,
    parameters,
    draws,
    k=1,
    chains=None,
    offsets=None,
    sparsity=None,
    binarize=False,
    n_classes=0,
):
    """Algorithm 28.1, with the centred gradient of Melchior, Fischer and Wiskott (2016).

    Returns the loss, the gradients and the model's visible states.
    """
    rbm = Gibbs(parameters, draws, n_classes)
    v0 = draws.bernoulli(v0) if binarize else v0
    p0 = rbm.hidden(v0)
    h = draws.bernoulli(p0)
    v = rbm.visible(h) if chains is None else chains
    reconstruction = rbm.means(h)
    for _ in range(k - 1 if chains is None else k):
        v[...] = rbm.sweep(v)
    p, u0, u = rbm.hidden(v), rbm.signal(v0), rbm.signal(v)

    target, cost = sparsity or (0, 0)
    pulled = p0 + cost * (target - p0.mean(axis=0))
    mu, lam = offsets or (np.zeros_like(rbm.b), np.zeros_like(rbm.c))
    dW = (p - lam).T @ (u - mu) / len(v) - (pulled - lam).T @ (u0 - mu) / len(v0)
    dc = p.mean(axis=0) - pulled.mean(axis=0) - dW @ mu
    gradients = [dW, dc, u.mean(axis=0) - u0.mean(axis=0) - lam @ dW]
    if rbm.precision is not None:
        data, model = (
            np.mean(np.square(x - rbm.b) / 2 - x * (q @ rbm.W), axis=0)
            for x, q in ((v0, p0), (v, p))
        )
        gradients.append((model - data) * rbm.precision)
    lam += 0.01 * (p0.mean(axis=0) - lam)
    return np.square(v0 - reconstruction).sum(axis=1).mean(), gradients, v
