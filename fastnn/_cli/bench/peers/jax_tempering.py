"""Annealing and parallel tempering in JAX, along fastnn's path from a mixture.

A mixture is its components' log-odds, and for each the log of its share of the all-zero row.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import logsumexp, sigmoid, softplus

from fastnn._cli.bench.peers.jax_blocks import (
    GENERATOR,
    Layer,
    compiled,
    product,
    sample,
    shuffled_batches,
)

Mixture = tuple[Array, Array]


def anneal(
    layer: Layer, mixture: Mixture, v: Array, n_steps: int, bf16: bool, ynnpack: bool
) -> float:
    """log Z, from states of the mixture."""
    key = jax.random.key(0, impl=GENERATOR)
    gains = np.asarray(compiled(_anneal, ynnpack)(n_steps, bf16, layer, mixture, v, key), float)
    idle = len(layer[0]) * np.log(2) - np.log(len(mixture[1]))
    return float(np.logaddexp.reduce(gains) - np.log(len(gains)) + idle)


def temper(
    X: Array,
    layer: Layer,
    mixture: Mixture,
    ladders: Array,
    bf16: bool,
    ynnpack: bool,
    **settings: Any,
) -> Layer:
    """`ladders` is (chains, rungs, visible). A step has two rounds of swaps and one sweep."""
    rate = settings.pop("learning_rate")
    batches, keys = shuffled_batches(len(X), **settings)
    arguments = X, layer, mixture, ladders.reshape(-1, X.shape[1]), batches, keys, rate
    return jax.device_get(compiled(_train, ynnpack)(ladders.shape[1], bf16, *arguments))[0]


def _look(layer: Layer, mixture: Mixture, v: Array, bf16: bool) -> tuple[Array, Array]:
    (W, b_hidden, b_visible), (log_odds, constants) = layer, mixture
    return product(v, W.T, bf16) + b_hidden, v @ (log_odds - b_visible).T + constants


def _log_weights(inputs: Array, logits: Array, beta: Array) -> Array:
    return softplus(beta * inputs).sum(axis=1) + logsumexp((1 - beta) * logits, axis=1)


def _sweep(
    layer: Layer,
    mixture: Mixture,
    inputs: Array,
    logits: Array,
    beta: Array,
    key: Array,
    bf16: bool,
) -> Array:
    keys = jax.random.split(key, 3)
    own = product(sample(keys[0], sigmoid(beta * inputs)), layer[0], bf16) + layer[2]
    base = mixture[0][jax.random.categorical(keys[1], logits)]
    return sample(keys[2], sigmoid(base + beta * (own - base)))


def _anneal(
    n_steps: int, bf16: bool, layer: Layer, mixture: Mixture, v: Array, key: Array
) -> Array:
    def step(state: tuple[Array, Array], own: tuple[Array, ...]) -> tuple[Any, None]:
        (v, gains), (before, after, key) = state, own
        inputs, logits = _look(layer, mixture, v, bf16)
        gains += _log_weights(inputs, logits, after) - _log_weights(inputs, logits, before)
        return (_sweep(layer, mixture, inputs, (1 - after) * logits, after, key, bf16), gains), None

    betas, keys = jnp.linspace(0, 1, n_steps + 1), jax.random.split(key, n_steps)
    return lax.scan(step, (v, jnp.zeros(len(v))), (betas[:-1], betas[1:], keys))[0][1]


def swap_rungs(
    inputs: Array, logits: Array, beta: Any, n_rungs: int, keys: Array
) -> tuple[Array, Array]:
    """Offer swaps to the odd pairs of each ladder's rungs, and then to the even ones."""
    rows = np.arange(len(inputs))
    rungs = rows % n_rungs
    for parity in range(min(n_rungs - 2, 1), -1, -1):
        offsets = np.where(rungs % 2 == parity, 1, -1)
        others = rows + offsets * np.isin(rungs + offsets, range(n_rungs))
        gains = _log_weights(inputs, logits, beta[others]) - _log_weights(inputs, logits, beta)
        swaps = sample(keys[parity], jnp.exp(jnp.minimum(gains + gains[others], 0)))
        sources = jnp.where(swaps[np.minimum(rows, others)] > 0, others, rows)
        inputs, logits = inputs[sources], logits[sources]
    return inputs, logits


def _train(
    n_rungs: int, bf16: bool, X: Array, layer: Layer, mixture: Mixture, v: Array, *plan: Any
) -> Any:
    (batches, keys, rate), dot, rows = plan, partial(product, bf16=bf16), np.arange(len(v))
    rungs = rows % n_rungs
    beta = jnp.asarray(1 - rungs / (n_rungs - 1), X.dtype)[:, None]

    def advance(layer: Layer, v: Array, keys: Array) -> Array:
        inputs, logits = _look(layer, mixture, v, bf16)
        inputs, logits = swap_rungs(inputs, logits, beta, n_rungs, keys)
        return _sweep(layer, mixture, inputs, (1 - beta) * logits, beta, keys[2], bf16)

    def update(state: tuple[Layer, Array], batch: tuple[Array, Array]) -> tuple[Any, Array]:
        (layer, v), keys = state, jax.random.split(batch[1], 4)
        (W, b_hidden, b_visible), v0, v = layer, X[batch[0]], advance(layer, v, keys)
        v1 = v[::n_rungs]
        p0, p1 = (sigmoid(dot(own, W.T) + b_hidden) for own in (v0, v1))
        reconstruction = sigmoid(dot(sample(keys[3], p0), W) + b_visible)
        direction = (
            dot(p0.T, v0) / len(v0) - dot(p1.T, v1) / len(v1),
            p0.mean(0) - p1.mean(0),
            v0.mean(0) - v1.mean(0),
        )
        layer = jax.tree.map(lambda value, d: value + rate * d, layer, direction)
        return (layer, v), jnp.square(v0 - reconstruction).sum()

    (layer, _), losses = lax.scan(partial(lax.scan, update), (layer, v), (batches, keys))
    return layer, losses
