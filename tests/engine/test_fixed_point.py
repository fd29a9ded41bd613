"""Binary states times 16-bit weights, and the updates that they make."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastnn._engine.feed import Feed
from fastnn._engine.step import Layer
from fastnn._kernels.ops import Activation, Term

from ..support import assert_close, assert_same_bits, rounding_engine, seeds, step_once

pytestmark = [pytest.mark.native_only, pytest.mark.usefixtures("eager_threads")]

INPUT_ERROR = 0.005
sides = st.sampled_from([17, 31, 32, 33, 63, 64, 65, 100, 129, 200, 450, 515])
heights = st.sampled_from([1, 3, 17, 48, 64, 65, 130, 200, 520])
densities = st.sampled_from([0, 0.02, 0.15, 0.5, 1])
threads = st.sampled_from([1, 2, 3, 7])


def quantum(W):
    return min(2**-11, INPUT_ERROR * np.sqrt(6 / max(W.shape)))


def inputs(X, W, transposed=False, n_threads=1):
    """X @ W, by weights from which states are also drawn."""

    def stage(step, x):
        weights = step.constant(W.T if transposed else W)
        step.sample(x, Layer(weights, None, Activation.SIGMOID, transposed))
        return step.forward(x, Layer(weights, None, Activation.IDENTITY, transposed))

    return rounding_engine(n_threads).evaluate(Feed.of(X).through(stage, W.shape[1]), len(X))


def bits(rng, shape, density):
    return (rng.random(shape) < density).astype(np.float32)


@given(heights, sides, sides, densities, st.sampled_from([0.01, 0.5, 2, 5, 15]), threads, seeds)
def test_sums_are_exactly_those_of_one_rounded_matrix(
    backend, n, height, width, density, largest, n_threads, seed
):
    """Weights of one sign fill 16 bits soonest, so that sums must widen at every span."""
    rng = np.random.default_rng(seed)
    W = rng.uniform(rng.choice([-1, 0.5]), 1, (height, width)) * rng.choice([-largest, largest])
    step = quantum(W)
    levels = np.rint(inputs(np.eye(height), W) / step)
    assert np.abs(levels - W / step).max() < 1.01
    assert np.abs(levels * step - W).max() > step / 4
    for X, own, turned in (
        (bits(rng, (n, height), density), levels, False),
        (bits(rng, (n, width), density), levels.T, True),
    ):
        found = inputs(X, W.T if turned else W, turned, n_threads)
        np.testing.assert_allclose(found, X @ own * step, rtol=2e-7)


WEIGHTS = {
    "random": lambda rng, shape, step: rng.normal(0, 0.1, shape),
    "equal, half a quantum": lambda rng, shape, step: np.full(shape, 0.49 * step),
    "equal, large": lambda rng, shape, step: np.full(shape, -100.4 * step),
    "alternating": lambda rng, shape, step: np.indices(shape).sum(axis=0) % 2 * 0.4 * step,
    "few levels": lambda rng, shape, step: rng.choice([-0.3, 7.3], shape) * step,
}


@pytest.mark.parametrize("shape", [(64, 200), (784, 500), (20_000, 40)], ids=str)
@pytest.mark.parametrize("kind", WEIGHTS)
def test_inputs_move_no_further_than_the_bound(backend, kind, shape):
    rng = np.random.default_rng(0)
    W = WEIGHTS[kind](rng, shape, quantum(np.empty(shape, bool))).astype(np.float32)
    places = np.arange(shape[0])
    rows = [places >= 0, places % 2, places % 64 < 8, places < shape[0] / 3]
    X = np.vstack([rows, bits(rng, (4, shape[0]), 0.5)])
    errors = np.sqrt(np.mean(np.square(inputs(X, W) - X @ W.astype(float)), axis=1))
    assert 1e-5 < errors.max() < 1.25 * INPUT_ERROR


@pytest.mark.parametrize("depth", [2**16, 2**16 + 64])
def test_the_widest_layers_do_not_overflow(backend, depth):
    W = np.ones((depth, 17), np.float32)
    W *= 32_765 * quantum(W) * np.resize([1, -1], 17)
    X = np.ones((2, depth), np.float32)
    np.testing.assert_allclose(inputs(X, W), X @ W.astype(float), rtol=1e-5)


@pytest.mark.parametrize("wild", [16.0, -17.0, 1e3, -1e30])
def test_a_weight_beyond_16_bits_leaves_the_product_in_float32(backend, wild):
    rng = np.random.default_rng(0)
    X, W = bits(rng, (40, 150), 0.5), rng.normal(size=(150, 70)).astype(np.float32)
    W[140, 66] = wild
    assert_close(inputs(X, W, n_threads=3).T, (X @ W.astype(float)).T, np.float32)


def test_grey_rows_are_not_taken_for_binary(backend):
    rng = np.random.default_rng(0)
    X, W = bits(rng, (70, 100), 0.5), rng.normal(size=(100, 40)).astype(np.float32)
    X[69, 99] = 0.5
    assert_close([inputs(X, W)], [X @ W.astype(float)], np.float32)


def gradient(pairs, n_threads=1):
    """The mean of each pair's outer products, with alternate signs, as an update finds it."""
    W = np.zeros((pairs[0][0].shape[1], pairs[0][1].shape[1]), np.float32)

    def rule(step, x):
        weights = step.parameter("weights", W)
        step.sample(x, Layer(weights, None, Activation.SIGMOID))
        terms = [
            Term(step.state(V.copy(), sparse=True), step.constant(P), (-1) ** i)
            for i, (V, P) in enumerate(pairs)
        ]
        step.descend(weights, *terms)

    step_once(rounding_engine(n_threads), pairs[0][0][:1], rule)
    return -W


