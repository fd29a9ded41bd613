"""Losses over all the pairs of some embeddings, a pair at a time."""

from itertools import combinations

import numpy as np


def _balanced(classes, weights, cost):
    """The mean over like pairs and that over unlike ones, each by half."""
    pairs = [*combinations(range(len(classes)), 2)]
    total = 0.0
    for is_like in True, False:
        if own := [(i, j) for i, j in pairs if (classes[i] == classes[j]) == is_like]:
            shares = [weights[i] * weights[j] for i, j in own]
            total += np.average([cost(i, j, is_like) for i, j in own], weights=shares) / 2
    return total


def contrastive(F, classes, weights, margin):
    def cost(i, j, is_like):
        d = np.linalg.norm(F[i] - F[j])
        return (d if is_like else max(margin - d, 0)) ** 2 / 2

    return _balanced(classes, weights, cost)


def of_segments(F, classes, scales):
    """F is (segments, frames, units)."""
    statistics = [(own.mean(axis=0), np.cov(own.T)) for own in F]

    def cost(i, j, is_like):
        D = np.array(
            [np.square(a - b).sum() for a, b in zip(statistics[i], statistics[j], strict=True)]
        )
        return D.sum() if is_like else np.exp(-D / scales).sum()

    return _balanced(classes, np.ones(len(F)), cost)
