import pickle
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.cluster import DBSCAN, KMeans
from sklearn.datasets import make_blobs
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from fastnn import ClusteredModularClassifier, DeepClassifier, DeepRegressor, DivergenceError
from fastnn._engine import run as run_module
from fastnn._estimator.learners import Learner
from fastnn._estimator.weights import Weights
from fastnn.modular._members import Member, NetworkSettings, train_together
from fastnn.modular._rows import Rows
from fastnn.modular._training_set import TrainingSet

from ..reference import rules
from ..support import assert_close, assert_same_bits, make_engine, watch_training

QUICK = {
    "hidden_layer_sizes": 8,
    "max_iter": 60,
    "learning_rate": 0.02,
    "weight_decay": 1e-4,
    "random_state": 0,
}


def modular(*arguments, **settings):
    return ClusteredModularClassifier(*arguments, **QUICK | settings)


@pytest.fixture(scope="module")
def regions():
    """Three regions from the largest down, with three classes, two, and one."""
    X, region = make_blobs([150, 100, 50], centers=[(0, 0), (14, 0), (0, 14)], random_state=0)
    by_region = np.digitize(X[:, 0], [-0.5, 0.5]), np.where(X[:, 1] > 0, 3, 0), np.ones(300, int)
    return X, np.array(["ash", "box", "elm", "oak"])[np.choose(region, by_region)], region


@pytest.mark.parametrize(
    "clusterer", ["legclust", "kmeans", "spectral", KMeans(), GaussianMixture()], ids=str
)
def test_each_expert_learns_the_classes_of_its_cluster(regions, clusterer):
    X, y, region = regions
    model = modular(3, clusterer=clusterer).fit(X, y)
    np.testing.assert_array_equal(model.regions_, region)
    known = [" ".join(expert.classes_) for expert in model.experts_]
    assert known == ["ash box elm", "ash oak", "box"]
    assert [type(part) for part in model.experts_] == [DeepClassifier] * 2 + [DummyClassifier]
    assert model.gate_.score(X, region) == 1
    assert model.score(X, y) > 0.85


def test_the_gate_mixes_or_picks(regions):
    X, y, _ = regions
    model, between = modular(3).fit(X, y), np.random.default_rng(0).uniform(-2, 16, (50, 2))
    shares = model.gate_.predict_proba(between)
    frames = [pd.DataFrame(e.predict_proba(between), columns=e.classes_) for e in model.experts_]
    answers = np.array([frame.reindex(columns=model.classes_, fill_value=0) for frame in frames])
    assert_close([model.gate_weights(between)], [shares], np.float64)
    assert_close([model.predict_proba(between)], [np.einsum("ne,enc->nc", shares, answers)], "f4")
    picked = answers[shares.argmax(axis=1), np.arange(50)]
    assert_close([model.set_params(gating="hard").predict_proba(between)], [picked], np.float32)
    np.testing.assert_array_equal(model.predict(between), model.classes_[picked.argmax(axis=1)])


def test_parts_are_sized_one_by_one_or_are_any_classifier(regions):
    X, y, _ = regions
    model = modular(experts=[(5, 4), 3, None], gate=7, standardize=True).fit(X, y)
    shapes = [[W.shape for W in part.coefs_] for part in (*model.experts_[:2], model.gate_)]
    assert shapes == [[(2, 5), (5, 4), (4, 3)], [(2, 3), (3, 2)], [(2, 7), (7, 3)]]

    model = modular(experts=[RandomForestClassifier(5), SVC(C=99), 4], gate=LogisticRegression())
    again = pickle.loads(pickle.dumps(clone(model).fit(X, y)))
    assert model.fit(X, y).score(X, y) > 0.9
    assert_same_bits([model.predict_proba(X)], [again.predict_proba(X)])
    assert model.experts[0].random_state is None
    assert modular(3, experts=KNeighborsClassifier(1), gating="hard").fit(X, y).score(X, y) == 1


def test_a_clusterer_may_choose_the_number_and_leave_noise(regions):
    X, y, region = regions
    model = modular(clusterer=DBSCAN(0.12, min_samples=8)).fit(X, y)
    assert (model.clusterer_.labels_ < 0).any()
    np.testing.assert_array_equal(model.regions_, region)
    assert len(modular(clusterer=DBSCAN(1e-9)).fit(X, y).experts_) == 1


