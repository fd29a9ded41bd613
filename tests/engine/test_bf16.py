"""``precision="bf16"``. Without the instruction, `make sanitize-address` runs these emulated."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

from fastnn import AutoEncoder, DeepClassifier
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed
from fastnn._engine.step import Layer
from fastnn._kernels import get_backend

from ..support import assert_close, assert_same_bits, outer_products, seeds

HAS_BF16 = get_backend("native").has_bf16
needs_bf16 = pytest.mark.skipif(not HAS_BF16, reason="the processor lacks AVX512-BF16")
large = st.integers(32, 300)
threads = st.sampled_from([1, 3, 5])
pytestmark = pytest.mark.usefixtures("eager_threads")


def rounded(values):
    """To 8 significant bits, and away from zero at a tie."""
    mantissas, exponents = np.frexp(values.astype(np.float64))
    return np.ldexp(np.trunc(256 * mantissas + np.sign(mantissas) / 2) / 256, exponents)


def factor(rng, shape):
    """With ten bits, so that a quarter are ties, and no zeros to skip."""
    return (rng.integers(512, 1024, shape) * rng.choice([-1, 1], shape) / 1024).astype(np.float32)


def bf16_engine(n_threads):
    return Engine(get_backend("native", "bf16"), n_threads, np.dtype(np.float32))


@needs_bf16
@given(large, large, large, threads, seeds)
def test_outer_products_round_their_factors_alone(n, height, width, n_threads, seed):
    rng = np.random.default_rng(seed)
    A, B = factor(rng, (n, height)), factor(rng, (n, width))
    total = outer_products(bf16_engine(n_threads), A, B)
    np.testing.assert_allclose(total, rounded(A).T @ rounded(B) / n, rtol=0, atol=1e-6)


@needs_bf16
@given(large, large, large, st.booleans(), threads, seeds)
def test_layers_round_their_factors_alone(n, inputs, outputs, transposed, n_threads, seed):
    rng = np.random.default_rng(seed)
    X, W = factor(rng, (n, inputs)), factor(rng, (inputs, outputs))

    def layer(step, x):
        step.total(step.mean(x))  # which makes it a step that learns
        return step.forward(x, Layer(step.constant(W.T if transposed else W), None, 0, transposed))

    result = bf16_engine(n_threads).evaluate(Feed.of(X).through(layer, outputs), n)
    np.testing.assert_allclose(result, rounded(X) @ rounded(W), rtol=0, atol=1e-4)


MODELS = [AutoEncoder(70, noise="gaussian"), DeepClassifier((70, 40), activation="tanh")]


def fit(model, digits, **settings):
    X, y = digits
    settings = {"batch_size": 50, "max_iter": 5, "random_state": 0, **settings}
    return clone(model).set_params(**settings).fit(X[:400], y[:400])


@needs_bf16
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_fits_learn_as_well_on_any_number_of_threads(model, digits):
    full = fit(model, digits)
    one, three = (fit(model, digits, precision="bf16", n_threads=n) for n in (1, 3))
    assert_same_bits(three._parameters(), one._parameters())
    assert one.loss_curve_ != full.loss_curve_
    assert one.loss_curve_ == pytest.approx(full.loss_curve_, rel=0.01)


def test_predictions_are_never_rounded(digits):
    model, X = fit(MODELS[0], digits, precision="bf16"), digits[0]
    expected = 1 / (1 + np.exp(-X @ model.components_.T - model.intercept_hidden_))
    assert_close([model.transform(X)], [expected], np.float32)


def test_it_changes_nothing_where_it_does_not_apply(backend, dtype, digits):
    if get_backend(backend).has_bf16 and dtype == np.float32:
        pytest.skip("it applies")
    settings = {"backend": backend, "dtype": dtype, "max_iter": 1}
    full, asked = (fit(MODELS[0], digits, precision=p, **settings) for p in ("full", "bf16"))
    assert_same_bits(asked._parameters(), full._parameters())
