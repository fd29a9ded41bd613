import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from fastnn import PSD, RBM, AutoEncoder, StackedEncoder

from ..reference import boltzmann, rules
from ..support import assert_same_bits, tied_layer


def tiny_rbm(**settings):
    """Three hidden and four visible units, with strong random weights."""
    rbm = RBM(3, max_iter=1, random_state=0, **settings).fit(np.eye(4))
    layer = [
        4 * array for array in tied_layer(np.random.default_rng(0), 3, 4, rbm.components_.dtype)
    ]
    rbm.components_, rbm.intercept_hidden_, rbm.intercept_visible_ = layer
    return rbm, [array.astype(float) for array in layer]


@pytest.mark.heavy
def test_samples_follow_the_enumerated_distribution(backend, dtype):
    rbm, layer = tiny_rbm(backend=backend, dtype=dtype)
    expected = 20_000 * np.exp(boltzmann.log_probability(boltzmann.states(4), *layer))
    for V in rbm.sample(20_000, 40), rbm.gibbs(np.ones((20_000, 4)), 40):
        counts = np.bincount((V @ [8, 4, 2, 1]).astype(int), minlength=16)
        assert stats.chisquare(counts, expected).pvalue > 0.001


def test_sampling_is_fresh_by_default_and_repeatable_by_seed():
    (rbm, _), (twin, _), V = tiny_rbm(), tiny_rbm(), np.ones((200, 4))
    first = rbm.gibbs(V)
    assert not np.array_equal(rbm.gibbs(V), first)
    assert_same_bits([twin.gibbs(V)], [first])
    assert_same_bits([rbm.sample(50, 5, random_state=1)], [twin.sample(50, 5, random_state=1)])


def test_conditionals_free_energy_and_pseudo_likelihood():
    rbm, (W, c, b) = tiny_rbm(dtype="float64")
    V, H = boltzmann.states(4), boltzmann.states(3)
    np.testing.assert_allclose(rbm.transform(V), expit(V @ W.T + c))
    np.testing.assert_allclose(rbm.inverse_transform(H), expit(H @ W + b))
    np.testing.assert_allclose(rbm.free_energy(V), boltzmann.free_energy(V, W, c, b))

    log_p = boltzmann.log_probability(V, W, c, b)
    flipped = [boltzmann.log_probability(abs(V - unit), W, c, b) for unit in np.eye(4)]
    expected = sum(log_p - np.logaddexp(log_p, other) for other in flipped)
    np.testing.assert_allclose(rbm.pseudo_likelihood(V, exact=True), expected)
    estimates = rbm.pseudo_likelihood(np.tile(V, (4000, 1))).reshape(4000, -1)
    assert (abs(estimates.mean(axis=0) - expected) < 4 * stats.sem(estimates)).all()


@pytest.mark.parametrize(
    "settings", [{}, {"algorithm": "cd", "k": 5}, {"centered": False}], ids=str
)
def test_rbm_beats_independent_pixels(digits, settings):
    V = (digits[0] > 0.5) * 1.0
    rbm = RBM(10, random_state=0, **settings).fit(V)
    on = (V.sum(axis=0) + 1) / (len(V) + 2)
    independent = np.mean(V @ np.log(on) + (1 - V) @ np.log(1 - on))
    assert (
        boltzmann.log_probability(V, *(a.astype(float) for a in rbm._parameters())).mean()
        > independent + 3
    )


def test_chains_are_readable(digits):
    rbm = RBM(10, n_chains=300, binarize=True, random_state=0).fit(digits[0])
    assert rbm.chains_.shape == (300, 64)
    assert set(np.unique(rbm.chains_)) == {0, 1}
    assert np.abs(rbm.chains_.mean(axis=0) - digits[0].mean(axis=0)).max() < 0.12
    assert RBM(10, algorithm="cd", max_iter=1).fit(digits[0]).chains_ is None


def test_sparsity_target_and_weight_decay(digits):
    X = digits[0]
    plain, sparse, decayed = (
        RBM(32, random_state=0, **settings).fit(X)
        for settings in ({}, {"sparsity_target": 0.05}, {"weight_decay": 0.05})
    )
    assert plain.transform(X).mean() > 0.3
    assert sparse.transform(X).mean() == pytest.approx(0.05, abs=0.02)
    assert np.linalg.norm(decayed.components_) < 0.7 * np.linalg.norm(plain.components_)


