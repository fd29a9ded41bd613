from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logit

from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed
from fastnn._engine.run import Run
from fastnn._engine.step import Layer, Step
from fastnn._kernels import get_backend
from fastnn._kernels.contract import Batches
from fastnn._kernels.ops import Activation, Noise

from ..reference import random
from ..support import assert_close, make_engine, seeds, sizes

steps = st.sampled_from([0, 1, 1000, 2**32 - 1, 2**32, 2**45 + 7])


def one_epoch(engine, X, stage, batch_size, **plan):
    out, feed = np.empty(X.shape, engine.dtype), Feed.of(X)
    batches = feed.batches(batch_size, **plan)
    program = engine.record(feed, lambda step, x: step.emit(stage(step, x), out), batches.largest)
    engine.run_once(engine.backend.assemble(program), batches)
    return out


def order(engine, n, batch_size=7, **plan):
    rows = np.arange(n, dtype=float)[:, None]
    return one_epoch(engine, rows, lambda _, x: x, batch_size, shuffle=True, **plan)[:, 0]


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [
        ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        ((2**32 - 1,) * 4, (2**32 - 1,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
        (
            (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
            (0xA4093822, 0x299F31D0),
            (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
        ),
    ],
)
def test_reference_gives_the_known_answers_of_random123(counter, key, expected):
    assert tuple(map(int, random.philox(counter, key))) == expected


def fires(engine, p, **plan):
    return one_epoch(engine, p, lambda step, x: step.corrupt(x, Noise.BERNOULLI), len(p), **plan)


@given(rows=sizes, columns=sizes, seed=seeds, step=steps)
def test_uniforms_are_exactly_the_reference(backend, dtype, rows, columns, seed, step):
    """Every threshold lies within its draw's first 16 bits, and needs the rest."""
    u = random.Draws(seed, step).long_uniform((rows, columns)).astype(dtype)
    engine, plan = make_engine(backend, dtype), {"seed": seed, "first_step": step}
    assert not fires(engine, np.nextafter(u, 0), **plan).any()
    assert fires(engine, np.nextafter(u, 2), **plan).all()


RARE = {
    "bernoulli": lambda step, x, p: step.corrupt(x * p, Noise.BERNOULLI),
    "masking": lambda step, x, p: 1 - step.corrupt(x, Noise.MASKING, p),
    "dropout": lambda step, x, p: 1 - step.corrupt(x, Noise.DROPOUT, p) * (1 - p),
    "salt_pepper": lambda step, x, p: step.corrupt(0 * x, Noise.SALT_PEPPER, p, (1, 2)),
    "sample": lambda step, x, p: step.sample(
        x,
        Layer(
            step.constant(np.zeros((x.columns, x.columns))),
            step.filled(logit(p), x.columns),
            Activation.SIGMOID,
        ),
    ),
}
SEED_WITH_RARE_DRAWS = 15077


@pytest.mark.parametrize("width", [16, 40])
@pytest.mark.parametrize("name", RARE)
def test_rare_events_fall_where_the_reference_has_them(backend, dtype, name, width):
    """Of the draws whose first 16 bits are zero, some are below p and some are not."""
    shape, p, seed = (256, width), 0.6 * 2**-16, SEED_WITH_RARE_DRAWS
    u = random.Draws(seed, 0).long_uniform(shape)
    assert 0 < (u < p / 2).sum() < (u < p).sum() < (u < 2**-16).sum()
    engine, stage = make_engine(backend, dtype), partial(RARE[name], p=p)
    events = one_epoch(engine, np.ones(shape), stage, len(u), seed=seed).round()
    expected = (u < p) * (1 + (u >= p / 2) * (name == "salt_pepper"))
    np.testing.assert_array_equal(events, expected)


@pytest.mark.parametrize("precision", ["auto", "full"])
def test_a_unit_that_is_on_once_in_a_million_is(precision):
    """From 205 million draws. With 16 bits alone it would never be, or 15 times too often."""
    engine = Engine(get_backend("native", precision), 1, np.dtype(np.float32))
    step, total = Step(engine.dtype, 1), np.zeros((200, 256), np.float32)
    layer = Layer(
        step.constant(np.zeros((20, 256))), step.filled(logit(1e-6), 256), Activation.SIGMOID
    )
    counts = step.state(total)
    step.add(step.sample(step.state(np.ones((200, 20)), sparse=True), layer), counts, into=counts)
    Run(engine, step.program(), Batches(1, 1, seed=0), 4000).finish()
    assert total.sum() == pytest.approx(204.8, abs=4 * 204.8**0.5)


@given(rows=sizes, columns=sizes, seed=seeds)
def test_normals_match_the_reference(backend, dtype, rows, columns, seed):
    draw = lambda step, x: step.corrupt(x, Noise.GAUSSIAN, 1.0)  # noqa: E731
    z = one_epoch(make_engine(backend, dtype), np.zeros((rows, columns)), draw, rows, seed=seed)
    assert_close([z], [random.Draws(seed, 0).normal(z.shape)], dtype)


def test_reference_normals_are_normal():
    assert stats.kstest(random.Draws(1, 0).normal((300, 300)).ravel(), "norm").pvalue > 0.01


@given(n=sizes, batch_size=sizes, seed=seeds, step=steps)
def test_an_epoch_is_the_reference_permutation(backend, n, batch_size, seed, step):
    rows = order(make_engine(backend, np.float32), n, batch_size, seed=seed, first_step=step)
    assert sorted(rows) == list(range(n))
    assert list(rows) == list(random.permutation(n, seed, step))


@pytest.mark.parametrize("batch_size", [7, 64, 65])
def test_a_long_epoch_of_small_batches_is_that_permutation_too(backend, batch_size):
    """The native back end finds their rows some hundreds at a time, and fetches them early."""
    n = 8400 if backend == "native" else 1200
    rows = order(make_engine(backend, np.float32), n, batch_size, seed=3, first_step=5)
    assert list(rows) == list(random.permutation(n, 3, 5))


def test_shuffles_spread_rows_and_separate_neighbours():
    engine, n = make_engine("native", np.float32), 200
    orders = np.array([order(engine, n, first_step=step) for step in range(1000)], int)
    places = np.bincount((orders // 20 * 10 + np.arange(n) // 20).ravel())
    assert stats.chisquare(places, ddof=18).pvalue > 0.001
    gaps = np.bincount(np.diff(orders).ravel() % n)[1:]
    assert gaps[1:].max() < 1.3 * gaps.mean()
    assert gaps[0] < 2 * gaps.mean()  # four rounds leave about one extra pair together per epoch
