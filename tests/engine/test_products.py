import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from fastnn._engine.dense import Dense
from fastnn._engine.feed import Feed
from fastnn._engine.step import ACTIVATIONS, Layer
from fastnn._kernels.ops import Function, Source, Term

from ..reference import rules
from ..support import assert_close, make_engine, outer_products, seeds, sizes, textures, unit_rows

thoroughly = settings(max_examples=3 * settings().max_examples)
threads = st.sampled_from([1, 3])
pytestmark = pytest.mark.usefixtures("eager_threads")


@thoroughly
@given(st.tuples(sizes, sizes, sizes), textures, st.booleans(), threads, seeds)
def test_forward_product(backend, dtype, shape, texture, transposed, n_threads, seed):
    (n, inputs, outputs), rng = shape, np.random.default_rng(seed)
    X, W, b = (
        unit_rows(rng, (n, inputs), texture),
        rng.normal(size=(inputs, outputs)),
        rng.normal(size=outputs),
    )

    def layer(step, x):
        weights = step.constant(W.T if transposed else W)
        return step.forward(x, Layer(weights, step.constant(b), transposed=transposed))

    result = make_engine(backend, dtype, n_threads).evaluate(Feed.of(X).through(layer, outputs), n)
    assert_close([result], [X @ W + b], dtype)


@thoroughly
@given(st.tuples(sizes, sizes, sizes), textures, textures, threads, seeds)
def test_sum_of_outer_products(backend, dtype, shape, texture, other_texture, n_threads, seed):
    (n, height, width), rng = shape, np.random.default_rng(seed)
    A, B = unit_rows(rng, (n, height), texture), rng.normal(size=(n, width))
    C, D = unit_rows(rng, (5, height), other_texture), rng.normal(size=(5, width))
    total = rng.normal(size=(height, width)).astype(dtype)
    expected = 0.5 * total + A.T @ B / n - 3 * C.T @ D / 5

    def rule(step, a):
        terms = Term(a, step.batch(Source(B))), Term(step.state(C, True), step.constant(D), -3)
        step.total(*terms, into=step.state(total), keep=0.5)

    engine, feed = make_engine(backend, dtype, n_threads), Feed.of(A)
    machine = engine.backend.assemble(engine.record(feed, rule, n))
    engine.run_once(machine, feed.batches(n))
    machine.store()
    assert_close([total], [expected], dtype)


@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.parametrize("density", [0.05, 0.4, 0.9])
def test_deep_outer_products_at_any_density(backend, dtype, density, n_threads):
    rng = np.random.default_rng(0)
    A, B = rng.normal(size=(200, 77)), rng.normal(size=(200, 150))
    A *= rng.random(A.shape) < density
    total = outer_products(make_engine(backend, dtype, n_threads), A, B)
    assert_close([total], [A.T @ B / len(A)], dtype)


@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.parametrize("shape", [(3, 17), (300, 145), (129, 259)])
def test_weighted_sum_of_binary_rows(backend, dtype, shape, n_threads):
    rng, engine = np.random.default_rng(0), make_engine(backend, dtype, n_threads)
    weights, rows = rng.normal(size=(shape[0], 1)), unit_rows(rng, shape, "binary")
    total = outer_products(engine, weights, rows)
    assert_close([total], [weights.T @ rows / len(rows)], dtype)
    if backend == "native":  # one grey value sends it down the dense pass
        rows[0, -1] = 0.5
        np.testing.assert_array_equal(outer_products(engine, weights, rows)[:, :-1], total[:, :-1])


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_keep_their_relative_precision(backend, dtype, name):
    magnitudes = np.r_[np.geomspace(1e-20, 1, 200), np.linspace(1, 60, 999), 1e3, 1e7, 1e30, 0]
    x = np.r_[magnitudes, -magnitudes].astype(dtype)[:, None]
    layer = Dense(np.eye(1), None, ACTIVATIONS[name])
    result = make_engine(backend, dtype).evaluate(Feed.of(x).through(layer, 1))
    expected = rules.ACTIVATIONS[name][0](x.astype(float))
    allowed = (4 + np.abs(x).clip(max=60)) * np.finfo(dtype).eps * np.abs(expected) + 1e-37
    assert (np.abs(result - expected) <= allowed).all()


@pytest.mark.parametrize("layer", [Dense(np.ones((4, 2))), Dense(np.ones((5, 2)), np.ones(3))])
def test_mismatched_shapes_never_reach_compiled_code(layer):
    with pytest.raises(ValueError, match="Shapes do not match"):
        make_engine("native", np.float32).evaluate(layer.after(Feed.of(np.ones((3, 5)))))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (Function.SIGMOID, expit),
        (Function.SOFTPLUS, lambda x: np.logaddexp(0, x)),
        (Function.EXP, np.exp),
        (Function.RECIPROCAL, np.reciprocal),
        (Function.INVERSE_SQRT, lambda x: x**-0.5),
    ],
)
def test_functions(backend, dtype, function, expected):
    x = np.geomspace(1e-12, 80, 390).astype(dtype).reshape(3, -1)
    x[1] *= 1 if function == Function.INVERSE_SQRT else -1
    x = np.vstack([x, -x] if function == Function.SOFTPLUS else [x])
    feed = Feed.of(x).through(lambda step, x: step.multiply_add(x, function=function), 130)
    eps = np.finfo(dtype).eps
    floor = 2 * eps if function == Function.SOFTPLUS else 0
    result = make_engine(backend, dtype).evaluate(feed)
    np.testing.assert_allclose(result, expected(x.astype(float)), rtol=8 * eps, atol=floor)
