"""RBMs by the book. Parameters are (W, c, b), with log σ² after them for Gaussian visible units."""

from itertools import product

import numpy as np
from scipy import stats
from scipy.special import expit, log_expit, logsumexp, softmax


def states(units):
    return np.array(list(product([0.0, 1.0], repeat=units)))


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


def one_hot_draw(draws, logits, n_classes):
    u = draws.uniform(logits.shape)[:, [-n_classes]]
    cumulative = softmax(logits[:, -n_classes:], axis=1).cumsum(axis=1)
    draws.closest_call = min(draws.closest_call, np.abs(cumulative - u).min())
    return np.eye(n_classes)[(cumulative <= u).sum(axis=1).clip(max=n_classes - 1)]


class Path:
    """The geometric path from independent units to an RBM, and Gibbs sampling along it."""

    def __init__(self, parameters, draws, base=0, n_classes=0):
        self.W, self.c, self.b, *z = parameters
        self.precision = np.exp(-z[0]) if z else None
        self.draws, self.base, self.n_classes = draws, base, n_classes

    def signal(self, v):
        return v if self.precision is None else v * self.precision

    def hidden(self, v, beta=1):
        return expit(beta * (self.signal(v) @ self.W.T + self.c))

    def means(self, h):
        inputs = h @ self.W + self.b
        if self.precision is not None:
            return inputs
        return self._with_labels(expit(inputs), inputs)

    def visible(self, h, beta=1):
        inputs = h @ self.W + self.b
        if self.precision is None:
            logits = beta * inputs + (1 - beta) * self.base
            return self._with_labels(self.draws.bernoulli(expit(logits)), logits)
        variance = 1 / (beta * self.precision + (1 - beta) * np.exp(-self.base))
        centre = beta * self.precision * inputs * variance
        return centre + np.sqrt(variance) * self.draws.normal(inputs.shape)

    def _with_labels(self, values, logits):
        if self.n_classes:
            values[:, -self.n_classes :] = one_hot_draw(self.draws, logits, self.n_classes)
        return values

    def sweep(self, v, beta=1):
        return self.visible(self.draws.bernoulli(self.hidden(v, beta)), beta)

    def log_weight(self, v, beta):
        if self.precision is None:
            own, base = v @ self.b, log_expit((2 * v - 1) * self.base)
        else:
            own = -np.square(v - self.b) @ self.precision / 2
            base = stats.norm.logpdf(v, scale=np.exp(self.base / 2))
        hidden = np.logaddexp(0, beta * (self.signal(v) @ self.W.T + self.c)).sum(axis=1)
        return beta * own + (1 - beta) * base.sum(axis=1) + hidden

    def advance(self, chains):
        """One sweep of each, after Metropolis swaps between odd pairs and then even ones."""
        betas, pairs = np.linspace(1, 0, len(chains)), range(len(chains) - 1)
        for i in [*pairs[1::2], *pairs[::2]]:
            (x, y), (cold, hot), f = chains[i : i + 2], betas[i : i + 2], self.log_weight
            odds = np.exp(np.minimum(f(y, cold) + f(x, hot) - f(x, cold) - f(y, hot), 0))
            swap = self.draws.bernoulli(odds[:, None])[:, 0] == 1
            x[swap], y[swap] = y[swap], x[swap]
        for v, beta in zip(chains, betas, strict=True):
            v[...] = self.sweep(v, beta)


def contrastive_divergence(
    v0, parameters, draws, k=1, chains=(), offsets=None, sparsity=None, binarize=False, **path
):
    """Algorithm 28.1, with the centred gradient of Melchior, Fischer and Wiskott (2016).

    Returns the loss, the gradients and the model's visible states.
    """
    rbm = Path(parameters, draws, **path)
    v0 = draws.bernoulli(v0) if binarize else v0
    p0 = rbm.hidden(v0)
    h = draws.bernoulli(p0)
    v = chains[0] if len(chains) else rbm.visible(h)
    reconstruction = rbm.means(h)
    for _ in range(k if len(chains) else k - 1):
        rbm.advance(chains if len(chains) else [v])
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
