"""The quick ways to read frames and categories, and to place a few rows, give the slow answers."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone

from fastnn import (
    RBM,
    AutoEncoder,
    CategoricalRBM,
    DeepClassifier,
    EnsembleClassifier,
    LEGClust,
    StackedEncoder,
)
from fastnn._estimator import kept
from fastnn.blocks import _categories
from fastnn.cluster._spaces import EuclideanSpace

from ..support import assert_same_bits

_rng = np.random.default_rng(0)
X = _rng.random((60, 4))
y = X[:, :3].argmax(axis=1)
NAMES = [*"abcd"]
CODES = _rng.integers(3, size=(60, 4)) * [1, 2, 3, 1] + [0, 0, 1, 5]
BRIEF = {"max_iter": 1, "random_state": 0, "backend": "native"}
FRAMES = {
    "pandas": lambda X, names=NAMES: pd.DataFrame(X, columns=names),
    "pandas objects": lambda X, names=NAMES: pd.DataFrame(X, columns=pd.Index(names, object)),
    "polars": lambda X, names=NAMES: pl.DataFrame(X, names, orient="row"),
}
MODELS = {
    "network": DeepClassifier(3, **BRIEF),
    "no gaps": DeepClassifier(3, standardize=True, **BRIEF),
    "subspaces": EnsembleClassifier([3, 3], diversity="subspace", weight_decay=0.0, **BRIEF),
    "block": RBM(3, **BRIEF),
}


@pytest.fixture(params=FRAMES)
def frame(request):
    return FRAMES[request.param]


def answer(model, rows):
    return model.predict_proba(rows) if hasattr(model, "classes_") else model.transform(rows)


def outcome(model, rows):
    try:
        return answer(model, rows).tobytes()
    except (TypeError, ValueError, UserWarning) as error:
        return repr(error)


def assert_as_at_first(model, usual, others):
    for rows in others:
        answer(model, usual)
        assert outcome(model, rows) == outcome(copy.copy(model), rows)


def with_column(table, values):
    if isinstance(table, pd.DataFrame):
        return table.assign(b=values)
    return table.with_columns(b=pl.Series(values))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_a_later_frame_is_not_read_slowly(monkeypatch, frame, name, dtype):
    model, rows = clone(MODELS[name]).fit(frame(X), y), X.round().astype(dtype)
    expected = answer(model, frame(rows))
    monkeypatch.setattr(kept, "kept_prediction", None)
    assert_same_bits([answer(model, frame(rows[:1]))], [expected[:1]])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", MODELS)
def test_a_later_frame_is_checked(frame, name):
    model, usual = clone(MODELS[name]).fit(frame(X), y), frame(X[:2])
    columns = [
        *([0.5, value] for value in (np.nan, np.inf, None)),
        [True, False],
        [0, 1],
        ["x", "x"],
        np.array([1, 2], "M8[D]"),
        np.array([1, 2], "M8[ms]"),
        np.array([1, 2], "m8[ms]"),
    ]
    others = [
        *(with_column(usual, values) for values in columns),
        *(frame(X[:2], [*names]) for names in ("bacd", "abce")),
        *(own(X[:2]) for own in FRAMES.values()),
        frame(X[:2, :3], NAMES[:3]),
        frame(X[:0]),
        X[:2],
    ]
    assert_as_at_first(model, usual, others)


def test_names_that_are_edited_are_seen(frame):
    model, table = clone(MODELS["network"]).fit(frame(X), y), frame(X)
    model.predict(table)
    table.columns = NAMES[::-1]
    with pytest.raises(ValueError, match="same order"):
        model.predict(table)
    model.feature_names_in_[0] = "e"
    with pytest.raises(ValueError, match="names should match"):
        model.predict(frame(X))


def test_weights_that_are_edited_are_seen_from_a_frame(frame):
    model, table = clone(MODELS["network"]).fit(frame(X), y), frame(X)
    first = outcome(model, table)
    model.coefs_[0] *= 2
    assert first != outcome(model, table) == outcome(copy.copy(model), table)


def test_a_stack_refuses_raw_pixels_on_a_later_call():
    rows = _rng.random((60, 70))
    model = StackedEncoder((5, 3), pretrain=AutoEncoder(max_iter=1)).fit(rows)
    model.transform(rows)
    with pytest.raises(ValueError, match="need values in"):
        model.transform(np.round(255 * rows))


LETTERS = np.array([*"ABCDEFGH"])[CODES]


@pytest.mark.parametrize(
    "rows",
    [
        *(CODES.astype(dtype) for dtype in (np.uint8, np.uint64, np.float32)),
        np.asfortranarray(CODES - 4, np.int8),
        CODES % 2 == 0,
        np.where(X < 0.1, np.nan, CODES),
        LETTERS,
        [*map("".join, LETTERS)],
        *(own(CODES) for own in FRAMES.values()),
    ],
)
def test_categories_are_read_at_once_as_they_are_by_column(monkeypatch, rows):
    model = CategoricalRBM(3, **BRIEF).fit(rows)
    with monkeypatch.context() as patch:
        patch.setattr(_categories.Lookup, "read", lambda *_: None)
        expected = copy.copy(model).transform(rows)
    monkeypatch.setattr(_categories, "read_codes", None)
    assert_same_bits([model.transform(rows), model.transform(rows)], [expected, expected])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [1, -1, 99, 0.5, 1e300, np.inf, np.nan, 2j, "2"])
def test_a_value_that_is_no_state_is_read_by_column(monkeypatch, value):
    model, rows = CategoricalRBM(3, **BRIEF).fit(CODES), CODES.astype(type(value))
    rows[-1, 1] = value
    model.transform(CODES)
    found = [outcome(model, own) for own in (rows, CODES[:, :1], CODES[:0], CODES[0])]
    monkeypatch.setattr(_categories.Lookup, "read", lambda *_: None)
    assert found == [outcome(model, own) for own in (rows, CODES[:, :1], CODES[:0], CODES[0])]


def test_new_categories_are_seen_and_codes_are_no_categories():
    rows = 1 + (X > 0.5)
    model = CategoricalRBM(4, **BRIEF).fit(rows)
    first, decoded = model.transform(rows), model.inverse_transform(rows)
    assert_same_bits([model.inverse_transform(rows)], [decoded])
    model.categories_ = [own[::-1] for own in model.categories_]
    assert_same_bits([model.transform(3 - rows)], [first])


@pytest.mark.parametrize("width", [1, 3, 30])
@pytest.mark.parametrize("is_grid", [False, True])
def test_a_few_rows_find_the_points_that_many_do(width, is_grid):
    known, new = _rng.normal(size=(2, 600, width))
    if is_grid:
        known, new = np.round(3 * known), np.round(6 * new) / 2
    new[:3] = known[0], np.full(width, 1e5), np.full(width, -1e308)
    model = LEGClust(backend="native").fit(known)
    model.labels_ = model.point_indices_
    expected = model.predict(new)
    for size in 1, 7, 200:
        found = [model.predict(new[start : start + size]) for start in range(0, 600, size)]
        assert np.concatenate(found).tolist() == expected.tolist()
    distances = cdist(new[3:], model.points_)
    np.testing.assert_allclose(distances[np.arange(597), expected[3:]], distances.min(axis=1))


def test_a_row_with_no_tie_needs_no_batched_search(monkeypatch):
    model = LEGClust(3, backend="native").fit(X)
    monkeypatch.setattr(EuclideanSpace, "_search_for", None)
    assert model.predict(X).tolist() == model.labels_.tolist()
