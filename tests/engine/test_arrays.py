"""Scans of arrays that are long enough to be cut into blocks."""

import numpy as np
import pytest

from fastnn._base import threads
from fastnn._kernels import arrays

LAYOUTS = {
    "rows": lambda X: X,
    "columns": np.asfortranarray,
    "strided": lambda X: X[::-1, ::2],
    "vector": np.ravel,
    "integers": lambda X: (1000 * X).astype(np.int64),
}


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    monkeypatch.setattr(arrays, "LONG_SCAN", 0)
    monkeypatch.setattr(threads, "WORK_PER_TASK", 1)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_extremes_are_those_of_the_whole(layout):
    X = LAYOUTS[layout](np.random.default_rng(0).normal(size=(70, 37)))
    assert arrays.extremes(X, 3) == (X.min(), X.max())


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("row", [0, 33, 69])
def test_one_bad_value_is_found_in_any_block(bad, row):
    X = np.zeros((70, 37))
    assert arrays.all_finite(X, 3)
    X[row, 5] = bad
    assert not arrays.all_finite(X, 3)
