import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import softmax
from scipy.stats import zscore
from sklearn.datasets import load_wine, make_friedman1, make_multilabel_classification
from sklearn.metrics import log_loss

from fastnn import PSD, RBM, AutoEncoder, DeepClassifier, DeepRegressor, DivergenceError

from ..reference.rules import ACTIVATIONS
from ..support import assert_same_bits


def top_hidden_layer(model, X):
    h = model.scaler_.transform(X)
    for W, b, name in zip(model.coefs_, model.intercepts_, model.activations_, strict=False):
        h = ACTIVATIONS[name][0](h @ W + b)
    return h


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"hidden_layer_sizes": ()},
        {"activation": "tanh", "solver": "sgd"},
        {"activation": "sigmoid", "dropout": 0.3, "weight_decay": 1e-4},
        {"pretrain": RBM(), "hidden_layer_sizes": (64, 64)},
        {"pretrain": AutoEncoder(noise="masking")},
        {"pretrain": PSD(max_iter=5)},
    ],
    ids=str,
)
def test_digits_are_learned_and_coefs_give_the_predictions(digits, settings):
    X, y = 16 * digits[0], digits[1]
    model = DeepClassifier(random_state=0, **settings).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.94
    expected = softmax(
        top_hidden_layer(model, X) @ model.coefs_[-1] + model.intercepts_[-1], axis=1
    )
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-4)


def test_fine_tuning_starts_from_the_blocks_with_gains_and_scalers_folded_in(digits):
    blocks = [PSD(max_iter=2), RBM(max_iter=2), AutoEncoder(loss="squared_error", max_iter=2)]
    X, y = digits[0][:300], digits[1][:300]
    model = DeepClassifier(
        (20, 15, 9), pretrain=blocks, learning_rate=0, max_iter=1, dtype="float64"
    )
    codes = X
    for block in model.fit(X, y).blocks_:
        codes = block.transform(codes)
    assert model.activations_ == ["tanh", "sigmoid", "sigmoid"]
    np.testing.assert_allclose(top_hidden_layer(model, X), codes, atol=1e-9)


def test_unlabelled_rows_join_pre_training(digits):
    X, y = 16 * digits[0], digits[1]
    settings = {"pretrain": RBM(max_iter=2), "max_iter": 1, "random_state": 0}
    split = DeepClassifier(**settings).fit(X[:50], y[:50], X_unlabeled=sparse.csr_array(X[50:]))
    whole = DeepClassifier(**settings).fit(X, y)
    assert_same_bits(split.blocks_[0]._parameters(), whole.blocks_[0]._parameters())


@pytest.mark.parametrize(
    ("settings", "options", "match"),
    [
        ({"pretrain": RBM(), "activation": "relu"}, {}, "conflicts"),
        ({"pretrain": [RBM(), RBM()]}, {}, "one for each"),
        ({"pretrain": RBM(), "standardize": True}, {}, "standardize=True"),
        ({"pretrain": RBM()}, {"X_unlabeled": np.eye(3)}, "X_unlabeled.*3 features"),
        ({}, {"X_val": np.eye(4)}, "together"),
        ({}, {"X_val": np.eye(4), "y_val": [0, 1, 2, 9]}, r"\[9\] that are not among"),
        ({"early_stopping": True}, {}, "leaves none"),
        ({}, {"sample_weight": [1, 1, -1, 1]}, "negative"),
        ({"class_weight": {"0": 2}}, {}, "not among the classes"),
    ],
)
def test_conflicts_are_named(settings, options, match):
    with pytest.raises(ValueError, match=match):
        DeepClassifier(**settings).fit(np.eye(4), range(4), **options)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["no", "yes"]),
        np.array([False, True]),
        np.array([-7, 2**60]),
        np.array([3.0, 5.0]),
        np.array([3, 5], object),
        np.array(["no", "yes"], np.dtypes.StringDType()),
        pd.Series(pd.cut([1, 9], 2)),
        pd.Series(["1", "2"]),
        pd.Series(["b", "a"], dtype="category"),
        pd.Series([4, 2], dtype="Int64"),
        pd.Series([True, False], dtype="boolean"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_come_back_as_given(labels):
    codes = np.arange(60) % 2
    X, y = codes[:, None] + np.random.default_rng(0).normal(0, 0.05, (60, 2)), labels[codes]
    model = DeepClassifier(early_stopping=True, class_weight={labels[0]: 2}, random_state=0).fit(
        X, y
    )
    predicted = model.predict(X).tolist()
    assert predicted == y.tolist()
    assert type(predicted[0]) is type(y.tolist()[0])


@pytest.mark.parametrize(
    "y", [["a", None, "b"], ["a", np.nan, "b"], ["a", 1, "b"], [0, np.nan, 1]], ids=str
)
def test_missing_or_mixed_labels_are_refused(y):
    with pytest.raises(ValueError, match="NaN"):
        DeepClassifier().fit(np.eye(3), y)


def test_a_class_of_one_row_stays_in_training():
    X, y = np.r_[np.zeros(20), np.ones(20), 5][:, None], ["a"] * 20 + ["b"] * 20 + ["rare"]
    for seed in range(5):
        model = DeepClassifier(early_stopping=True, validation_fraction=0.5, random_state=seed).fit(
            X, y
        )
        assert list(model.predict(X)) == y


def test_probabilities_sum_to_one_and_agree_with_predict(digits):
    model = DeepClassifier(max_iter=1, random_state=0).partial_fit(*digits, classes=range(12))
    X = np.vstack([digits[0], 1e6 * digits[0]])
    probabilities = model.predict_proba(X)
    assert probabilities.shape[1] == 12
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(model.predict(X), probabilities.argmax(axis=1))


@pytest.mark.heavy
def test_early_stopping_restores_the_best_weights(backend):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 10))
    y = X[:, 0] + rng.normal(size=400) > 0
    model = DeepClassifier(
        max_iter=100, weight_decay=0, n_iter_no_change=5, random_state=0, backend=backend
    )
    curve = model.fit(X[:100], y[:100], X_val=X[100:], y_val=y[100:]).validation_loss_curve_
    assert len(curve) == model.n_iter_ == np.argmin(curve) + 6
    assert log_loss(y[100:], model.predict_proba(X[100:])) == pytest.approx(min(curve), rel=1e-5)

    model.set_params(early_stopping=False).fit(X[:100], y[:100], X_val=X[100:], y_val=y[100:])
    assert len(model.validation_loss_curve_) == 100
    assert model.set_params(early_stopping=True).fit(X, y).n_iter_ < 100


