"""Dictionaries of rows and of filters, and their encoders."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from fastnn import PSD, Conv, DeepClassifier, StackedEncoder

from ..reference import coding, convolution
from ..support import assert_close, assert_gradients

ONE_STEP = {"solver": "sgd", "momentum": 0, "learning_rate": 1e-3, "schedule": "constant"}
ONE_STEP |= {"batch_size": 1000, "max_iter": 3, "dtype": "float64", "random_state": 0}


def planted(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    atoms = np.linalg.qr(rng.normal(size=(20, 12)))[0].T
    return 50 * (rng.normal(size=(n_rows, 12)) * (rng.random((n_rows, 12)) < 0.15)) @ atoms, atoms


@pytest.mark.parametrize("encoder", ["auto", "tanh"])
def test_it_recovers_a_dictionary_and_predicts_its_codes(encoder):
    X, atoms = planted(4000)
    psd = PSD(16, encoder=encoder, random_state=0).fit(X)
    assert np.abs(psd.components_ @ atoms.T).max(axis=0).min() > 0.98
    np.testing.assert_allclose(np.linalg.norm(psd.components_, axis=1), 1, rtol=1e-5)
    exact, fast = psd.exact_codes(X), psd.transform(X)
    assert np.mean(exact == 0) > 0.7
    assert psd.alpha_ == pytest.approx(0.1 * np.sqrt(np.square(X).sum(axis=1).mean()))
    least, found = (
        coding.lasso_cost(X, psd.components_, H, psd.alpha_).mean() for H in (exact, fast)
    )
    assert found < (1.1 if encoder == "auto" else 1.7) * least
    assert encoder == "tanh" or np.mean(fast == 0) > 0.6


@pytest.mark.parametrize("offset", [0, 100])
def test_the_encoder_survives_atoms_that_are_all_alike(offset):
    psd = PSD(random_state=0).fit(X := load_iris().data + offset)
    found, least = (
        coding.lasso_cost(X, psd.components_, H, psd.alpha_).mean()
        for H in (psd.transform(X), psd.exact_codes(X))
    )
    assert found < 1.1 * least


def test_a_stream_of_single_rows_recovers_it_too():
    (X, atoms), psd = planted(3000), PSD(16, alpha=6, random_state=0)
    psd.partial_fit(X[:20])
    for row in X[:, None]:
        psd.partial_fit(row)
    assert np.median(np.abs(psd.components_ @ atoms.T).max(axis=0)) > 0.98


@pytest.mark.parametrize(
    "options",
    [
        {"n_components": 8},
        {"n_components": 8, "encoder": "tanh", "alpha": 6},
        {"n_components": Conv(2, 2), "image_shape": (4, 5)},
    ],
)
def test_a_stream_starts_at_its_first_rows_that_are_not_all_zeros(options):
    X, zeros = planted(40)[0], np.zeros((5, 20))
    late, prompt = (PSD(random_state=0, **options) for _ in range(2))
    assert not late.partial_fit(zeros).partial_fit(zeros).transform(zeros).any()
    with pytest.raises(ValueError, match="20"):
        late.partial_fit(X[:, :7])
    for rows in X, zeros, X:
        late.partial_fit(rows)
        prompt.partial_fit(rows)
    assert (late.alpha_, late.n_iter_) == (prompt.alpha_, 3)
    np.testing.assert_array_equal(late.transform(X), prompt.transform(X))


@pytest.mark.parametrize("unit", ["tanh", "shrinkage", "relu"])
def test_codes_are_in_the_units_of_the_data(digits, unit):
    X, kind = 300 * (digits[0][:200] - 0.3), "tanh" if unit == "tanh" else "auto"
    options = {"encoder": kind, "positive": unit == "relu", "dtype": "float64", "max_iter": 9}
    psd = PSD(20, alpha=40, beta=0.5, random_state=0, **options).fit(X)
    s, D = psd.factor_, psd.components_
    sums = s * X @ psd.encoder_weights_.T + psd.encoder_intercept_
    fast = (
        psd.gain_
        / s
        * (np.tanh(sums) if unit == "tanh" else coding.shrink(sums, 40 * s, unit == "relu"))
    )
    assert psd.encoder_ == unit
    np.testing.assert_allclose(psd.transform(X), fast, atol=1e-9)
    np.testing.assert_allclose(psd.inverse_transform(fast), fast @ D, atol=1e-9)
    if unit == "relu":
        assert min(fast.min(), psd.exact_codes(X).min()) == 0
    else:
        np.testing.assert_allclose(psd.exact_codes(X), coding.lasso(X, D, 40, 0.5, fast), atol=0.02)


def encoder_slopes(psd, X):
    """The encoder's arrays, and the gradients that one more step moves them by."""
    W, b, gain = before = [own.copy() for own in psd._parameters()[1:]]
    new_W, new_b, new_gain = psd.partial_fit(X)._parameters()[1:]
    return before, [(W - new_W) / 1e-3, (b - new_b) / 1e-3, np.log(gain / new_gain) / 1e-2]


