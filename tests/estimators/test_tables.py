"""Every supervised model on a frame with text, categories, dates and gaps."""

import copy
import functools
import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import fastnn
from fastnn import DeepClassifier, DeepRegressor, EnsembleRegressor, GaussianRBM
from fastnn._estimator import kept

from ..support import assert_same_bits, peak_bytes
from .frames import FORMS, mixed
from .models import MODELS, PREDICTORS, SHORT

(FRAME, Y), (LATER, LATER_Y) = mixed(), mixed(seed=1)
SMALL = {"hidden_layer_sizes": (8,), **SHORT}
EVERY = {name: MODELS[name] for name in PREDICTORS} | {
    "lm": DeepRegressor(3, solver="lm", **SHORT),
    "gaussian": DeepRegressor(5, pretrain=GaussianRBM(max_iter=2), **SHORT),
    "real belief": fastnn.DeepBeliefNetwork(
        (5, 4), pretrain=[GaussianRBM(max_iter=2), fastnn.RBM(max_iter=2)], **SHORT
    ),
    "z-scores": DeepRegressor(standardize=True, **SMALL),
    "subspaces": EnsembleRegressor(diversity="subspace", **SMALL),
    "own members": EnsembleRegressor(
        DeepRegressor(**SMALL), diversity="bootstrap", max_samples=8, random_state=0
    ),
    "own experts": fastnn.ClusteredModularClassifier(experts=DeepClassifier(**SMALL), **SMALL),
    "competition": EnsembleRegressor(combiner="soft_competition", cv=2, **SMALL),
    "switch": EnsembleRegressor(combiner="switch", cv=2, **SMALL),
    "big tree": fastnn.SelfGeneratingRegressor(
        max_depth=4, prune=False, min_samples_leaf=3, **SMALL
    ),
}


def fit(name, X):
    model = clone(EVERY[name])
    return model.fit(X, Y > 2.5 if is_classifier(model) else Y)


@functools.cache
def fitted(name):
    return fit(name, FRAME)


def answers(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.mark.parametrize("name", EVERY)
def test_every_model_reads_each_form_alike(name):
    model = fitted(name)
    expected = answers(model, LATER)
    assert np.ptp(expected, axis=0).all()
    for form in FORMS.values():
        assert_same_bits([answers(model, form(LATER))], [expected])
    np.testing.assert_allclose(answers(model, LATER[:1]), expected[:1], atol=1e-5)
    np.testing.assert_allclose(answers(model, pd.concat([LATER] * 3))[-240:], expected, atol=1e-5)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["regressor", "competition"])
def test_each_form_trains_the_same_model(name, form):
    found = answers(fit(name, FORMS[form](FRAME)), LATER)
    assert_same_bits([found], [answers(fitted(name), LATER)])


@pytest.mark.parametrize("name", EVERY)
def test_it_is_saved_and_pickled_whole(name, tmp_path):
    fastnn.save(fitted(name), tmp_path / "model")
    for model in fastnn.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted(name))):
        assert_same_bits([answers(model, LATER)], [answers(fitted(name), LATER)])


def run_onnx(model, inputs, dtype="float64"):
    session = onnxruntime.InferenceSession(fastnn.to_onnx(model, dtype=dtype).SerializeToString())
    assert [own.name for own in session.get_inputs()] == [*inputs]
    return session.run(["predict_proba" if is_classifier(model) else "predict"], inputs)[0]


