"""The regularised auto-encoders' steps, against the derivative of their costs as printed."""

import numpy as np
import pytest

from fastnn._rules.penalties import Contraction, Sparsity
from fastnn._rules.tied import TiedBackprop

from ..reference import rules
from ..reference.random import Draws
from ..support import assert_close, make_engine, recorded_gradients, tied_layer, unit_rows
from .test_boltzmann import by_name
from .test_rules import train

CASES = {
    "contractive": (0.7, 0, (0, "l1", 0.1), None, "cross_entropy"),
    "higher order": (0, 9.0, (0, "l1", 0.1), None, "squared_error"),
    "l1": (0, 0, (0.3, "l1", 0.1), "salt_pepper", "cross_entropy"),
    "student_t": (0, 0, (0.3, "student_t", 0.1), None, "squared_error"),
    "kl": (0, 0, (0.3, "kl", 0.1), "gaussian", "squared_error"),
    "all": (0.7, 9.0, (0.3, "kl", 0.2), "masking", "cross_entropy"),
}


def make_rule(parameters, case):
    contraction, curvature, sparsity, noise, loss = CASES[case]
    penalties = [Contraction(contraction, curvature, 0.5)] if contraction or curvature else []
    penalties += [Sparsity(*sparsity)] if sparsity[0] else []
    return TiedBackprop(*parameters, loss, noise, 0.3, (0, 1), penalties)


def cost_function(x, draws, case):
    contraction, curvature, sparsity, noise, loss = CASES[case]
    z = rules.corrupt(x, draws, noise, 0.3, (0, 1))
    moved = z + 0.5 * draws.normal(z.shape)
    return lambda p: rules.regularized_cost(x, z, moved, p, loss, contraction, curvature, sparsity)


def slope(cost, parameters, i, direction):
    """By a complex step, which has no cancellation."""
    moved = [p + (1e-30j * direction if j == i else 0) for j, p in enumerate(parameters)]
    return cost(moved).imag * 1e30


@pytest.mark.parametrize("case", CASES)
@pytest.mark.usefixtures("eager_threads")
def test_gradients(backend, dtype, case):
    rng = np.random.default_rng(0)
    for n, visible, hidden in (1, 1, 1), (6, 21, 147):
        X, layer = unit_rows(rng, (n, visible), "grey"), tied_layer(rng, hidden, visible, dtype)
        engine, exact = make_engine(backend, dtype, 3), [4 * p.astype(float) for p in layer]
        gradients = by_name(recorded_gradients(engine, X, make_rule(exact, case), seed=7)[1])
        cost = cost_function(X, Draws(7, 0), case)
        for i, gradient in enumerate(gradients):
            directions = rng.normal(size=(4, *gradient.shape))
            expected = np.array([slope(cost, exact, i, d) for d in directions])
            assert_close([np.tensordot(directions, gradient, gradient.ndim)], [expected], dtype, 5)


@pytest.mark.parametrize(
    "optimizer", [{}, {"momentum": 0.5, "weight_decay": 0.1}, {"solver": "adam", "momentum": 0.9}]
)
def test_training_follows_the_gradient(backend, dtype, optimizer):
    rng, plan = np.random.default_rng(0), {"batch_size": 3, "seed": 1, "epochs": 1}
    X, layer = rng.random((5, 2)), [4 * array for array in tied_layer(rng, 19, 2, dtype)]

    def reference(rows, values, draws):
        cost = cost_function(X[rows], draws, "all")
        units = [np.eye(p.size).reshape(-1, *p.shape) for p in values]
        slopes = [[slope(cost, values, i, unit) for unit in own] for i, own in enumerate(units)]
        return 0, [np.reshape(own, p.shape) for own, p in zip(slopes, values, strict=True)]

    optimizer = optimizer | {"learning_rate": 0.1}
    expected = rules.train(reference, 5, layer, **optimizer, **plan)[1]
    train(make_engine(backend, dtype), X, make_rule(layer, "all"), optimizer, **plan)
    assert_close(layer, expected, dtype, slack=5)
