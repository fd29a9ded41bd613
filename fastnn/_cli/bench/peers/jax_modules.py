"""Many one-output networks of ``jax_mlp``, each on its own rows, by ``vmap`` over ``lax.scan``."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from fastnn._cli.bench.peers import UNROLLED_STEPS
from fastnn._cli.bench.peers.jax_blocks import GENERATOR
from fastnn._cli.bench.peers.jax_mlp import (
    Adam,
    Network,
    Product,
    adam,
    backward,
    forward,
    start_adam,
)


def summed_product(left: Array, right: Array) -> Array:
    """A matrix product that XLA can fuse with its neighbours, as it cannot a call to cuBLAS."""
    return (left[:, :, None] * right).sum(axis=1)


@partial(jax.jit, static_argnames=("dot", "batch_size", "epochs"))
def fit(
    networks: Network,  # each array has a leading axis of networks
    examples: Array,  # (networks, steps * batch_size, features + 1); the target comes last
    counts: Array,  # (networks,) how many of those rows are not padding
    *,
    dot: Product,
    learning_rate: float,
    batch_size: int,
    seed: int,
    epochs: int,
) -> tuple[Network, Array]:
    """Train by Adam; return the networks and each one's mean cross-entropy in each epoch."""

    def fit_one(network: Network, rows: Array, count: Array, key: Array) -> tuple[Network, Array]:
        # Dealing the rows out like cards leaves batches whose sizes differ by at most one.
        def deal(places: Array) -> Array:
            return places.reshape(batch_size, -1).T

        is_real = deal(jnp.arange(len(rows)) < count)[..., None]  # (steps, batch, 1)
        shares = is_real / is_real.sum(axis=1, keepdims=True)

        def update(state: Adam, batch: tuple[Array, Array]) -> tuple[Adam, Array]:
            table, share = batch
            x, target = table[:, :-1], table[:, -1:]
            h, logits = forward(state[0], x, dot)
            gradient = backward(state[0], x, h, share * (jax.nn.sigmoid(logits) - target), dot)
            return adam(state, gradient, learning_rate), logits

        def epoch(state: Adam, order: Array) -> tuple[Adam, Array]:
            tables = rows[deal(order)]
            state, logits = lax.scan(update, state, (tables, shares), unroll=UNROLLED_STEPS)
            losses = jax.nn.softplus(logits) - tables[..., -1:] * logits
            return state, (is_real * losses).sum() / count

        state, losses = lax.scan(epoch, start_adam(network), _orders(key, epochs, len(rows), count))
        return state[0], losses

    keys = jax.random.split(jax.random.key(seed, impl=GENERATOR), len(counts))
    return jax.vmap(fit_one)(networks, examples, counts, keys)


def _orders(key: Array, epochs: int, n_rows: int, count: Array) -> Array:
    """Shuffle the first ``count`` row numbers for each epoch, and leave the padding last.

    Each number rides in the low bits of its random key, so that one array is sorted and not two.
    """
    numbers, low = jnp.arange(n_rows, dtype=jnp.uint32), jnp.uint32(2 ** n_rows.bit_length() - 1)
    keys = jnp.where(numbers < count, jax.random.bits(key, (epochs, n_rows)), ~low)
    return (jnp.sort(keys & ~low | numbers, stable=False) & low).astype(jnp.int32)
