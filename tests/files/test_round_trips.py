"""What is saved comes back as it was."""

import copy
import enum
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.frozen import FrozenEstimator

import fastnn
from fastnn import RBM, DeepClassifier, DeepRegressor, combiners

from ..support import IS_OLD_NUMPY
from .compare import assert_identical
from .samples import (
    BRIEF,
    CODES,
    FRAME,
    GROWN,
    MEMBERS,
    NAMES,
    OUTPUTS,
    RECIPES,
    SMALL,
    X,
    Y,
    answers,
    named,
    sample,
)


@pytest.fixture
def reloaded(tmp_path):
    def round_trip(model):
        fastnn.save(model, tmp_path / "model")
        return fastnn.load(tmp_path / "model")

    return round_trip


def assert_same_model(twin, model):
    assert_identical(twin, model)
    assert_identical(answers(twin), answers(model))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", RECIPES)
def test_every_way_of_copying_keeps_every_attribute(name, reloaded):
    """If `save` refuses here, see "Changing an estimator" in docs/format.md."""
    if name == "LEGClust-values" and IS_OLD_NUMPY:
        pytest.skip("this NumPy crashes on a deep copy of its own variable-length text")
    model = sample(name)
    for twin in reloaded(model), pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        assert_same_model(twin, model)
    unfitted = clone(model)
    assert not [name for name in vars(unfitted) if name.endswith("_")]
    assert_identical(reloaded(unfitted), unfitted)
    assert_identical(clone(reloaded(model)), unfitted)


def test_the_same_model_gives_the_same_bytes(tmp_path):
    fastnn.save(sample("EnsembleClassifier"), tmp_path / "first")
    fastnn.save(fastnn.load(tmp_path / "first"), str(tmp_path / "second"))
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


ONE_CLASS, NO_ASH = np.zeros(48, int), 1.0 * (CODES > 0)
CHOSEN = {"weight_decay": "auto", "early_stopping": True}
OPTIONS = {
    "no chains": lambda: RBM(1, algorithm="cd", input_range="scale", **BRIEF).fit(5 * X),
    "no hidden layer": lambda: DeepClassifier((), **BRIEF).fit(X, ONE_CLASS),
    "unlabelled rows": lambda: DeepRegressor(
        np.array([3, 2]), pretrain=(fastnn.GaussianRBM(max_iter=1), fastnn.PSD(max_iter=1)), **BRIEF
    ).fit(X, Y, NO_ASH, X),
    "no wake-sleep": lambda: fastnn.DeepBeliefNetwork(2, pretrain=RBM(max_iter=1), max_iter=0).fit(
        X, ONE_CLASS
    ),
    "overridden size": lambda: DeepClassifier(pretrain=RBM(None, max_iter=1), **SMALL).fit(
        X, CODES
    ),
    "changed since": lambda: RBM(3, **BRIEF).fit(X).set_params(n_components=9, dtype="float64"),
    "two points": lambda: fastnn.LEGClust().fit(X[[0, 1, 1]]),
    "layered": lambda: fastnn.LEGClust(
        linkage="layered", metric="minkowski", metric_params={"p": np.inf}
    ).fit(X),
    "given neighbours": lambda: fastnn.LEGClust(2).fit(X, neighbors=(np.c_[1:49] % 48)),
    "one expert": lambda: fastnn.ClusteredModularClassifier(1, **SMALL | CHOSEN).fit(X, CODES),
    "own parts": lambda: fastnn.ClusteredModularClassifier(
        clusterer=KMeans(3, init=X[:3]), experts=sample("MinMaxClassifier"), gate=2, **MEMBERS
    ).fit(X, CODES, NO_ASH),
    "no modules": lambda: fastnn.MinMaxClassifier(**MEMBERS).fit(X, ONE_CLASS),
    "idle class": lambda: fastnn.MinMaxClassifier(
        split="kmeans", max_module_error=0.0, max_parts=2, **MEMBERS
    ).fit(X, CODES, NO_ASH),
    "no logits": lambda: fastnn.MixtureOfExpertsClassifier((1, 2), **BRIEF).fit(X, ONE_CLASS),
    "one logit": lambda: fastnn.MixtureOfExpertsClassifier(1, n_init=1, **SMALL).fit(X, CODES > 0),
    "subspaces": lambda: fastnn.EnsembleRegressor(
        n_estimators=2, diversity="subspace", combiner="linear", cv=0.3, **MEMBERS
    ).fit(X, Y),
    "listed splits": lambda: fastnn.EnsembleClassifier(
        DeepClassifier(**SMALL),
        diversity=[np.array([True, False, True, True]), range(2)],
        combiner="dempster_shafer",
        cv=[(np.arange(24), list(range(24, 48)))],
    ).fit(FRAME, ONE_CLASS),
    "a stump": lambda: fastnn.SelfGeneratingRegressor(**GROWN | {"max_depth": 0}).fit(X, Y[:, 0]),
}


