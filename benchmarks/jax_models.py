"""The rules of `torch_models` in JAX, by `jax.grad`, with an epoch as one compiled loop.

They too start from the weights of a fastnn model, and write them back. Adam has a momentum of 0.9.
"""

from functools import cache, partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn, random
from jax.scipy.special import gammaln

from fastnn._cli.bench.peers import jax_mlp
from fastnn._cli.bench.peers.jax_blocks import sample

from . import jax_densities, jax_fits
from .torch_models import COVARIANCE_PACES, scaled, whitened


def train(model, arrays, tables, rule, rate, ynnpack, chains=()):
    plan = model.max_iter, rate, ynnpack
    trained = jax_fits.train(rule, arrays, tables, *plan, chains=chains, size=model.batch_size)
    for array, values in zip(arrays, trained, strict=True):
        array[...] = values


@cache
def by_loss(loss, *settings):
    """The rule of `loss(*settings, parameters, key, *batch)`. It is kept, and so compiled once."""

    def rule(parameters, chains, key, *batch):
        return jax.grad(partial(loss, *settings))(parameters, key, *batch), chains

    return rule


def _layers(coefs, biases, x):
    return jax_mlp.forward([own for layer in zip(coefs, biases, strict=True) for own in layer], x)[
        1
    ]


@jax.custom_jvp
def _cross_entropy(logits, x):
    return (nn.softplus(logits) - x * logits).sum() / len(x)


_cross_entropy.defjvps(lambda d, _, logits, x: ((nn.sigmoid(logits) - x) * d).sum() / len(x), None)


# Convolutional blocks, on square grey images


def _convolve(conv, W, x):
    """As (places in a block, rows, blocks down, blocks along, filters).

    XLA's convolution is slow on one channel, so strips of the image meet a banded matrix.
    """
    k, p, side = conv.size, conv.pool, round(x.shape[1] ** 0.5)
    n, images = (side - k + 1) // p, x.reshape(-1, side, side)
    starts = np.arange(n * p).reshape(n, p).T
    band = np.eye(side, dtype="f4")[np.arange(k)[:, None, None] + starts]
    matrices = jnp.einsum("fij,jpnx->pixnf", W.reshape(-1, k, k), band).reshape(p, k * side, -1)
    strips = jnp.concatenate([images[:, i : i + n * p] for i in range(k)], axis=2)
    strips = strips.reshape(-1, p, k * side)
    return [(strips[:, i] @ own).reshape(len(x), n, n, -1) for i in range(p) for own in matrices]


def _deconvolve(conv, W, maps, like):
    return jax.linear_transpose(partial(_convolve, conv, W), like)(maps)[0]


def _first(flags):
    """Of a block's places, only the first that is flagged."""
    taken = False
    for own in flags:
        yield own & ~jnp.asarray(taken)
        taken |= own


@cache
def _pooled_divergence(conv):
    def rule(parameters, chains, key, x):
        (W, c, b), keys = parameters, random.split(key)

        def up(v):
            sums, back = jax.vjp(lambda W: _convolve(conv, W, v), W)
            odds = [jnp.exp(jnp.minimum(own + c, 60)) for own in sums]
            chances = [own / (1 + sum(odds)) for own in odds]
            return chances, back(chances)[0]

        data, positive = up(x)
        uniform, count = random.uniform(keys[0], data[0].shape), data[0][..., 0].size
        is_past = (sum(data[: i + 1]) > uniform for i in range(len(data)))
        h = [own.astype(x.dtype) for own in _first(is_past)]
        v = sample(keys[1], nn.sigmoid(_deconvolve(conv, W, h, x) + b[0]))
        fantasy, negative = up(v)
        pulls = sum(fantasy).mean((0, 1, 2)) - 0.03, jnp.full_like(b, (v - x).sum() / count)
        return ((negative - positive) / count, *pulls), chains

    return rule


def pooled_machine(model, X, *plan):
    rule = _pooled_divergence(model.n_components)
    train(model, model._parameters(), (scaled(model, X),), rule, *plan)


def _pooled_loss(conv, noise_level, parameters, key, x):
    W, c, b = parameters
    sums = _convolve(conv, W, x * random.bernoulli(key, 1 - noise_level, x.shape))
    top = reduce(jnp.maximum, sums)
    winners = _first(own == top for own in sums)
    h = [jnp.where(wins, nn.relu(own + c), 0) for own, wins in zip(sums, winners, strict=True)]
    return _cross_entropy(_deconvolve(conv, W, h, x) + b.mean(), x)


def pooled_autoencoder(model, X, *plan):
    rule = by_loss(_pooled_loss, model.n_components, model.noise_level)
    train(model, model._parameters(), (scaled(model, X),), rule, *plan)


# Networks


def _reconstruction_loss(parameters, _, x):
    n = len(parameters) // 4
    encoder, decoder, up, down = (parameters[i * n :][:n] for i in range(4))
    return _cross_entropy(_layers(decoder, down, _layers(encoder, up, x)), x)


def deep_autoencoder(model, X, *plan):
    train(model, model._parameters(), (scaled(model, X),), by_loss(_reconstruction_loss), *plan)


def _contrastive_loss(parameters, _, x, classes):
    n = len(parameters) // 2
    f, is_like = (
        _layers(parameters[:n], parameters[n:], x),
        jnp.float32(classes[:, None] == classes),
    )
    lengths = (f * f).sum(1)
    squares = jnp.maximum(lengths[:, None] + lengths - 2 * f @ f.T, 1e-12)
    like = (is_like * squares).sum() / jnp.maximum(is_like.sum() - len(x), 1)
    unlike = ((1 - is_like) * nn.relu(1 - jnp.sqrt(squares)) ** 2).sum() / (1 - is_like).sum()
    return (like + unlike) / 4


