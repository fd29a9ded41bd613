"""Faults of comparable libraries, tried on every estimator that they could touch."""

import copy
import multiprocessing
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from scipy.special import expit
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.cluster import KMeans
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from fastnn import (
    RBM,
    AutoEncoder,
    DeepBoltzmannMachine,
    DeepClassifier,
    DivergenceError,
    EnsembleClassifier,
    MinMaxClassifier,
    ProductOfStudentT,
    SiameseNetwork,
    StackedEncoder,
)
from fastnn._estimator.tables import TableReader
from fastnn._kernels.native import NativeBackend

from ..support import BAD_ROWS, CONTAINERS, assert_same_bits, unit_rows
from .models import LEARNERS, MODELS, SHORT, outputs

pytestmark = pytest.mark.usefixtures("brief_annealing")
TABLE_CELLS = "NaN", "masked", "text", "dates"
UNIT_RANGE = "rbm", "deep boltzmann", "autoencoder", "stack", "conv rbm", "conv autoencoder"


@pytest.fixture(params=MODELS)
def model(request):
    return clone(MODELS[request.param])


@pytest.fixture(params=LEARNERS)
def learner(request):
    return clone(LEARNERS[request.param])


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    return unit_rows(rng, (50, 21), "binary"), rng.integers(3, size=50)


def error(model, X, y):
    if hasattr(model, "inverse_transform"):
        return np.square(model.inverse_transform(model.transform(X)) - X).mean()
    if hasattr(model, "whitening_"):  # the deviation of a normal distribution that is as good
        return np.exp(-model.score(X) / X.shape[1])
    if isinstance(model, SiameseNetwork):
        distances, is_like = pdist(model.transform(X[:300])), pdist(y[:300, None]) == 0
        return np.mean(distances[is_like] ** 2) + np.mean((1 - distances[~is_like]).clip(0) ** 2)
    if is_regressor(model):
        return np.square(model.predict(X) - y).mean()
    return -np.log(model.predict_proba(X)[np.arange(len(y)), y]).mean()


def sized(model, width):
    if "n_components" in model.get_params(deep=False):
        return "n_components", width
    if isinstance(model, ProductOfStudentT):
        pytest.skip("its size follows the data")
    is_deep = isinstance(model, StackedEncoder | DeepBoltzmannMachine | SiameseNetwork)
    return "hidden_layer_sizes", (width, 2) if is_deep else width


def odd_cells_taken(model):
    if getattr(model, "image_shape", None):
        return 0
    return 4 if isinstance(model, TableReader) else 2 * hasattr(model, "impute")


def stream(model, X, y):
    options = {"classes": range(10)} if isinstance(model, DeepClassifier) else {}
    assert model.partial_fit(X, y, **options) is model
    return model


on_many_rows = pytest.mark.parametrize(
    "learner",
    [pytest.param(name, marks=[pytest.mark.long] * (name == "conv psd")) for name in LEARNERS],
    indirect=True,
)


def typical_error(model, X, y, test):
    return np.mean([error(model.set_params(random_state=s).fit(X, y), *test) for s in range(4)])


@on_many_rows
def test_one_row_past_a_whole_batch_does_no_harm(learner, digits):
    (X, y), _ = (
        digits,
        learner.set_params(batch_size=64, max_iter=20, schedule="constant", weight_decay=0),
    )
    even, odd = (typical_error(learner, X[:n], y[:n], digits) for n in (1280, 1281))
    assert odd < 1.1 * even


@on_many_rows
def test_rows_sorted_by_label_do_no_harm(learner, digits):
    (X, y), order = digits, np.argsort(digits[1])
    assert typical_error(learner, X[order], y[order], digits) < 1.1 * typical_error(
        learner, X, y, digits
    )


@on_many_rows
def test_partial_fit_on_chunks_is_about_as_good_as_fit(learner, digits):
    X, y = digits
    fitted = typical_error(clone(learner).set_params(max_iter=10, weight_decay=0), X, y, digits)
    streams = [clone(learner).set_params(random_state=seed) for seed in range(4)]
    for model, chunk in product(streams, 10 * np.array_split(np.arange(len(X)), 3)):
        stream(model, X[chunk], y[chunk])
    slack = 1.4 if hasattr(streams[0], "whitening_") else 1.2  # the first chunk fixes that
    assert np.mean([error(model, X, y) for model in streams]) < slack * fitted
    assert {array.dtype for array in streams[0]._parameters()} == {np.dtype(np.float32)}