@pytest.mark.parametrize("early_stopping", [False, True])
@pytest.mark.parametrize("clusterer", ["legclust", "kmeans", "spectral"])
def test_lone_rows_lone_classes_and_constant_columns(clusterer, early_stopping):
    X = np.c_[[0, 0.1, 0.2, 0.3, 5, 5.1, 90], np.full(7, 3.0)]
    y = pd.Series([7, 7, 7, -2, 7, 7, 40])
    settings = {"clusterer": clusterer, "early_stopping": early_stopping, "weight_decay": "auto"}
    for n_experts, rows in (3, 7), (7, 7), (None, 2), (None, 1):
        model = modular(n_experts, **settings).fit(X[:rows], y[:rows])
        probabilities = model.predict_proba(X)
        np.testing.assert_allclose(probabilities.sum(axis=1), 1)
        np.testing.assert_array_equal(model.predict(X), model.classes_[probabilities.argmax(1)])
    assert len(modular(**settings).fit(X[:, 1:], y).experts_) == 1


def test_members_follow_the_reference_together(backend):
    rng, engine = np.random.default_rng(0), make_engine(backend, np.float64, 2)
    X, y, weights = rng.normal(size=(40, 3)), rng.integers(4, size=40), rng.uniform(1, 2, 40)
    members, expected = [], []
    for seed, rows in enumerate([np.arange(40), np.flatnonzero(y > 1), np.arange(9)]):
        training_set = TrainingSet.of_classes(Rows.of(X), rows, y, Weights.of(weights))
        network_settings = NetworkSettings(
            (4 + seed,), "tanh", 0.01, 0.1 * seed, 40, 1, False, 0.1, 5
        )
        members.append(Member(engine, training_set, network_settings, seed))
        codes, own = (
            np.unique(y[rows], return_inverse=True)[1],
            weights[rows] / weights[rows].mean(),
        )

        def rule(batch, *rest, rows=rows, codes=codes, own=own):
            return rules.backpropagation(
                X[rows[batch]], codes[batch], own[batch], *rest, "tanh", "softmax"
            )

        start, plan = members[-1].parameters, {"batch_size": 40, "seed": seed}
        expected += rules.train(
            rule, len(rows), start, 0.01, "adam", 0.9, 0.1 * seed, epochs=1, **plan
        )[1]
    train_together(members)
    assert_close([a for m in members for a in m.parameters], expected, np.float64, 100)


def test_k_means_tries_its_starts_on_a_sample_of_many_rows(monkeypatch):
    fit, fits = KMeans.fit, []
    monkeypatch.setattr(
        KMeans, "fit", lambda own, X, **_: fits.append((own.n_init, len(X))) or fit(own, X)
    )
    X, blob = make_blobs([3000, 900, 100], 5, center_box=(-30, 30), random_state=0)
    order = np.argsort(blob, kind="stable")
    X, blob = X[order], blob[order]
    X[:200] = X[0]  # so that the first rows do not show how many are distinct
    model = modular(3, clusterer="kmeans", max_iter=1).fit(X, X[:, 0] > X[:, 1])
    np.testing.assert_array_equal(model.regions_, blob)
    assert fits == [(4, 1000), (1, 4000)]
    assert (model.clusterer_.init, model.clusterer_.n_init) == ("k-means++", 4)


def test_all_the_networks_share_a_call(regions, monkeypatch):
    calls = watch_training(monkeypatch, lambda jobs, _: len(jobs))
    modular(3, weight_decay="auto", max_iter=5).fit(*regions[:2])
    assert calls == [2 * 5 * 2, 3]  # experts, folds and penalties; then the model


def test_threads_and_slices_change_nothing(regions, eager_threads, monkeypatch):
    def fit(**settings):
        model = modular(3, weight_decay="auto", max_iter=9, early_stopping=True, **settings)
        return model.fit(*regions[:2]).predict_proba(regions[0])

    expected = fit(n_threads=1)
    monkeypatch.setattr(run_module, "FIRST_SLICE_WORK", 0)
    monkeypatch.setattr(run_module, "SLICE_SECONDS", 0)
    assert_same_bits([fit(n_threads=3)], [expected])