@pytest.mark.parametrize("block", [RBM, AutoEncoder])
def test_scaled_input_comes_back_in_its_own_units(block, digits):
    X = 255 * digits[0] - 100
    model = block(64, input_range="scale", random_state=0).fit(X)
    assert (
        np.square(model.inverse_transform(model.transform(X)) - X).mean()
        < 0.75 * X.var(axis=0).mean()
    )


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_linear_autoencoder_nears_pca_in_any_units(digits, unit):
    X = unit * (digits[0] + 5)
    models = AutoEncoder(16, loss="squared_error", max_iter=50, random_state=0), PCA(16)
    ours, best = (np.square(m.fit(X).inverse_transform(m.transform(X)) - X).mean() for m in models)
    assert ours < 1.5 * best


@pytest.mark.parametrize("loss", ["cross_entropy", "squared_error"])
@pytest.mark.parametrize("noise", ["gaussian", "masking", "salt_pepper"])
def test_training_with_noise_removes_that_noise(digits, loss, noise):
    X, rng = digits[0], np.random.default_rng(0)
    hit = rng.random(X.shape) < 0.25
    noisy = {
        "gaussian": (X + rng.normal(0, 0.25, X.shape)).clip(0, 1),
        "masking": np.where(hit, 0 if loss == "cross_entropy" else X.mean(axis=0), X),
        "salt_pepper": np.where(hit, rng.integers(2, size=X.shape), X),
    }[noise]
    models = (
        AutoEncoder(100, loss=loss, noise=kind, random_state=0).fit(X) for kind in (noise, None)
    )
    denoising, plain = (
        np.square(m.inverse_transform(m.transform(noisy)) - X).mean() for m in models
    )
    assert denoising < 0.9 * plain


def test_contraction_flattens_the_encoder_and_curvature_straightens_it(digits):
    X, shift = digits[0], np.random.default_rng(0).normal(0, 0.1, 64)

    def norms(**settings):
        model = AutoEncoder(32, noise="masking", random_state=0, **settings).fit(X)
        here, near = (rules.jacobians(x, *model._parameters()[:2]) for x in (X, X + shift))
        return np.square(here).sum(), np.square(here - near).sum()

    plain = norms()
    assert norms(contraction=0.3)[0] < 0.7 * plain[0]
    assert norms(curvature=10)[1] < 0.7 * plain[1]


@pytest.mark.parametrize(("penalty", "weight"), [("kl", 3), ("l1", 0.2), ("student_t", 0.5)])
def test_sparse_autoencoders_are_quiet_and_still_reconstruct(digits, penalty, weight):
    X = digits[0]
    model = AutoEncoder(64, sparsity=weight, sparsity_penalty=penalty, random_state=0).fit(X)
    codes = model.transform(X)
    assert codes.mean() < 0.15
    assert np.square(model.inverse_transform(codes) - X).mean() < 0.3 * X.var(axis=0).mean()


def test_a_stack_equals_its_blocks_trained_one_by_one(digits):
    X, settings = digits[0][:300], {"max_iter": 2, "random_state": 1, "dtype": "float64"}
    plain = {"algorithm": "cd", "solver": "sgd", "binarize": False, **settings}
    blocks = [
        AutoEncoder(20, **settings),
        PSD(15, encoder="tanh", **settings),
        RBM(7, input_range="scale", **plain),
    ]
    templates = [AutoEncoder(**settings), PSD(**settings), RBM(**plain)]
    stack = StackedEncoder((20, 15, 7), pretrain=templates, dtype="float64").fit(X)
    codes = X
    for block in blocks:
        codes = block.fit_transform(codes)
    np.testing.assert_allclose(stack.transform(X), codes, atol=1e-6)
    assert stack.inverse_transform(codes).shape == X.shape
    assert not hasattr(templates[0], "components_")


def test_blocks_inherit_only_what_they_leave_unset(digits):
    templates = [RBM(max_iter=1), RBM(max_iter=1, random_state=5, backend="native")]
    stack = StackedEncoder((4, 3), pretrain=templates, backend="numba", random_state=0)
    first, second = stack.fit(digits[0][:20]).blocks_
    assert (first.backend, second.backend, second.random_state) == ("numba", "native", 5)
    assert stack.fit(digits[0][:20]).blocks_[0].seed_ == first.seed_


def test_the_default_stack_keeps_what_tells_classes_apart():
    X, y = load_wine(return_X_y=True)
    model = make_pipeline(StackedEncoder(random_state=0), LogisticRegression()).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.9
