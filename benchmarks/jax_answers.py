"""A Boltzmann machine's completions and couplings in JAX, in float32, and its rule for categories.

Categories are in the order of `jax_categories`: the first state of every site, then the second.
A kind of visible unit is a function from a key and their inputs to their states and means.
"""

from functools import cache, partial
from itertools import accumulate

import jax.numpy as jnp
import numpy as np
from jax import lax, nn, random

from fastnn._cli.bench.peers.jax_blocks import product, sample
from fastnn._cli.bench.peers.jax_categories import _one_hot, _sweeps
from fastnn._cli.bench.peers.jax_tempering import _look, swap_rungs

from .jax_densities import _keys


def binary(key, inputs):
    return sample(key, means := nn.sigmoid(inputs)), means


def normal(key, inputs):
    """In units of their deviations."""
    return inputs + random.normal(key, inputs.shape), inputs


def _choose(key, masses):
    """One of each site's states, from (rows, states, sites)."""
    *reached, total = accumulate(masses.swapaxes(0, 1))
    threshold = random.uniform(key, total.shape) * total
    return _one_hot(sum(jnp.int32(own <= threshold) for own in reached), masses.shape[1], "f4")


@cache
def categories(n_states):
    def draw(key, inputs):
        means = nn.softmax(inputs.reshape(len(inputs), n_states, -1), axis=1)
        return _choose(key, means), means.reshape(inputs.shape)

    return draw


def completed(plan, bf16, layer, mixture, given, known):
    """The means over the second half of a ladder's sweeps, each after two rounds of swaps."""
    (units, n_rungs, n_steps), (W, _, b) = plan, layer
    given, known = (own.repeat(n_rungs, axis=0) for own in (given, known))
    rows = np.arange(len(given))
    rungs = rows % n_rungs
    beta = np.float32(1 - rungs / (n_rungs - 1))[:, None]

    def sweep(state, own):
        (v, total), (weight, keys) = state, own
        inputs, logits = _look(layer, mixture, v, bf16)
        inputs, logits = swap_rungs(inputs, logits, beta, n_rungs, keys)
        down = product(sample(keys[2], nn.sigmoid(beta * inputs)), W, bf16) + b
        base = mixture[0][random.categorical(keys[3], (1 - beta) * logits)]
        v, means = units(keys[4], base + beta * (down - base))
        return (jnp.where(known, given, v), total + weight * means[::n_rungs]), None

    weights = np.repeat(np.float32([0, 1 / n_steps]), n_steps)
    return lax.scan(sweep, (given, 0 * given[::n_rungs]), (weights, _keys((2 * n_steps, 5))))[0][1]


def couplings(n_rows, _, W, c, shares, means, chains):
    """Of (hidden, states, sites) weights. The variances are over draws and the `chains`."""
    keys, (n_states, n_sites) = _keys(2), W.shape[1:]
    v = jnp.vstack([_choose(keys[0], random.choice(keys[1], means, (n_rows,), p=shares)), chains])
    p = nn.sigmoid(v @ W.reshape(len(W), -1).T + c)
    W = (W - W.mean(axis=1, keepdims=True)).reshape(len(W), -1)
    blocks = (W.T * (p * (1 - p)).mean(axis=0) @ W).reshape(n_states, n_sites, n_states, n_sites)
    apart = 1 - np.eye(n_sites, dtype="f4")
    sums = (norms := apart * jnp.sqrt(jnp.square(blocks).sum(axis=(0, 2)))).sum(axis=0)
    return apart * (norms - jnp.outer(sums, sums) / sums.sum())


@cache
def categorical_rule(bf16):
    """PCD-1, as a rule of `jax_fits`."""

    def rule(layer, chains, key, codes):
        (W, c, b), dot = layer, partial(product, bf16=bf16)
        chains = _sweeps(1, bf16, layer, chains, key)
        x, v = (_one_hot(own, len(b), "f4") for own in (codes, chains))
        p, q = (nn.sigmoid(dot(own, W.reshape(len(W), -1).T) + c) for own in (x, v))
        slopes = (dot(q.T, v) - dot(p.T, x)).reshape(W.shape) / len(x)
        return (slopes, (q - p).mean(0), (v - x).mean(0).reshape(b.shape)), chains

    return rule
