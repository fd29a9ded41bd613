"""Scores and samples of the generative models in JAX, in float32, with all sweeps in one loop."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax, nn, random
from jax.scipy.special import entr

from fastnn._cli.bench.peers import jax_chains
from fastnn._cli.bench.peers.jax_blocks import GENERATOR, product, sample
from fastnn._cli.bench.peers.jax_tempering import _log_weights, _look, _sweep

LEAPS, RESCALINGS = 8, 2


def _keys(count):
    return random.split(random.key(0, impl=GENERATOR), count)


def _by_weight(states, log_weights):
    return random.choice(_keys(2)[1], states, (len(states),), p=nn.softmax(log_weights))


# Free energies, of a model's `_parameters()` and scaled or whitened rows. Logs come undone.


def gaussian(parameters, v):
    W, c, b, variances = parameters
    return ((v - b) ** 2 / variances).sum(1) / 2 - nn.softplus(v / variances @ W.T + c).sum(1)


def student(parameters, v):
    W, c, shapes = parameters
    return jnp.log1p((v @ W.T + c) ** 2 / 2) @ (shapes + 0.5)


def spike_slab(parameters, v):
    W, c, means, gated, precisions = parameters
    y, squares = v @ W.T, v * v / 2
    return squares @ precisions - nn.softplus(y * (y / 2 + means) + c - squares @ gated.T).sum(1)


def covariance(parameters, v):
    C, P, d, precisions, b, W, c = parameters
    units = nn.softplus(d - (v @ C.T) ** 2 / 2 @ P.T).sum(1) + nn.softplus(v @ W.T + c).sum(1)
    return (v * v) @ precisions / 2 - v @ b - units


def reconstruction(parameters, x):
    """An auto-encoder has a cross-entropy in the place of an energy."""
    W, c, b = parameters
    logits = nn.sigmoid(x @ W.T + c) @ W + b
    return (nn.softplus(logits) - x * logits).sum(1)


def mean_field(parameters, x):
    """The upper of two hidden layers, after 30 passes."""
    W, U, _, c, d = parameters
    below = x @ W + c

    def advance(_, top):
        return nn.sigmoid(nn.sigmoid(below + top @ U.T) @ U + d)

    return lax.fori_loop(0, 30, advance, jnp.full((len(x), len(d)), 0.5))


def deep(parameters, x):
    """That of the mean field."""
    (W, U, b, c, d), top = parameters, mean_field(parameters, x)
    entropy = (entr(top) + entr(1 - top)).sum(1)
    return -x @ b - top @ d - nn.softplus(x @ W + c + top @ U.T).sum(1) - entropy


@partial(jax.jit, static_argnums=0)
def log_density(energy, parameters, into_units, constant, X):
    """`into_units` is a shift, and then a scale or a matrix."""
    if into_units:
        shift, by = into_units
        X = (X - shift) @ by if by.ndim == 2 else (X - shift) * by
    return constant - energy(parameters, X)


# Samplers. The first two arguments are for `jax_blocks.compiled`.


def binary_sweeps(n_steps, bf16, layer, v):
    return jax_chains._sweeps(n_steps, bf16, layer, v, _keys(1)[0])


def gaussian_sweeps(n_steps, bf16, parameters, v):
    W, c, b, variances = parameters
    up, sigma = (W / variances).T, jnp.sqrt(variances)

    def sweep(v, keys):
        h = sample(keys[0], nn.sigmoid(v @ up + c))
        return product(h, W, bf16) + b + sigma * random.normal(keys[1], v.shape), None

    return lax.scan(sweep, v, _keys((n_steps, 2)))[0]


def belief_samples(n_steps, bf16, top, down, chances):
    keys = _keys(3)
    h = jax_chains._sweeps(n_steps, bf16, top, sample(keys[0], chances), keys[1])
    return sample(keys[2], nn.sigmoid(h @ down[0] + down[1]))


def _betas(n_steps):
    betas = jnp.linspace(0, 1, n_steps + 1)
    return betas[:-1], betas[1:]


def annealed_binary(n_steps, bf16, layer, mixture, v):
    """From states of the mixture, as in `jax_tempering`."""

    def step(state, own):
        (v, gains), (before, after, key) = state, own
        inputs, logits = _look(layer, mixture, v, bf16)
        gains += _log_weights(inputs, logits, after) - _log_weights(inputs, logits, before)
        return (_sweep(layer, mixture, inputs, (1 - after) * logits, after, key, bf16), gains), None

    return _by_weight(*lax.scan(step, (v, 0 * v[:, 0]), (*_betas(n_steps), _keys(n_steps)))[0])


def annealed_gaussian(n_steps, bf16, parameters, noise):
    """From the visible units alone, with means of zero."""
    W, c, b, variances = parameters
    up, sigma = (W / variances).T, jnp.sqrt(variances)

    def step(state, own):
        (v, gains), (before, after, keys) = state, own
        inputs = v @ up + c
        gains += (nn.softplus(after * inputs) - nn.softplus(before * inputs)).sum(1)
        gains += (after - before) * (v @ (b / variances))
        means = after * (product(sample(keys[0], nn.sigmoid(after * inputs)), W, bf16) + b)
        return (means + sigma * random.normal(keys[1], v.shape), gains), None

    first, plan = (sigma * noise, 0 * noise[:, 0]), (*_betas(n_steps), _keys((n_steps, 2)))
    return _by_weight(*lax.scan(step, first, plan)[0])


def _accept(energy, key, v, here, x, gain):
    there = energy(x)
    chance = jnp.nan_to_num(jnp.exp(jnp.minimum(here - there + gain, 0)))
    moves = random.bernoulli(key, chance)
    return jnp.where(moves[:, None], x, v), jnp.where(moves, there, here), chance


def rescaled(energy, keys, v, here):
    """Rows after proposals to change their lengths. `here` is their energy."""
    for i in range(RESCALINGS):
        logs = random.normal(keys[2 * i], here.shape) * 2 / v.shape[1] ** 0.5
        x = v * jnp.exp(logs)[:, None]
        v, here, _ = _accept(energy, keys[2 * i + 1], v, here, x, v.shape[1] * logs)
    return v


def moved(energy, keys, v, here, log_step):
    """Rows after a Hamiltonian path and the rescalings, and the next `log_step`."""
    slope = jax.grad(lambda v: energy(v).sum())

    def leap(_, own):
        x, p, force = own
        x += size * (p := p - size / 2 * force)
        return x, p - size / 2 * (force := slope(x)), force

    size = jnp.exp(log_step - 4 * random.uniform(keys[0], (len(v), 1)))
    p = random.normal(keys[1], v.shape)
    x, q, _ = lax.fori_loop(0, LEAPS, leap, (v, p, slope(v)))
    v, here, chance = _accept(energy, keys[2], v, here, x, (p * p - q * q).sum(1) / 2)
    return rescaled(energy, keys[3:], v, here), log_step + (chance.mean() - 0.5) / 20


def annealed_paths(n_steps, energy, parameters, v):
    """From normal rows `v` by Hamiltonian paths and rescalings, and a tenth as long afterwards."""

    def between(beta, v):
        return beta * energy(parameters, v) + (1 - beta) * (v * v).sum(1) / 2

    def step(state, own):
        (v, gains, log_step), (before, beta, keys) = state, own
        gains += between(before, v) - (here := between(beta, v))
        v, log_step = moved(partial(between, beta), keys, v, here, log_step)
        return (v, gains, log_step), None

    def run(betas, v):
        plan = betas[:-1], betas[1:], _keys((len(betas) - 1, 3 + 2 * RESCALINGS))
        return lax.scan(step, (v, 0 * v[:, 0], jnp.log(0.3)), plan)[0][:2]

    return run(jnp.ones(n_steps // 10 + 2), _by_weight(*run(jnp.linspace(0, 1, n_steps + 1), v)))[0]
