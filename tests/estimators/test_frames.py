"""Every estimator among data frames: feature names, `set_output`, pipelines and searches."""

import pickle
from unittest.mock import Mock

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from sklearn import config_context
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler

import fastnn
from fastnn import (
    PSD,
    RBM,
    AutoEncoder,
    ClusteredModularClassifier,
    CovarianceRBM,
    DeepAutoEncoder,
    DeepBeliefNetwork,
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
)
from fastnn._kernels import _has_cuda

pytestmark = [
    pytest.mark.filterwarnings("error:.*feature names"),
    pytest.mark.usefixtures("brief_annealing"),
]

SHORT = {"max_iter": 3, "random_state": 0}
SMALL = {"hidden_layer_sizes": 4, "weight_decay": 1e-4, **SHORT}
MODELS = {
    "deep autoencoder": DeepAutoEncoder((4, 2), **SHORT),
    "siamese": SiameseNetwork((4, 2), **SHORT),
    "student": ProductOfStudentT(**SHORT),
    "spike and slab": SpikeSlabRBM(3, **SHORT),
    "covariance": CovarianceRBM(3, **SHORT),
    "product classifier": ProductOfExpertsClassifier(**SHORT),
    "product regressor": ProductOfExpertsRegressor(**SHORT),
    "rbm": RBM(5, **SHORT),
    "gaussian rbm": GaussianRBM(5, **SHORT),
    "autoencoder": AutoEncoder(5, **SHORT),
    "psd": PSD(5, **SHORT),
    "stack": StackedEncoder((6, 5), pretrain=[PSD(**SHORT), RBM(**SHORT)], random_state=0),
    "belief": DeepBeliefNetwork((6, 5), pretrain=RBM(**SHORT), **SHORT),
    "classifier": DeepClassifier(5, pretrain=AutoEncoder(**SHORT), **SHORT),
    "regressor": DeepRegressor(5, **SHORT),
    "categorical": fastnn.CategoricalRBM(5, **SHORT),
    "deep boltzmann": fastnn.DeepBoltzmannMachine((3, 5), **SHORT),
    "rbm classifier": fastnn.RBMClassifier(3, **SHORT),
    "legclust": LEGClust(3),
    "clustered": ClusteredModularClassifier(clusterer="spectral", **SMALL),
    "min-max": MinMaxClassifier(max_module_samples=30, split="kmeans", **SMALL),
    "mixture classifier": MixtureOfExpertsClassifier(2, n_init=2, **SHORT),
    "mixture regressor": MixtureOfExpertsRegressor(2, n_init=2, **SHORT),
    "correlated classifier": NegativeCorrelationClassifier(2, **SMALL),
    "correlated regressor": NegativeCorrelationRegressor(2, **SMALL),
    "ensemble classifier": EnsembleClassifier(
        [4, make_pipeline(MinMaxScaler(), LogisticRegression())],
        diversity=[slice(None), [2, 0]],
        combiner="soft_competition",
        cv=2,
        **SMALL,
    ),
    "ensemble regressor": EnsembleRegressor([4, Ridge()], combiner="switch", cv=2, **SMALL),
    "tree classifier": SelfGeneratingClassifier(["linear", "rbf"], max_depth=1, **SMALL),
    "tree regressor": SelfGeneratingRegressor(partition="som", max_depth=1, **SMALL),
}
TRANSFORMERS = [name for name, model in MODELS.items() if hasattr(model, "transform")]
ON_ROWS = (
    *("predict", "predict_proba", "transform", "exact_codes", "score_samples", "free_energy"),
    *("pseudo_likelihood", "impute", "gate_weights", "member_outputs", "credits"),
)

_rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    _rng.random((60, 3)), index=_rng.permutation(60) + 100, columns=["größe", "007", "a b"]
)


def targets(model):
    size = FRAME["größe"]
    return size if is_regressor(model) else (size > 0.5).map({True: "big", False: "small"})


def answers(model, X):
    return {method: getattr(model, method)(X) for method in ON_ROWS if hasattr(model, method)}


