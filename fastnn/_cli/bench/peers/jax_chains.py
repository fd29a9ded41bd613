"""Gibbs chains in JAX, alone and within persistent contrastive divergence."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import sigmoid

from fastnn._cli.bench.peers.jax_blocks import (
    GENERATOR,
    Layer,
    compiled,
    product,
    sample,
    shuffled_batches,
)


def gibbs(layer: Layer, v: Array, n_steps: int, bf16: bool, ynnpack: bool) -> np.ndarray:
    key = jax.random.key(0, impl=GENERATOR)
    return np.asarray(compiled(_sweeps, ynnpack)(n_steps, bf16, layer, v, key))


def pcd(
    X: Array, layer: Layer, chains: Array, k: int, bf16: bool, ynnpack: bool, **settings: Any
) -> tuple[np.ndarray, Layer]:
    """Each epoch's mean squared reconstruction error, and the trained layer."""
    rate = settings.pop("learning_rate")
    batches, keys = shuffled_batches(len(X), **settings)
    return jax.device_get(compiled(_train, ynnpack)(k, bf16, X, layer, chains, batches, keys, rate))


def _sweeps(n_steps: int, bf16: bool, layer: Layer, v: Array, key: Array) -> Array:
    W, b_hidden, b_visible = layer
    dot, down = partial(product, bf16=bf16), W.astype(jnp.bfloat16 if bf16 else W.dtype)
    up = down.T  # once, outside the loop

    def sweep(v: Array, keys: Array) -> tuple[Array, None]:
        h = sample(keys[0], sigmoid(dot(v, up) + b_hidden)).astype(v.dtype)
        return sample(keys[1], sigmoid(dot(h, down) + b_visible)).astype(v.dtype), None

    return lax.scan(sweep, v.astype(down.dtype), jax.random.split(key, (n_steps, 2)))[0].astype(
        W.dtype
    )


def _train(
    k: int,
    bf16: bool,
    X: Array,
    layer: Layer,
    chains: Array,
    batches: Array,
    keys: Array,
    rate: Any,
) -> tuple[Array, Layer]:
    dot = partial(product, bf16=bf16)

    def update(state: tuple[Layer, Array], batch: tuple[Array, Array]) -> tuple[Any, Array]:
        (layer, v1), (rows, key) = state, batch
        (W, b_hidden, b_visible), v0 = layer, X[rows]
        hidden_key, chain_key = jax.random.split(key)
        p0 = sigmoid(dot(v0, W.T) + b_hidden)
        reconstruction = sigmoid(dot(sample(hidden_key, p0), W) + b_visible)
        v1 = _sweeps(k, bf16, layer, v1, chain_key)
        p1 = sigmoid(dot(v1, W.T) + b_hidden)
        direction = (
            dot(p0.T, v0) / len(v0) - dot(p1.T, v1) / len(v1),
            p0.mean(0) - p1.mean(0),
            v0.mean(0) - v1.mean(0),
        )
        layer = jax.tree.map(lambda value, d: value + rate * d, layer, direction)
        return (layer, v1), jnp.square(v0 - reconstruction).sum()

    (layer, _), losses = lax.scan(partial(lax.scan, update), (layer, chains), (batches, keys))
    return losses.sum(axis=1) / len(X), layer
