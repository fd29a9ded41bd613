"""A one-hidden-layer ReLU classifier trained by Adam in JAX, all epochs in one compiled call."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Network = tuple[Array, Array, Array, Array]  # hidden weights and biases, then the output's
Adam = tuple[Network, Network, Network, Array]  # network, both moments, both betas to the step
Product = Callable[[Array, Array], Array]

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8
COMPILER_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # Calls into YNNPACK cost more than these tiny products, and keep the loop from being
    # compiled as one function.
    "xla_cpu_experimental_ynn_fusion_type": "",
}


def fit(
    X: np.ndarray,
    y: np.ndarray,
    *,
    n_hidden: int,
    learning_rate: float,
    batch_size: int,
    seed: int,
    epochs: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Z-score X and train; return each epoch's mean cross-entropy and the predictions for X."""
    rng = np.random.default_rng(seed)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    targets = np.eye(y.max() + 1, dtype=np.float32)[y]
    network = (*_new_layer(rng, X.shape[1], n_hidden), *_new_layer(rng, n_hidden, targets.shape[1]))
    # Shuffling inside the loop, which JAX does by sorting, would take longer than the training.
    orders = rng.permuted(np.tile(np.arange(len(X)), (epochs, 1)), axis=1)
    batches = orders.astype(np.int32).reshape(epochs, -1, batch_size)
    losses, predictions = _train(network, X, targets, batches, learning_rate)
    return np.asarray(losses), np.asarray(predictions)


def _new_layer(rng: np.random.Generator, n_in: int, n_out: int) -> tuple[np.ndarray, np.ndarray]:
    weights = rng.normal(scale=np.sqrt(2 / n_in), size=(n_in, n_out))
    return weights.astype(np.float32), np.zeros(n_out, np.float32)


def forward(network: Network, x: Array, dot: Product = jnp.matmul) -> tuple[Array, Array]:
    """Return the hidden units and the logits."""
    W_hidden, b_hidden, W_output, b_output = network
    h = jnp.maximum(dot(x, W_hidden) + b_hidden, 0)
    return h, dot(h, W_output) + b_output


def backward(
    network: Network, x: Array, h: Array, output_error: Array, dot: Product = jnp.matmul
) -> Network:
    """Return the gradient, given that of the logits."""
    hidden_error = jnp.where(h > 0, dot(output_error, network[2].T), 0)
    return dot(x.T, hidden_error), hidden_error.sum(0), dot(h.T, output_error), output_error.sum(0)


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


@partial(jax.jit, compiler_options=COMPILER_OPTIONS)
def _train(
    network: Network, X: Array, targets: Array, batches: Array, learning_rate: Array
) -> tuple[Array, Array]:
    def update(state: Adam, batch: tuple[Array, Array]) -> tuple[Adam, Array]:
        gradient, loss = _gradient(state[0], *batch)
        return adam(state, gradient, learning_rate), loss

    def epoch(state: Adam, rows: Array) -> tuple[Adam, Array]:
        state, losses = lax.scan(update, state, (X[rows], targets[rows]))
        return state, losses.sum() / len(X)

    state, losses = lax.scan(epoch, start_adam(network), batches)
    return losses, forward(state[0], X)[1].argmax(axis=1)
