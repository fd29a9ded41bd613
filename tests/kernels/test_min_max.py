import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fastnn import kernels

from ..reference.min_max import combine
from ..support import BAD_ROWS, CONTAINERS, seeds, sizes, unit_rows


@given(n=sizes, parts=st.lists(st.integers(1, 5), min_size=2, max_size=9), seed=seeds)
@example(n=19, parts=[1] * 17, seed=0)  # even parts have loops of their own
@example(n=19, parts=[2] * 9, seed=0)
@example(n=19, parts=[3] * 6, seed=0)
def test_scores_equal_the_reference(backend, dtype, n, parts, seed):
    modules = (sum(parts) ** 2 - sum(p * p for p in parts)) // 2
    outputs = np.random.default_rng(seed).normal(0.5, 1, (n, modules)).astype(dtype)
    scores = kernels.min_max_combine(outputs, parts, backend=backend)
    np.testing.assert_array_equal(
        scores, combine(outputs.astype(float), parts).astype(dtype), strict=True
    )


def test_a_worked_example(backend):
    # Class 0's first subset beats both of class 1's by at least 0.625, and its second by 0.25.
    scores = kernels.min_max_combine([[0.875, 0.625, 0.25, 0.75]], [2, 2], backend=backend)
    assert scores.tolist() == [[0.625, 0.375]]


@given(
    row=st.integers(0, 36),
    column=st.integers(0, 53),
    value=st.sampled_from([np.nan, np.inf, -np.inf]),
)
def test_one_bad_value_anywhere_is_found(backend, dtype, row, column, value):
    outputs, out = np.full((37, 54), 0.5, dtype), np.ones((37, 4), dtype)
    outputs[row, column] = value
    with pytest.raises(ValueError, match=f"(NaN|infinity).*column {column}"):
        kernels.min_max_combine(outputs, [3] * 4, out=out, backend=backend)
    assert (out == 1).all()
    assert (
        kernels.min_max_combine(outputs, [3] * 4, out=out, check_input=False, backend=backend)
        is out
    )


@pytest.mark.parametrize("container", CONTAINERS)
def test_any_container(container, tmp_path):
    outputs = unit_rows(np.random.default_rng(0), (19, 11), "binary")
    scores = kernels.min_max_combine(CONTAINERS[container](outputs, tmp_path), (1, 2, 3))
    np.testing.assert_array_equal(scores, combine(outputs, (1, 2, 3)))


@pytest.mark.parametrize("case", BAD_ROWS)
def test_bad_rows(case):
    spoil, match = BAD_ROWS[case]
    with pytest.raises(ValueError, match=match):
        kernels.min_max_combine(spoil(np.eye(4)), [2, 2])


@pytest.mark.parametrize("parts", [[4], [2, 0], [2.0, 2.0], [[2, 2]], [2, 3], [2**62, 4]], ids=str)
def test_bad_parts(parts):
    with pytest.raises(ValueError, match="parts"):
        kernels.min_max_combine(np.eye(4), parts)
