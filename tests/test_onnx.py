"""Exported models, against the estimators' own answers, in onnxruntime."""

import json
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn.base import clone, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import fastnn
from fastnn import (
    PSD,
    RBM,
    AutoEncoder,
    ClusteredModularClassifier,
    Conv,
    CovarianceRBM,
    DeepAutoEncoder,
    DeepBeliefNetwork,
    DeepBoltzmannMachine,
    DeepClassifier,
    DeepRegressor,
    EnsembleClassifier,
    EnsembleRegressor,
    GaussianRBM,
    LEGClust,
    MinMaxClassifier,
    MixtureOfExpertsClassifier,
    MixtureOfExpertsRegressor,
    NegativeCorrelationClassifier,
    NegativeCorrelationRegressor,
    ProductOfExpertsClassifier,
    ProductOfExpertsRegressor,
    ProductOfStudentT,
    SelfGeneratingClassifier,
    SelfGeneratingRegressor,
    SiameseNetwork,
    SpikeSlabRBM,
    StackedEncoder,
    to_onnx,
)
from fastnn._io.onnx import graph
from fastnn.combiners import LinearWeights

SHORT = {"max_iter": 10, "random_state": 0}
SMALL = {"hidden_layer_sizes": (6,), "weight_decay": 1e-4, **SHORT}
EM = {"n_init": 1, "max_iter": 4, "random_state": 0}
TREE = {"max_depth": 3, "prune": False, "min_samples_leaf": 5, "tol": 0, **SMALL}
LAYERS = [GaussianRBM(max_iter=5), PSD(max_iter=5), RBM(max_iter=5), AutoEncoder(max_iter=5)]
BELIEF = {"pretrain": RBM(max_iter=60), "max_iter": 2, "random_state": 0}

MODELS = {
    "rbm": RBM(7, input_range="scale", **SHORT),
    "deep machine": DeepBoltzmannMachine((5, 4), input_range="scale", **SHORT),
    "deeper machine": DeepBoltzmannMachine((5, 4, 3), input_range="scale", **SHORT),
    "gaussian rbm": GaussianRBM(7, **SHORT),
    "autoencoder": AutoEncoder(7, input_range="scale", **SHORT),
    "linear autoencoder": AutoEncoder(1, loss="squared_error", **SHORT),
    "psd": PSD(7, **SHORT),
    "conv rbm": GaussianRBM(Conv(3, 2, pool=2, padding=1), image_shape=(-1,), **SHORT),
    "conv network": DeepClassifier(
        (Conv(3, (2, 1), (2, 1), padding=(1, 0)), 4), image_shape=(-1, 1), **SHORT
    ),
    "deep autoencoder": DeepAutoEncoder((6, 2), **SHORT),
    "hashing": DeepAutoEncoder((6, 4), code="binary", **SHORT),
    "siamese": SiameseNetwork((6, 2), reconstruction=0.1, **SHORT),
    "student": ProductOfStudentT(**SHORT),
    "spike and slab": SpikeSlabRBM(3, **SHORT),
    "covariance": CovarianceRBM(3, **SHORT),
    "gamma": CovarianceRBM(3, hidden="gamma", n_mean_units=0, **SHORT),
    "product classifier": ProductOfExpertsClassifier(**SHORT),
    "product regressor": ProductOfExpertsRegressor(**SHORT),
    "stack": StackedEncoder((8, 7, 6, 5), pretrain=LAYERS, random_state=0),
    "belief": DeepBeliefNetwork((8, 7, 6), **BELIEF),
    "shallow belief": DeepBeliefNetwork(8, **BELIEF),
    "real belief": DeepBeliefNetwork((8, 7), **BELIEF | {"pretrain": LAYERS[::2]}),
    "classifier": DeepClassifier((9, 7), dropout=0.2, **SHORT),
    "linear classifier": DeepClassifier((), **SHORT),
    "pre-trained": DeepClassifier((8, 7, 6, 5), pretrain=LAYERS, **SHORT),
    "regressor": DeepRegressor(9, activation="tanh", **SHORT),
    "min-max": MinMaxClassifier(**SMALL),
    "min-max of subsets": MinMaxClassifier(max_module_samples=40, activation="tanh", **SMALL),
    "mixture classifier": MixtureOfExpertsClassifier(3, **EM),
    "mixture tree": MixtureOfExpertsClassifier((2, 1, 3), hidden_layer_sizes=4, **EM),
    "mixture regressor": MixtureOfExpertsRegressor((3, 2), **EM),
    "one expert": MixtureOfExpertsRegressor(1, hidden_layer_sizes=(4, 3), **EM),
    "correlated classifier": NegativeCorrelationClassifier(3, **SMALL),
    "correlated regressor": NegativeCorrelationRegressor(3, activation="sigmoid", **SMALL),
    "clustered": ClusteredModularClassifier(8, clusterer="kmeans", **SMALL),
    "hard clustered": ClusteredModularClassifier(3, clusterer="kmeans", gating="hard", **SMALL),
    "one cluster": ClusteredModularClassifier(1, **SMALL),
    "tree classifier": SelfGeneratingClassifier("linear", **TREE),
    "tree regressor": SelfGeneratingRegressor("mlp", overlap=0, **TREE),
    "ensemble of subspaces": EnsembleClassifier(diversity="subspace", **SMALL),
    "ensemble of our own": EnsembleClassifier(
        [4, MinMaxClassifier(**SMALL), DeepBeliefNetwork(6, **BELIEF)],
        diversity=[[0, 1], [4, 2, 0], slice(None)],
        **SMALL,
    ),
    "ensemble regressor": EnsembleRegressor([4, DeepRegressor(5, **SHORT)], **SMALL),
}
FOR_CLASSES = ["product", "min", "max", "vote", "bayes", "dempster_shafer"]
FOR_BOTH = [
    "sum",
    "median",
    "linear",
    LinearWeights(nonnegative=False),
    "soft_competition",
    "switch",
]


