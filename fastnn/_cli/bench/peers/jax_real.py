"""Steps of a Gaussian RBM and of a contractive auto-encoder, for `jax_blocks.train_in_place`."""

from __future__ import annotations

from functools import cache, partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import sigmoid

from fastnn._cli.bench.peers.jax_blocks import Layer, Step, sample


@cache
def gaussian_cd_step(learns_variance: bool) -> Step:
    """The layer's fourth array is log σ²."""
    return partial(_gaussian_cd_step, learns_variance)


def _gaussian_cd_step(
    learns_variance: bool, layer: Layer, v0: Array, key: Array
) -> tuple[Layer, Array]:
    W, b_hidden, b_visible, log_variance = layer
    (hidden_key, visible_key), precision = jax.random.split(key), jnp.exp(-log_variance)
    s0 = v0 * precision
    p0 = sigmoid(s0 @ W.T + b_hidden)
    means = sample(hidden_key, p0) @ W + b_visible
    v1 = means + jnp.exp(log_variance / 2) * jax.random.normal(visible_key, means.shape)
    s1 = v1 * precision
    p1 = sigmoid(s1 @ W.T + b_hidden)
    pull = p0.T @ s0 - p1.T @ s1
    spread = (s0 * (v0 / 2 - b_visible) - s1 * (v1 / 2 - b_visible)).sum(0) - (W * pull).sum(0)
    direction = pull, (p0 - p1).sum(0), (s0 - s1).sum(0), spread if learns_variance else 0
    return direction, jnp.square(v0 - means).sum()


@cache
def contractive_step(alpha: float) -> Step:
    return partial(_contractive_step, alpha)


def _contractive_step(alpha: float, layer: Layer, x: Array, _: Array) -> tuple[Layer, Array]:
    W, b_hidden, b_output = layer
    h = sigmoid(x @ W.T + b_hidden)
    error, slope = x - (h @ W + b_output), h * (1 - h)
    squares = 2 * alpha * slope * slope
    hidden_error = (error @ W.T) * slope - squares * (1 - 2 * h) * jnp.square(W).sum(1)
    pull = h.T @ error + hidden_error.T @ x - squares.sum(0)[:, None] * W
    return (pull, hidden_error.sum(0), error.sum(0)), jnp.square(error).sum() / 2