def test_every_estimator_is_here():
    public = [getattr(fastnn, name) for name in fastnn.__all__]
    kinds = {kind for kind in public if isinstance(kind, type) and issubclass(kind, BaseEstimator)}
    assert {kind for kind in kinds if hasattr(kind, "fit")} == set(map(type, MODELS.values()))


@pytest.mark.parametrize("name", MODELS)
def test_feature_names_are_kept_and_checked(name):
    model = clone(MODELS[name])
    model.fit(FRAME, targets(model))
    np.testing.assert_array_equal(model.feature_names_in_, np.array(FRAME.columns), strict=True)
    for method in answers(model, FRAME):
        with pytest.raises(ValueError, match="must be in the same order"):
            getattr(model, method)(FRAME.iloc[:, ::-1])
        with pytest.raises(ValueError, match=r"unseen at fit time:\n- 7\n"):
            getattr(model, method)(FRAME.rename(columns={"007": "7"}))
    if hasattr(model, "partial_fit"):
        with pytest.raises(ValueError, match="must be in the same order"):
            model.partial_fit(FRAME.iloc[:, ::-1], targets(model))
    assert not hasattr(model.fit(FRAME.to_numpy(), targets(model)), "feature_names_in_")


@pytest.mark.parametrize("name", MODELS)
def test_columns_named_by_integers_must_keep_their_order(name):
    model, frame = clone(MODELS[name]), FRAME.set_axis([2, 0, 1], axis=1)
    for method in answers(model.fit(frame, targets(model)), frame):
        with pytest.raises(ValueError, match="in the same order"):
            getattr(model, method)(frame[[0, 1, 2]])


def test_numbers_that_were_fitted_as_text_must_keep_their_order():
    model = clone(MODELS["rbm"]).fit(FRAME.set_axis(["2", "0", "1"], axis=1))
    with pytest.warns(match="feature names"), pytest.raises(ValueError, match="in the same order"):
        model.transform(FRAME.set_axis([0, 1, 2], axis=1))


def test_a_view_of_integers_means_what_it_does_to_the_frame():
    def fit(names, views):
        model = EnsembleRegressor(Ridge(1e-9), diversity=views)
        return model.fit(FRAME.set_axis(names, axis=1), FRAME["größe"])

    for names in [2, 0, 1], [2.0, 0.0, 1.0]:
        assert fit(names, [[2]]).estimators_[0].coef_ == pytest.approx([1])
    assert fit([10, 20, 30], [[0]]).views_[0].tolist() == [0]
    with pytest.raises(ValueError, match="ambiguous"):
        fit([2, 10, 20], [[2, 0]])


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_members_get_the_frame_with_its_names(library):
    frame = library.DataFrame({name: FRAME[name].to_numpy() for name in FRAME})
    by_name = make_pipeline(make_column_transformer((MinMaxScaler(), ["größe"])), Ridge(1e-9))
    views = [["a b", "größe"], ["007"]]
    model = EnsembleRegressor([by_name, 4], diversity=views, combiner="linear", cv=2, **SMALL)
    model.fit(frame, FRAME["größe"], np.arange(60) > 5)
    assert [member.feature_names_in_.tolist() for member in model.estimators_] == views
    assert model.score(frame, FRAME["größe"]) > 0.999


@pytest.mark.parametrize("name", MODELS)
def test_a_model_from_a_gpu_answers_where_there_is_none(name, monkeypatch):
    model = clone(MODELS[name]).set_params(backend="native")
    expected = answers(model.fit(FRAME, targets(model)), FRAME)
    moved = pickle.loads(pickle.dumps(model, 0).replace(b"Vnative\n", b"Vcuda\n"))
    monkeypatch.setattr("fastnn._kernels._cuda_backend", Mock(side_effect=RuntimeError("no GPU")))
    monkeypatch.setattr("fastnn._kernels._has_cuda", _has_cuda.__wrapped__)
    np.testing.assert_equal(answers(moved, FRAME), expected)
    if name == "legclust":
        np.testing.assert_equal(moved.entropy_matrix(), model.entropy_matrix())
    with pytest.raises(RuntimeError, match="no GPU"):
        moved.fit(FRAME, targets(model))


