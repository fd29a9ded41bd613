"""Supervised learning's step, and the optimisers."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from fastnn._engine.feed import Feed
from fastnn._engine.optimizers import Descent
from fastnn._engine.run import Run
from fastnn._engine.step import ACTIVATIONS
from fastnn._kernels.ops import Activation, Cost, Source
from fastnn._rules.network import Backpropagation, Network, Targets

from ..reference import rules
from ..support import (
    assert_close,
    assert_gradients,
    make_engine,
    recorded_gradients,
    seeds,
    sizes,
    small_sizes,
    textures,
    unit_rows,
)

COSTS = ["softmax", "cross_entropy", "squared_error"]
optimizers = st.sampled_from(
    [
        {"learning_rate": 0.05},
        {"learning_rate": 0.02, "momentum": 0.8, "weight_decay": 0.1},
        {"learning_rate": 0.001, "solver": "adam", "momentum": 0.9, "weight_decay": 0.1},
    ]
)


def train(engine, X, rule, optimizer, batch_size, seed, epochs):
    feed, descent = Feed.of(X), Descent(**optimizer)
    batches = feed.batches(batch_size, seed, shuffle=True)
    run = Run(engine, engine.record(feed, rule, batches.largest, descent), batches, epochs, descent)
    run.finish()
    return np.array(run.losses)


def supervised_problem(rng, n, widths, cost, dtype):
    shapes = [*pairwise(widths), *((width,) for width in widths[1:])]
    parameters = [rng.normal(0, shape[0] ** -0.5, shape).astype(dtype) for shape in shapes]
    y = (
        rng.integers(widths[-1], size=(n, 1)) * 1.0
        if cost == "softmax"
        else rng.random((n, widths[-1]))
    )
    return parameters, y, rng.uniform(0, 2, n)


def supervised_rule(parameters, y, weights, activation, cost, dropout):
    depth = len(parameters) // 2
    activations = [ACTIVATIONS[activation]] * (depth - 1) + [Activation.IDENTITY]
    targets = Targets(Cost[cost.upper()], Source(y), Source(weights[:, None]))
    return Backpropagation(
        Network(parameters[:depth], parameters[depth:], activations), targets, dropout
    )


def problems(widths, rows):
    return given(
        widths=st.lists(widths, min_size=2, max_size=4),
        n=rows,
        activation=st.sampled_from(list(ACTIVATIONS)),
        dropout=st.sampled_from([0, 0.25]),
        texture=textures,
        optimizer=optimizers,
        seed=seeds,
    )


def check_backpropagation(
    engine, cost, batch_size, widths, n, activation, dropout, texture, optimizer, seed
):
    rng, plan = np.random.default_rng(seed), {"batch_size": batch_size, "seed": seed, "epochs": 2}
    X = unit_rows(rng, (n, widths[0]), texture)
    parameters, y, weights = supervised_problem(rng, n, widths, cost, engine.dtype)
    optimizer = optimizer | {"learning_rate": optimizer["learning_rate"] / 10}

    def reference(rows, values, draws):
        return rules.backpropagation(
            X[rows], y[rows], weights[rows], values, draws, activation, cost, dropout
        )

    losses, expected, closest_call = rules.train(reference, n, parameters, **optimizer, **plan)
    assume(closest_call > 1e-6)
    rule = supervised_rule(parameters, y, weights, activation, cost, dropout)
    ours = train(engine, X, rule, optimizer, **plan)
    assert_close([ours, *parameters], [losses, *expected], engine.dtype, slack=5)


@pytest.mark.parametrize("cost", COSTS)
@problems(sizes, small_sizes)
def test_backpropagation(backend, dtype, cost, **problem):
    check_backpropagation(make_engine(backend, dtype), cost, 20, **problem)


@pytest.mark.parametrize(("batch_size", "n_threads"), [(1, 1), (23, 3), (300, 3)])
@pytest.mark.usefixtures("eager_threads")
@pytest.mark.native_only
@problems(st.integers(1, 16), st.integers(1, 45) | st.just(259))
def test_narrow_networks(backend, dtype, batch_size, n_threads, n, **problem):
    """Their products take a path with no tiles, in blocks of every height."""
    engine = make_engine(backend, dtype, n_threads)
    check_backpropagation(engine, "softmax", batch_size, n=min(n, 3 * batch_size), **problem)


@pytest.mark.parametrize("cost", COSTS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_backpropagation_passes_finite_differences(backend, cost, activation):
    rng, engine = np.random.default_rng(0), make_engine(backend, np.float64)
    X = rng.normal(size=(9, 5))
    parameters, y, weights = supervised_problem(rng, 9, [5, 19, 7, 3], cost, np.float64)

    def evaluate(values):
        rule = supervised_rule(values, y, weights, activation, cost, 0.25)
        loss, gradients = recorded_gradients(engine, X, rule)
        return loss, [gradient for _, gradient in sorted(gradients.items())]

    found = evaluate(parameters)[1]
    gradients = [g if g.shape == p.shape else g.T for g, p in zip(found, parameters, strict=True)]
    assert_gradients(lambda values: evaluate(values)[0], parameters, gradients, rng)


def test_schedules():
    def rates(schedule, steps):
        return Descent(2.0, schedule=schedule).rates(np.array(steps), range(10, 14))

    assert list(rates("constant", [10, 13])) == [2, 2]
    assert list(rates("linear", [10, 11, 12, 13])) == [2, 1.5, 1, 0.5]
    assert list(rates("inverse_sqrt", [0, 3000])) == [2, 1]
