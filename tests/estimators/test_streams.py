"""`partial_fit` in a long stream, beside other threads, and under Ctrl-C."""

import copy
import sys
import tracemalloc
from itertools import count

import numpy as np
import pytest
from sklearn.base import clone

from ..files.compare import assert_identical
from ..support import assert_same_bits
from .models import LEARNERS, outputs

_rng = np.random.default_rng(0)
X, y = _rng.random((20, 5)), np.arange(20) % 3


@pytest.fixture(params=LEARNERS)
def model(request):
    return clone(LEARNERS[request.param]).fit(X, y)


def interleave(call, other, when=lambda n: True):
    """Run `other` before some lines of our source that `call` runs, as a thread or signal might."""
    lines = count()

    def trace(frame, event, _):
        if not frame.f_globals.get("__name__", "").startswith("fastnn"):
            return None
        if event == "line" and when(next(lines)):
            other()
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        return call(), next(lines)
    finally:
        sys.settrace(previous)


def test_a_prediction_during_an_update_is_the_old_model_s_or_the_new_one_s(model):
    seen, before = set(), outputs(model, X).tobytes()
    interleave(
        lambda: model.partial_fit(X, y),
        lambda: seen.add(outputs(model, X).tobytes()),
        lambda line: line % 7 == 0,
    )
    assert before in seen
    assert seen <= {before, outputs(model, X).tobytes()}


def test_updates_during_a_prediction_do_not_mix_into_it(model):
    whole = [outputs(model, X).tobytes()]

    def update():
        whole.append(outputs(model.partial_fit(X, y), X).tobytes())

    found, _ = interleave(lambda: outputs(model, X), update, lambda line: line % 3 == 0)
    assert found.tobytes() in whole[:4]


def test_ctrl_c_at_any_line_leaves_a_whole_model(model):
    def interrupt():
        raise KeyboardInterrupt

    twin = copy.deepcopy(model)
    _, n_lines = interleave(lambda: twin.partial_fit(X, y), None, lambda _: False)
    before = copy.deepcopy(model)
    for stop in range(0, n_lines * 9 // 10, n_lines // 60):
        with pytest.raises(KeyboardInterrupt):
            interleave(lambda: model.partial_fit(X, y), interrupt, stop.__eq__)
        assert_identical(model, before)
    assert_same_bits(model.partial_fit(X, y)._parameters(), twin._parameters())


def test_a_call_does_not_copy_the_history(model):
    model.loss_curve_, model.n_iter_ = [1.0] * 10**6, 10**6
    model.partial_fit(X, y)  # which leaves the list room to grow
    tracemalloc.start()
    try:
        model.partial_fit(X, y)
        assert tracemalloc.get_traced_memory()[1] < 2 * 10**6
    finally:
        tracemalloc.stop()
    assert model.n_iter_ == len(model.loss_curve_) == 10**6 + 2


def test_a_shallow_copy_is_left_alone(model):
    kept, expected = copy.copy(model), copy.deepcopy(model)
    model.partial_fit(X, y)
    assert_identical(kept, expected)
