"""Chen's learning rules. Each gives a batch's mean loss, and the gradients to subtract."""

import numpy as np
from scipy.special import expit, huber, kl_div, log_expit, log_softmax, softmax

from . import boltzmann
from .coding import lasso, lasso_cost
from .random import batches

ACTIVATIONS = {
    "sigmoid": (expit, lambda u: expit(u) * expit(-u)),
    "tanh": (np.tanh, lambda u: 1 / np.cosh(u) ** 2),
    "relu": (lambda u: np.maximum(u, 0), lambda u: u > 0),
}


def contrastive_divergence(*arguments, **options):
    return boltzmann.contrastive_divergence(*arguments, **options)[:2]


def corrupt(x, draws, noise, level, bounds):
    if noise is None:
        return x
    if noise == "gaussian":
        return x + level * draws.normal(x.shape)
    u = draws.long_uniform(x.shape)
    replacement = 0 if noise == "masking" else np.where(u < level / 2, *bounds)
    return np.where(u < level, replacement, x)


def cost_and_gradient(cost, u, y, level=None):
    if cost == "itself":
        return u.sum(axis=1), np.ones_like(u)
    if cost == "poisson":
        return kl_div(y, np.exp(u)).sum(axis=1), np.exp(u) - y
    if cost == "huber":
        return huber(level, u - y).sum(axis=1), (u - y).clip(-level, level)
    if cost == "quantile":
        pinball = np.maximum(level * (y - u), (1 - level) * (u - y))
        return pinball.sum(axis=1), (u > y) * (1 - level) - (u < y) * level
    if cost == "squared_error":
        return np.square(u - y).sum(axis=1) / 2, u - y
    if cost == "cross_entropy":
        return -(y * log_expit(u) + (1 - y) * log_expit(-u)).sum(axis=1), expit(u) - y
    wanted = np.eye(u.shape[1])[y.astype(int).ravel()]
    return -(wanted * log_softmax(u, axis=1)).sum(axis=1), softmax(u, axis=1) - wanted


def tied_backprop(x, parameters, draws, loss, noise=None, noise_level=0, noise_range=(0, 1)):
    W, c, b = parameters
    z = corrupt(x, draws, noise, noise_level, noise_range)
    h = expit(z @ W.T + c)
    costs, output_error = cost_and_gradient(loss, h @ W + b, x)
    hidden_error = output_error @ W.T * h * (1 - h)
    dW = (hidden_error.T @ z + h.T @ output_error) / len(x)
    return costs.mean(), (dW, hidden_error.mean(axis=0), output_error.mean(axis=0))


def logistic(u):
    return 1 / (1 + np.exp(-u))


def jacobians(x, W, c):
    h = logistic(x @ W.T + c)
    return (h * (1 - h))[:, :, None] * W


def regularized_cost(x, z, moved, parameters, loss, contraction, curvature, sparsity):
    """(28.10) and the others, with every Jacobian built. It takes complex parameters."""
    (W, c, b), (weight, kind, target) = parameters, sparsity
    h, J = logistic(z @ W.T + c), jacobians(z, W, c)
    u, mean = h @ W + b, h.mean(axis=0)
    cost = np.square(u - x) / 2 if loss == "squared_error" else np.log(1 + np.exp(u)) - x * u
    penalty = {
        "l1": h,
        "student_t": np.log(1 + h**2),
        "kl": len(x)
        * (target * np.log(target / mean) + (1 - target) * np.log((1 - target) / (1 - mean))),
    }[kind]
    bends = contraction * np.square(J) + curvature * np.square(J - jacobians(moved, W, c))
    return (cost.sum() + bends.sum() + weight * penalty.sum()) / len(x)


def psd(x, parameters, draws, alpha, beta):
    D, W, b, gain = parameters
    t = np.tanh(x @ W.T + b)
    codes = lasso(x, D, alpha, beta, gain * t)
    error = gain * t - codes
    delta = error * gain * (1 - t**2)
    gradients = codes.T @ (codes @ D - x), delta.T @ x, delta.sum(axis=0), (error * t).sum(axis=0)
    return lasso_cost(x, D, codes, alpha, beta, gain * t).mean(), [g / len(x) for g in gradients]