@pytest.mark.parametrize("name", EVERY)
def test_onnx_takes_an_input_for_each_column(name):
    rows = LATER.assign(colour=LATER["colour"].replace("red", "unseen"))
    numbers = rows.assign(sold=(rows["sold"] - pd.Timestamp(0)).dt.total_seconds())
    inputs = {
        label: own.to_numpy(object) if label == "colour" else own.astype(float).to_numpy()
        for label, own in numbers.items()
    }
    found = run_onnx(fitted(name), {label: own[:, None] for label, own in inputs.items()})
    np.testing.assert_allclose(found, answers(fitted(name), rows), atol=2e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_array_keeps_its_one_input(dtype):
    X = FRAME[["size", "shop", "rooms"]].astype(float).to_numpy()
    model = DeepRegressor(categorical_features=[1], **SMALL).fit(X, Y)
    X[0, 1] = 77
    np.testing.assert_allclose(
        run_onnx(model, {"X": X.astype(dtype)}, dtype), model.predict(X), 1e-4
    )


def test_columns_may_have_the_names_of_a_graph_s_values():
    rows = FRAME[["size", "colour"]].fillna({"colour": ""}).set_axis(["predict", "_c0"], axis=1)
    model = DeepRegressor(**SMALL).fit(rows, Y)
    inputs = {"predict_": rows[["predict"]].to_numpy(), "_c0": rows[["_c0"]].to_numpy(object)}
    np.testing.assert_allclose(run_onnx(model, inputs), model.predict(rows), 1e-4)


@pytest.mark.parametrize("name", PREDICTORS)
def test_a_column_may_first_be_missing_at_prediction(name):
    whole = FRAME.ffill().bfill()
    numbers = whole[["size", "rooms"]].astype(float)
    for rows in whole, numbers:
        model = fit(name, rows)
        for label in rows:
            assert np.isfinite(answers(model, rows.assign(**{label: None}))).all()


def test_every_kind_of_column_is_learned(backend):
    model = DeepRegressor(random_state=0, backend=backend).fit(*mixed(1500))
    is_whole = LATER.notna().all(axis=1)
    assert np.std(model.predict(LATER[is_whole]) - LATER_Y[is_whole]) < 0.22


def test_a_gap_may_be_the_signal():
    x = np.random.default_rng(0).normal(size=(300, 1))
    is_gap = np.arange(300) % 3 == 0
    x[is_gap] = np.nan
    assert DeepClassifier(random_state=0).fit(x, is_gap).score(x, is_gap) == 1


@pytest.mark.parametrize("listed", [["shop"], [1], [False, True], np.array([False, True])], ids=str)
def test_categorical_features_overrides_the_dtypes(listed):
    declared = FRAME[["rooms", "shop"]]
    swapped = declared.astype({"rooms": "category", "shop": float})
    found = DeepRegressor(categorical_features=listed, **SMALL).fit(swapped, Y).predict(swapped)
    assert_same_bits([found], [DeepRegressor(**SMALL).fit(declared, Y).predict(declared)])


def test_an_array_of_objects_is_read_like_its_frame():
    model = DeepRegressor(categorical_features=[2], **SMALL)
    expected = clone(model).fit(FRAME, Y).predict(LATER)
    for hold in np.asarray, np.ndarray.tolist:
        rows, later = hold(FRAME.to_numpy(object)), hold(LATER.to_numpy(object))
        assert_same_bits([model.fit(rows, Y).predict(later)], [expected])


@pytest.mark.parametrize("form", ["polars", "arrow", "recoded"])
@pytest.mark.parametrize(
    ("column", "match"),
    [
        ([f"id-{i}" for i in range(240)], "'extra'.*identifiers"),
        (np.where(np.arange(240) == 9, np.inf, np.nan), "infinity in column 'extra'"),
    ],
    ids=["identifiers", "infinity"],
)
def test_a_bad_column_is_named(form, column, match):
    with pytest.raises(ValueError, match=match):
        DeepRegressor().fit(FORMS[form](FRAME.assign(extra=column)), Y)


def test_other_mistakes_are_named():
    model = fitted("regressor")
    for rows, match in [
        (LATER.assign(size="big"), "'size'.*numbers"),
        (LATER.assign(sold=3.0), "'sold'.*dates"),
        (LATER.iloc[:, ::-1], "same order"),
        (LATER.drop(columns="new"), "new"),
        (LATER[:0], "empty"),
    ]:
        with pytest.raises(ValueError, match=match):
            model.predict(rows)
    with pytest.raises(TypeError, match="'extra'"):
        clone(model).fit(FRAME.assign(extra=[[1]] * 240), Y)
    with pytest.raises(ValueError, match=r"categorical_features.*'tint'"):
        DeepRegressor(categorical_features=["tint"]).fit(FRAME, Y)
    with pytest.raises(ValueError, match="distort"):
        DeepRegressor(distort=lambda X, _: X).fit(FRAME, Y)


def test_identifiers_are_let_in_when_few_or_asked_for():
    rows = FRAME.assign(extra=[f"id-{i}" for i in range(240)])
    DeepRegressor(**SMALL).fit(rows[:99], Y[:99])
    model = DeepRegressor(categorical_features=["extra"], **SMALL).fit(rows, Y)
    assert_same_bits([model.predict(rows.assign(extra="new"))], [model.predict(rows)])


def test_a_level_of_no_weight_is_as_if_unseen():
    weights = FRAME["colour"].ne("red").to_numpy(float, na_value=1)
    model = DeepRegressor(**SMALL).fit(FRAME, Y, weights)
    assert_same_bits(*([model.predict(LATER.assign(colour=own))] for own in ("red", "pink")))


def test_a_stream_keeps_its_step_and_learns_a_declared_level(monkeypatch):
    rows = FORMS["recoded"](FRAME)
    is_early = rows["colour"].ne("grün").to_numpy()
    model = DeepRegressor(random_state=0).partial_fit(rows[is_early], Y[is_early])
    green, pink = LATER.assign(colour="grün"), LATER.assign(colour="pink")
    assert_same_bits([model.predict(green)], [model.predict(pink)])
    afresh = copy.deepcopy(model.partial_fit(rows, Y)).partial_fit(rows, Y)
    monkeypatch.setattr(DeepRegressor, "_train", None)
    assert_same_bits(model.partial_fit(rows, Y)._parameters(), afresh._parameters())
    for _ in range(40):
        model.partial_fit(rows, Y)
    assert np.mean(model.predict(green) - model.predict(pink)) > 0.2


def test_gaps_take_the_kept_prediction(monkeypatch):
    X = FRAME[["size", "rooms"]].astype(float).to_numpy()
    model = DeepRegressor(**SMALL).fit(X, Y)
    expected = model.predict(X)
    monkeypatch.setattr(kept, "kept_prediction", None)
    assert_same_bits([model.predict(X)], [expected])
    with pytest.raises(ValueError, match="infinity"):
        model.predict([[np.nan, -np.inf]])


def test_many_levels_are_never_expanded():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"place": pd.Categorical(rng.integers(2000, size=30_000))})
    model = DeepRegressor(4, max_iter=1, weight_decay=0)
    assert peak_bytes(lambda: model.fit(rows, rng.random(30_000)).predict(rows)) < 2 * 10**7
    assert model.coefs_[0].shape == (2000, 4)


