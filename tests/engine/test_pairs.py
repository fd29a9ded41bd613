"""Dense products in 16-bit integers, against the error that TF32 would add."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy._core._multiarray_umath import __cpu_features__

from fastnn._engine.step import Layer
from fastnn._kernels import get_backend
from fastnn._kernels.ops import Term

from ..support import assert_close, assert_same_bits, rounding_engine, seeds, step_once

pytestmark = [pytest.mark.native_only, pytest.mark.usefixtures("eager_threads")]

sides = st.sampled_from([64, 65, 81, 97, 127, 129, 145, 259, 300])
FORMS = ["plain", "transposed", "update"]


def product(A, B, form, n_threads=1):
    """A @ B within a step that trains."""
    A, B = A.astype(np.float32), B.astype(np.float32)
    result = np.zeros((len(A), B.shape[1]), np.float32)

    def rule(step, _):
        if form == "update":
            term = Term(step.constant(A.T), step.constant(B), -len(B))
            return step.descend(step.parameter("weights", result), term)
        turned = form == "transposed"
        layer = Layer(step.constant(B.T if turned else B), transposed=turned)
        step.forward(step.constant(A), layer, into=step.state(result))
        row = step.filled(1, 64)
        return step.descend(step.parameter("weights", np.zeros((64, 64))), Term(row, row))

    step_once(rounding_engine(n_threads), np.ones((1, 1)), rule)
    return result


def in_tf32(values):
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.rint(mantissas * 2**11) / 2**11, exponents)


def errors_over_tf32(A, B, found):
    """For each row, and for each column."""
    A, B = (M.astype(np.float32).astype(float) for M in (A, B))
    scales = np.outer(np.linalg.norm(A, axis=1), np.linalg.norm(B, axis=0))
    ours, theirs = ((own - A @ B) / scales for own in (found, in_tf32(A) @ in_tf32(B)))
    return np.concatenate(
        [np.linalg.norm(ours, axis=a) / np.linalg.norm(theirs, axis=a) for a in (1, 0)]
    )


@pytest.mark.parametrize("form", FORMS)
@given(sides, sides, sides, st.sampled_from([2, 3, 7]), seeds)
def test_they_are_as_accurate_as_tf32_on_any_threads(
    backend, form, n, depth, width, n_threads, seed
):
    rng = np.random.default_rng(seed)
    A = rng.standard_t(5, (n, depth)) * 10 ** rng.uniform(-4, 4, (n, 1))
    B = rng.normal(size=(depth, width)) * 10 ** rng.uniform(-4, 4, width)
    found = product(A, B, form)
    errors = errors_over_tf32(A, B, found)
    assert errors.mean() < 0.8
    assert errors.max() < 1.3
    assert_same_bits([product(A, B, form, n_threads)], [found])


@pytest.mark.parametrize("form", FORMS)
def test_they_are_used(backend, form):
    needed = "AVX512VNNI" if get_backend(backend).instruction_set == "avx512" else "SSE2"
    if not __cpu_features__.get(needed):
        pytest.skip("they would be no faster")
    A, B = np.random.default_rng(0).normal(size=(2, 64, 64))
    assert errors_over_tf32(A, B, product(A, B, form)).min() > 0.1


@pytest.mark.parametrize("form", FORMS)
def test_more_slabs_than_a_thread_keeps(backend, form):
    rng = np.random.default_rng(0)
    A, B = rng.normal(size=(140, 2300)), rng.normal(size=(2300, 140))
    assert errors_over_tf32(A, B, product(A, B, form)).max() < 1


@pytest.mark.parametrize("form", FORMS)
def test_the_largest_sums_do_not_overflow(backend, form):
    """Parallel lines reach the bound of Cauchy and Schwarz, and a lone entry is a whole length."""
    A = np.ones((64, 256)) * np.resize([1, -1], (64, 1))
    A[3], A[4] = np.eye(256)[[0, 200]] * [[1], [-1]]
    np.testing.assert_allclose(product(A, A.T, form), A @ A.T, rtol=5e-4)


@pytest.mark.parametrize("form", FORMS)
def test_depths_of_unequal_scale_stay_in_float32(backend, form):
    """Such as one feature in millions, with weights to match."""
    rng, scales = np.random.default_rng(0), np.ones(100)
    scales[7] = 1e6
    A, B = rng.normal(size=(70, 100)) * scales, rng.normal(size=(100, 70)) / scales[:, None]
    assert_close([product(A, B, form)], [A @ B], np.float32)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("is_on_the_left", [True, False])
@pytest.mark.parametrize("spike", [1e2, 1e3, 1e4, 1e6])
def test_a_rare_spike_of_no_effect_costs_its_line_few_digits(backend, form, is_on_the_left, spike):
    rng = np.random.default_rng(0)
    A, B = rng.normal(size=(131, 200)), rng.normal(size=(200, 150))
    A[[1, 6, 7, 100, 130], 7], B[7] = spike, B[7] / spike
    left, right = (A, B) if is_on_the_left else (B.T, A.T)
    found = product(left, right, form)
    assert_same_bits([product(left, right, form, n_threads=7)], [found])
    errors = (found if is_on_the_left else found.T) - A @ B
    assert (np.linalg.norm(errors, axis=1) < 3e-3 * np.linalg.norm(A @ B, axis=1)).all()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("scale", [0, 1e-15, 1e19, 1e30])
def test_one_line_of_any_size(backend, form, scale):
    A, B = np.random.default_rng(0).normal(size=(2, 64, 64))
    A[0] *= scale
    found = product(A, B, form)
    assert (np.abs(found - A @ B).max(axis=1) <= 5e-4 * np.abs(A @ B).max(axis=1)).all()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("wild", [np.nan, np.inf])
def test_what_is_not_finite_comes_through(backend, form, wild):
    A, B = np.random.default_rng(0).normal(size=(2, 64, 64))
    A[1, 5] = wild
    assert [*np.isfinite(product(A, B, form)).any(axis=1)] == [row != 1 for row in range(64)]