def test_a_step_follows_the_statistics_and_the_encoder_s_own_cost(backend):
    psd = PSD(7, backend=backend, **ONE_STEP).fit(X := planted(30)[0])
    x, D, state = X * psd.factor_, psd.components_.copy(), psd.optimizer_state_
    statistics = state["products"], state["targets"], state["age"]
    expected = coding.follow_statistics(D, *statistics, coding.lasso(x, D, 0.1), x)

    def cost(arrays):
        W, b, gain = arrays
        return coding.lasso_cost(x, D, gain * coding.shrink(x @ W.T + b, 0.1), 0.1).mean()

    assert_gradients(cost, *encoder_slopes(psd, X), np.random.default_rng(0))
    assert_close([psd.components_], [expected], np.float32)


def test_missing_entries_are_filled_and_noise_is_bounded():
    X, _ = planted(2000)
    rng, frame = np.random.default_rng(1), pd.DataFrame(X, columns=[*"abcdefghijklmnopqrst"])
    known, psd = rng.random(X.shape) < 0.7, PSD(12, alpha=2, random_state=0).fit(frame)
    filled = psd.inverse_transform(psd.exact_codes(frame.where(known), mask=known))
    assert np.square(filled - X)[~known].mean() < 0.15 * np.square(X).mean()

    noisy = X + rng.normal(0, 4, X.shape)
    psd = PSD(12, max_error=20 * 16, random_state=0).fit(noisy)
    cleaned = psd.inverse_transform(psd.exact_codes(noisy))
    due = np.square(noisy).sum(axis=1).clip(max=320)
    assert np.median(np.abs(np.square(cleaned - noisy).sum(axis=1) - due)) < 0.1
    assert np.square(cleaned - X).mean() < 0.7 * 16
    assert psd.alpha_ == pytest.approx(10)


def as_matrix(filters, shape, stride=(1, 1)):
    """What the codes of a map are multiplied by, to give an image."""
    maps = convolution.up(np.zeros((1, *shape)), filters, stride).shape[1:]
    every = np.eye(np.prod(maps)).reshape(-1, *maps)
    return convolution.down(every, filters, shape, stride).reshape(len(every), -1)


@pytest.mark.heavy
@pytest.mark.parametrize(("stride", "beta", "is_masked"), [((1, 1), 0, False), ((2, 1), 0.3, True)])
def test_codes_of_filters_are_the_lasso_of_their_matrix(backend, stride, beta, is_masked):
    rng, shape = np.random.default_rng(0), (5, 6, 2)
    images, conv = rng.normal(size=(3, *shape)), Conv(3, (3, 2), stride=stride)
    psd = PSD(conv, alpha=0.4, beta=beta, backend=backend, **ONE_STEP).fit(images)
    known = rng.random(shape) < (0.7 if is_masked else 1)
    D = as_matrix(psd.components_.reshape(3, 3, 2, 2), shape, stride) * known.ravel()
    X, fast = (images * known).reshape(3, -1), psd.transform(images * known)
    codes = psd.exact_codes(images, known if is_masked else None)
    found, least = (
        coding.lasso_cost(X, D, H, 0.4, beta, fast)
        for H in (codes, coding.lasso(X, D, 0.4, beta, fast))
    )
    np.testing.assert_allclose(found, least, rtol=1e-4)


