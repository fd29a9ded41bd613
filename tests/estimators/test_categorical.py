"""The RBM on categories: its tables, its distribution and its couplings."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import softmax

import fastnn
from fastnn import CategoricalRBM

from ..reference import boltzmann
from ..support import assert_same_bits

_rng = np.random.default_rng(0)
_first = _rng.integers(3, size=300)
CODES = np.c_[
    _first, np.where(_rng.random(300) < 0.9, _first % 2, 1 - _first % 2), _rng.integers(4, size=300)
]
LETTERS = np.array([*"ACGT"])[CODES]
BRIEF = {"n_components": 3, "max_iter": 3, "random_state": 0}


@pytest.mark.parametrize("hidden", ["binary", "drelu"])
def test_it_is_the_enumerated_distribution(backend, hidden):
    model = CategoricalRBM(hidden=hidden, backend=backend, dtype="float64", **BRIEF).fit(CODES)
    assert [own.tolist() for own in model.categories_] == [[0, 1, 2], [0, 1], [0, 1, 2, 3]]
    W, c, b, *shape = model._parameters()
    logs = boltzmann.log_marginal(boltzmann.one_hot_states([3, 2, 4]), W, c, b, None, hidden, shape)
    rows = np.indices([3, 2, 4]).reshape(3, -1).T
    np.testing.assert_allclose(np.exp(model.score_samples(rows)), softmax(logs))


def test_samples_and_completions_are_rows_of_the_table():
    frame = pd.DataFrame({"base": LETTERS[:, 0], "odd": 10 * CODES[:, 1], "size": CODES[:, 2] / 2})
    model = CategoricalRBM(4, max_iter=100, random_state=0).fit(frame.mask(np.eye(300, 3) > 0))
    samples = pd.DataFrame(model.sample(1000, 50), columns=frame.columns)
    assert [set(samples[name]) for name in frame] == [set(frame[name]) for name in frame]
    assert ((samples["base"] == "C") == (samples["odd"] == 10)).mean() == pytest.approx(
        0.9, abs=0.05
    )
    gaps = frame[:50].assign(odd=np.nan)
    assert model.impute(gaps, 20)[:, 1].tolist() == (10 * (CODES[:50, 0] % 2)).tolist()
    kept = model.gibbs(frame, 3, clamped=[True, False, False])
    assert kept[:, 0].tolist() == frame["base"].tolist()
    assert model.gibbs(frame[:5]).shape == model.inverse_transform(model.transform(frame[:5])).shape


@pytest.mark.parametrize(
    "X",
    [
        CODES.astype(np.float32),
        7 * CODES.astype(np.int8) - 9,
        LETTERS,
        LETTERS.tolist(),
        [*map("".join, LETTERS)],
        pd.Series(map("".join, LETTERS)),
        pd.DataFrame(LETTERS).astype("category"),
        pl.DataFrame(LETTERS),
    ],
    ids=lambda X: type(X).__name__,
)
def test_any_spelling_gives_the_same_bits(X, tmp_path):
    fastnn.save(CategoricalRBM(**BRIEF).fit(X), tmp_path / "model")
    found = fastnn.load(tmp_path / "model").transform(X)
    assert_same_bits([found], [CategoricalRBM(**BRIEF).fit_transform(CODES)])


def test_a_stream_equals_a_fit():
    settings = BRIEF | {"algorithm": "pcd", "l1": 0.1, "schedule": "constant"}
    stream = CategoricalRBM(**settings)
    for _ in range(3):
        stream.partial_fit(LETTERS)
    assert_same_bits(stream._parameters(), CategoricalRBM(**settings).fit(LETTERS)._parameters())
    with pytest.raises(ValueError, match="has 'T', which is not among"):
        stream.partial_fit(["TAA"])


def test_a_state_that_the_fit_never_saw():
    with pytest.warns(match="Column 1 of X has 'T'.*rarest"):
        assert np.isfinite(CategoricalRBM(**BRIEF).fit(LETTERS).score(["ATA"]))
    model = CategoricalRBM(**BRIEF).fit(["".join(own).encode() for own in LETTERS])
    for call in model.impute, model.gibbs:
        with pytest.raises(ValueError, match="has 'T', which is not among"):
            call(["ATA"])
    model = CategoricalRBM(categories="ACGT", **BRIEF).fit(LETTERS)
    assert model.edges_.tolist() == [0, 4, 8, 12]
    assert model.score(["ATA"]) < model.score(["AAA"]) - 3


@pytest.mark.parametrize(
    ("X", "categories", "match"),
    [
        (["ACG", "AC"], "auto", "number 1 has 2 letters"),
        (LETTERS, "AC", "has 'G', which is not among|has 'T', which is not among"),
        (LETTERS, [["A"], ["C"]], "2 lists, but X has 3 columns"),
        (LETTERS, "AACGT", "must differ"),
        (np.arange(5000)[:, None], "auto", "5,000 different values"),
        (np.full((3, 1), np.nan), "auto", "0 different values"),
    ],
)
def test_bad_tables_are_named(X, categories, match):
    with pytest.raises(ValueError, match=match):
        CategoricalRBM(categories=categories).fit(X)


@pytest.mark.parametrize("block", [4, 100])
def test_couplings_of_normal_hidden_units_are_those_of_the_pairwise_model(block, monkeypatch):
    monkeypatch.setattr("fastnn._rules.boltzmann.couplings.BLOCK_STATES", block)
    model = CategoricalRBM(hidden="gaussian", dtype="float64", **BRIEF).fit(CODES)
    rows = np.indices([3, 2, 4]).reshape(3, -1).T
    logs, norms = model.score_samples(rows).reshape(3, 2, 4), np.zeros((3, 3))
    for i, k in (0, 1), (0, 2), (1, 2):
        J = logs.mean(axis=3 - i - k)
        norms[i, k] = norms[k, i] = np.linalg.norm(J - J.mean(0) - J.mean(1)[:, None] + J.mean())
    expected = (norms - np.outer(norms.sum(0), norms.sum(0)) / norms.sum()) * (1 - np.eye(3))
    np.testing.assert_allclose(model.couplings(), expected, atol=1e-8)


def test_the_hidden_variances_are_averaged_over_the_mixture_and_the_chains(backend):
    model = CategoricalRBM(backend=backend, **BRIEF).fit(CODES)
    model.components_[...] = np.random.default_rng(0).normal(0, 2, model.components_.shape)
    rows = np.r_[model._noise(10_240, np.random.default_rng(0)), model.chains_.repeat(10, axis=0)]
    p = 1 / (1 + np.exp(-rows @ model.components_.T - model.intercept_hidden_))
    np.testing.assert_allclose(model._unit_variances(), (p * (1 - p)).mean(axis=0), atol=0.012)


def test_planted_couplings_come_first_and_l1_makes_weights_sparse():
    rng = np.random.default_rng(0)
    X, pairs = rng.integers(5, size=(1500, 12)), {(0, 7), (2, 9), (4, 11), (5, 6)}
    for i, k in pairs:
        X[:, k] = np.where(rng.random(1500) < 0.3, rng.permutation(5)[X[:, i]], X[:, k])
    settings = {"hidden": "drelu", "max_iter": 60, "random_state": 0}
    model, free = (CategoricalRBM(20, l1=l1, **settings).fit(X) for l1 in ("auto", 0))
    best = np.argsort(-np.triu(model.couplings()), axis=None)[:4]
    assert {divmod(int(place), 12) for place in best} == pairs
    assert np.median(np.abs(model.components_)) < 0.5 * np.median(np.abs(free.components_))


@pytest.mark.parametrize("hidden", ["binary", "gaussian", "relu", "drelu"])
def test_its_features_export(hidden):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = CategoricalRBM(hidden=hidden, **BRIEF).fit(CODES)
    model.components_ *= 30
    session = onnxruntime.InferenceSession(fastnn.to_onnx(model).SerializeToString())
    rows = np.where(np.eye(9, 3), np.nan, CODES[:9])
    np.testing.assert_allclose(session.run(None, {"X": rows})[0], model.transform(rows), atol=1e-4)
