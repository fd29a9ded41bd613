"""The `distort` hook, and `AffineDistortion`."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

from fastnn import RBM, DeepClassifier, DeepRegressor, DivergenceError
from fastnn._engine import distortion, run
from fastnn.deep import AffineDistortion

from ..reference import affine
from ..support import CONTAINERS, assert_same_bits

X = np.c_[np.arange(61.0), np.random.default_rng(0).integers(0, 9, (61, 3))]  # numbered rows
X.flags.writeable = False
y = X[:, 1] - X[:, 2]


@pytest.fixture(autouse=True)
def _several_chunks(monkeypatch):
    monkeypatch.setattr(distortion, "CHUNK_ELEMENTS", 150)


def jitter(X, rng):
    X += rng.normal(0, 0.5, X.shape)
    return X


def regressor(distort=jitter, **settings):
    defaults = {"batch_size": 8, "max_iter": 2, "schedule": "constant", "random_state": 0}
    defaults |= {"standardize": "auto" if settings.get("pretrain") else True, "weight_decay": 0}
    return DeepRegressor(5, distort=distort, **defaults | settings)


@pytest.mark.parametrize(
    "model",
    [
        regressor(dropout=0.2, early_stopping=True),
        DeepClassifier(5, pretrain=RBM(max_iter=1), batch_size=7, max_iter=2, random_state=0),
    ],
    ids=["regressor", "classifier"],
)
def test_a_hook_that_changes_nothing_gives_the_plain_fit(backend, dtype, model):
    model = clone(model).set_params(backend=backend, dtype=dtype)
    hooked, plain = (
        clone(model).set_params(distort=hook).fit(X, y > 0, np.arange(len(X)) % 5)
        for hook in (lambda X, rng: X, None)
    )
    assert_same_bits(hooked._parameters(), plain._parameters())
    assert (hooked.loss_curve_, hooked.n_steps_) == (plain.loss_curve_, plain.n_steps_)


@pytest.mark.parametrize("pretrain", [None, RBM(max_iter=1)], ids=["z-scores", "clipped"])
def test_the_network_learns_from_what_the_hook_returns(backend, pretrain):
    model = regressor(None, pretrain=pretrain, warm_start=True, backend=backend).fit(X, y)
    hooked = pickle.loads(pickle.dumps(model)).set_params(distort=lambda X, rng: 2 * X - 3)
    assert_same_bits(hooked.fit(X, y)._parameters(), model.fit(2 * X - 3, y)._parameters())


def test_it_sees_each_training_row_once_an_epoch_in_small_chunks_with_new_random_numbers():
    chunks, draws = [], []

    def spy(rows, rng):
        chunks.append(rows.copy())
        draws.append(rng.random())
        return rows

    model = regressor(spy, pretrain=RBM(max_iter=2), max_iter=3)
    model.fit(X[:50], y[:50], X[:50, 0] >= 10, X_unlabeled=X[50:], X_val=X[50:], y_val=y[50:])
    epochs = np.vstack(chunks).reshape(3, 40, -1)
    for rows in epochs:
        np.testing.assert_array_equal(rows[rows[:, 0].argsort()], X[10:50])
    assert len({rows.tobytes() for rows in epochs}) == 3
    assert max(chunk.size for chunk in chunks) <= distortion.CHUNK_ELEMENTS
    assert len(set(draws)) == len(draws) > 3

    first = draws[0]
    draws.clear()
    model.set_params(random_state=1).fit(X, y)
    assert first not in draws


def test_a_fit_is_the_same_however_it_is_cut(monkeypatch):
    whole = regressor(max_iter=4).fit(X, y)
    warm = regressor(warm_start=True).fit(X, y).fit(X, y)
    streamed = regressor()
    for _ in range(4):
        streamed.partial_fit(X, y)
    monkeypatch.setattr(run, "FIRST_SLICE_WORK", 0)
    monkeypatch.setattr(run, "SLICE_SECONDS", 0)
    for model in warm, streamed, regressor(max_iter=4).fit(X, y):
        assert_same_bits(model._parameters(), whole._parameters())
        assert model.loss_curve_ == whole.loss_curve_


@pytest.mark.parametrize("container", ["memmap", "fortran", "uint8", "float32", "csr", "frame"])
def test_containers_agree_and_are_never_changed(container, tmp_path):
    held = CONTAINERS[container](X.copy(), tmp_path)
    assert_same_bits(regressor().fit(held, y)._parameters(), regressor().fit(X, y)._parameters())
    np.testing.assert_array_equal(held.toarray() if sparse.issparse(held) else held, X)


def test_targets_that_are_the_inputs_stay_clean():
    rows, seen = X.copy(), []
    regressor(lambda X, rng: seen.append(len(X)) or jitter(X, rng)).fit(rows, rows)
    assert sum(seen) == 2 * len(X)
    np.testing.assert_array_equal(rows, X)


@pytest.mark.parametrize(
    ("hook", "match"),
    [
        (lambda X, rng: None, "distort must return .* returned None"),
        (lambda X, rng: X[:1], r"distort must return .* shape \(1, 4\)"),
        (lambda X, rng: X * 1j, "distort must return .* complex"),
        (lambda X, rng: [[1.0], [1.0, 2.0]], "distort must return .* differ in length"),
        (lambda X, rng: np.ma.masked_greater(X, 5), "distort must return .* masked"),
        (lambda X, rng: X * np.nan, "distort returned NaN"),
        (lambda X, rng: X + np.inf, "distort returned .* infinity"),
        (lambda X, rng: X * 1e100, "distort returned .* too large for float32"),
        ("affine", "distort must be a function"),
        (AffineDistortion, "distort must be a function"),
    ],
)
def test_a_bad_hook_is_named_and_loses_nothing(hook, match):
    model = regressor(pretrain=RBM(max_iter=1), warm_start=True).fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=match):
        model.set_params(distort=hook).fit(X, y)
    assert_same_bits([model.predict(X)], [before])


def test_divergence_names_the_learning_rate():
    with pytest.raises(DivergenceError, match="learning_rate=500"):
        regressor(solver="sgd", learning_rate=500).fit(X, y)


def test_ctrl_c_in_the_hook_keeps_the_steps_before_it():
    def hook(X, rng):
        if model.n_iter_ == 2:
            raise KeyboardInterrupt
        return jitter(X, rng)

    model = regressor(hook, max_iter=9)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert_same_bits(model._parameters(), regressor().fit(X, y)._parameters())


@pytest.mark.parametrize("fill", ["edge", 0, -2.5])
@pytest.mark.parametrize(
    ("shape", "channel_axis"), [((9, 14), None), ((1, 5), None), ((7, 6, 3), 2), ((2, 5, 8), 0)]
)
def test_affine_distortion_agrees_with_scipy(shape, channel_axis, fill):
    images = np.random.default_rng(0).normal(size=(12, *shape))
    limits = {"rotation": 170, "shear": 40, "scale": 0.6, "shift": 0.4}
    hook = AffineDistortion(shape, fill=fill, channels_first=channel_axis == 0, **limits)
    results = hook(images.reshape(12, -1), np.random.default_rng(1)).reshape(images.shape)
    draws = np.random.default_rng(1).uniform(-1, 1, (12, 5))
    for image, result, u in zip(images, results, draws, strict=True):
        planes = (
            [a] if channel_axis is None else np.moveaxis(a, channel_axis, 0)
            for a in (image, result)
        )
        for plane, ours in zip(*planes, strict=True):
            amounts = 170 * u[0], 40 * u[1], 1 + 0.6 * u[2], 0.4 * u[3:] * plane.shape
            np.testing.assert_allclose(ours, affine.distort(plane, *amounts, fill), atol=1e-12)


def test_limits_of_zero_copy_the_images():
    still = AffineDistortion((2, 2), rotation=0, scale=0, shear=0, shift=0)
    for rows in X, X.astype(np.uint8), sparse.csr_array(X):
        assert_same_bits([still(rows, 0)], [X])


@pytest.mark.parametrize(
    "settings",
    [
        {"image_shape": 4},
        {"image_shape": (-2, -2)},
        {"image_shape": (3, 2)},
        {"rotation": np.nan},
        {"scale": 1},
        {"shear": 90},
        {"shift": 2},
        {"fill": "wrap"},
    ],
    ids=str,
)
def test_bad_limits_are_named_before_pre_training(settings):
    hook, match = AffineDistortion((2, 2)).set_params(**settings), f"'s {next(iter(settings))}"
    with pytest.raises(ValueError, match=match):
        hook(X, 0)
    with pytest.raises(ValueError, match=match):
        regressor(hook, pretrain=RBM(callback=lambda _: pytest.fail("too late"))).fit(X, y)


def test_the_first_of_several_bad_limits_is_named():
    hook = AffineDistortion((2, 2), rotation=-1, scale=1, shear=90, shift=2, fill="wrap")
    with pytest.raises(ValueError, match="'s rotation"):
        hook(X, 0)


def test_it_is_a_parameter_like_any_other():
    model = regressor(AffineDistortion((2, 2), fill=1))
    twin = pickle.loads(pickle.dumps(clone(model).set_params(distort__rotation=30)))
    assert (model.distort.rotation, twin.distort.rotation, twin.distort.fill) == (10, 30, 1)
    model.distort.rotation = 30
    assert_same_bits(twin.fit(X, y)._parameters(), model.fit(X, y)._parameters())


def test_shifts_in_training_teach_a_network_to_read_shifted_digits(digits, monkeypatch):
    monkeypatch.undo()
    X, y = digits[0][:600], digits[1][:600]
    moved = np.roll(digits[0][600:].reshape(-1, 8, 8), 1, axis=2).reshape(-1, 64)
    plain, taught = (
        DeepClassifier(64, distort=hook, standardize=False, max_iter=60, random_state=0)
        .fit(X, y)
        .score(moved, digits[1][600:])
        for hook in (None, AffineDistortion((8, 8), shift=0.15))
    )
    assert taught > plain + 0.2