def test_partial_fit_and_warm_start_keep_all_state(learner, digits, backend):
    X, y = digits[0][:200], digits[1][:200]
    learner.set_params(schedule="constant", momentum=0.5, backend=backend)
    if getattr(learner, "image_shape", None) or isinstance(learner, SiameseNetwork):
        learner.set_params(weight_decay=0.01)  # "auto" follows the length of a fit
    elif "l1" in learner.get_params():  # a stream's automatic settings are others
        learner.set_params(algorithm="pt", n_temperatures=2, k=1, l1=0.01, balance=False)
    whole = clone(learner).fit(X, y)
    warm = clone(learner).set_params(max_iter=2, warm_start=True).fit(X, y).fit(X, y)
    for _ in range(4):
        learner = pickle.loads(pickle.dumps(stream(learner, X, y)))
    for resumed in warm, learner:
        assert_same_bits(resumed._parameters(), whole._parameters())
        assert (resumed.loss_curve_, resumed.n_iter_) == (whole.loss_curve_, 4)


def test_a_model_cannot_be_continued_at_another_size_or_dtype(learner, rows):
    learner.set_params(warm_start=True).fit(*rows)
    for name, value in sized(learner, 5), ("dtype", "float64"):
        with pytest.raises(ValueError, match=name):
            copy.deepcopy(learner).set_params(**{name: value}).fit(*rows)


def test_callback_sees_each_epoch_and_can_stop(learner, rows):
    seen = []

    def watch(model):
        seen.append((model.n_iter_, outputs(model, rows[0])))
        return model.n_iter_ == 3

    learner.set_params(callback=watch, max_iter=10).fit(*rows)
    assert [epoch for epoch, _ in seen] == [1, 2, 3]
    assert not np.array_equal(seen[0][1], seen[1][1])
    assert_same_bits([outputs(learner, rows[0])], [seen[-1][1]])


@pytest.mark.parametrize(
    ("answer", "epochs"),
    [(0.9, 4), (1, 4), ("logged", 4), ([True], 4), (np.ones(3), 4), (np.True_, 1), (False, 4)],
)
def test_only_a_boolean_true_from_the_callback_stops_a_fit(learner, rows, answer, epochs):
    assert learner.set_params(callback=lambda _: answer).fit(*rows).n_iter_ == epochs


def test_tol_stops_a_stalled_fit(learner, rows):
    assert learner.set_params(tol=1e9, n_iter_no_change=3, max_iter=50).fit(*rows).n_iter_ == 4