@pytest.mark.parametrize("name", MODELS)
def test_frames_and_the_global_setting_change_no_number(name):
    model, rows = clone(MODELS[name]), FRAME.to_numpy()
    expected = answers(clone(model).fit(rows, targets(model).to_numpy()), rows)
    with config_context(transform_output="pandas"):
        actual = answers(model.fit(FRAME, targets(model)), FRAME)
    for method, values in actual.items():
        assert type(values) is (pd.DataFrame if method == "transform" else np.ndarray)
        np.testing.assert_array_equal(np.asarray(values), expected[method], strict=True)


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_set_output_names_the_columns_and_keeps_the_index(name):
    model = clone(MODELS[name])
    codes = model.fit_transform(FRAME, targets(model))
    columns = [f"{type(model).__name__.lower()}{i}" for i in range(codes.shape[1])]
    assert model.get_feature_names_out(FRAME.columns).tolist() == columns
    with pytest.raises(ValueError, match="not equal to feature_names_in_"):
        model.get_feature_names_out(FRAME.columns[::-1])

    expected = pd.DataFrame(codes, FRAME.index, columns)
    framing = clone(model.set_output(transform="pandas"))
    with config_context(transform_output="pandas"):
        by_setting = clone(MODELS[name]).fit_transform(FRAME, targets(model))
    for frame in model.transform(FRAME), framing.fit_transform(FRAME, targets(model)), by_setting:
        pd.testing.assert_frame_equal(frame, expected, check_exact=True)
    if hasattr(model, "inverse_transform"):
        np.testing.assert_array_equal(*map(model.inverse_transform, (expected, codes)))


@pytest.mark.parametrize("name", MODELS)
def test_a_search_over_a_pipeline_of_frames(name):
    model = clone(MODELS[name])
    steps = [("scale", MinMaxScaler(clip=True)), ("ours", model)]
    if not hasattr(model, "predict"):
        steps.append(("last", LogisticRegression()))
    pipeline = Pipeline(steps).set_output(transform="pandas")
    setting = "n_clusters" if name == "legclust" else "random_state"
    scoring = None if is_classifier(pipeline) or is_regressor(pipeline) else "rand_score"
    search = GridSearchCV(
        pipeline, {f"ours__{setting}": [2, 3]}, scoring=scoring, cv=2, error_score="raise"
    ).fit(FRAME, targets(model))

    best = search.best_estimator_
    assert best["ours"].feature_names_in_.tolist() == list(FRAME)
    if "last" in best.named_steps:
        assert best["last"].feature_names_in_.tolist() == best[:2].get_feature_names_out().tolist()
    alone = pipeline.set_params(**search.best_params_).fit(FRAME, targets(model))
    np.testing.assert_array_equal(search.predict(FRAME), alone.predict(FRAME))


def test_the_global_setting_leaves_a_plots_principal_plane_alone():
    def dots():
        ax = fastnn.plot.layer_graph(model, ax=Figure().subplots())
        return np.array(ax.collections[-1].get_offsets())

    model = clone(MODELS["legclust"]).fit(FRAME)
    with config_context(transform_output="pandas"):
        actual = dots()
    np.testing.assert_allclose(actual, dots(), atol=1e-12)


@pytest.mark.parametrize("names", [[2, 0, 1], [2.0, 0.0, 1.0]])
def test_a_mask_must_keep_the_order_of_columns_named_by_numbers(names):
    frame = FRAME.set_axis(names, axis=1)
    model, mask = clone(MODELS["rbm"]).fit(frame), pd.Series([True, False, False], names)
    assert model.gibbs(frame, clamped=mask).shape == frame.shape
    with pytest.raises(ValueError, match="in their order"):
        model.gibbs(frame, clamped=mask[::-1])