def test_a_step_of_filters(backend, monkeypatch):
    monkeypatch.setattr("fastnn._rules.sparse.convolutional.TRAINING_ITERATIONS", 150)
    rng, shape = np.random.default_rng(0), (1, 6, 2)
    X = rng.normal(size=(4, *shape))
    psd = PSD(Conv(2, 2), backend=backend, **ONE_STEP | {"max_iter": 1}).fit(X)
    x, atoms = X * psd.factor_, psd.components_.reshape(2, 1, 2, 2).copy()
    roots = np.array([0.5, 1, 1, 1, 1, 0.5]).repeat(2) ** 0.25  # of the errors' weights
    D, rows = as_matrix(atoms, shape) * roots, x.reshape(4, -1) * roots

    def cost(arrays):
        W, b, gain = arrays
        codes = gain * coding.shrink(convolution.up(x, W.reshape(atoms.shape)) + b, 0.1)
        return coding.lasso_cost(rows, D, codes.reshape(4, -1), 0.1).mean() / 5

    H = coding.lasso(rows, D, 0.1)
    errors = ((H @ D - rows) * roots).reshape(x.shape)
    moved = atoms - 12e-3 * convolution.outer(errors, H.reshape(4, 1, 5, 2), (1, 2)) / 20
    expected = moved.reshape(2, -1) / np.linalg.norm(moved.reshape(2, -1), axis=1, keepdims=True)
    assert_gradients(cost, *encoder_slopes(psd, X), rng)
    np.testing.assert_allclose(psd.components_, expected, atol=2e-6)


def test_filters_are_recovered_wherever_they_lie():
    rng = np.random.default_rng(0)
    filters = np.linalg.qr(rng.normal(size=(25, 2)))[0].T.reshape(2, 5, 5, 1)
    codes = rng.normal(size=(300, 10, 10, 2)) * (rng.random((300, 10, 10, 2)) < 0.02)
    psd = PSD(Conv(4, 7, padding=1), alpha=0.2, random_state=0).fit(
        convolution.down(codes, filters, (14, 14, 1))
    )
    overlaps = convolution.up(psd.components_.reshape(4, 7, 7, 1), filters, padding=(2, 2))
    assert np.abs(overlaps).max(axis=(0, 1, 2)).min() > 0.9


def test_filters_pretrain_a_network(digits):
    images, y, layers = (
        digits[0][:300].reshape(-1, 8, 8),
        digits[1][:300],
        (Conv(6, 3, pool=2), Conv(5, 2), 9),
    )
    options = {"pretrain": PSD(max_iter=3), "random_state": 0, "dtype": "float64"}
    network = DeepClassifier(
        layers, learning_rate=0, max_iter=1, early_stopping=False, **options
    ).fit(images, y)
    assert network.activations_ == ["relu", "relu", "tanh"]
    values = network.scaler_.transform(images.reshape(300, -1)).reshape(300, 8, 8, 1)
    sizes = [((3, 3), (2, 2), (1, 1), (0, 0)), ((2, 2), (1, 1), (1, 1), (0, 0))]
    sums = convolution.network(values, network.coefs_[:3], network.intercepts_[:3], sizes)
    codes = images
    for block in network.blocks_:
        codes = block.transform(codes)
    np.testing.assert_allclose(np.tanh(sums) * block.gain_ / block.factor_, codes, atol=1e-8)
    stack = StackedEncoder(layers, **options).fit(images)
    assert stack.inverse_transform(stack.transform(images)).shape == (300, 64)


def test_settings_that_do_not_go_together(digits):
    X = digits[0][:20]
    for match, model in [
        ("not offered with a Conv", PSD(Conv(2, 3), image_shape=(8, 8), max_error=1)),
        ("beta=0", PSD(2, max_error=1, beta=0.5)),
        ("encoder's unit", PSD(2, max_iter=1).fit(X).set_params(warm_start=True, positive=True)),
    ]:
        with pytest.raises(ValueError, match=match):
            model.fit(X)