def test_verbose_shows_loss_and_rate(model, rows, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")  # the bar is cut to fit
    model.fit(*rows)
    assert capsys.readouterr() == ("", "")
    model.set_params(verbose=True).fit(*rows)
    shown = capsys.readouterr().err
    assert all(part in shown for part in ("100%", "samples/s", "loss=")), shown


@pytest.mark.parametrize("name", ["rbm", "autoencoder", "stack"])
@pytest.mark.parametrize("top", [16, 255])
def test_raw_pixels_get_the_range_and_the_remedy(name, top, rows):
    match = rf'\[0, 1\].*from 0 to {top}.*input_range="scale"'
    with pytest.raises(ValueError, match=match):
        clone(MODELS[name]).fit(top * rows[0])
    with pytest.raises(ValueError, match=match):
        clone(MODELS[name]).fit(rows[0]).transform(top * rows[0])


@pytest.mark.parametrize("name", ["rbm", "autoencoder", "stack", "belief"])
def test_held_out_rows_may_leave_the_unit_range(name):
    X, y = load_wine(return_X_y=True)
    pipeline = make_pipeline(MinMaxScaler(), MODELS[name], LogisticRegression())
    assert np.isfinite(cross_val_score(pipeline, X, y, error_score="raise")).all()


def test_an_rbm_s_formula_holds_outside_the_unit_range(rows):
    model, beyond = clone(MODELS["rbm"]).fit(rows[0]), 3.3 * rows[0] - 0.4
    expected = expit(beyond @ model.components_.T + model.intercept_hidden_)
    np.testing.assert_allclose(model.transform(beyond), expected, atol=1e-6)


@pytest.mark.parametrize("rate", [1e9, 1e38])
def test_divergence_is_an_error_that_keeps_the_old_model(learner, rows, backend, rate):
    before = outputs(learner.set_params(backend=backend).fit(*rows), rows[0])
    for warm_start in False, True:
        with pytest.raises(DivergenceError, match="learning_rate=1e"):
            learner.set_params(learning_rate=rate, warm_start=warm_start).fit(*rows)
        assert_same_bits([outputs(learner, rows[0])], [before])


@pytest.mark.parametrize(("n", "features", "width"), [(1, 5, 3), (7, 1, 3), (7, 5, 1), (1, 1, 1)])
def test_the_smallest_sizes(learner, backend, n, features, width):
    X, y = np.random.default_rng(0).random((n, features)), np.arange(n) % 2
    learner.set_params(**dict([sized(learner, width)]), batch_size=10**9, backend=backend).fit(X, y)
    assert np.isfinite(outputs(learner, X)).all()
    assert learner.n_steps_ == 4


def test_any_container_gives_the_same_bits(model, rows, tmp_path):
    X, y = rows
    expected = outputs(clone(model).fit(X, y), X)
    for name, contain in CONTAINERS.items():
        print(name)  # for the report of a failure
        held = contain(X, tmp_path)
        assert_same_bits([outputs(clone(model).fit(held, y), held)], [expected])
        np.testing.assert_array_equal(
            held.toarray() if hasattr(held, "nnz") else np.array(held, float), X
        )


@pytest.mark.parametrize("case", BAD_ROWS)
def test_bad_rows_are_named_and_lose_nothing(model, rows, case):
    (X, y), (spoil, match) = rows, BAD_ROWS[case]
    if case in TABLE_CELLS[: odd_cells_taken(model)]:
        assert np.isfinite(outputs(model.fit(spoil(X), y), spoil(X))).all()
        return
    with pytest.raises(ValueError, match=match):
        model.fit(spoil(X), y)
    with pytest.raises(NotFittedError):
        outputs(model, X)
    before = outputs(model.fit(X, y), X)
    for call in (lambda: model.fit(spoil(X[:, :5]), y), lambda: outputs(model, spoil(X))):
        with pytest.raises(ValueError, match=match):
            call()
    assert_same_bits([outputs(model, X)], [before])


@pytest.mark.parametrize(
    "column",
    [
        ["a", "b"],
        pd.Categorical(["a", "b"]),
        [0.5, np.nan],
        pd.array([1, None], "Int64"),
        pd.to_datetime([0, 1]),
    ],
    ids=["text", "category", "nan", "na", "dates"],
)
def test_text_and_missing_values_are_taken_or_refused_by_column_name(model, column):
    frame = pd.DataFrame({"size": [0.1, 0.2], "colour": column})
    if odd_cells_taken(model) >= (2 if frame["colour"].hasnans else 4):
        assert np.isfinite(outputs(model.fit(frame, [0, 1]), frame)).all()
        return
    with pytest.raises(ValueError, match=r"column 'colour'.*ColumnTransformer"):
        model.fit(frame, [0, 1])


def test_wrong_feature_count(model, rows):
    with pytest.raises(ValueError, match="20 features"):
        outputs(model.fit(*rows), rows[0][:, 1:])


@pytest.mark.parametrize(
    "model",
    [
        RBM(8, input_range="scale", **SHORT),
        AutoEncoder(8, input_range="scale", **SHORT),
        DeepBoltzmannMachine((8, 4), input_range="scale", **SHORT),
        *(MODELS[name] for name in MODELS if name not in (*UNIT_RANGE, "psd", "conv psd")),
    ],
    ids=str,
)
def test_a_large_offset_and_a_constant_column_change_nothing(model):
    rng = np.random.default_rng(0)
    X, y = np.c_[rng.integers(-99, 99, (60, 4)) / 2**14, np.zeros(60)], rng.integers(2, size=60)
    plain, shifted = (outputs(clone(model).fit(X + offset, y), X + offset) for offset in (0, 1e8))
    np.testing.assert_allclose(shifted, plain, atol=1e-4)


def test_every_bad_setting_is_named(model, rows):
    for name in model.get_params(deep=False):
        with pytest.raises(ValueError, match=name):
            clone(model).set_params(**{name: -1.5}).fit(*rows)


def test_a_model_too_large_for_memory_is_refused(model, rows):
    with pytest.raises(MemoryError, match="GiB"):
        model.set_params(**dict([sized(model, 10**12)])).fit(*rows)


def test_fitting_again_leaves_earlier_arrays_alone(learner, rows):
    arrays = learner.set_params(warm_start=True).fit(*rows)._parameters()
    before = [array.copy() for array in arrays]
    learner.fit(*rows)
    assert_same_bits(arrays, before)


def test_a_class_is_not_taken_for_an_estimator(rows):
    with pytest.raises(ValueError, match="split"):
        MinMaxClassifier(split=KMeans).fit(*rows)


@pytest.fixture(params=[name for name, model in MODELS.items() if is_classifier(model)])
def classifier(request):
    return clone(MODELS[request.param])


@pytest.mark.parametrize(
    ("names", "hold"),
    [
        (["no", "$1", "ü"], pd.Series),
        (["no", "$1", "ü"], list),
        ([7, -3, 10**12], pd.Categorical),
        ([True, False, True], pd.Series),
        ([2.0, -1.0, 5.0], np.array),
    ],
)
def test_labels_come_back_as_given_and_agree_with_their_columns(classifier, rows, names, hold):
    X, y = rows[0], np.r_[2, rows[1][1:] % 2]  # the last name has one row
    labels = [names[code] for code in y]
    classifier.fit(X, hold(labels))
    predicted, probabilities = classifier.predict(X), classifier.predict_proba(X)
    assert classifier.classes_.tolist() == sorted(set(names))
    assert {type(label) for label in predicted.tolist()} == {type(names[0])}
    np.testing.assert_array_equal(predicted, classifier.classes_[probabilities.argmax(axis=1)])
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    codes = np.unique(labels, return_inverse=True)[1]
    assert_same_bits([probabilities], [classifier.fit(X, codes).predict_proba(X)])


@pytest.mark.parametrize("name", [name for name in MODELS if name not in LEARNERS])
def test_larger_models_name_a_diverging_rate(name, rows):
    model = clone(MODELS[name])
    settings = {"learning_rate": 1e38}
    if name == "stack":
        settings = {"pretrain": AutoEncoder(**settings)}
    elif "mixture" in name:
        settings["hidden_layer_sizes"] = (3,)
    with pytest.raises(DivergenceError, match=r"learning_rate=1e\+38"):
        model.set_params(**settings).fit(*rows)


@pytest.mark.parametrize(("n", "features"), [(1, 1), (2, 5), (7, 1)])
def test_every_model_takes_the_smallest_tables(model, n, features):
    X, y = np.random.default_rng(0).random((n, features)), np.arange(n) % 2
    assert np.isfinite(outputs(model.fit(X, y), X)).all()


@pytest.mark.parametrize("name", [name for name in MODELS if name not in LEARNERS])
@pytest.mark.long
def test_larger_models_mind_neither_sorted_rows_nor_an_odd_one(name, digits):
    (X, y), model = digits, clone(MODELS[name])
    X, y, order = X[:513, 16:48], y[:513] % 3, np.argsort(y[:513] % 3)
    plain, odd = (error(model.fit(X[rows], y[rows]), X, y) for rows in (slice(512), order))
    assert odd < 1.25 * plain


@pytest.mark.long
def test_threads_and_a_forked_child_get_the_same_model(model, rows, eager_threads):
    def fit(_):
        return outputs(clone(model).set_params(n_threads=2).fit(*rows), rows[0])

    expected = fit(0)
    with ThreadPoolExecutor(2) as pool:
        assert_same_bits(list(pool.map(fit, range(2))), [expected] * 2)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_same_bits([fit(0)], [expected])
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_ctrl_c_comes_through_and_leaves_no_thread(model, rows, eager_threads, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    before, threads = outputs(model.fit(*rows), rows[0]), threading.active_count()
    with monkeypatch.context() as patch:
        patch.setattr(NativeBackend, "replay", interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.set_params(n_threads=2).fit(*rows)
    assert threading.active_count() == threads
    assert_same_bits([outputs(model, rows[0])], [before])


def test_limits_of_size_and_nesting(rows, monkeypatch):
    for sizes in range(1, 10**12), [1] * 1001:
        with pytest.raises(ValueError, match="at most 1000") as error:
            DeepClassifier(sizes).fit(*rows)
        assert len(str(error.value)) < 300
    loop = nest = EnsembleClassifier()
    for _ in range(16):
        nest = EnsembleClassifier([nest, nest])
    for model in nest, loop.set_params(estimators=[("me", loop)]):
        with pytest.raises(ValueError, match="nested 16 deep"):
            model.fit(*rows)
    monkeypatch.setattr("fastnn._estimator.labels.MOST_CLASSES", 2)
    with pytest.raises(ValueError, match="3 classes, and the limit is 2"):
        DeepClassifier().fit(*rows)
