"""The three convolutional operations, and a network's gradients through them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from fastnn._engine.conv import Conv, stack_of, windows_of
from fastnn._engine.dense import Dense, Unpooled
from fastnn._engine.feed import Feed
from fastnn._engine.filters import Filters, Maps
from fastnn._kernels.ops import Activation, Cost, Source
from fastnn._rules.belief import WakeSleep
from fastnn._rules.boltzmann.divergence import PooledDivergence
from fastnn._rules.boltzmann.machine import Model
from fastnn._rules.network import Backpropagation, Network, Targets
from fastnn._rules.tied import PooledBackprop

from ..reference import convolution as reference
from ..reference.random import Draws
from ..support import (
    assert_close,
    assert_gradients,
    assert_same_bits,
    make_engine,
    network_gradients,
    recorded_gradients,
    seeds,
)


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr("fastnn._engine.filters.PART_BLOCKS", 8)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def layers(draw):
    """A layer, and the shape of an image that it fits with some pixels to spare."""
    size, pool, stride, padding = map(draw, (pairs(1, 4), pairs(1, 3), pairs(1, 2), pairs(0, 2)))
    sides = zip(size, pool, stride, padding, draw(pairs(0, 5)), strict=True)
    image = [max(r + (p - 1) * s - 2 * z, 1) + spare for r, p, s, z, spare in sides]
    filters, channels = (draw(st.sampled_from(own)) for own in ([1, 3, 16, 21, 70], [1, 3, 16, 48]))
    return Conv(filters, size, pool, stride, padding), (*image, channels)


def run_all(engine, conv, shape, X, W, bias, H):
    """Every form of the three operations, in one step."""
    w, feed, results = windows_of(conv, shape), Feed.of(X), {}

    def rule(step, x):
        def keep(name, buffer):
            results[name] = np.zeros((buffer.rows, buffer.columns), engine.dtype)
            step.emit(buffer, results[name])

        filters = Filters(step, w, step.constant(W.reshape(len(W), -1)), step.constant(bias))
        drawn, best, h = filters.draw(x), filters.up(x, Activation.RELU), step.batch(Source(H))
        keep("max", best.values), keep("soft", drawn.values)
        keep("given", filters.at(x, drawn.winners))
        if best.winners:
            keep("winners", best.winners), keep("drawn", drawn.winners)
        keep("down", filters.down(Maps(h, best.winners), x, Activation.TANH))
        keep("shared", filters.down(Maps(h)))
        outer = filters.outer(x, Maps(h, best.winners))
        for name, term in zip(("outer", "totals"), outer, strict=True):
            results[name] = np.zeros((term.left.columns, term.right.columns), engine.dtype)
            step.total(term, into=step.state(results[name]))

    machine = engine.backend.assemble(engine.record(feed, rule, len(X)))
    engine.run_once(machine, feed.batches(len(X)))
    machine.store()
    return results


def problem(conv, shape, n, seed):
    """Values are coarse, so that sums are exact and ties are common."""
    rng = np.random.default_rng(seed)
    X = rng.integers(-4, 5, (n, np.prod(shape))) / 4
    W = rng.integers(-2, 3, (conv.filters, *conv.size, shape[2])) / 4
    H = rng.normal(size=(n, windows_of(conv, shape).n_outputs))
    return X, W, rng.integers(-4, 5, conv.filters) / 4, H * (rng.random(H.shape) < 0.6)


@given(layer=layers(), n=st.sampled_from([1, 2, 5]), seed=seeds)
def test_operations_match_their_definitions(backend, dtype, layer, n, seed):
    (conv, shape), (X, W, bias, H) = layer, problem(*layer, n, seed)
    found = run_all(make_engine(backend, dtype), conv, shape, X, W, bias, H)

    images, steps, pool = X.reshape(n, *shape), (conv.stride, conv.padding), conv.pool
    sums = reference.up(images, W, *steps) + bias
    blocks = reference.blocks(sums, pool)
    h, winners = H.reshape(blocks.shape[:-1]), blocks.argmax(axis=-1)
    drawn = found.get("drawn", 0 * H).reshape(h.shape).astype(int)
    draws = Draws(0, 0).uniform(H.shape).reshape(h.shape)
    (soft, low), (_, high) = (reference.soft_pool(blocks, draws + gap) for gap in (-1e-5, 1e-5))
    assert ((low <= drawn) & (drawn <= high)).all()

    errors = reference.unpool(h, winners, pool, sums.shape)
    even = reference.from_blocks(h[..., None] + 0 * blocks, pool, sums.shape) / np.prod(pool)
    expected = {
        "max": blocks.max(axis=-1).clip(0),
        "soft": soft,
        "given": np.take_along_axis(blocks, drawn[..., None], -1),
        "winners": winners,
        "drawn": drawn,
        "down": reference.down(errors, W, shape, *steps) * (1 - images**2),
        "shared": reference.down(even, W, shape, *steps),
        "outer": reference.outer(images, errors, conv.size, *steps) / n,
        "totals": h.sum(axis=(0, 1, 2)) / n,
    }
    for name, values in found.items():
        assert_close([values], [expected[name].reshape(values.shape)], dtype)


def test_the_reference_s_maps_are_adjoint():
    rng, steps = np.random.default_rng(0), ((2, 1), (1, 2))
    x, W = rng.normal(size=(2, 7, 5, 3)), rng.normal(size=(4, 3, 2, 3))
    h = rng.normal(size=reference.up(x, W, *steps).shape)
    inner = np.vdot(reference.up(x, W, *steps), h)
    assert np.vdot(x, reference.down(h, W, x.shape[1:], *steps)) == pytest.approx(inner)
    assert np.vdot(W, reference.outer(x, h, (3, 2), *steps)) == pytest.approx(inner)


@pytest.mark.cpu_only
@pytest.mark.parametrize("channels", [2, 32])
def test_threads_change_no_bit(backend, channels, eager_threads):
    conv, shape = Conv(37, (3, 2), (2, 1), (1, 1), (1, 0)), (9, 8, channels)
    X, *others = problem(conv, shape, 23, 0)
    one, *more = (
        run_all(make_engine(backend, np.float32, count), conv, shape, X / 3, *others)
        for count in (1, 2, 13)
    )
    for found in more:
        assert_same_bits(found.values(), one.values())


def test_a_network_s_gradients(backend):
    rng, shape, n = np.random.default_rng(0), (9, 8, 2), 5
    specs = [((3, 2), (2, 2), (1, 1), (1, 0)), ((2, 2), (1, 1), (2, 1), (0, 1))]
    windows = stack_of([Conv(3 + i, *own) for i, own in enumerate(specs)], shape)
    shapes = [(w.filter_size, w.filters) for w in windows] + [(windows[-1].n_outputs, 2)]
    arrays = [rng.normal(size=own) for own in (*shapes, *(k for _, k in shapes))]
    X, Y = rng.normal(size=(n, *shape)), rng.normal(size=(n, 2))

    activations = [Activation.SIGMOID] * 2 + [Activation.IDENTITY]
    network = Network(arrays[:3], arrays[3:], activations, windows)
    rule = Backpropagation(network, Targets(Cost.SQUARED_ERROR, Source(Y)))
    reported, found = recorded_gradients(
        make_engine(backend, np.float64), X.reshape(n, -1), rule, spare_rows=2
    )

    def loss(own):
        return np.square(reference.network(X, own[:3], own[3:], specs, expit) - Y).sum() / 2 / n

    assert reported == pytest.approx(loss(arrays))
    assert_gradients(loss, arrays, network_gradients(found, network), rng)


# Rules on 5 × 4 × 2 images, with three filters of 2 × 3 in blocks of 2 × 2.

SHAPE, SIZE, POOL, STEPS = (5, 4, 2), (2, 3), (2, 2), ((1, 1), (0, 1))
WINDOWS = windows_of(Conv(3, SIZE, POOL, *STEPS), SHAPE)


def sums_of(X, W, c):
    return reference.up(X.reshape(-1, *SHAPE), W.reshape(3, *SIZE, 2), *STEPS) + c


def image_of(values, winners, W):
    units = reference.unpool(values, winners, POOL, (len(values), 4, 4, 3))
    return reference.down(units, W.reshape(3, *SIZE, 2), SHAPE, *STEPS).reshape(len(values), -1)


def outer_of(X, values, winners):
    units = reference.unpool(values, winners, POOL, (len(X), 4, 4, 3))
    return reference.outer(X.reshape(-1, *SHAPE), units, SIZE, *STEPS).reshape(3, -1) / len(X) / 4


def by_channel(pixels):
    return np.tile(pixels.reshape(len(pixels), -1, 2).sum(axis=1).mean(axis=0), 20) / 4


def drawn(X, W, c, draws):
    """Each block's chance of being on, and a winner."""
    blocks = reference.blocks(sums_of(X, W, c), POOL)
    logits, winners = reference.soft_pool(blocks, draws.uniform((len(X), 12)).reshape(-1, 2, 2, 3))
    return expit(logits), winners