def test_members_get_the_frame_or_else_its_encoding():
    rows = FRAME.drop(columns="sold").astype({"colour": "category", "new": float})
    members = [HistGradientBoostingRegressor(max_iter=5), Ridge(), 4]
    model = EnsembleRegressor(members, **SHORT).fit(rows, Y, 1 + (Y > 2))
    boosted, ridge, _ = model.estimators_
    assert boosted.is_categorical_.tolist() == [False, True, True, False, False]
    assert ridge.score(rows, Y) > 0.5
    expected = [member.predict(rows) for member in model.estimators_]
    np.testing.assert_allclose(model.member_outputs(rows).T, expected, 1e-5)


def test_free_text_is_left_to_a_member_that_reads_it():
    notes = pd.DataFrame({"note": [f"order {i} {'late' * (i % 2)}" for i in range(200)]})
    reader = make_pipeline(make_column_transformer((CountVectorizer(), "note")), Ridge())
    late = np.arange(200) % 2
    assert EnsembleRegressor([reader]).fit(notes, late).score(notes, late) > 0.99


def test_a_frozen_member_keeps_its_own_levels():
    member, rows = fitted("regressor"), FRAME[FRAME["colour"] != "blue"].astype({"shop": float})
    model = EnsembleRegressor([FrozenEstimator(member), 3], **SHORT).fit(rows, Y[rows.index])
    np.testing.assert_allclose(model.member_outputs(LATER)[:, 0], member.predict(LATER), 1e-6)