def siamese(model, X, y, *plan):
    train(model, model._parameters(), (scaled(model, X), y), by_loss(_contrastive_loss), *plan)


def _experts(view_dropout, layers, key, views):
    """Each one's outputs, and the column that is 1 where its view is kept."""
    n, depth = len(layers) // 2, len(layers) // 2 // len(views)
    absent = jnp.float32(random.bernoulli(key, view_dropout, (len(views[0]), len(views))))
    for i, view in enumerate(views):
        own = layers[:n][i * depth :][:depth], layers[n:][i * depth :][:depth]
        yield _layers(*own, jnp.hstack([view, absent])), 1 - absent[:, i, None]


def _product_loss(view_dropout, parameters, key, classes, *views):
    *layers, logits = parameters
    logits += sum(own * kept for own, kept in _experts(view_dropout, layers, key, views))
    return -(nn.one_hot(classes, logits.shape[1]) * nn.log_softmax(logits)).sum() / len(classes)


def _normal_product_loss(view_dropout, parameters, key, y, *views):
    (*layers, bias), total, pull = parameters, 0, 0
    for own, kept in _experts(view_dropout, layers, key, views):
        precision = jnp.exp(12 * jnp.tanh(own[:, 1:] / 12)) * kept
        total, pull = total + precision, pull + precision * own[:, :1]
    total = jnp.where(total > 0, total, 1)
    return (total * (pull / total + bias - y) ** 2 - jnp.log(total)).mean() / 2


def product_of_experts(model, X, y, *plan):
    rows, rule = scaled(model, X), by_loss(_product_loss, model.view_dropout)
    views = (np.ascontiguousarray(rows[:, own]) for own in model._own_inputs)
    train(model, model._parameters(), (y, *views), rule, *plan)


# Models of covariance


def _student_loss(parameters, _, v):
    W, c, shapes = *parameters[:2], jnp.exp(parameters[2])
    log_z = (gammaln(shapes) - gammaln(shapes + 0.5)).sum() - jnp.linalg.slogdet(W)[1]
    return jax_densities.student((W, c, shapes), v).mean() + log_z


def student(model, X, *plan):
    train(model, model._parameters(), (whitened(model, X),), by_loss(_student_loss), *plan)


def _contrast(energy, parameters, x, v):
    def gap(parameters):
        both = energy(parameters, jnp.vstack([x, v]))
        return both[: len(x)].mean() - both[len(x) :].mean()

    return jax.grad(gap)(parameters)


def _spike_slab_energy(parameters, v):
    return jax_densities.spike_slab((*parameters[:3], *map(jnp.exp, parameters[3:])), v)


@jax.jit
def _bounded(W, log_precisions):
    """By a root of the trace of a power, which is quicker than finding an eigenvalue."""
    own, log_largest = W * jnp.exp(-log_precisions / 2), 0
    for k in range(8):
        own = own.T @ own
        own /= (trace := own.trace())
        log_largest += jnp.log(trace) / 2**k
    return W * jnp.minimum(jnp.sqrt(0.999 * jnp.exp(-log_largest)), 1)


def _spike_slab_rule(parameters, v, key, x):
    """The filters are bounded as they are read."""
    parameters, keys = (
        (_bounded(parameters[0], parameters[4]), *parameters[1:]),
        random.split(key, 7),
    )
    W, c, mu, gated, precisions = *parameters[:3], *map(jnp.exp, parameters[3:])
    y, energy = v @ W.T, partial(_spike_slab_energy, parameters)
    h = sample(keys[0], nn.sigmoid(y * (y / 2 + mu) + c - v * v / 2 @ gated.T))
    sigma, slabs = lax.rsqrt(precisions + h @ gated), y + mu + random.normal(keys[1], y.shape)
    v = (h * slabs @ W * sigma + random.normal(keys[2], v.shape)) * sigma
    v = jax_densities.rescaled(energy, keys[3:], v, energy(v))
    return _contrast(_spike_slab_energy, parameters, x, v), v


def spike_slab(model, X, *plan):
    train(model, model._parameters(), (whitened(model, X),), _spike_slab_rule, *plan, model.chains_)
    model.filters_[...] = _bounded(model.filters_, model.log_precisions_)


def _covariance_energy(parameters, v):
    C, P, d, precisions, *rest = map(jnp.multiply, parameters, COVARIANCE_PACES)
    return jax_densities.covariance((C, jnp.exp(P), d, jnp.exp(precisions), *rest), v)


def _covariance_rule(parameters, chains, key, x):
    (v, log_step), energy = chains, partial(_covariance_energy, parameters)
    v, log_step = jax_densities.moved(energy, random.split(key, 7), v, energy(v), log_step)
    return _contrast(_covariance_energy, parameters, x, v), (v, log_step)


def covariance(model, X, *plan):
    arrays, chains = model._parameters(), (model.chains_, np.float32(model.log_step_))
    learned = [*map(np.divide, arrays, COVARIANCE_PACES)]
    train(model, learned, (whitened(model, X),), _covariance_rule, *plan, chains)
    for array, own, pace in zip(arrays, learned, COVARIANCE_PACES, strict=True):
        array[...] = own * pace
