"""`partial_fit` in a long stream, beside other threads, and under Ctrl-C."""

import copy
import re
import sys
import tracemalloc
from itertools import count, product

import numpy as np
import pytest
from sklearn.base import clone

from fastnn._estimator import training

from ..files.compare import assert_identical
from ..support import assert_same_bits
from .models import LEARNERS, outputs

_rng = np.random.default_rng(0)
X, y = _rng.random((20, 5)), np.arange(20) % 3


@pytest.fixture(params=product(LEARNERS, ["first call", "later call"]), ids=", ".join)
def model(request):
    name, call = request.param
    model = clone(LEARNERS[name]).fit(X, y)
    return model if call == "first call" else model.partial_fit(X, y).partial_fit(X, y)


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


@pytest.mark.long
def test_ctrl_c_at_any_line_leaves_a_whole_model(model):
    def interrupt():
        raise KeyboardInterrupt

    twin = copy.copy(model)
    twin._kept = dict(getattr(model, "_kept", {}))
    _, n_lines = interleave(lambda: twin.partial_fit(X, y), None, lambda _: False)
    before = copy.deepcopy(model)
    for stop in range(0, n_lines * 9 // 10, max(n_lines // 60, 1)):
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


def afresh(model, *arguments, **options):
    """`partial_fit` with no step kept from the last."""
    return copy.deepcopy(model).partial_fit(*arguments, **options)


@pytest.mark.parametrize("n_threads", [1, pytest.param(3, marks=pytest.mark.long)])
def test_a_kept_step_makes_the_same_model(model, n_threads, eager_threads, monkeypatch):
    rng, made = np.random.default_rng(1), []
    train = training.train
    model.set_params(n_threads=n_threads).partial_fit(X, y)
    for n_rows in 20, 1, 33, 7, 300, 20:
        rows, targets = rng.random((n_rows, 5)), rng.integers(3, size=n_rows)
        expected = afresh(model, rows, targets)
        with monkeypatch.context() as patch:
            patch.setattr(training, "train", lambda *a: made.append(1) or train(*a))
            assert_identical(model.partial_fit(rows, targets), expected)
    assert len(made) <= 3  # where a batch is larger than any before


def test_a_kept_step_sees_edits_and_settings(model):
    def double_weights():
        model._parameters()[0][...] *= 2

    def edit_moments():
        for moment in model.optimizer_state_.values():
            moment *= 2

    for change in double_weights, edit_moments, lambda: model.set_params(weight_decay=0.1):
        model.partial_fit(X, y)
        change()
        expected = afresh(model, X, y)
        assert_identical(model.partial_fit(X, y), expected)


def test_a_kept_step_lets_in_a_column_that_begins_to_vary(model):
    still = X * [1, 1, 0, 1, 1]
    model.fit(still, y).partial_fit(still, y).partial_fit(still, y)
    expected = afresh(model, X, y)
    assert_identical(model.partial_fit(X, y), expected)


def test_a_kept_step_refuses_what_a_first_call_does(model):
    model.partial_fit(X, y)
    before = copy.deepcopy(model)
    bad = [(np.where(X > 0.9, np.inf, X), y), (X[:, 1:], y), (X[:0], y[:0])]
    if model.__sklearn_tags__().target_tags.required:
        bad += [(X, y[1:]), (X, np.where(y, y, np.nan))]
    else:
        bad += [(X * np.nan, y)] * (not hasattr(model, "impute"))
        bad += [(X - 0.5, y), (2 * X, y)] * (model.scaler_ is None)
    for arguments in bad:
        with pytest.raises(ValueError) as first:  # noqa: PT011
            afresh(model, *arguments)
        with pytest.raises(ValueError, match=re.escape(str(first.value))):
            model.partial_fit(*arguments)
        assert_identical(model, before)