def test_a_warm_start_never_ends_worse_on_the_validation_rows(digits):
    X, y = digits
    model = DeepClassifier(warm_start=True, max_iter=10, random_state=0)
    rows = {"X": X[::2], "y": y[::2], "X_val": X[1::2], "y_val": y[1::2]}
    before = model.fit(**rows).predict_proba(X)
    assert_same_bits([model.set_params(learning_rate=1.0).fit(**rows).predict_proba(X)], [before])


def test_weights_move_the_answer_to_the_weighted_mean():
    X, y, weights = np.zeros((200, 1)), np.arange(200) % 2, np.tile([1, 3], 100)
    settings = {"random_state": 0, "learning_rate": 0.02}
    assert DeepRegressor(**settings).fit(X, y, weights).predict(X[:1]) == pytest.approx(
        0.75, abs=0.02
    )
    for model, sample_weight, expected in [
        (DeepClassifier(**settings), weights, 0.75),
        (DeepClassifier(class_weight={0: 9}, **settings), weights, 0.25),
        (DeepClassifier(class_weight="balanced", **settings), weights, 0.5),
    ]:
        assert model.fit(X, y, sample_weight).predict_proba(X[:1])[0, 1] == pytest.approx(
            expected, abs=0.02
        )


def test_weights_count_across_partial_fits():
    model = DeepClassifier(random_state=0, learning_rate=0.01)
    for label in [0, 1] * 300:
        model.partial_fit([[0.0]], [label], classes=[0, 1], sample_weight=[1 + 2 * label])
    assert model.predict_proba([[0.0]])[0, 1] == pytest.approx(0.75, abs=0.03)


def test_rows_of_weight_zero_are_absent_and_the_scale_of_weights_is_nothing(digits):
    X, y = digits[0][:200].copy(), digits[1][:200]
    X[150:] *= 1e9
    models = (DeepRegressor(max_iter=3, random_state=0) for _ in range(2))
    weighted = next(models).fit(X, y, 2.0**-70 * (np.arange(200) < 150))
    assert_same_bits(weighted._parameters(), next(models).fit(X[:150], y[:150])._parameters())


def test_multilabel_targets():
    X, Y = make_multilabel_classification(900, n_classes=4, length=200, random_state=0)
    model = DeepClassifier(random_state=0).fit(X[:600], sparse.csr_array(Y[:600]))
    predicted = model.predict(X[600:])
    assert np.mean(predicted == Y[600:]) > 0.9
    np.testing.assert_array_equal(predicted, model.predict_proba(X[600:]) > 0.5)
    model.set_params(early_stopping=True, class_weight="balanced")
    assert model.fit(X, Y.astype(bool)).predict(X).dtype == bool


def test_several_targets_in_very_different_units():
    X, y = make_friedman1(1500, random_state=0)
    Y = np.c_[1e8 + 1e-3 * y, 1e12 * X[:, 0], np.full(len(y), 7.0)]
    predicted = DeepRegressor(random_state=0).fit(X[:1000], Y[:1000]).predict(X[1000:])
    assert (np.square(predicted - Y[1000:]).mean(axis=0)[:2] < 0.03 * Y.var(axis=0)[:2]).all()
    np.testing.assert_allclose(predicted[:, 2], 7)