def states_of(chances, draws):
    return draws.bernoulli(chances.reshape(len(chances), -1)).reshape(chances.shape)


@pytest.fixture
def layer():
    rng = np.random.default_rng(1)
    return rng.random((6, 40)), rng.normal(size=(3, 12)), rng.normal(size=3), np.tile([0.3, -1], 20)


@pytest.mark.parametrize("activation", [Activation.SIGMOID, Activation.RELU, Activation.IDENTITY])
def test_the_auto_encoder_s_gradients(backend, layer, activation):
    X, *arrays = layer
    rule = PooledBackprop(
        *arrays, "cross_entropy", None, 0, (0, 1), (), activation, windows=WINDOWS
    )
    reported, found = recorded_gradients(make_engine(backend, np.float64), X, rule)
    unit = {Activation.SIGMOID: expit, Activation.RELU: lambda a: a.clip(0)}.get(
        activation, np.array
    )

    def loss(own):
        blocks = reference.blocks(sums_of(X, *own[:2]), POOL)
        logits = image_of(unit(blocks.max(axis=-1)), blocks.argmax(axis=-1), own[0]) + np.tile(
            own[2], 20
        )
        return np.sum(np.logaddexp(0, logits) - X * logits) / len(X)

    start = [*arrays[:2], arrays[2][:2]]
    gradients = found["weights"], found["hidden_bias"], found["visible_bias"][:2]
    assert reported == pytest.approx(loss(start))
    assert_gradients(loss, start, [4 * own for own in gradients], np.random.default_rng(0))


