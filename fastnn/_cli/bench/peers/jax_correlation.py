"""Negative correlation learning of one-output ReLU networks in JAX, all epochs in one call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fastnn._cli.bench.peers.jax_blocks import compiler_options
from fastnn._cli.bench.peers.jax_mlp import Adam, Network, adam, backward, forward, start_adam

Gradient = Callable[[Network, Array, Array, Array], tuple[Network, Array]]


def _errors(outputs: Array, y: Array, penalty: Array, axis: int) -> Array:
    pull = penalty * (1 - 1 / outputs.shape[axis])
    return (outputs - y - pull * (outputs - outputs.mean(axis, keepdims=True))) / len(y)


def by_vmap(networks: Network, x: Array, y: Array, penalty: Array) -> tuple[Network, Array]:
    """Return the gradient and the (members, batch) outputs, with a leading axis of members."""
    h, outputs = jax.vmap(forward, (0, None))(networks, x)
    errors = _errors(outputs, y, penalty, axis=0)
    return jax.vmap(backward, (0, None, 0, 0))(networks, x, h, errors), outputs[..., 0]


def as_one_layer(networks: Network, x: Array, y: Array, penalty: Array) -> tuple[Network, Array]:
    """The same, with all the hidden layers side by side in one matrix."""
    # The last two are (hidden, members) and (members,).
    W_hidden, b_hidden, W_output, b_output = networks
    h = jnp.maximum(x @ W_hidden + b_hidden, 0).reshape(len(x), *W_output.shape)
    outputs = (h * W_output).sum(axis=1) + b_output
    errors = _errors(outputs, y, penalty, axis=1)
    hidden_errors = jnp.where(h > 0, errors[:, None] * W_output, 0).reshape(len(x), -1)
    gradient = (
        x.T @ hidden_errors,
        hidden_errors.sum(0),
        (h * errors[:, None]).sum(0),
        errors.sum(0),
    )
    return gradient, outputs.T


def fit(
    X: np.ndarray,
    y: np.ndarray,
    gradient: Gradient,
    *,
    n_estimators: int,
    n_hidden: int,
    penalty: float,
    learning_rate: float,
    batch_size: int,
    epochs: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Z-score the data and train; return each epoch's mean loss and the predictions for X."""
    rng, n = np.random.default_rng(0), n_estimators
    X, targets = (X - X.mean(axis=0)) / X.std(axis=0), ((y - y.mean()) / y.std())[:, None]
    bound = np.sqrt(6 / (X.shape[1] + n_hidden))
    shapes: tuple[Any, ...] = (X.shape[1], n * n_hidden), n * n_hidden, (n_hidden, n), n
    if gradient is by_vmap:
        shapes = (n, X.shape[1], n_hidden), (n, n_hidden), (n, n_hidden, 1), (n, 1)
    networks = rng.uniform(-bound, bound, shapes[0]), *map(np.zeros, shapes[1:])
    orders = rng.permuted(np.tile(np.arange(len(X), dtype=np.int32), (epochs, 1)), axis=1)
    rates = learning_rate * np.linspace(1, 0, orders.size // batch_size, endpoint=False)
    batches = orders.reshape(epochs, -1, batch_size), rates.reshape(epochs, -1)
    losses, outputs = _train(gradient, networks, X, targets, batches, penalty)
    return np.asarray(losses), y.mean() + y.std() * np.asarray(outputs)


@partial(jax.jit, static_argnames="gradient", compiler_options=compiler_options(ynnpack=False))
def _train(
    gradient: Gradient,
    networks: Network,
    X: Array,
    targets: Array,
    batches: tuple[Array, Array],
    penalty: Array,
) -> tuple[Array, Array]:
    def update(state: Adam, batch: tuple[Array, Array, Array]) -> tuple[Adam, Array]:
        x, y, rate = batch
        slopes, outputs = gradient(state[0], x, y, penalty)
        return adam(state, slopes, rate), jnp.square(outputs - y.T).mean() / 2

    def epoch(state: Adam, plan: tuple[Array, Array]) -> tuple[Adam, Array]:
        rows, rates = plan
        state, losses = lax.scan(update, state, (X[rows], targets[rows], rates))
        return state, losses.mean()

    state, losses = lax.scan(epoch, start_adam(networks), batches)
    return losses, gradient(state[0], X, targets, penalty)[1].mean(axis=0)
