"""Convolutional layers in the estimators."""

import pickle
from functools import cache
from itertools import product

import numpy as np
import pytest
from scipy.special import expit, logsumexp, softmax
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import log_loss

from fastnn import (
    PSD,
    RBM,
    AutoEncoder,
    Conv,
    DeepBeliefNetwork,
    DeepClassifier,
    DeepRegressor,
    ElasticDistortion,
    EnsembleClassifier,
    GaussianRBM,
    StackedEncoder,
)

from ..reference import convolution as reference
from ..support import assert_same_bits, peak_bytes
from .models import SHORT, outputs

IMAGES = np.random.default_rng(0).random((20, 6, 5, 2))
LABELS = np.arange(20) % 3
LAYER = Conv(4, (3, 2), pool=2)
ESTIMATORS = {
    "classifier": DeepClassifier((LAYER, 5), **SHORT),
    "regressor": DeepRegressor(LAYER, **SHORT),
    "rbm": RBM(LAYER, **SHORT),
    "gaussian rbm": GaussianRBM(LAYER, **SHORT),
    "autoencoder": AutoEncoder(LAYER, loss="squared_error", **SHORT),
    "stack": StackedEncoder((LAYER, Conv(2, 2), 3), pretrain=RBM(max_iter=2), random_state=0),
    "belief": DeepBeliefNetwork(
        (LAYER, 5), pretrain=[GaussianRBM(max_iter=2), RBM(max_iter=2)], **SHORT
    ),
}


@pytest.fixture(params=ESTIMATORS)
def model(request):
    return clone(ESTIMATORS[request.param])


def motifs(n, seed=0):
    """Sequences of two channels in unlike units. Half have a bump in the first, anywhere."""
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(n, 40, 2)), rng.integers(2, size=n)
    X[np.arange(n)[:, None], rng.integers(36, size=(n, 1)) + np.arange(4), 0] += y[:, None] * [
        4,
        -4,
        -4,
        4,
    ]
    return X * [1e-3, 1e4] + [5, 0], y


def test_images_and_flat_rows_give_the_same_bits(model):
    flat, expected = IMAGES.reshape(20, -1), outputs(model.fit(IMAGES, LABELS), IMAGES)
    assert (model.image_shape_, model.n_features_in_) == ((6, 5, 2), 60)
    for shape, X in (
        ((6, 5, 2), flat),
        ([6, -1, 2], flat),
        (None, list(IMAGES)),
        (None, np.asfortranarray(IMAGES)),
    ):
        other = pickle.loads(
            pickle.dumps(clone(model).set_params(image_shape=shape).fit(X, LABELS))
        )
        assert_same_bits([outputs(other, flat), outputs(other, IMAGES)], [expected] * 2)


def test_shapes_that_do_not_fit_are_named(model):
    flat = IMAGES.reshape(20, -1)
    for shape, X, match in [
        (None, flat, "Give image_shape"),
        ((6, 5), flat, "does not suit the 60 features"),
        ((7, -1), flat, "does not suit the 60 features"),
        ((-1, -1), flat, "image_shape must be"),
        ((6, 5, 2), np.moveaxis(IMAGES, 3, 1), "channels last"),
        ((2, 15, 2), flat, "larger than its input of 2 × 15"),
        ((3, 10, 2), flat, "only 1 × 9 places"),
    ]:
        with pytest.raises(ValueError, match=match):
            model.set_params(image_shape=shape).fit(X, LABELS)
    with pytest.raises(ValueError, match=r"shape \(5, 6, 2\)"):
        outputs(model.set_params(image_shape=None).fit(IMAGES, LABELS), IMAGES.swapaxes(1, 2))


def test_bad_layers_are_named():
    for arguments in (
        (0, 3),
        (2, 2.5),
        (2, (1, 2, 3)),
        (2, 3, 0),
        (2, 3, 1, 1, -1),
        (2, 3, 1, 1, "valid"),
    ):
        with pytest.raises(ValueError, match="Conv's"):
            Conv(*arguments)
    with pytest.raises(ValueError, match="odd size"):
        Conv(2, 4, padding="same")
    for bad, match in [
        (DeepClassifier((5, LAYER)), "hidden_layer_sizes"),
        (DeepClassifier(LAYER, solver="lm"), "dense layers"),
        (DeepClassifier(LAYER, pretrain=PSD(encoder="shrinkage")), "cannot pre-train"),
        (DeepClassifier(Conv(2, 1, padding=10**6)), "too large"),
        (DeepBeliefNetwork(LAYER), "must end with a number"),
        (RBM(LAYER, hidden="relu"), "not offered with a Conv"),
        (AutoEncoder(LAYER, contraction=0.1), "not offered with a Conv"),
    ]:
        with pytest.raises(ValueError, match=match):
            bad.fit(IMAGES, LABELS)


