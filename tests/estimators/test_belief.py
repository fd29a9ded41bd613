import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, softmax
from sklearn.datasets import load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import KNeighborsClassifier

from fastnn import RBM, AutoEncoder, DeepBeliefNetwork

from ..reference import belief, boltzmann
from ..support import assert_same_bits


def bars(n, seed=0):
    """Six pixels: one of three pairs is on, with a little noise. The pair is the class."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=n)
    return (np.eye(3)[y].repeat(2, axis=1) != (rng.random((n, 6)) < 0.03)) * 1, y


def log_joint(model):
    top = [array.astype(float) for array in model.top_._parameters()]
    return belief.log_joint(
        [(down.weights, down.bias) for down in model._downs()],
        top,
        0 if model.classes_ is None else 3,
    )


def numbers(V):
    return (V @ 2 ** np.arange(V.shape[1])[::-1]).astype(int)


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_wake_sleep_raises_the_enumerated_likelihood(labelled, seed):
    (X, y), (test, classes) = bars(600), bars(600, seed=1)
    brief = RBM(max_iter=10)  # a full one leaves next to nothing to gain
    greedy, tuned = (
        DeepBeliefNetwork((4, 4), pretrain=brief, max_iter=epochs, random_state=seed).fit(
            X, y if labelled else None
        )
        for epochs in (0, 100)
    )
    before, after = (
        log_joint(m)[numbers(test), classes * labelled].mean() for m in (greedy, tuned)
    )
    assert after > before + 0.2
    assert_same_bits(tuned.blocks_[-1]._parameters(), greedy.top_._parameters())


@pytest.mark.heavy
@pytest.mark.parametrize("sizes", [(3,), (4, 3, 2)])
def test_samples_follow_the_enumerated_distribution(backend, sizes):
    X, _ = bars(9)
    model = DeepBeliefNetwork(
        sizes, pretrain=RBM(max_iter=1), max_iter=1, backend=backend, random_state=0
    )
    rng, names = np.random.default_rng(0), np.array(["a", "b", "c"])
    for array in model.fit(X[:, :3], names[np.arange(9) % 3])._parameters():
        array[...] = rng.normal(size=array.shape)
    joint = np.exp(log_joint(model))
    for label, shares in (None, joint.sum(axis=1)), ("b", joint[:, 1] / joint[:, 1].sum()):
        counts = np.bincount(numbers(model.sample(6000, 20, y=label)), minlength=8)
        assert stats.chisquare(counts, 6000 * shares).pvalue > 0.001
    means = model.sample(6000, 20, y="b", means=True)
    np.testing.assert_allclose(means.mean(axis=0), shares @ boltzmann.states(3), atol=0.02)
    assert len(np.unique(means)) > 2


def test_classes_and_codes_come_from_the_top_rbm(backend):
    X, y = bars(30)
    model = DeepBeliefNetwork((5, 4), pretrain=RBM(max_iter=1), max_iter=1, backend=backend).fit(
        X, y
    )
    for array in model._parameters():
        array[...] = np.random.default_rng(0).normal(size=array.shape)
    (W, c, b), h = model.top_._parameters(), expit(X @ model.coefs_[0] + model.intercepts_[0])
    energies = [boltzmann.free_energy(np.c_[h, [one] * 30], W, c, b) for one in np.eye(3)]
    expected = softmax(-np.transpose(energies), axis=1)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-6)
    np.testing.assert_allclose(model.transform(X), expit(np.c_[h, expected] @ W.T + c), atol=1e-5)


def test_the_defaults_classify_digits_and_draw_them_in_their_units(digits):
    X, y = 16 * digits[0], pd.Series(digits[1]).map("digit {}".format)
    model = DeepBeliefNetwork((64, 128), random_state=0).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.85
    wanted = model.classes_.repeat(10)
    drawn = model.sample(100, 200, y=wanted, means=True)
    assert KNeighborsClassifier().fit(X, y).score(drawn, wanted) > 0.6


def test_raw_measurements_get_gaussian_units_even_if_they_are_small():
    X, y = load_wine(return_X_y=True)
    X /= 10_000
    greedy = DeepBeliefNetwork((16, 32), max_iter=0, random_state=0).fit(X[::2], y[::2])
    block, scaled = greedy.blocks_[0], greedy.scaler_.transform(X)
    h = expit(scaled @ greedy.coefs_[0] + greedy.intercepts_[0])
    np.testing.assert_allclose(h[::2], block.transform(X[::2]), atol=1e-5)
    means = h @ greedy.generative_coefs_[0] + greedy.generative_intercepts_[0]
    np.testing.assert_allclose(
        greedy.scaler_.inverse_transform(means), block.inverse_transform(h), 1e-5
    )

    model = DeepBeliefNetwork((32, 64), random_state=0).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.9
    wanted = np.arange(150) % 3
    assert (
        LinearDiscriminantAnalysis().fit(X, y).score(model.sample(150, 200, y=wanted), wanted) > 0.8
    )


def test_warm_start_continues_wake_sleep(backend):
    X, y = bars(40)
    settings = {
        "pretrain": RBM(max_iter=1),
        "schedule": "constant",
        "backend": backend,
        "random_state": 0,
    }
    whole = DeepBeliefNetwork((4, 3), max_iter=2, **settings).fit(X, y)
    warm = DeepBeliefNetwork((4, 3), max_iter=1, warm_start=True, **settings).fit(X, y).fit(X, y)
    assert_same_bits(warm._parameters(), whole._parameters())


def test_misuse_is_named():
    X, y = bars(20)
    plain, labelled = (
        DeepBeliefNetwork((3, 2), pretrain=RBM(), warm_start=True).fit(X, t) for t in (None, y)
    )
    for call, match in [
        (lambda: plain.predict(X), "no label units"),
        (lambda: plain.score(X), "no label units"),
        (lambda: plain.sample(y=1), "no label units"),
        (lambda: plain.fit(X, y), "pass y if and only if"),
        (lambda: labelled.sample(y=7), "not among the classes"),
        (lambda: labelled.sample(3, y=[0, 1]), "one for each of 3"),
        (lambda: labelled.fit(X, y[1:]), "each of 20 rows"),
        (lambda: labelled.set_params(hidden_layer_sizes=3).fit(X, y), "hidden_layer_sizes"),
        (lambda: DeepBeliefNetwork(()).fit(X), "at least one layer"),
        (lambda: DeepBeliefNetwork(pretrain=AutoEncoder()).fit(X), "must be an RBM"),
    ]:
        with pytest.raises(ValueError, match=match):
            call()
