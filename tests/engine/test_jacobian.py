"""The step that gives the Jacobian's factors, and Levenberg-Marquardt on top of it."""

import numpy as np
import pytest

from fastnn._engine.feed import Feed
from fastnn.deep import _curvature, _gram
from fastnn.deep._curvature import NormalEquations, flatten
from fastnn.deep._marquardt import Marquardt

from ..reference import marquardt
from ..support import assert_close, assert_gradients, make_engine
from .test_rules import COSTS, supervised_problem, supervised_rule

ROWS = np.r_[1:12, 14, 17]


def prepare(backend, dtype, widths, activation, cost):
    """Our arguments and the reference's, for some of the rows of a table, and the weights."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(18, widths[0]))
    parameters, y, weights = supervised_problem(rng, len(X), widths, cost, dtype)
    rule = supervised_rule(parameters, y, weights, activation, cost, 0)
    ours = make_engine(backend, dtype), Feed.of(X, ROWS), rule.targets, rule.network
    theirs = {"X": X[ROWS], "y": y[ROWS], "weights": weights[ROWS]}
    theirs |= {"widths": widths, "activation": activation, "cost": cost}
    return ours, theirs, flatten(rule.network.coefs, rule.network.intercepts)


@pytest.mark.parametrize("cost", COSTS)
@pytest.mark.parametrize(
    ("widths", "activation"),
    [([3, 2], "tanh"), ([1, 1, 1], "tanh"), ([3, 17, 4, 3], "relu"), ([4, 5, 2], "sigmoid")],
)
def test_normal_equations(backend, dtype, cost, widths, activation, monkeypatch):
    ours, theirs, vector = prepare(backend, dtype, widths, activation, cost)
    gradient, matrix = marquardt.normal_equations(vector, **theirs)
    monkeypatch.setattr(_gram, "PAIRED_ROWS", 3)
    monkeypatch.setattr(_gram, "MOST_ROWS", 3)
    for paired_work, band, rows in (0, 7, 5), (0, 512, 13), (np.inf, 7, 13), (np.inf, 512, 5):
        monkeypatch.setattr(_gram.PairedGram, "work", staticmethod(lambda _, w=paired_work: w))
        monkeypatch.setattr(_gram, "BAND", band)
        monkeypatch.setattr(_curvature, "CHUNK_ROWS", rows)
        equations = NormalEquations(*ours)
        for measured in vector, 2 * vector:  # whose factors may be used again, or must not be
            equations.loss(measured)
            slope, curvature = equations(vector)
            assert_close([slope, np.triu(curvature)], [gradient, np.triu(matrix)], dtype)


def test_cholesky_in_blocks(dtype, monkeypatch):
    for name, value in ("SMALLEST_SHARED", 0), ("CHOLESKY_ROWS", 7), ("BAND", 5):
        monkeypatch.setattr(_gram, name, value)
    matrix = np.cov(np.random.default_rng(0).normal(size=(30, 90)))
    root = matrix.astype(dtype)
    assert _gram.cholesky(root, 1)
    assert_close([root], [np.linalg.cholesky(matrix).T], dtype)
    matrix[-1, -1] = 0
    assert not _gram.cholesky(matrix, 1)


@pytest.mark.parametrize("cost", COSTS)
def test_the_gradient_passes_finite_differences(backend, cost):
    ours, _, vector = prepare(backend, np.float64, [5, 9, 7, 3], "tanh", cost)
    equations, rng = NormalEquations(*ours), np.random.default_rng(0)
    assert_gradients(lambda values: equations.loss(*values), [vector], [equations(vector)[0]], rng)


@pytest.mark.parametrize("cost", COSTS)
def test_iterations_follow_the_reference(backend, cost):
    ours, theirs, vector = prepare(backend, np.float64, [2, 3, 2], "tanh", cost)
    expected, losses, refused = marquardt.train(vector, 1e-4, 10, **theirs)
    assert refused
    solver, found = Marquardt(*ours, weight_decay=1e-4), []
    for _ in losses:
        assert solver.iterate()
        found.append(solver.point.loss)
    assert_close([solver.point.weights, np.array(found)], [expected, losses], np.float64, slack=1e3)