def test_predictions_follow_the_weights(backend):
    layers = [((3, 2), (2, 1), (1, 1), (1, 0)), ((2, 2), (1, 1), (1, 2), (0, 0))]
    model = DeepClassifier([*(Conv(3, *own) for own in layers), 4], backend=backend, **SHORT)
    scaled = (
        model.fit(IMAGES, LABELS).scaler_.transform(IMAGES.reshape(20, -1)).reshape(IMAGES.shape)
    )
    for _ in range(2):
        logits = reference.network(scaled, model.coefs_, model.intercepts_, layers)
        np.testing.assert_allclose(model.predict_proba(IMAGES), softmax(logits, axis=1), atol=1e-6)
        model.coefs_[0] *= 2


def test_a_motif_is_found_anywhere_in_a_sequence():
    model = DeepClassifier(Conv(8, 5, pool=36), image_shape=(1, 40, 2), random_state=0)
    assert model.fit(*motifs(400)).score(*motifs(400, seed=1)) > 0.97


def test_noise_is_not_learned():
    rng = np.random.default_rng(0)
    (X, held), (y, y_held) = rng.normal(size=(2, 300, 6, 6)), rng.random((2, 300)) < 0.3
    model = DeepClassifier((Conv(8, 3, pool=2), 16), random_state=0).fit(X, y)
    assert log_loss(y_held, model.predict_proba(held)) < 1.02 * log_loss(y_held, [y.mean()] * 300)


def test_a_channel_that_was_constant_moves_no_prediction():
    seen, changed = (np.concatenate([IMAGES, 0 * IMAGES + value], axis=3) for value in (255, 0))
    model = clone(ESTIMATORS["classifier"]).fit(seen, LABELS)
    assert_same_bits([model.predict_proba(changed)], [model.predict_proba(seen)])


@pytest.mark.parametrize("model", [DeepClassifier(LAYER), RBM(LAYER, input_range="scale")])
def test_a_stray_pixel_does_not_set_its_channel_s_scale(model):
    spoilt, model = IMAGES.copy(), clone(model).set_params(**SHORT)
    spoilt[3, 2, 2, 1] = 9999
    clean, own = (model.fit(X, LABELS).scaler_.scale for X in (IMAGES, spoilt))
    np.testing.assert_allclose(own, clean, rtol=0.01)


def test_maps_that_pooling_has_flattened_are_still_images():
    X, first = IMAGES.reshape(20, 4, 15), Conv(4, 3, pool=2)
    with pytest.raises(ValueError, match="3 × 3, which are larger than its input of 1 × 6"):
        DeepClassifier((first, Conv(4, 3)), **SHORT).fit(X, LABELS)
    layers = first, Conv(2, 3, padding="same")
    model = DeepClassifier(layers, pretrain=RBM(max_iter=1), **SHORT).fit(X, LABELS)
    assert pickle.loads(pickle.dumps(model)).coefs_[1].shape == (3 * 3 * 4, 2)


def test_the_machine_s_default_features_serve_a_classifier(digits):
    X, y = digits
    H = RBM(Conv(16, 3, pool=2), image_shape=(8, 8), random_state=0).fit_transform(X)
    assert RidgeClassifier().fit(H[:1200], y[:1200]).score(H[1200:], y[1200:]) > 0.89


def test_memory_follows_the_batch():
    X, y = np.zeros((3000, 12, 12), np.uint8), np.arange(3000) % 2
    model = DeepClassifier(Conv(64, 3), max_iter=1, batch_size=16, n_threads=1)
    assert peak_bytes(lambda: model.fit(X, y).predict(X)) < 3000 * 6400 * 4 / 8


def test_it_may_be_a_member_of_an_ensemble():
    (X, y), member = (
        motifs(300),
        DeepClassifier(Conv(8, 5, 36), image_shape=(1, 40, 2), max_iter=30),
    )
    model = EnsembleClassifier(member, n_estimators=2, random_state=0).fit(X.reshape(300, -1), y)
    X, y = motifs(300, seed=1)
    assert model.score(X.reshape(300, -1), y) > 0.95


@pytest.mark.parametrize("block", [RBM, GaussianRBM, AutoEncoder])
def test_a_filter_as_large_as_the_image_is_a_dense_layer(block):
    X, settings = IMAGES.reshape(20, -1), {"code": "sigmoid"} if block is AutoEncoder else {}
    conv = block(Conv(4, (6, 5)), **settings, **SHORT).fit(IMAGES)
    dense = block(4, **settings, **SHORT).fit(X)
    vars(dense).update({name: getattr(conv, name) for name in ("scaler_", *conv._parameter_names)})
    for method in "transform", "score_samples" if block is AutoEncoder else "free_energy":
        np.testing.assert_allclose(getattr(conv, method)(X), getattr(dense, method)(X), 1e-5)
    codes = conv.transform(X)
    np.testing.assert_allclose(conv.inverse_transform(codes), dense.inverse_transform(codes), 1e-5)


