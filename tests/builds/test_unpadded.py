"""Weights that fill their buffer exactly, so that a load past their last entry leaves it."""

import numpy as np
import pytest

from fastnn._engine.feed import Feed
from fastnn._engine.step import Layer
from tests.support import assert_close, make_engine, unit_rows


@pytest.mark.parametrize("inputs", [47, 48, 80, 112])
def test_binary_rows_times_transposed_weights(inputs):
    rng = np.random.default_rng(0)
    X, W = unit_rows(rng, (48, inputs), "binary"), rng.normal(size=(48, inputs))

    def layer(step, x):
        return step.forward(x, Layer(step.constant(W), transposed=True))

    result = make_engine("native", np.float32).evaluate(Feed.of(X).through(layer, 48))
    assert_close([result], [X @ W.T], np.float32)