def test_the_penalty_follows_the_noise():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 6))
    clean, noisy = X[:, 0] * X[:, 1] > 0, X[:, 0] + 3 * rng.normal(size=300) > 0
    light, heavy = (ClusteredModularClassifier(1, random_state=0).fit(X, y) for y in (clean, noisy))
    assert heavy.penalty_ >= 25 * light.penalty_
    assert light.experts_[0].weight_decay == pytest.approx(light.penalty_ * 32**0.5 / 300)


def test_each_network_stops_by_itself_on_its_best_weights(regions):
    X, y, _ = regions
    noise = np.random.default_rng(0).permutation(y)
    model = modular(3, early_stopping=True, n_iter_no_change=4, max_iter=200).fit(X, noise)
    for expert in model.experts_:
        assert expert.n_iter_ == np.argmin(expert.validation_loss_curve_) + 5 < 200
    assert model.n_iter_ == model.gate_.n_iter_ > model.experts_[0].n_iter_


def test_an_expert_is_a_whole_estimator(regions):
    X, y, region = regions
    model = modular(3).fit(X, y)
    expert, rows = model.experts_[0], (X[region == 0], y[region == 0])
    assert vars(clone(expert).fit(*rows)).keys() == vars(expert).keys()
    assert expert.partial_fit(*rows).n_iter_ == 61


def test_weights(regions):
    X, y, region = regions
    weights = np.where(region == 2, 0, np.random.default_rng(0).integers(1, 4, 300))
    model, kept = modular().fit(X, y, weights), region < 2
    np.testing.assert_array_equal(model.regions_, np.where(kept, region, -1))
    without = modular().fit(X[kept], y[kept], 8 * weights[kept])
    assert_same_bits([model.predict_proba(X)], [without.predict_proba(X)])
    linear = modular(experts=LogisticRegression()).fit(X, y, weights)
    rows = linear.scaler_.transform(X[region == 0]), y[region == 0], weights[region == 0]
    np.testing.assert_allclose(linear.experts_[0].coef_, LogisticRegression().fit(*rows).coef_)
    favoured = modular(class_weight={"elm": 50}, standardize=True).fit(X, y).predict(X)
    assert np.sum(favoured == "elm") > 1.2 * np.sum(
        modular(standardize=True).fit(X, y).predict(X) == "elm"
    )


def test_errors_name_the_cause_and_keep_the_model(regions, monkeypatch):
    X, y, _ = regions
    model = modular().fit(X, y)
    before = model.predict_proba(X)
    for match, settings, arguments in [
        ("n_experts=301 exceeds", {"n_experts": 301}, (X, y)),
        ("n_experts is 2, but experts lists 3", {"n_experts": 2, "experts": [1, 2, 3]}, (X, y)),
        ("experts must be", {"experts": []}, (X, y)),
        ("number of clusters", {"n_experts": 2, "clusterer": DBSCAN()}, (X, y)),
        ("no sample_weight", {"gate": KNeighborsClassifier()}, (X, y, 1 + X[:, 0] ** 2)),
        ("not regressors", {"gate": DeepRegressor()}, (X, y)),
        ("one label for each", {}, (X, y[1:])),
        ("weight is zero", {}, (X, y, np.zeros(300))),
    ]:
        with pytest.raises(ValueError, match=match):
            modular(**settings).fit(*arguments)
    with pytest.raises(DivergenceError, match="learning_rate=1e"):
        model.set_params(learning_rate=1e9).fit(X, y)
    monkeypatch.setattr(Learner, "review", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        model.set_params(learning_rate=0.1).fit(X[:, :1], y)
    assert_same_bits([model.predict_proba(X)], [before])


def test_many_rows_are_clustered_by_a_sample(monkeypatch):
    monkeypatch.setattr("fastnn.modular._regions.MOST_CLUSTERED", 100)
    X, blob = make_blobs([400, 200], centers=[[0, 0], [20, 0]], random_state=0)
    model = ClusteredModularClassifier(**QUICK).fit(X + 1e8, X[:, 1] > 0)
    assert len(model.clusterer_.labels_) == 100
    np.testing.assert_array_equal(model.regions_, blob)
