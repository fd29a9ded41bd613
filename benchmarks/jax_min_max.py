"""A network for each pair of classes, all under one `vmap`."""

from itertools import combinations

import jax
import numpy as np
from jax import nn

from fastnn._cli.bench.peers import jax_mlp

from . import jax_fits


def initial_networks(count: int, n_features: int, width: int) -> tuple[np.ndarray, ...]:
    """Return the hidden weights and biases, then the output's, each stacked over the networks."""
    rng, arrays = np.random.default_rng(0), []
    for n_in, n_out in (n_features, width), (width, 1):
        arrays += [rng.normal(0, (2 / n_in) ** 0.5, (count, n_in, n_out)), np.zeros((count, n_out))]
    return tuple(array.astype(np.float32) for array in arrays)


def pair_tasks(labels: np.ndarray, n_classes: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each network's row numbers, and its column of targets for all the rows."""
    is_class = [(labels[:, None] == i).astype(np.float32) for i in range(n_classes)]
    return [
        (np.flatnonzero((labels == i) | (labels == j)), is_class[i])
        for i, j in combinations(range(n_classes), 2)
    ]


def _rule(networks, chains, _, x, y):
    def gradient(network, x, y):
        h, logits = jax_mlp.forward(network, x)
        return jax_mlp.backward(network, x, h, (nn.sigmoid(logits) - y) / len(x))

    return jax.vmap(gradient, (0, 1, 1))(networks, x, y), chains


def fit(X, y, width, epochs, rate, batch_size):
    """Return the function that classifies new rows.

    All the networks share one shuffle by NumPy, since the sorting in `jax_modules` is slow on a
    CPU. One with fewer rows than the most repeats some.
    """
    classes, labels = np.unique(y, return_inverse=True)
    mean, deviation, tasks = X.mean(axis=0), X.std(axis=0), pair_tasks(labels, len(classes))
    count = max(len(rows) for rows, _ in tasks)
    places = np.stack([np.resize(rows, count) for rows, _ in tasks], axis=1)
    targets = np.stack([own[rows] for rows, (_, own) in zip(places.T, tasks, strict=True)], axis=1)
    tables = np.float32((X - mean) / deviation)[places], targets
    first = initial_networks(len(tasks), X.shape[1], width)
    networks = jax_fits.train(_rule, first, tables, epochs, rate, True, size=batch_size)

    def predict(X):
        logits = jax.vmap(jax_mlp.forward, (0, None))(networks, (X - mean) / deviation)[1]
        table = np.full((len(classes), len(classes), len(X)), np.inf)
        i, j = np.triu_indices(len(classes), 1)
        table[i, j], table[j, i] = logits[..., 0], -logits[..., 0]
        return classes[table.min(axis=1).argmax(axis=0)]

    return predict