def test_a_member_is_ready_for_gaps_that_its_sample_lacks():
    X = np.random.default_rng(0).normal(size=(240, 2))
    X[7, 1] = np.nan
    model = EnsembleRegressor(Ridge(), max_samples=20, random_state=0).fit(X, X[:, 0])
    assert model.score(X, X[:, 0]) > 0.9
    model = EnsembleRegressor([DeepRegressor(**SMALL)], categorical_features=[0]).fit(X.round(), Y)
    assert model.estimators_[0].scaler_.schema == model.scaler_.schema


@pytest.mark.parametrize(
    ("levels", "later"),
    [
        (["5", "7"], ["5.0", "7.0"]),
        (["01234", "02134", "A0501"], [1234, 2134]),
        (["True", "False"], [True, False]),
        ([0.1, 0.2], np.float32([0.1, 0.2])),
        (pd.to_datetime(["2024-01-01", "2024-02-01"]), ["2024-01-01", "2024-02-01"]),
    ],
    ids=str,
)
def test_a_level_is_known_in_another_spelling(levels, later):
    rows = pd.DataFrame({"c": pd.Series(levels).repeat(5)})
    model = DeepRegressor(categorical_features=["c"], **SMALL).fit(rows, np.arange(len(rows)))
    assert_same_bits([model.predict(pd.DataFrame({"c": later}))], [model.predict(rows[:10:5])])


def test_a_column_of_nothing_but_unseen_levels_is_pointed_out():
    with pytest.warns(UserWarning, match="'colour'"):
        fitted("regressor").predict(LATER.assign(colour=np.arange(240) % 4 + 2))


@pytest.mark.parametrize("label", ["size", "rooms", "sold"])
def test_a_placeholder_among_numbers_or_dates_is_a_gap(label):
    spelled = FRAME.assign(
        **{label: FRAME[label].map(str, na_action="ignore").astype(object).fillna("?")}
    )
    found = answers(fit("regressor", spelled), spelled)
    assert_same_bits([found], [answers(fitted("regressor"), FRAME)])


def test_any_other_stray_text_is_named():
    sizes = FRAME["size"].round(1).astype(object).mask(FRAME.index == 3, "1,5")
    with pytest.warns(UserWarning, match=r"'size'.*numbers.*'1,5'"):
        model = fit("regressor", FRAME.assign(size=sizes))
    assert_same_bits(*([model.predict(LATER.assign(size=own))] for own in ("2,5", None)))


def test_a_column_that_was_empty_in_training_may_hold_anything():
    model = fit("regressor", FRAME.assign(colour=None, sold=np.nan))
    assert_same_bits([model.predict(LATER)], [model.predict(LATER.assign(colour=None, sold=None))])


@pytest.mark.parametrize("first", [0, np.nan])
def test_a_stream_learns_a_column_that_began_constant(first):
    X = np.random.default_rng(0).normal([500, 0], [100, 1], (1000, 2))
    y, model = X @ [0.02, 0.2], DeepRegressor(random_state=0)
    model.partial_fit(X[:100] * [first, 1], y[:100])
    for _ in range(20):
        model.partial_fit(X, y)
    assert model.score(X, y) > 0.98


@pytest.mark.parametrize("form", ["polars", "arrow"])
def test_a_fit_with_checkpoints_takes_any_frame(form, tmp_path):
    model = fastnn.fit_with_checkpoints(
        clone(EVERY["regressor"]), FORMS[form](FRAME), Y, folder=tmp_path
    )
    assert_same_bits([model.predict(LATER)], [fitted("regressor").predict(LATER)])