def backpropagation(x, y, weights, parameters, draws, activation, cost, dropout=0):
    """Algorithm 28.4. `parameters` is all the weights, then all the biases."""
    f, slope = ACTIVATIONS[activation]
    coefs, biases = parameters[: len(parameters) // 2], parameters[len(parameters) // 2 :]
    inputs, slopes = [x], []
    for W, b in zip(coefs[:-1], biases[:-1], strict=True):
        u = inputs[-1] @ W + b
        kept = (draws.long_uniform(u.shape) >= dropout) / (1 - dropout)
        draws.closest_call = min(draws.closest_call, np.abs(u).min() if activation == "relu" else 1)
        inputs.append(f(u) * kept)
        slopes.append(slope(u) * kept)
    costs, delta = cost_and_gradient(cost, inputs[-1] @ coefs[-1] + biases[-1], y)
    deltas = [delta * weights[:, None] / len(x)]
    for W, local in zip(coefs[:0:-1], slopes[::-1], strict=True):
        deltas.insert(0, deltas[0] @ W.T * local)
    gradients = [a.T @ d for a, d in zip(inputs, deltas, strict=True)]
    return np.mean(weights * costs), gradients + [d.sum(axis=0) for d in deltas]


def negative_correlation(x, y, weights, parameters, cost, penalty):
    """Algorithm 28.6 with signed differences, for tanh networks of four arrays each."""
    members = [parameters[i : i + 4] for i in range(0, len(parameters), 4)]
    hidden = [np.tanh(x @ W + b) for W, _, b, _ in members]
    logits = [h @ V + c for h, (_, V, _, c) in zip(hidden, members, strict=True)]
    outputs = softmax(logits, axis=2) if cost == "softmax" else np.array(logits)
    wanted = np.eye(outputs.shape[2])[y.astype(int).ravel()] if cost == "softmax" else y
    pull, gradients = penalty * (1 - 1 / len(members)), []
    for f, h, (_, V, _, _) in zip(outputs, hidden, members, strict=True):
        delta = ((f - wanted) - pull * (f - outputs.mean(axis=0))) * weights[:, None] / len(x)
        inner = delta @ V.T * (1 - h**2)
        gradients += [x.T @ inner, h.T @ delta, inner.sum(axis=0), delta.sum(axis=0)]
    return np.mean([weights * cost_and_gradient(cost, u, y)[0] for u in logits]), gradients


def train(
    rule, n, parameters, learning_rate, solver="sgd", momentum=0, weight_decay=0, after=None, **plan
):
    """Apply rule(rows, parameters, draws) to each batch.

    Returns the losses, the parameters, and how near any discrete choice came to flipping.
    """
    parameters = [np.array(p, float) for p in parameters]
    first, second = ([np.zeros_like(p) for p in parameters] for _ in range(2))
    losses, closest_call = np.zeros(plan["epochs"]), np.inf
    for epoch, rows, draws in batches(n, **plan):
        loss, gradients = rule(rows, parameters, draws)
        losses[epoch] += loss * len(rows) / n
        closest_call, t = min(closest_call, draws.closest_call), draws.step + 1
        for p, g, m, v in zip(parameters, gradients, first, second, strict=True):
            decay = weight_decay * p * (p.ndim == 2)
            g = g if solver == "adam" else g + decay
            if solver == "adam":  # the form at the end of Kingma and Ba's section 2, as AdamW
                p -= learning_rate * decay
                m[...], v[...] = momentum * m + (1 - momentum) * g, 0.999 * v + 0.001 * g**2
                p -= (
                    learning_rate
                    * np.sqrt(1 - 0.999**t)
                    / (1 - momentum**t)
                    * m
                    / (np.sqrt(v) + 1e-8)
                )
            else:
                m[...] = momentum * m + g
                p -= learning_rate * m
        if after:
            after(parameters)
    return losses, parameters, closest_call
