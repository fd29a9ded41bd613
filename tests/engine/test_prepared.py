"""Prepared calls, which read weights and sparse rows where they lie."""

import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from fastnn._engine.dense import Dense
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.forward import Forward, run_routine
from fastnn._engine.optimizers import Descent
from fastnn._engine.run import Run
from fastnn._engine.step import ACTIVATIONS
from fastnn._estimator.kept import for_call
from fastnn._kernels.contract import Watched
from fastnn._kernels.native import machine
from fastnn._kernels.ops import Activation, Cost, Source
from fastnn._rules.network import Backpropagation, Network, Targets

from ..reference import rules
from ..support import assert_close, assert_same_bits, make_engine, seeds, sizes, textures, unit_rows

pytestmark = pytest.mark.usefixtures("eager_threads")
LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "strided": lambda W: W.repeat(2, axis=1)[:, ::2],
    "reversed": lambda W: W[::-1].copy()[::-1],
    "float32": lambda W: W.astype(np.float32),
    "float32, F": lambda W: W.astype(np.float32, order="F"),
}
layouts = st.sampled_from(sorted(LAYOUTS))


def assert_same_sums(found, dense, dtype):
    """The sanitizers' builds do not fuse the dense pass's multiplications with its additions."""
    if "-Og" in os.environ.get("FASTNN_CXXFLAGS", ""):
        assert_close(found, dense, dtype, slack=10)
    else:
        assert_same_bits(found, dense)


def predictor(engine, layer, example, scaler=None):
    forward = Forward(example)
    result = forward.read(layer.after(forward.rows.scaled(scaler)), engine.dtype)
    routine, state = forward.routine(forward.cast(result)), {"W": layer.weights}
    prepared = engine.backend.prepare(routine, Watched(state, {}, ()), engine.n_threads)
    if prepared is None:
        return lambda X: run_routine(engine, routine, [X], 0)
    return lambda X: prepared.predict(state, (for_call(X),))


def exact_in_float32(rng, *shape):
    return rng.normal(size=shape).astype(np.float32).astype(float)


@given(st.tuples(sizes, sizes, sizes), textures, layouts, layouts, st.sampled_from([1, 3]), seeds)
def test_a_row_gets_the_same_in_any_company(
    backend, dtype, shape, texture, layout, of_rows, n_threads, seed
):
    (n, inputs, outputs), rng = shape, np.random.default_rng(seed)
    X, name = unit_rows(rng, (300, inputs), texture), rng.choice(sorted(ACTIVATIONS))
    W, (b, gain) = exact_in_float32(rng, inputs, outputs), rng.normal(size=(2, outputs))
    layer = Dense(LAYOUTS[layout](W), b, ACTIVATIONS[name], gain)
    predict = predictor(make_engine(backend, dtype, n_threads), layer, X)
    few, batch = predict(LAYOUTS[of_rows](X[:n])), predict(X)
    assert_close([batch], [gain * rules.ACTIVATIONS[name][0](X @ W + b)], dtype)
    if backend == "native":
        np.testing.assert_array_equal(few, batch[:n])
        np.testing.assert_array_equal(predict(X[-1:]), batch[-1:])


def wide_rows(rng, n_rows, width=1100):
    """With an empty row, and a scaler that fills some columns."""
    X = unit_rows(rng, (n_rows, width), "grey") * (rng.random((n_rows, width)) < 0.02)
    X[n_rows // 2] = 0
    shift = np.where(rng.random(width) < 0.01, rng.normal(size=width), 0)
    return X, Scaler(shift, rng.uniform(1, 2, width), clip=bool(rng.integers(2)))


@given(sizes, sizes, layouts, st.sampled_from([1, 3]), seeds)
def test_wide_sparse_rows_get_what_dense_ones_do(
    backend, dtype, n, outputs, layout, n_threads, seed
):
    rng = np.random.default_rng(seed)
    X, scaler = wide_rows(rng, n)
    W = exact_in_float32(rng, X.shape[1], outputs)
    layer, engine = Dense(LAYOUTS[layout](W)), make_engine(backend, dtype, n_threads)
    found, dense = (predictor(engine, layer, t, scaler)(t) for t in (sparse.csr_array(X), X))
    assert_close([found], [scaler.transform(X) @ W], dtype)
    if backend == "native":
        assert_same_sums([found], [dense], dtype)


@pytest.mark.native_only
@pytest.mark.parametrize("descent", [("sgd", 0.0, 0.0), ("sgd", 0.9, 0.1), ("adam", 0.9, 0.0)])
@pytest.mark.parametrize(("batch_size", "hidden", "n_threads"), [(7, 13, 1), (150, 140, 3)])
def test_training_on_wide_sparse_rows(backend, dtype, descent, batch_size, hidden, n_threads):
    def train(container):
        rng, engine = np.random.default_rng(0), make_engine(backend, dtype, n_threads)
        (X, scaler), y = wide_rows(rng, 300), rng.normal(size=(300, 1))
        coefs = [rng.normal(0, 0.1, shape).astype(dtype) for shape in [(1100, hidden), (hidden, 1)]]
        biases = [np.zeros(hidden, dtype), np.zeros(1, dtype)]
        network = Network(coefs, biases, [Activation.TANH, Activation.IDENTITY])
        feed, optimizer = Feed.of(container(X)).scaled(scaler), Descent(0.01, *descent)
        rule, batches = (
            Backpropagation(network, Targets(Cost.SQUARED_ERROR, Source(y))),
            feed.batches(batch_size, 1, True),
        )
        program = engine.record(feed, rule, batches.largest, optimizer)
        Run(engine, program, batches, 2, optimizer).finish()
        return [*coefs, *biases], bool(machine.Storage(program, False).in_tables)

    (dense, _), (found, stayed_in_table) = train(np.asarray), train(sparse.csr_array)
    assert stayed_in_table
    assert_same_sums(found, dense, dtype)