@pytest.mark.parametrize("is_real", [False, True])
def test_contrastive_divergence(backend, layer, is_real):
    (X, W, c, b), draws = layer, Draws(0, 0)
    logs = np.tile([-0.5, 0.2], 20) * is_real
    spread = {"log_variance": logs, "variance_bounds": (-9, 9)} if is_real else {}
    rule = PooledDivergence(Model(W, c, b, windows=WINDOWS, **spread), 1, 0.1, 2.0)
    _, found = recorded_gradients(make_engine(backend, np.float64), X, rule)

    p, winners = data = drawn(X / np.exp(logs), W, c, draws)
    means = image_of(states_of(p, draws), winners, W) + b
    V = (
        means + np.exp(logs / 2) * draws.normal(X.shape)
        if is_real
        else draws.bernoulli(expit(means))
    )
    model, (x, v) = drawn(V / np.exp(logs), W, c, draws), (X / np.exp(logs), V / np.exp(logs))
    expected = {
        "weights": outer_of(v, *model) - outer_of(x, *data),
        "hidden_bias": (model[0] - p + 2 * (p - 0.1)).mean(axis=(0, 1, 2)),
        "visible_bias": by_channel(v - x),
    }
    if is_real:
        slopes = [
            s * (image_of(*h, W) + b - own / 2) for s, h, own in ((x, data, X), (v, model, V))
        ]
        expected["log_variance"] = by_channel(slopes[0] - slopes[1])
    assert_close([found[name] for name in expected], expected.values(), np.float64, slack=100)


def test_wake_sleep(backend, layer):
    (X, W, c, b), draws = layer, Draws(0, 0)
    D, fantasies = W[::-1].copy(), np.random.default_rng(0).integers(2, size=(6, 2, 2, 3)) * 1.0
    up = Dense(W.T, c, Activation.SIGMOID, None, WINDOWS)
    down = Unpooled(D, b, Activation.SIGMOID, None, WINDOWS)
    rule = WakeSleep(
        [up], [down], lambda step, _: step.batch(Source(fantasies.reshape(6, -1))), None
    )
    _, found = recorded_gradients(make_engine(backend, np.float64), X, rule)

    p, winners = drawn(X, W, c, draws)
    h = states_of(p, draws)
    error = expit(image_of(h, winners, D) + b) - X
    places = (4 * draws.uniform((6, 12))).astype(int).reshape(h.shape)
    dream = draws.bernoulli(expit(image_of(fantasies, places, D) + b))
    guess = drawn(dream, W, c, draws)
    expected = {
        "generative.W0": outer_of(error, h, winners),
        "generative.b0": by_channel(error),
        "recognition.W0": outer_of(dream, *guess) - outer_of(dream, fantasies, places),
        "recognition.b0": (guess[0] - fantasies).mean(axis=(0, 1, 2)),
    }
    assert_close([found[name] for name in expected], expected.values(), np.float64, slack=100)