def problem(n_classes=4, offset=0.0):
    """Unequal classes, in columns of unlike sizes. The last 40 rows are kept from the fit."""
    rng = np.random.default_rng(0)
    codes = rng.choice(4, 160, p=[0.45, 0.3, 0.15, 0.1]) % n_classes
    X = rng.normal(size=(160, 5)) + 2 * rng.normal(size=(4, 5))[codes]
    X[-5:] *= 4  # beyond the range that a scaler clips to
    targets = np.c_[X[:, 0] * X[:, 1], 100 * X[:, 2]] + offset
    return X * [1, 0.2, 3, 1, 0.5] + offset, np.array(["oak", "ash", "élm", "box"])[codes], targets


def fit(model, X, labels, targets):
    return clone(model).fit(X[:120], (targets if is_regressor(model) else labels)[:120])


def run(exported, X):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        exported.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    results = {}
    for output, values in zip(session.get_outputs(), session.run(None, {"X": X}), strict=True):
        assert output.shape[1:] == list(values.shape[1:])
        results[output.name] = values
    return results


def assert_exports(model, X, methods=None):
    """Every output agrees with its method, to a small share of how much that varies."""
    exported = to_onnx(model)
    onnx.checker.check_model(exported, full_check=True)
    assert all(v.type.tensor_type.shape.dim[0].dim_param for v in exported.graph.output)
    rows = np.asarray(X, np.float64)
    results, single = run(exported, rows), run(exported, rows[-1:])
    methods = methods or [m for m in ("predict", "predict_proba", "transform") if hasattr(model, m)]
    assert list(results) == methods
    share = 1e-4 if model.dtype == "float32" else 1e-9
    for method, actual in results.items():
        expected = getattr(model, method)(X)
        expected = expected.astype(object) if expected.dtype.kind == "U" else expected
        for ours, theirs in (actual, expected), (single[method], expected[-1:]):
            if expected.dtype.kind != "f":
                np.testing.assert_array_equal(ours, theirs, strict=True)
                continue
            rounding = 16 * np.spacing(np.abs(expected).max())
            tolerance = share * np.ptp(expected, axis=0).max() + rounding
            np.testing.assert_allclose(ours, theirs, 0, tolerance, equal_nan=False, strict=True)
    return exported