def exact_gradient(pairs):
    return sum((-1) ** i * V.T.astype(float) @ P / len(V) for i, (V, P) in enumerate(pairs))


@given(st.tuples(heights, heights), st.booleans(), sides | st.just(1100), sides, densities, seeds)
def test_updates_round_each_column_to_its_own_nine_bits(
    backend, rows, is_even, height, width, density, seed
):
    rng, rows = np.random.default_rng(seed), (rows[0], rows[not is_even])
    scales = 10 ** rng.uniform(-12, 0, width)
    pairs = [(bits(rng, (n, height), density), scales * rng.random((n, width))) for n in rows]
    found, quanta = gradient(pairs), scales / min(rows) / 510
    errors = (found - exact_gradient(pairs)) / quanta
    assert np.abs(errors).max() < 2.5 * np.sqrt(sum(rows))
    assert errors.std() < 0.5 * np.sqrt(sum(rows))
    assert_same_bits([gradient(pairs, n_threads=3)], [found])


def test_an_update_may_mix_binary_and_grey_terms(backend):
    rng = np.random.default_rng(0)
    lefts = bits(rng, (64, 150), 0.2), rng.random((64, 150)), rng.random((1, 150))
    pairs = [(V, rng.random((len(V), 70))) for V in lefts]
    found = gradient(pairs, n_threads=2)
    assert 1e-5 < np.abs(found - exact_gradient(pairs)).max() < 5e-4
    assert_same_bits([gradient(pairs)], [found])


@pytest.mark.parametrize("rows", [2**16, 2**16 + 1])
def test_the_largest_batches_do_not_overflow(backend, rows):
    V = np.ones((rows, 17), np.float32)
    np.testing.assert_allclose(gradient([(V, V), (V, -V)]), 2, rtol=1e-4)


def test_small_means_beside_a_large_one_are_not_lost(backend):
    """Each is a third of a quantum, which rounding to the nearest would drop."""
    V, P = np.ones((2000, 20), np.float32), np.full((2000, 20), 1 / 1530)
    V[0], P[0] = 0, 1
    np.testing.assert_allclose(gradient([(V, P)]), exact_gradient([(V, P)]), rtol=0.02)


@pytest.mark.parametrize("wild", [np.nan, np.inf])
def test_an_update_does_not_hide_what_is_not_finite(backend, wild):
    V, P = np.ones((200, 20), np.float32), np.ones((200, 20))
    P[5, 3] = wild
    assert [*np.isfinite(gradient([(V, P)])).all(axis=0)] == [c != 3 for c in range(20)]