@pytest.mark.parametrize("option", OPTIONS)
def test_unusual_options(option, reloaded):
    model = OPTIONS[option]()
    assert_same_model(reloaded(model), model)


@pytest.mark.parametrize("kind", [kind for kind in combiners.COMBINERS.values() if kind.regresses])
def test_combiners_of_flat_predictions(kind, reloaded):
    outputs, model = OUTPUTS[:, :, 0], clone(sample(kind.__name__))
    twin = reloaded(model.fit(outputs, Y[:, 0], FRAME))
    assert_identical(twin.predict(outputs, FRAME), model.predict(outputs, FRAME))


DAYS = np.datetime64("2020-01-01") + CODES
LABELS = {
    "bool": CODES > 0,
    "uint8": CODES.astype(np.uint8),
    "huge": [2**70 + int(code) for code in CODES],
    "float16": CODES.astype(np.float16),
    "longdouble": CODES.astype(np.longdouble),
    "text": np.array(["", "NaN", "木\0\n"])[CODES],
    "bytes": NAMES.astype(bytes),
    "list": list(NAMES),
    "variable text": NAMES.astype(np.dtypes.StringDType()),
    "category": pd.Series(NAMES, dtype="category"),
    "days": DAYS,
    "seconds": DAYS.astype("M8[s]"),
    "spans": CODES.astype("m8[h]"),
    "intervals": pd.cut(CODES, [-np.inf, 0, 1, np.inf]),
    "periods": pd.cut(pd.DatetimeIndex(DAYS).tz_localize("Europe/Lisbon"), 3),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_and_their_weights(kind, reloaded):
    classes = DeepClassifier(**SMALL).fit(X, LABELS[kind]).classes_
    weights = {classes.tolist()[0]: 2, classes.tolist()[1]: np.float32(0.5)}
    model = fastnn.SelfGeneratingClassifier("linear", class_weight=weights, overlap=0, **GROWN)
    assert_same_model(reloaded(model.fit(X, LABELS[kind])), model)


def test_enumerations_come_back_as_their_values(reloaded):
    trees = list(enum.StrEnum("Tree", "ash elm oak"))
    model = DeepClassifier(**SMALL).fit(X, [trees[code] for code in CODES])
    with pytest.warns(UserWarning, match="classes_.*Tree.*plain str"):
        twin = reloaded(model)
    assert_identical(twin.classes_.tolist(), ["ash", "elm", "oak"])


def test_a_pandas_index_comes_back_as_an_array(reloaded):
    model = fastnn.EnsembleClassifier(diversity=[FRAME.columns[:2], pd.Series([3])], **MEMBERS)
    assert_identical(reloaded(model).fit(FRAME, NAMES).views_, model.fit(FRAME, NAMES).views_)


@pytest.mark.parametrize(
    "layout",
    [np.asfortranarray, lambda W: W.T.copy().T, lambda W: W.repeat(2, 1)[:, ::2], np.flipud],
)
def test_weights_in_any_layout_load_identical(layout, reloaded):
    rbm, network = map(copy.deepcopy, map(sample, ("RBM", "DeepClassifier-multilabel")))
    rbm.components_ = layout(rbm.components_)
    network.coefs_ = [*map(layout, network.coefs_)]
    assert not rbm.components_.flags.c_contiguous
    for model in rbm, network:
        assert_same_model(reloaded(model), model)


@pytest.mark.parametrize("name", [name for name in RECIPES if name.startswith(("Deep", "RBM"))])
def test_warm_starts_continue_with_the_same_bits(name, reloaded):
    model = copy.deepcopy(sample(name)).set_params(warm_start=True)
    twin, rows = reloaded(model), named(model, X)
    y = answers(model, X).get("predict")
    assert_identical(twin.fit(rows, y), model.fit(rows, y))
    assert model.n_iter_ > sample(name).n_iter_


@pytest.mark.parametrize("name", ["RBM", "GaussianRBM", "AutoEncoder", "PSD", "DeepRegressor"])
def test_streams_continue_with_the_same_bits(name, reloaded):
    rows, model = FRAME if name == "AutoEncoder" else X, clone(sample(name))
    twin = reloaded(model.partial_fit(rows[:20], Y[:20]))
    assert_identical(twin.partial_fit(rows[20:], Y[20:]), model.partial_fit(rows[20:], Y[20:]))


@pytest.mark.parametrize("name", ["RBM", "GaussianRBM", "DeepBeliefNetwork"])
def test_samples_go_on_where_they_were(name, reloaded):
    model = copy.deepcopy(sample(name))
    model.sample(2, 2)
    assert_identical(reloaded(model).sample(9, 2), model.sample(9, 2))


@pytest.mark.parametrize("make", [np.random.RandomState, np.random.default_rng])
def test_a_shared_generator_stays_shared(make, reloaded):
    rng = make(0)
    rng.normal()  # which leaves a RandomState with a spare draw
    model = DeepClassifier(2, pretrain=RBM(max_iter=1, random_state=rng), random_state=rng)
    twin = reloaded(model.set_params(max_iter=1))
    assert twin.random_state is twin.pretrain.random_state
    assert_identical(twin.fit(X, NAMES), model.fit(X, NAMES))


def test_a_frozen_member_is_stored_once(reloaded):
    frozen = FrozenEstimator(sample("NegativeCorrelationRegressor"))
    twin = reloaded(fastnn.EnsembleRegressor([frozen, frozen]).fit(X, Y))
    assert len({*twin.estimators, *twin.estimators_}) == 1


def test_k_means_still_works_on_its_own(reloaded):
    model = sample("ClusteredModularClassifier-kmeans")
    ours, theirs = reloaded(model).clusterer_, model.clusterer_
    assert_identical(ours.predict(X), theirs.predict(X))
    assert_identical(ours.get_feature_names_out(), theirs.get_feature_names_out())


def test_requests_for_metadata_are_kept(reloaded):
    with config_context(enable_metadata_routing=True):
        model = DeepClassifier().set_fit_request(sample_weight="cost", X_val=True)
        model.set_score_request(sample_weight=False)
    assert str(reloaded(model).get_metadata_routing()) == str(model.get_metadata_routing())


def test_functions_that_only_steer_a_fit_are_left_out_with_a_warning(reloaded):
    hooks = {"callback": lambda model: None, "distort": lambda rows, rng: rows}
    model = DeepClassifier(pretrain=RBM(max_iter=1, callback=hooks["callback"]), **hooks, **SMALL)
    with pytest.warns(UserWarning, match="is code, which is not saved") as caught:
        twin = reloaded(model.fit(X, NAMES))
    assert len(caught) == 2
    assert {twin.callback, twin.distort, twin.pretrain.callback, twin.blocks_[0].callback} == {None}
    assert model.callback is hooks["callback"]
    assert_identical(answers(twin), answers(model))


@pytest.mark.filterwarnings("ignore:.*callback is code")
@pytest.mark.parametrize("name", ["PSD", "DeepRegressor-lm", "DeepBeliefNetwork"])
def test_a_callback_can_save_its_model(name, reloaded):
    twins = []
    model = clone(sample(name)).set_params(callback=lambda model: twins.append(reloaded(model)))
    model.fit(X, CODES)
    assert [twin.n_iter_ for twin in twins] == [1, 2]
    assert_identical(answers(twins[-1]), answers(model))