@pytest.mark.parametrize("rate", [0.5, 5, 500])
def test_a_blown_up_regressor_is_an_error_even_if_it_ends_finite(rate):
    with pytest.raises(DivergenceError, match="learning_rate"):
        DeepRegressor(solver="sgd", learning_rate=rate, random_state=0).fit(
            *make_friedman1(random_state=0)
        )


def test_automatic_scaling(digits):
    def scaled(X, **settings):
        return DeepRegressor(max_iter=1, **settings).fit(X, np.zeros(len(X))).scaler_.transform(X)

    dense = 3 + 10 * digits[0][:, 1:8]
    for settings in {"standardize": True}, {"hidden_layer_sizes": ()}:
        np.testing.assert_allclose(scaled(dense, **settings), zscore(dense), atol=1e-12)
    np.testing.assert_allclose(
        scaled(dense, pretrain=RBM(max_iter=1)), (dense - 3) / np.ptp(dense, axis=0)
    )
    np.testing.assert_array_equal(scaled(dense, standardize=False), dense)

    pixels = 255 * digits[0] * (digits[0] > 0.5)
    np.testing.assert_allclose(scaled(pixels), pixels / 255)
    income = np.linspace(1e4, 1e5, 10)
    expected = np.c_[np.eye(10), (income - income.mean()) / income.std()]
    np.testing.assert_allclose(scaled(np.c_[np.eye(10), income], hidden_layer_sizes=()), expected)


@pytest.mark.parametrize("settings", [{}, {"hidden_layer_sizes": (), "pretrain": RBM()}])
def test_unlabelled_rows_that_would_go_unused_are_refused(settings):
    with pytest.raises(ValueError, match="X_unlabeled is for pre-training"):
        DeepClassifier(**settings).fit(np.eye(4), range(4), X_unlabeled=np.eye(4))


def test_balancing_many_labels_keeps_the_rows_in_play():
    X, Y = make_multilabel_classification(
        2000, 40, n_classes=30, n_labels=4, length=200, random_state=0
    )
    models = (
        DeepClassifier(class_weight=w, random_state=0).fit(X[:1500], Y[:1500])
        for w in (None, "balanced")
    )
    plain, balanced = (np.mean(model.predict(X[1500:]) != Y[1500:]) for model in models)
    assert balanced < 1.1 * plain


@pytest.mark.parametrize(
    "settings",
    [{"activation": "sigmoid"}, {"pretrain": RBM()}, {"pretrain": AutoEncoder()}],
    ids=str,
)
def test_sigmoid_networks_learn_from_few_rows(settings):
    X, y = load_wine(return_X_y=True)
    model = DeepClassifier((64, 32), random_state=0, **settings).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.9


def test_the_automatic_sgd_rate_suits_many_inputs_and_outputs(digits):
    X, Y = np.tile(digits[0][:, :32] - 0.5, 20), digits[0][:, 32:]
    assert DeepRegressor(solver="sgd", max_iter=10, random_state=0).fit(X, Y).score(X, Y) > 0.3


def test_a_stream_of_single_rows_ignores_the_unit_of_y():
    X, y = make_friedman1(100, random_state=0)

    def streamed(unit):
        model = DeepRegressor(random_state=0)
        for row, target in zip(X, unit * y, strict=True):
            model.partial_fit([row], [target])
        return model.predict(X) / unit

    np.testing.assert_allclose(streamed(2.0**-20), streamed(2.0**20))


def test_a_chunk_with_no_weight_changes_nothing(digits):
    model = DeepClassifier(random_state=0).partial_fit(*digits, classes=set(digits[1]))
    before = model.predict_proba(digits[0])
    model.partial_fit(*digits, sample_weight=np.zeros(len(digits[1])))
    assert_same_bits([model.predict_proba(digits[0])], [before])


def test_a_continued_fit_that_blows_up_keeps_the_old_model():
    X, y = make_friedman1(500, random_state=0)
    model = DeepRegressor(max_iter=2, random_state=0).fit(X, y)
    before = model.predict(X)
    with pytest.raises(DivergenceError):
        model.set_params(learning_rate=30).partial_fit(X, y)
    assert_same_bits([model.predict(X)], [before])


def test_many_unlabelled_rows_protect_the_weights_that_they_taught(digits, monkeypatch):
    X, y = digits

    def drift():
        model = DeepClassifier((32,), pretrain=RBM(max_iter=1), random_state=0)
        model.fit(X[:50], y[:50], X_unlabeled=np.tile(X, (12, 1)))
        return np.abs(model.coefs_[0] - model.blocks_[0].components_.T).mean()

    protected = drift()
    monkeypatch.setattr("fastnn.deep._network.UNLABELED_EPSILON", 0)
    assert protected < 0.85 * drift()
