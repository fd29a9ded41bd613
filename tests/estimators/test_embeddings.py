"""The deep auto-encoder, the auto-encoder's code, and the Siamese network."""

import pickle

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale

from fastnn import PSD, RBM, AutoEncoder, Conv, DeepAutoEncoder, GaussianRBM, SiameseNetwork
from fastnn.deep._pairing import in_twos

from .models import SHORT


def error(model, X):
    return np.square(model.inverse_transform(model.transform(X)) - X).sum(axis=1).mean()


def neighbours_agree(model, X, y):
    codes = model.transform(X)
    return KNeighborsClassifier(10).fit(codes[::2], y[::2]).score(codes[1::2], y[1::2])


def separation(codes, y):
    return roc_auc_score(pdist(y[:, None]) > 0, pdist(codes))


def test_a_narrow_auto_encoder_s_code_does_not_saturate(digits):
    model = AutoEncoder(2, random_state=0).fit(digits[0])
    assert model.code_ == "linear"
    assert error(model, digits[0]) < error(PCA(2).fit(digits[0]), digits[0])
    for other in AutoEncoder(17), AutoEncoder(2, sparsity=0.1), AutoEncoder(2, code="sigmoid"):
        assert other.set_params(max_iter=1).fit(digits[0]).code_ == "sigmoid"


@pytest.mark.parametrize("pretrain", [None, RBM()])
def test_a_deep_code_beats_principal_components(digits, pretrain):
    X, y = 16 * digits[0], digits[1]
    model, pca = DeepAutoEncoder((64, 2), pretrain=pretrain, random_state=0).fit(X), PCA(2).fit(X)
    assert error(model, X) < 0.8 * error(pca, X)
    assert neighbours_agree(model, X, y) > neighbours_agree(pca, X, y) + 0.1


def test_binary_codes_keep_neighbours_and_decode(digits):
    model = DeepAutoEncoder((64, 16), code="binary", random_state=0).fit(digits[0])
    assert np.unique(model.transform(digits[0])).tolist() == [0, 1]
    assert neighbours_agree(model, *digits) > 0.8
    assert error(model, digits[0]) < 0.5 * digits[0].var(axis=0).sum()


@pytest.mark.parametrize("code", ["linear", "binary"])
@pytest.mark.parametrize(
    "blocks",
    [
        [RBM(), AutoEncoder(input_range="scale"), RBM()],
        [GaussianRBM(), PSD(), RBM()],
        [PSD(), AutoEncoder(loss="squared_error"), GaussianRBM()],
    ],
)
def test_before_tuning_it_is_its_blocks_there_and_back(blocks, code):
    X = np.random.default_rng(0).normal(size=(40, 6)) * [1, 2, 3, 4, 5, 0] + 7
    blocks = [block.set_params(max_iter=2) for block in blocks]
    model = DeepAutoEncoder((5, 4, 3), code=code, pretrain=blocks, learning_rate=0.0, **SHORT)
    values = X
    for block in model.fit(X).blocks_:
        values = block.transform(values)
    values = values if code == "linear" else 1.0 * (values >= 0.5)
    np.testing.assert_allclose(model.transform(X), values, atol=1e-4)
    for block in model.blocks_[::-1]:
        values = block.inverse_transform(values)
    np.testing.assert_allclose(model.inverse_transform(model.transform(X)), values, atol=1e-3)


def test_with_one_layer_it_tends_to_principal_components():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 2)) @ rng.normal(size=(2, 6)) + rng.normal(0, 0.3, (500, 6))
    X /= X.std(axis=0)
    model = DeepAutoEncoder(2, random_state=0).fit(X)
    assert error(model, X) == pytest.approx(error(PCA(2).fit(X), X), rel=0.01)
    assert model.score(X) == pytest.approx(-error(model, X) / 2, rel=1e-4)


@pytest.mark.parametrize("layers", [(64, 8), (Conv(8, 3), 8)])
def test_half_the_margin_tells_pairs_apart(digits, layers):
    X, y = (own[np.argsort(digits[1][:1200], kind="stable")] for own in digits)
    model = SiameseNetwork(layers, margin=2, image_shape=(8, 8), random_state=0).fit(X, y)
    is_near, is_like = (
        pdist(model.transform(digits[0][1200:])) < 1,
        pdist(digits[1][1200:, None]) == 0,
    )
    assert is_near[is_like].mean() + 1 - is_near[~is_like].mean() > 2 * 0.9


def people(count, seed):
    """Two rows of each. Three columns tell who it is, and five are louder noise."""
    rng, y = np.random.default_rng(seed), np.arange(count).repeat(2)
    own = rng.normal(size=(count, 3))[y] + rng.normal(0, 0.1, (2 * count, 3))
    return np.c_[own, rng.normal(size=(2 * count, 5))], y


