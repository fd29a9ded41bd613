"""A mixture of experts' densities (Chen, 28.12), one row and one expert at a time."""

from itertools import product

import numpy as np
from scipy.special import expit, softmax
from scipy.stats import norm


def affine(W, x):
    return W[:, :-1] @ x + W[:, -1]


def choice(logits):
    """One logit is a Bernoulli's."""
    return np.r_[expit(-logits), expit(logits)] if len(logits) == 1 else softmax(logits)


def gate_weights(levels, branching, x):
    weights = []
    for path in product(*map(range, branching)):
        weight, node = 1.0, 0
        for level, count, child in zip(levels, branching, path, strict=True):
            weight *= choice(affine(level[node], x))[child]
            node = node * count + child
        weights.append(weight)
    return np.array(weights)


def expert_outputs(layers, x):
    """Hidden units are tanh."""
    outputs = []
    for weights in zip(*layers, strict=True):
        hidden = x
        for W in weights[:-1]:
            hidden = np.tanh(affine(W, hidden))
        outputs.append(affine(weights[-1], hidden))
    return np.array(outputs)


def gaussian_joint(gates, means, variances, y):
    return gates * norm.pdf(y, means, np.sqrt(variances)).prod(axis=1)


def categorical_joint(gates, logits, label):
    return gates * [choice(own)[label] for own in logits]


def gaussian_moments(gates, means, variances):
    mean = gates @ means
    return mean, np.sqrt(gates @ (variances + means**2) - mean**2)


def bic(densities, n_parameters):
    return n_parameters * np.log(len(densities)) - 2 * np.log(densities).sum()