@pytest.mark.parametrize("name", MODELS)
def test_every_network_gives_its_own_answers_far_from_zero(name):
    X, *y = problem(offset=1e8)
    assert_exports(fit(MODELS[name], X, *y), X)


@pytest.mark.parametrize("name", ["stack", "real belief", "pre-trained", "min-max", "regressor"])
def test_float64_models_keep_their_digits(name):
    X, *y = problem()
    assert_exports(fit(clone(MODELS[name]).set_params(dtype="float64"), X, *y), X)


WITH_COMBINERS = MODELS | {
    str(combiner): EnsembleClassifier(n_estimators=4, combiner=combiner, cv=2, **SMALL)
    for combiner in FOR_CLASSES + FOR_BOTH
}


@pytest.mark.parametrize("name", WITH_COMBINERS)
def test_a_float32_graph_has_no_other_precision(name):
    X, *y = problem()
    X = X.astype(np.float32)
    model = fit(WITH_COMBINERS[name], X, *y)
    exported = onnx.shape_inference.infer_shapes(to_onnx(model, dtype="float32"))
    onnx.checker.check_model(exported, full_check=True)
    kinds = {value.type.tensor_type.elem_type for value in exported.graph.value_info}
    assert onnx.TensorProto.DOUBLE not in kinds | {c.data_type for c in exported.graph.initializer}
    for method, actual in run(exported, X).items():
        expected = getattr(model, method)(X)
        if expected.dtype.kind == "f":
            assert actual.dtype == np.float32
            np.testing.assert_allclose(actual, expected, 0, 1e-4 * np.abs(expected).max())
        else:
            assert np.mean(actual == expected) > 0.98


def test_a_float32_graph_breaks_tied_votes_by_the_mean():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3000, 4)).astype(np.float32), rng.integers(2, size=3000)
    model = EnsembleClassifier(n_estimators=4, combiner="vote", max_iter=2, random_state=0)
    model.set_params(weight_decay=0)  # or all the members would give the class frequencies
    outputs = model.fit(X[:100], y[:100]).member_outputs(X)[:, :, 1]
    gaps = np.abs(outputs.mean(axis=1) - 0.5)
    is_close = ((outputs > 0.5).sum(axis=1) == 2) & (gaps > 1e-5) & (gaps < 1e-3)
    assert is_close.sum() > 5
    labels = run(to_onnx(model, dtype="float32"), X[is_close])["predict"]
    np.testing.assert_array_equal(labels, model.predict(X[is_close]))


def test_other_precisions_are_refused():
    with pytest.raises(ValueError, match="dtype"):
        to_onnx(fit(MODELS["rbm"], *problem()), dtype="float16")


@pytest.mark.parametrize("n_classes", [1, 2])
@pytest.mark.parametrize(
    "name", ["belief", "classifier", "min-max", "mixture classifier", "tree classifier"]
)
def test_one_or_two_classes(name, n_classes):
    X, *y = problem(n_classes)
    assert_exports(fit(MODELS[name], X, *y), X)


@pytest.mark.parametrize("name", ["regressor", "mixture regressor", "ensemble regressor"])
@pytest.mark.parametrize("columns", [0, [0]])
def test_one_feature_and_one_target(name, columns):
    X, labels, targets = problem(offset=1e8)
    assert_exports(fit(MODELS[name], X[:, :1], labels, targets[:, columns]), X[:, :1])


@pytest.mark.parametrize(
    ("kind", "combiner"),
    [(EnsembleClassifier, combiner) for combiner in FOR_CLASSES + FOR_BOTH]
    + [(EnsembleRegressor, combiner) for combiner in FOR_BOTH],
)
def test_combiners(kind, combiner):
    X, *y = problem()
    n_members = 4 if kind is EnsembleClassifier else 3  # a median has two cases
    model = kind(n_estimators=n_members, combiner=combiner, diversity="subspace", cv=2, **SMALL)
    assert_exports(fit(model, X, *y), X)


