"""Levenberg-Marquardt with the whole Jacobian, which comes from complex-step derivatives.

A vector of weights has each layer's matrix, row by row, and then its biases.
"""

from itertools import pairwise

import numpy as np
from scipy.special import expit, softmax

from .rules import cost_and_gradient

ANALYTIC = {
    "sigmoid": lambda u: 1 / (1 + np.exp(-u)),
    "tanh": np.tanh,
    "relu": lambda u: u * (u.real > 0),
}


def outputs(vector, X, widths, activation):
    for number, (inputs, units) in enumerate(pairwise(widths)):
        W, b, vector = np.split(vector, [inputs * units, (inputs + 1) * units])
        X = (ANALYTIC[activation](X) if number else X) @ W.reshape(inputs, units) + b
    return X


def loss(vector, X, y, weights, widths, activation, cost):
    return np.mean(weights * cost_and_gradient(cost, outputs(vector, X, widths, activation), y)[0])


def normal_equations(vector, X, y, weights, widths, activation, cost):
    """The mean loss's gradient, and its generalised Gauss-Newton matrix."""
    u = outputs(vector, X, widths, activation)
    nudged = [outputs(vector + 1e-30j * e, X, widths, activation) for e in np.eye(len(vector))]
    jacobians = np.stack(nudged, axis=2).imag / 1e-30
    hessians = {
        "squared_error": [np.eye(len(row)) for row in u],
        "cross_entropy": [np.diag(p * (1 - p)) for p in expit(u)],
        "softmax": [np.diag(p) - np.outer(p, p) for p in softmax(u, axis=1)],
    }[cost]
    errors = cost_and_gradient(cost, u, y)[1]
    gradient = sum(w * J.T @ e for w, J, e in zip(weights, jacobians, errors, strict=True))
    matrix = sum(w * J.T @ H @ J for w, J, H in zip(weights, jacobians, hessians, strict=True))
    return gradient / len(X), matrix / len(X)


def train(vector, weight_decay, iterations, **problem):
    """With Nielsen's control of the damping. Returns the weights, losses and refused steps."""
    layers = pairwise(problem["widths"])
    decay = np.concatenate([[weight_decay] * (a * b) + [0] * b for a, b in layers])

    def objective(v):
        return loss(v, **problem) + decay @ v**2 / 2

    losses, damping, refused = [], None, 0
    for _ in range(iterations):
        g, H = normal_equations(vector, **problem)
        g, H, growth = g + decay * vector, H + np.diag(decay), 2
        damping = damping or 0.1 * H.max()
        while True:
            step = np.linalg.solve(H + damping * np.eye(len(g)), -g)
            ratio = (objective(vector + step) - objective(vector)) / (step @ (g + H @ step / 2))
            if ratio > 0:
                break
            damping, growth, refused = damping * growth, 2 * growth, refused + 1
        vector, damping = vector + step, damping * max(1 / 3, 1 - (2 * ratio - 1) ** 3)
        losses.append(loss(vector, **problem))
    return vector, np.array(losses), refused