def test_classes_of_two_rows_teach_it_about_new_classes():
    model = SiameseNetwork((32, 4), max_iter=5, random_state=0).fit(*people(3000, 0))
    X, y = people(200, 1)
    assert separation(model.transform(X), y) > 0.98 > separation(X, y)


def test_rows_come_in_twos_of_one_class():
    classes = np.random.default_rng(0).permutation(np.arange(9).repeat(4))
    order = in_twos(classes, np.random.default_rng(1))
    assert sorted(order) == [*range(36)]
    assert (classes[order[::2]] == classes[order[1::2]]).all()
    assert len(set(classes[order[:8]])) > 2


def voices(count, seed):
    """Segments of unequal length. A voice sets one column's mean, and a word two louder ones."""
    rng = np.random.default_rng(seed)
    voice, groups = np.arange(count) % 4, np.arange(count).repeat(rng.integers(5, 30, count))
    means = np.c_[voice, rng.normal(0, 4, (count, 2))] @ np.linalg.qr(np.vander([1.0, 2, 4]))[0]
    return means[groups] + rng.normal(0, 0.5, (len(groups), 3)), voice, groups


@pytest.mark.parametrize("reconstruction", [0, 0.2])
def test_segments_are_told_apart_by_their_voice(reconstruction):
    X, voice, groups = voices(100, 0)
    model = SiameseNetwork((16, 2), reconstruction=reconstruction, max_iter=60, random_state=0)
    model.fit(X, np.array([*"abcd"])[voice[groups]], groups.astype(str))
    X, voice, groups = voices(60, 1)
    codes = np.array([model.transform(X[groups == own]).mean(axis=0) for own in range(60)])
    assert codes.shape == (60, 2)
    assert separation(codes, voice) > 0.9


def test_bad_labels_and_groups_are_named():
    X, y, model = np.eye(6), np.arange(6) // 3, SiameseNetwork((4, 2), **SHORT)
    for arguments, match in [
        ((y, np.arange(6) % 2), "one label in y"),
        ((y, [0, 1]), "groups has 2"),
        ((y, np.linspace(0, 1, 6)), "groups is read as y"),
        ((np.eye(6),), "one label for each row"),
    ]:
        with pytest.raises(ValueError, match=match):
            model.fit(X, *arguments)
    with pytest.raises(ValueError, match="cannot be combined"):
        model.fit(X, y, y, X_val=X, y_val=y)
    with pytest.raises(ValueError, match="must end with a number"):
        SiameseNetwork(Conv(2, 1), image_shape=(2, 3)).fit(X, y)


def test_a_group_of_two_classes_is_refused_before_pre_training():
    model = SiameseNetwork((4, 2), pretrain=RBM(callback=lambda _: pytest.fail("too late")))
    with pytest.raises(ValueError, match="one label in y"):
        model.fit(np.eye(6), np.arange(6) // 3, np.arange(6) % 2)


def test_a_small_table_is_not_learned_by_heart():
    X = np.random.default_rng(0).permutation(scale(load_wine().data))
    model = DeepAutoEncoder((64, 32, 2), random_state=0).fit(X[:130])
    assert error(model, X[130:]) < error(PCA(2).fit(X[:130]), X[130:])


@pytest.mark.parametrize("first", [32, Conv(8, 3, pool=2)])
def test_blocks_pre_train_the_layers_below_the_embedding(digits, first):
    model = SiameseNetwork((first, 8), pretrain=RBM(max_iter=2), image_shape=(8, 8), max_iter=5)
    copy = pickle.loads(pickle.dumps(model.set_params(random_state=0).fit(*digits)))
    assert [block.n_components for block in copy.blocks_] == [first]
    assert separation(copy.transform(digits[0][:300]), digits[1][:300]) > 0.85


def test_rows_of_little_weight_barely_move_the_decoder():
    X, y = np.random.default_rng(0).normal(size=(400, 2)), np.arange(400) % 2
    X[200:] += 3
    model = SiameseNetwork((1,), reconstruction=0.99, max_iter=1, standardize=False, batch_size=400)
    losses = [
        model.set_params(random_state=0).fit(X[:n], y[:n], sample_weight=w).loss_curve_[0]
        for n, w in [(200, None), (400, np.repeat([1, 1e-3], 200))]
    ]
    assert losses[1] == pytest.approx(losses[0], rel=0.05)


def test_a_warm_start_on_rows_does_not_keep_the_epochs_of_segments(digits):
    X, y = digits
    model = SiameseNetwork((2,), warm_start=True, random_state=0)
    steps = model.fit(X[:8], [0] * 4 + [1] * 4, np.arange(8) // 2).n_steps_
    assert model.fit(X, y).n_steps_ < 2.1 * steps