@pytest.mark.parametrize("combiner", ["min", "product", "median"])
def test_frozen_members_that_rule_out_every_class(combiner):
    X, labels, _ = problem()
    members = [
        FrozenEstimator(DeepClassifier(3, **SHORT).fit(X[labels == label], labels[labels == label]))
        for label in ("oak", "ash", "box")
    ]
    assert_exports(EnsembleClassifier(members, combiner=combiner, **SHORT).fit(X, labels), X)


def test_a_class_with_no_weight_keeps_its_column():
    X, labels, _ = problem()
    assert_exports(clone(MODELS["min-max"]).fit(X, labels, labels != "box"), X)


def test_models_without_labels_or_scaling():
    X = 1.0 * (problem()[0] > 0)
    assert_exports(RBM(6, **SHORT).fit(X), X)
    assert_exports(clone(MODELS["belief"]).fit(X), X, ["transform"])


@pytest.mark.parametrize("kind", [bool, np.uint8, np.int64, np.float32])
def test_multilabel(kind):
    X = problem()[0]
    assert_exports(DeepClassifier(8, **SHORT).fit(X, (X[:, :3] > 0).astype(kind)), X)


@pytest.mark.parametrize(
    "classes",
    [
        np.array([True, False]),
        np.array([-7, 2**62 + 1]),
        np.array([200, 3], np.uint8),
        np.array([2.0, -1.0], np.float32),
        np.array(["007", "1e3"], object),
        np.array(["", 'a "b"\n猫']),
    ],
    ids=ascii,
)
def test_labels_and_names_come_back_as_given(classes):
    X, labels, _ = problem(2)
    frame = pd.DataFrame(X, columns=["X", "predict", "007", 'a, "b"\n', "größe"])
    model = DeepClassifier(8, **SHORT).fit(frame, classes[1 * (labels == "oak")])
    assert len(set(model.predict(frame))) == 2
    names = {entry.key: entry.value for entry in assert_exports(model, frame).metadata_props}
    assert json.loads(names["feature_names_in"]) == list(frame)
    assert json.loads(names["classes"]) == sorted(classes.tolist())


def test_the_file_holds_the_model_whatever_its_name(tmp_path):
    model = fit(MODELS["psd"], *problem())
    exported = to_onnx(model, tmp_path / "model.json")
    assert onnx.load(tmp_path / "model.json", format="protobuf") == exported == to_onnx(model)


class Contrary(DeepClassifier):
    def predict_proba(self, X):
        return super().predict_proba(X)[:, ::-1]


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (LEGClust(), "LEGClust"),
        (Contrary(4, **SHORT), "Contrary"),
        (make_pipeline(DeepClassifier(4, **SHORT)), "Pipeline"),
        (EnsembleClassifier([4, LogisticRegression()], **SMALL), "LogisticRegression"),
        (SelfGeneratingRegressor("rbf", **TREE), "RadialBasisRegressor"),
    ],
)
def test_anything_else_is_refused_by_name_and_the_file_is_kept(model, name, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(b"earlier")
    with pytest.raises(TypeError, match=f"{name} cannot be exported"):
        to_onnx(model if name == "LEGClust" else fit(model, *problem()), path)
    assert path.read_bytes() == b"earlier"


def test_other_refusals(monkeypatch):
    X = problem()[0]
    with pytest.raises(NotFittedError):
        to_onnx(RBM())
    model = DeepClassifier(4, **SHORT).fit(X, pd.cut(X[:, 0], 2))
    with pytest.raises(TypeError, match="Labels of type Interval"):
        to_onnx(model)
    monkeypatch.setattr(graph, "MOST_BYTES", 100)
    with pytest.raises(ValueError, match="at most 100 bytes"):
        to_onnx(model)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"needs onnx.*\[onnx\]"):
        fastnn.to_onnx(model)
