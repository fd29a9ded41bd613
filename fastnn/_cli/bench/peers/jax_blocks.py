"""CD-1 and the denoising auto-encoder in JAX.

``cd_k`` and ``masked_backprop`` have the signatures of ``fastnn.kernels``. ``train_on_device`` runs
the same steps on a GPU.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import sigmoid

from fastnn._cli.bench.peers import UNROLLED_STEPS

Layer = tuple[Array, ...]  # weights (hidden, visible), hidden biases, visible biases
Step = Callable[..., tuple[Layer, Array]]  # returns the direction to move in and the summed loss

GENERATOR = "philox2x32"  # the fastest of JAX's six on a CPU


def compiler_options(ynnpack: bool) -> dict[str, Any]:
    """Calls into YNNPACK cost more than tiny products, and keep a loop from being one function."""
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    return options if ynnpack else options | {"xla_cpu_experimental_ynn_fusion_type": ""}


@cache
def compiled(function: Any, ynnpack: bool) -> Any:
    """One whose first two arguments are fixed at compilation."""
    return jax.jit(function, static_argnums=(0, 1), compiler_options=compiler_options(ynnpack))


def cd_k(
    X: Array, *layer: np.ndarray, bf16: bool = False, k: int = 1, **settings: Any
) -> np.ndarray:
    """Train an RBM in place and return each epoch's mean squared reconstruction error."""
    return train_in_place(_cd_step(bf16, k), X, layer, **settings)


def masked_backprop(
    X: Array, *layer: np.ndarray, noise_level: float, **settings: Any
) -> np.ndarray:
    """Train a tied auto-encoder in place and return each epoch's mean cross-entropy."""
    return train_in_place(masked_backprop_step(noise_level), X, layer, **settings)


def product(left: Array, right: Array, bf16: bool) -> Array:
    """Beside binary states, bfloat16's 8 bits err about as much as fastnn's fixed point."""
    if not bf16:
        return left @ right
    factors = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16)
    return jnp.matmul(*factors, preferred_element_type=jnp.float32)


def cd_step(
    layer: Layer, v0: Array, key: Array, bf16: bool = False, k: int = 1
) -> tuple[Layer, Array]:
    (W, b_hidden, b_visible), dot = layer, partial(product, bf16=bf16)
    hidden_key, visible_key = jax.random.split(key)
    p0 = sigmoid(dot(v0, W.T) + b_hidden)
    reconstruction = sigmoid(dot(sample(hidden_key, p0), W) + b_visible)
    v1 = sample(visible_key, reconstruction)
    for sweep in range(1, k):
        up, down = jax.random.split(jax.random.fold_in(key, sweep))
        v1 = sample(down, sigmoid(dot(sample(up, sigmoid(dot(v1, W.T) + b_hidden)), W) + b_visible))
    p1 = sigmoid(dot(v1, W.T) + b_hidden)
    direction = (dot(p0.T, v0) - dot(p1.T, v1), (p0 - p1).sum(0), (v0 - v1).sum(0))
    return direction, jnp.square(v0 - reconstruction).sum()


@cache
def _cd_step(bf16: bool, k: int) -> Step:
    """The same object each time, so that it is compiled once."""
    return partial(cd_step, bf16=bf16, k=k)


@cache  # so that jit sees one function, and compiles it once
def masked_backprop_step(noise_level: float) -> Step:
    return partial(_masked_backprop_step, noise_level)


def _masked_backprop_step(
    noise_level: float, layer: Layer, x: Array, key: Array
) -> tuple[Layer, Array]:
    W, b_hidden, b_output = layer
    masked = jnp.where(jax.random.uniform(key, x.shape) < noise_level, 0, x) if noise_level else x
    h = sigmoid(masked @ W.T + b_hidden)
    logits = h @ W + b_output
    output = sigmoid(logits)
    output_error = x - output
    hidden_error = (output_error @ W.T) * h * (1 - h)
    direction = (
        h.T @ output_error + hidden_error.T @ masked,
        hidden_error.sum(0),
        output_error.sum(0),
    )
    # The cross-entropy, in a form that needs one logarithm and no second exponential.
    return direction, ((1 - x) * logits - jnp.log(output)).sum()


def sample(key: Array, probability: Array) -> Array:
    return jax.random.bernoulli(key, probability).astype(probability.dtype)


def shuffled_batches(n_rows: int, batch_size: int, seed: int, epochs: int) -> tuple[Any, Array]:
    """The rows and the key of each step of each epoch."""
    rng = np.random.default_rng(seed)  # shuffles faster than JAX, which sorts random keys
    batches = np.stack([rng.permutation(n_rows).reshape(-1, batch_size) for _ in range(epochs)])
    return batches, jax.random.split(jax.random.key(seed, impl=GENERATOR), batches.shape[:2])


def train_in_place(
    step: Step,
    X: Array,
    layer: Sequence[np.ndarray],
    learning_rate: float,
    batch_size: int,
    seed: int,
    epochs: int,
    ynnpack: bool = True,
) -> np.ndarray:
    batches, keys = shuffled_batches(len(X), batch_size, seed, epochs)
    trained, losses = _train_on_cpu(ynnpack)(step, X, tuple(layer), batches, keys, learning_rate)
    for array, values in zip(layer, trained, strict=True):
        array[...] = values
    return np.asarray(losses)


@partial(jax.jit, static_argnames=("step", "batch_size", "epochs"))
def train_on_device(
    step: Step,
    X: Array,
    layer: Layer,
    learning_rate: float,
    batch_size: int,
    seed: int,
    epochs: int,
) -> tuple[Layer, Array]:
    """Return the trained layer and each epoch's mean loss. Even the shuffles stay on the device."""
    order_key, step_key = jax.random.split(jax.random.key(seed, impl=GENERATOR))
    orders = jnp.argsort(jax.random.bits(order_key, (epochs, len(X))), stable=False)
    batches = orders.reshape(epochs, -1, batch_size)
    keys = jax.random.split(step_key, batches.shape[:2])
    return _train(step, X, layer, batches, keys, learning_rate, UNROLLED_STEPS)


def _train(
    step: Step,
    X: Array,
    layer: Layer,
    batches: Array,  # (epochs, steps, batch) row numbers
    keys: Array,  # (epochs, steps)
    learning_rate: Any,
    unroll: int = 1,
) -> tuple[Layer, Array]:
    rate = learning_rate / batches.shape[-1]

    def update(layer: Layer, batch: tuple[Array, Array]) -> tuple[Layer, Array]:
        rows, key = batch
        direction, loss = step(layer, X[rows], key)
        return jax.tree.map(lambda value, d: value + rate * d, layer, direction), loss

    layer, losses = lax.scan(partial(lax.scan, update, unroll=unroll), layer, (batches, keys))
    return layer, losses.sum(axis=1) / len(X)


@cache
def _train_on_cpu(ynnpack: bool) -> Callable[..., tuple[Layer, Array]]:
    return jax.jit(_train, static_argnames="step", compiler_options=compiler_options(ynnpack))
