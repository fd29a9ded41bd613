"""An RBM on categories in JAX. Its weights are (hidden, states, sites), so that sites vectorise."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import sigmoid, softmax

from fastnn._cli.bench.peers.jax_blocks import (
    GENERATOR,
    Layer,
    compiled,
    product,
    sample,
    shuffled_batches,
)


def gibbs(layer: Layer, codes: Array, n_steps: int, bf16: bool, ynnpack: bool) -> np.ndarray:
    key = jax.random.key(0, impl=GENERATOR)
    return np.asarray(compiled(_sweeps, ynnpack)(n_steps, bf16, layer, codes, key))


def pcd(
    X: Array, layer: Layer, chains: Array, k: int, bf16: bool, ynnpack: bool, **settings: Any
) -> Layer:
    rate = settings.pop("learning_rate")
    batches, keys = shuffled_batches(len(X), **settings)
    trained = compiled(_train, ynnpack)(k, bf16, X, layer, chains, batches, keys, rate)
    return jax.device_get(trained)[0]


def _one_hot(codes: Array, n_states: int, dtype: Any) -> Array:
    return (codes[:, None] == jnp.arange(n_states)[:, None]).reshape(len(codes), -1).astype(dtype)


def _sweeps(n_steps: int, bf16: bool, layer: Layer, codes: Array, key: Array) -> Array:
    (W, b_hidden, b_visible), dot = layer, partial(product, bf16=bf16)
    down = W.reshape(len(W), -1).astype(jnp.bfloat16 if bf16 else W.dtype)
    up, n_states = down.T, len(b_visible)

    def sweep(codes: Array, keys: Array) -> tuple[Array, None]:
        h = sample(keys[0], sigmoid(dot(_one_hot(codes, n_states, up.dtype), up) + b_hidden))
        logits = dot(h, down).reshape(-1, *b_visible.shape) + b_visible
        masses = jnp.exp(logits - logits.max(axis=1, keepdims=True))
        # One uniform number for a site, against sums that are unrolled: XLA's cumsum is slow.
        reached = [masses[:, 0]]
        for state in range(1, n_states):
            reached.append(reached[-1] + masses[:, state])
        threshold = jax.random.uniform(keys[1], codes.shape) * reached.pop()
        return sum(((own <= threshold).astype(codes.dtype) for own in reached), 0 * codes), None

    return lax.scan(sweep, codes, jax.random.split(key, (n_steps, 2)))[0]


def _train(
    k: int,
    bf16: bool,
    X: Array,
    layer: Layer,
    chains: Array,
    batches: Array,
    keys: Array,
    rate: Any,
) -> tuple[Layer, Array]:
    dot = partial(product, bf16=bf16)

    def update(state: tuple[Layer, Array], batch: tuple[Array, Array]) -> tuple[Any, Array]:
        (layer, chains), (rows, key) = state, batch
        (W, b_hidden, b_visible), (hidden_key, chain_key) = layer, jax.random.split(key)
        flat, chains = W.reshape(len(W), -1), _sweeps(k, bf16, layer, chains, chain_key)
        v0, v1 = (_one_hot(own, len(b_visible), W.dtype) for own in (X[rows], chains))
        p0, p1 = (sigmoid(dot(v, flat.T) + b_hidden) for v in (v0, v1))
        logits = dot(sample(hidden_key, p0), flat).reshape(-1, *b_visible.shape) + b_visible
        direction = (
            (dot(p0.T, v0) / len(v0) - dot(p1.T, v1) / len(v1)).reshape(W.shape),
            p0.mean(0) - p1.mean(0),
            (v0.mean(0) - v1.mean(0)).reshape(b_visible.shape),
        )
        layer = jax.tree.map(lambda value, d: value + rate * d, layer, direction)
        return (layer, chains), jnp.square(v0 - softmax(logits, axis=1).reshape(v0.shape)).sum()

    (layer, _), losses = lax.scan(partial(lax.scan, update), (layer, chains), (batches, keys))
    return layer, losses