@pytest.mark.parametrize(
    "block", [GaussianRBM(max_iter=2), AutoEncoder(max_iter=2, input_range="scale")]
)
def test_a_pre_trained_network_starts_from_its_blocks(block):
    model = DeepClassifier((Conv(3, 2), Conv(2, 3), 4), pretrain=block, learning_rate=0.0, **SHORT)
    codes = X = 9 * IMAGES.reshape(20, -1) + 3
    for own in model.fit(X.reshape(IMAGES.shape), LABELS).blocks_:
        codes = own.transform(codes)
    network = model._network().after(model._read(X).scaled(model.scaler_))
    top = model._engine().evaluate(
        type(network)(**vars(network) | {"stages": network.stages[:-1], "n_features": 4})
    )
    np.testing.assert_allclose(top, codes, atol=1e-4)


# A machine small enough to enumerate: 3 × 3 pixels, two filters of 2 × 2, and one block for each.

STATES = np.array([*product([0, 1], repeat=9)])


@cache
def tiny_machine():
    rng = np.random.default_rng(0)
    model = RBM(Conv(2, 2, pool=2), image_shape=(3, 3), **SHORT).fit(STATES[::7])
    model.components_[:], model.intercept_hidden_[:] = rng.normal(0, 1.5, (2, 4)), [-2, -1]
    return model


def joint_logs():
    """-E for each of the 512 images and the 5 × 5 hidden states."""
    model = tiny_machine()
    W, c, b = (array.astype(float) for array in model._parameters())
    inputs = (reference.up(STATES.reshape(-1, 3, 3, 1), W.reshape(2, 2, 2, 1)) + c).reshape(
        -1, 4, 2
    )
    first, second = np.pad(inputs, ((0, 0), (1, 0), (0, 0))).transpose(2, 0, 1)
    return (STATES @ b)[:, None, None] + first[:, :, None] + second[:, None]


def test_the_machine_s_likelihood_and_codes_are_exact():
    model, logs = tiny_machine(), joint_logs()
    marginals = logsumexp(logs, axis=(1, 2))
    np.testing.assert_allclose(model.score_samples(STATES), marginals - logsumexp(logs), atol=1e-6)
    off = np.c_[logsumexp(logs[:, 0], axis=1), logsumexp(logs[:, :, 0], axis=1)]
    np.testing.assert_allclose(
        model.transform(STATES), 1 - np.exp(off - marginals[:, None]), atol=1e-5
    )
    value, error = model.log_partition("ais", n_steps=200)
    assert abs(value - logsumexp(logs)) < 4 * error < 0.1
    flipped = marginals[np.arange(512)[:, None] ^ 2 ** np.arange(9)]
    conditionals = np.log(expit(marginals[:, None] - flipped)).sum(axis=1)
    np.testing.assert_allclose(model.pseudo_likelihood(STATES, exact=True), conditionals, atol=1e-6)


def test_the_machine_s_draws_follow_its_distribution():
    model, chances = tiny_machine(), softmax(logsumexp(joint_logs(), axis=(1, 2)))
    moments = STATES.T @ (STATES * chances[:, None])
    for V in model.sample(4000, 20, random_state=0), model.gibbs(np.zeros((4000, 9)), 30):
        np.testing.assert_allclose(V.T @ V / len(V), moments, atol=0.04)
    given = STATES[:, :6] @ 2 ** np.arange(6) == 5
    expected = chances[given] @ STATES[given] / chances[given].sum()
    row = np.r_[STATES[given][0, :6], [np.nan] * 3]
    np.testing.assert_allclose(model.impute([row], 2000)[0], expected, atol=0.04)


def test_a_belief_network_draws_and_reads_digits(digits):
    (X, y), layers = digits, (Conv(16, 3, pool=2), 64)
    model = DeepBeliefNetwork(layers, image_shape=(8, 8), max_iter=2, random_state=0).fit(X, y)
    assert model.score(X, y) > 0.8
    means = np.array([X[y == k].mean(axis=0) for k in range(10)])
    drawn = (
        model.sample(400, 20, y=np.arange(400) % 10, means=True).reshape(40, 10, 64).mean(axis=0)
    )
    # Pooling blurs every digit alike, so each is compared by how it differs from the others.
    likeness = np.corrcoef(drawn - drawn.mean(axis=0), means - means.mean(axis=0))[:10, 10:]
    assert np.mean(likeness.argmax(axis=1) == range(10)) >= 0.8


def test_elastic_moves_have_the_size_and_the_smoothness_asked_for():
    still = {"rotation": 0, "scale": 0, "shear": 0, "shift": 0}
    places = np.dstack(np.mgrid[:40, :30]).reshape(1, -1).repeat(600, axis=0)
    distort = ElasticDistortion((40, 30, 2), displacement=0.03, smoothness=0.1, **still)
    moves = (distort(places, 0) - places).reshape(-1, 40, 30, 2)[:, 8:-8, 6:-6]
    np.testing.assert_allclose(moves.std(axis=(0, 1, 2)), [1.2, 0.9], rtol=0.05)
    apart = np.corrcoef(moves[:, :-8, :, 0].ravel(), moves[:, 8:, :, 0].ravel())[0, 1]
    assert apart == pytest.approx(np.exp(-((8 / 3.9) ** 2) / 4), abs=0.06)
    with pytest.raises(ValueError, match="ElasticDistortion's smoothness"):
        distort.set_params(smoothness=0)(places)
