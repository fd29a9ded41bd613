"""Predictions are kept assembled between calls, and must follow their model all the same."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from fastnn import (
    RBM,
    DeepClassifier,
    EnsembleClassifier,
    EnsembleRegressor,
    MinMaxClassifier,
    Scaler,
    SelfGeneratingRegressor,
    to_onnx,
)
from fastnn._estimator import kept
from fastnn.combiners import COMBINERS, Sum

from ..support import BAD_ROWS, assert_close, assert_same_bits, peak_bytes
from .models import MODELS, SHORT

_rng = np.random.default_rng(0)
X = _rng.random((90, 70))
y = (X[:, :3] + _rng.random((90, 3))).argmax(axis=1)
SMALL = {"hidden_layer_sizes": 5, "weight_decay": 0.0, **SHORT}
EVERY = MODELS | {
    "wide": DeepClassifier(70, standardize=False, **SHORT),
    "wide rbm": RBM(70, **SHORT),
    "grown tree": SelfGeneratingRegressor("mlp", max_depth=2, prune=False, **SMALL),
    "nested": EnsembleClassifier(
        [3, MinMaxClassifier(**SMALL), LogisticRegression()], diversity="subspace", **SMALL
    ),
    **{
        name: EnsembleClassifier(n_estimators=2, combiner=name, cv=2, **SMALL) for name in COMBINERS
    },
}
METHODS = "predict_proba predict transform free_energy gate_weights member_outputs"


@pytest.fixture(params=EVERY)
def model(request):
    return clone(EVERY[request.param]).fit(X, y)


def answers(model, rows=X[:9]):
    return [getattr(model, name)(rows) for name in METHODS.split() if hasattr(model, name)]


def holders(value):
    """(container, key) for each array of floats in a model and its parts."""
    if isinstance(value, BaseEstimator):
        value = vars(value)
    pairs = (
        enumerate(value)
        if isinstance(value, list)
        else value.items()
        if type(value) is dict
        else ()
    )
    for key, item in pairs:
        if isinstance(item, np.ndarray) and item.dtype.kind == "f" and item.flags.writeable:
            yield value, key
        elif key not in ("optimizer_state_", "loss_curve_"):
            yield from holders(item)


@pytest.mark.parametrize("edit", ["in place", "replaced", "in another layout"])
def test_every_edit_is_seen_by_the_next_call(model, edit):
    first = answers(model)
    for holder, key in [*holders(model)]:
        answers(model)
        edited = holder[key] * (1 + _rng.random(holder[key].shape).astype(holder[key].dtype) / 9)
        if edit == "in place":
            holder[key][...] = edited
        else:
            holder[key] = edited if edit == "replaced" else edited.repeat(2, axis=-1)[..., ::2]
        assert_close(answers(model), answers(copy.copy(model)), np.float64, slack=100)
    assert any((old != new).any() for old, new in zip(first, answers(model), strict=True))


def test_a_later_call_records_nothing(model, monkeypatch):
    first = answers(model)
    monkeypatch.setattr(kept.Prediction, "record", None)
    assert_same_bits(answers(model), first)
    assert_same_bits([own[:9] for own in answers(model, X.repeat(5, axis=0)[::5])], first)


@pytest.mark.parametrize("name", BAD_ROWS)
def test_a_later_call_checks_its_rows(name):
    model, (spoil, message) = clone(EVERY["wide"]).fit(X, y), BAD_ROWS[name]
    message = {"masked": "NaN", "text": "Column 2.*numbers"}.get(name, message)
    first = answers(model)
    with pytest.raises(ValueError, match=message):
        model.predict(spoil(X))
    assert_same_bits(answers(model), first)


def test_a_later_call_checks_all_else():
    model, rbm = clone(EVERY["wide"]).fit(X, y), RBM(3, **SHORT).fit(X)
    first, _ = answers(model), answers(rbm)
    late = np.tile(X, (40, 1))
    late[-1, -1] = np.inf
    for rows, message in [(X[:, 1:], "69 features"), (late, "infinity"), (1e300 * X, "too large")]:
        with pytest.raises(ValueError, match=message):
            model.predict(rows)
    assert_same_bits(answers(model, tuple(map(tuple, X[:9]))), first)
    with pytest.raises(ValueError, match="need values in"):
        rbm.transform((255 * X).astype(np.uint8))
    with pytest.raises(ValueError, match="n_threads"):
        model.set_params(n_threads=0).predict(X)
    with pytest.raises(ValueError, match="read-only"):
        model.scaler_.shift[0] = 1
    named = clone(EVERY["wide"]).fit(pd.DataFrame(X).add_prefix("x"), y)
    for _ in range(2):
        with pytest.warns(UserWarning, match="feature names"):
            named.predict(X)


@pytest.mark.parametrize("name", ["wide", "nested", "grown tree"])
def test_a_call_that_overflows_leaves_room_for_a_larger_one(name):
    model, many = clone(EVERY[name]).set_params(standardize=True).fit(X, y), np.tile(X, (4, 1))
    expected = answers(model, many)
    with pytest.raises(ValueError, match="too large"):
        model.predict(1e300 * X[:1])
    assert_same_bits(answers(model, many), expected)


def test_an_overflow_is_judged_by_the_present_weights():
    model = clone(EVERY["wide"]).fit(X, y)
    model.predict(X)
    model.coefs_ = [1e30 * weights for weights in model.coefs_]
    with pytest.raises(ValueError, match="too large"):
        model.predict(X)


def test_rarer_edits_are_seen():
    model = DeepClassifier(5, standardize=True, **SHORT).fit(X, y)
    model.coefs_, model.scaler_ = tuple(model.coefs_), Scaler([0] * 70, [1] * 70)
    first = model.predict_proba(X)
    model.coefs_[0][:] *= 2
    assert (model.predict_proba(X) != first).all()
    assert_same_bits(answers(model), answers(copy.copy(model)))
    model.multilabel_ = True
    assert np.ptp(model.predict_proba(X).sum(axis=1)) > 1e-3
    model.coefs_[0].resize((5, 70), refcheck=False)
    with pytest.raises(ValueError, match="Shapes do not match"):
        model.predict_proba(X)


class FirstMember(Sum):
    def combine(self, outputs, X=None):
        return outputs[:, 0]


@pytest.mark.parametrize("kind", [EnsembleClassifier, EnsembleRegressor])
def test_a_users_combiner_is_asked(kind):
    model = kind(n_estimators=2, combiner=FirstMember(), **SMALL).fit(X, 100 * y)
    outer = kind([FrozenEstimator(model)]).fit(X, 100 * y)
    for asked in model, model, outer:
        found = getattr(asked, "predict_proba", asked.predict)(X)
        assert_close([found], [model.member_outputs(X)[:, 0]], np.float64)
    with pytest.raises(TypeError, match="FirstMember"):
        to_onnx(outer)


def test_draws_beside_partial_fit_are_not_made_again():
    drawn, rows = [], np.tile(X, (3, 1))

    def draw(_):
        drawn.extend([model.gibbs(X), model.gibbs(rows)[:90]])

    model = RBM(5, learning_rate=1e-30, callback=draw, random_state=0)
    model.set_params(callback=None).partial_fit(X).set_params(callback=draw)
    for _ in range(3):
        model.partial_fit(X)
    assert len({states.tobytes() for states in drawn}) == 6
    again = [model.set_params(callback=None).fit(X).gibbs(X) for _ in range(2)]
    assert_same_bits(again[:1], again[1:])


def test_an_array_in_two_places_may_leave_one():
    model = DeepClassifier((70, 70), standardize=True, **SHORT).fit(X, y)
    model.coefs_[1] = model.coefs_[0]
    answers(model)
    model.coefs_[0] = 2 * model.coefs_[0]
    assert_same_bits(answers(model), answers(copy.copy(model)))


def test_a_frozen_member_that_learns_on_is_followed():
    member = clone(EVERY["wide"]).fit(X, y)
    model = EnsembleClassifier([FrozenEstimator(member)]).fit(X, y)
    model.predict_proba(X)
    member.partial_fit(X, y)
    assert_same_bits([model.predict_proba(X)], [member.predict_proba(X)])


def test_nothing_that_is_kept_is_stored_or_keeps_the_model_alive():
    for name in "wide", "nested", "rbm":
        model = clone(EVERY[name]).fit(X, y)
        before = pickle.dumps(model)
        answers(model)
        assert len(pickle.dumps(model)) == len(before)
        holder, key = next(holders(model))
        gc.disable()
        try:
            array = weakref.ref(holder[key])
            del model, holder
            assert array() is None
        finally:
            gc.enable()


@pytest.mark.usefixtures("eager_threads")
def test_calls_at_the_same_time_get_their_own_answers(model):
    parts = [X[n:].repeat(n % 7 + 1, axis=0) for n in range(0, 90, 4)]
    expected = [answers(model, rows) for rows in parts]
    with ThreadPoolExecutor(4) as pool:
        for found, alone in zip(pool.map(answers, [model] * 99, parts), expected, strict=True):
            assert_same_bits(found, alone)


def test_every_back_end_gives_the_same_answers(model, backend):
    if "backend" in vars(model):
        expected, kind = answers(model), np.float32
        assert_close(answers(copy.copy(model).set_params(backend=backend)), expected, kind)


def test_sparse_rows_take_memory_by_their_non_zeros():
    rows = sparse.random_array((200, 100_000), density=1e-4, format="csr", rng=0)
    model = DeepClassifier(16, max_iter=1, batch_size=100).fit(rows, np.arange(200) % 2)
    assert peak_bytes(lambda: model.predict(rows)) < 8 * 2**20  # a dense batch would take 50 MB


def test_a_later_call_checks_the_structure_of_sparse_rows():
    rows = sparse.random_array((20, 2000), density=0.01, format="csr", rng=0)
    model = DeepClassifier(3, max_iter=1).fit(rows, np.arange(20) % 2)
    expected, shuffled = model.predict_proba(rows), rows.copy()
    for array in shuffled.indices, shuffled.data:
        array[[0, 1]] = array[[1, 0]]
    assert_same_bits([model.predict_proba(shuffled)], [expected])
    for name, place, value in ("indices", -1, 2000), ("indices", 0, -1), ("indptr", 3, 10**6):
        broken = rows.copy()
        getattr(broken, name)[place] = value
        with pytest.raises(ValueError, match="ind"):
            model.predict(broken)
