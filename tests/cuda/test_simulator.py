"""The kernels as Python, in Numba's simulator, against the references. Keep them small."""

import sys

import numpy as np
import pytest

from fastnn import kernels
from fastnn._kernels.cuda.language import SIMULATED

from ..engine.test_rules import supervised_problem, supervised_rule, train
from ..kernels.test_training import psd_arrays
from ..reference import coding, entropy, min_max, rules
from ..support import assert_close, make_engine, tied_layer, unit_rows

assert SIMULATED, "set NUMBA_ENABLE_CUDASIM=1"
PLAN = {"batch_size": 6, "seed": 2**63 + 5, "epochs": 1, "shuffle": True, "first_step": 3}


@pytest.fixture(autouse=True)
def _switch_threads_quickly():
    """The simulator polls its threads, and would hold the GIL for 5 ms each time."""
    previous = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(previous)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_cd_k(backend, rng):
    X, layer = unit_rows(rng, (11, 13), "binary"), tied_layer(rng, 6, 13)
    losses, expected, _ = rules.train(
        lambda rows, *rest: rules.contrastive_divergence(X[rows], *rest), 11, layer, 0.1, **PLAN
    )
    ours = kernels.cd_k(X, *layer, learning_rate=0.1, backend=backend, **PLAN)
    assert_close([ours, *layer], [losses, *expected], np.float32)


@pytest.mark.parametrize("noise", ["gaussian", "salt_pepper"])
def test_tied_backprop(cuda, rng, noise):
    X, layer = unit_rows(rng, (5, 7), "grey"), tied_layer(rng, 3, 7, np.float64)
    options = {"loss": "cross_entropy", "noise": noise, "noise_level": 0.3}
    losses, expected, _ = rules.train(
        lambda rows, *rest: rules.tied_backprop(X[rows], *rest, **options), 5, layer, 0.1, **PLAN
    )
    ours = kernels.tied_backprop(X, *layer, learning_rate=0.1, backend=cuda, **options, **PLAN)
    assert_close([ours, *layer], [losses, *expected], np.float64)


def test_backpropagation(cuda, rng):
    X, plan = rng.normal(size=(5, 4)), {"batch_size": 5, "seed": 1, "epochs": 1}
    parameters, y, weights = supervised_problem(rng, 5, [4, 6, 3], "softmax", np.float32)
    settings, adam = ("tanh", "softmax", 0.25), {"solver": "adam", "momentum": 0.9}

    def reference(rows, *rest):
        return rules.backpropagation(X[rows], y[rows], weights[rows], *rest, *settings)

    losses, expected, _ = rules.train(reference, 5, parameters, 0.01, **adam, **plan)
    rule, engine = supervised_rule(parameters, y, weights, *settings), make_engine(cuda, np.float32)
    ours = train(engine, X, rule, adam | {"learning_rate": 0.01}, **plan)
    assert_close([ours, *parameters], [losses, *expected], np.float32)


def test_psd_gradients(cuda, rng):
    X, arrays = rng.normal(size=(2, 4)), psd_arrays(rng, 3, 4, np.float64)
    cost, gradients = kernels.psd_gradients(X, *arrays, alpha=0.5, beta=0.2, backend=cuda)
    expected_cost, expected = rules.psd(X, arrays, None, 0.5, 0.2)
    assert_close([cost, *gradients], [expected_cost, *expected], np.float32)


def test_sparse_code(cuda, rng):
    X, D = rng.normal(size=(2, 4)), rng.normal(size=(6, 4))
    codes = kernels.sparse_code(X, D.astype(np.float32), 0.3, backend=cuda)
    assert_close([codes], [coding.lasso(X, D, 0.3)], np.float32, slack=5)


def test_entropy(cuda, rng):
    X = rng.normal(size=(9, 3))
    assert kernels.renyi_entropy(X, 0.7, backend=cuda) == pytest.approx(entropy.entropy(X, 0.7))


@pytest.mark.parametrize(("bandwidth", "cross_only"), [(1, True), (1, False), (0.01, False)])
def test_entropy_matrix(cuda, rng, bandwidth, cross_only):
    X, neighbors = rng.normal(size=(3, 9)), rng.integers(3, size=(3, 5))
    ours = kernels.renyi_entropy_matrix(
        X, neighbors, bandwidth, cross_only=cross_only, backend=cuda
    )
    assert_close([ours], [entropy.entropy_matrix(X, neighbors, bandwidth, cross_only)], np.float64)


def test_min_max(cuda, rng):
    outputs = rng.random((3, 11))
    scores = kernels.min_max_combine(outputs, [1, 2, 3], backend=cuda)
    np.testing.assert_array_equal(scores, min_max.combine(outputs, [1, 2, 3]))
