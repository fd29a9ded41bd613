"""One jitted function for each small call. The steps may overwrite the state they are given."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, nn, random

from fastnn._cli.bench.peers import jax_blocks
from fastnn._cli.bench.peers.jax_mlp import Adam, adam, backward, forward


@jax.jit
def free_energy(W: Array, c: Array, b: Array, v: Array) -> Array:
    return -v @ b - nn.softplus(v @ W.T + c).sum(axis=1)


def _sample(key: Array, logits: Array) -> Array:
    return random.bernoulli(key, nn.sigmoid(logits)).astype(logits.dtype)


@jax.jit
def gibbs(W: Array, c: Array, b: Array, key: Array, v: Array) -> Array:
    up, down = random.split(key)
    return _sample(down, _sample(up, v @ W.T + c) @ W + b)


@jax.jit
def belief_posterior(W: Array, c: Array, top: Array, top_c: Array, top_b: Array, x: Array) -> Array:
    """`top` is (visible, hidden), with the labels last."""
    inputs = nn.sigmoid(x @ W + c) @ top[: len(c)] + top_c
    return nn.softmax(nn.softplus(inputs[:, None] + top[len(c) :]).sum(axis=2) + top_b[len(c) :])


@partial(jax.jit, donate_argnums=0)
def cd_step(state: tuple[Array, ...], v: Array, rate: float) -> tuple[Array, ...]:
    W, c, b, key = state
    key, up, down = random.split(key, 3)
    logits = v @ W.T + c
    u = _sample(down, _sample(up, logits) @ W + b)
    p, q = nn.sigmoid(logits), nn.sigmoid(u @ W.T + c)
    W += rate / len(v) * (p.T @ v - q.T @ u)
    return W, c + rate * (p - q).mean(axis=0), b + rate * (v - u).mean(axis=0), key


@partial(jax.jit, donate_argnums=0)
def adam_step(state: Adam, x: Array, labels: Array, rate: Any) -> Adam:
    hidden, logits = forward(state[0], x)
    error = (nn.softmax(logits) - nn.one_hot(labels, logits.shape[1])) / len(x)
    return adam(state, backward(state[0], x, hidden, error), rate)


@partial(jax.jit, static_argnums=0)
def cd_gradients(k: int, key: Array, W: Array, c: Array, b: Array, v: Array) -> tuple[Array, Any]:
    direction, total = jax_blocks.cd_step((W, c, b), v, key, k=k)
    return total / len(v), [-own / len(v) for own in direction]


def on_device(*arrays: Any) -> list[Array]:
    return [jnp.array(array, jnp.float32) for array in arrays]
