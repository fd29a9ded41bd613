"""A ReLU classifier trained by Adam in JAX, all epochs in one compiled call."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fastnn._cli.bench.peers.jax_blocks import compiler_options

Network = tuple[Array, ...]  # each layer's weights, then its biases
Adam = tuple[Network, Network, Network, Array]  # network, both moments, both betas to the step
Product = Callable[[Array, Array], Array]

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8


def fit(
    X: np.ndarray | Array,
    y: np.ndarray,
    *,
    hidden: Sequence[int],
    learning_rate: float,
    batch_size: int,
    seed: int,
    epochs: int,
    tiny: bool = True,
) -> tuple[np.ndarray, Network]:
    """Return each epoch's mean cross-entropy, and the network."""
    rng = np.random.default_rng(seed)
    targets = np.eye(y.max() + 1, dtype=np.float32)[y]
    network = new_network(rng, (X.shape[1], *hidden, targets.shape[1]))
    # Shuffling inside the loop, which JAX does by sorting, would take longer than tiny steps.
    orders = rng.permuted(np.tile(np.arange(len(X)), (epochs, 1)), axis=1)
    batches = orders.astype(np.int32).reshape(epochs, -1, batch_size)
    return jax.device_get(_COMPILED[tiny](network, X, targets, batches, learning_rate))


def new_network(rng: np.random.Generator, widths: Sequence[int]) -> tuple[np.ndarray, ...]:
    network: list[np.ndarray] = []
    for n_in, n_out in pairwise(widths):
        weights = rng.standard_normal((n_in, n_out), np.float32) * np.float32(np.sqrt(2 / n_in))
        network += weights, np.zeros(n_out, np.float32)
    return tuple(network)


def forward(network: Network, x: Array, dot: Product = jnp.matmul) -> tuple[list[Array], Array]:
    """Return each hidden layer's units, and the logits."""
    hidden = []
    for W, b in zip(network[:-2:2], network[1:-2:2], strict=True):
        x = jnp.maximum(dot(x, W) + b, 0)
        hidden.append(x)
    return hidden, dot(x, network[-2]) + network[-1]


def backward(
    network: Network, x: Array, hidden: list[Array], error: Array, dot: Product = jnp.matmul
) -> Network:
    """Return the gradient, given that of the logits."""
    gradient: Network = ()
    for h, W in zip(hidden[::-1], network[-2:0:-2], strict=True):
        gradient = dot(h.T, error), error.sum(0), *gradient
        error = jnp.where(h > 0, dot(error, W.T), 0)
    return dot(x.T, error), error.sum(0), *gradient


def _gradient(network: Network, x: Array, target: Array) -> tuple[Network, Array]:
    h, logits = forward(network, x)
    log_p = jax.nn.log_softmax(logits)
    return backward(network, x, h, (jnp.exp(log_p) - target) / len(x)), -(target * log_p).sum()


def start_adam(network: Network) -> Adam:
    zeros = jax.tree.map(jnp.zeros_like, network)
    return network, zeros, zeros, jnp.ones(2)


def adam(state: Adam, gradient: Network, learning_rate: Array) -> Adam:
    network, mean, square, powers = state
    powers *= jnp.array([BETA_1, BETA_2])
    rate = learning_rate * jnp.sqrt(1 - powers[1]) / (1 - powers[0])
    mean = jax.tree.map(lambda m, g: BETA_1 * m + (1 - BETA_1) * g, mean, gradient)
    square = jax.tree.map(lambda v, g: BETA_2 * v + (1 - BETA_2) * g * g, square, gradient)
    network = jax.tree.map(
        lambda w, m, v: w - rate * m / (jnp.sqrt(v) + EPSILON), network, mean, square
    )
    return network, mean, square, powers


def _train(
    tiny: bool, network: Network, X: Array, targets: Array, batches: Array, learning_rate: Array
) -> tuple[Array, Network]:
    def update(state: Adam, batch: tuple[Array, Array]) -> tuple[Adam, Array]:
        gradient, loss = _gradient(state[0], *batch)
        return adam(state, gradient, learning_rate), loss

    def epoch(state: Adam, rows: Array) -> tuple[Adam, Array]:
        if tiny:  # the whole shuffled epoch stays in the cache
            state, losses = lax.scan(update, state, (X[rows], targets[rows]))
        else:
            state, losses = lax.scan(lambda s, own: update(s, (X[own], targets[own])), state, rows)
        return state, losses.sum() / len(X)

    state, losses = lax.scan(epoch, start_adam(network), batches)
    return losses, state[0]


_COMPILED = {
    tiny: jax.jit(partial(_train, tiny), compiler_options=compiler_options(ynnpack=not tiny))
    for tiny in (True, False)
}
