"""Default Boltzmann machines get the distribution right, and say when they may not have."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.datasets import load_iris, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss

import fastnn
from fastnn import PSD, RBM, AutoEncoder, DeepBeliefNetwork, DeepBoltzmannMachine, GaussianRBM
from fastnn._engine.resampling import resample

from ..reference import boltzmann
from ..support import assert_same_bits

PATTERNS = np.random.default_rng(0).random((2, 60)) < 0.5


def two_patterns(n=1000, share=0.21):
    second = np.arange(n) < share * n
    return PATTERNS[1 * second] ^ (np.random.default_rng(1).random((n, 60)) < 0.1), second


def is_second(rows):
    return np.abs(rows - PATTERNS[1]).sum(axis=1) < np.abs(rows - PATTERNS[0]).sum(axis=1)


def exact_share(rbm):
    W, c, b = (array.astype(float) for array in rbm._parameters())
    H = boltzmann.states(len(W))
    return softmax(H @ c + np.logaddexp(0, H @ W + b).sum(axis=1)) @ is_second(expit(H @ W + b))


@pytest.fixture(scope="module")
def fitted():
    return RBM(8, random_state=0).fit(two_patterns()[0])


@pytest.mark.parametrize("seed", range(3))
def test_far_modes_get_the_datas_shares(seed):
    rbm = RBM(8, max_iter=60, random_state=seed).fit(two_patterns()[0])
    assert (rbm.algorithm_, rbm.swap_rates_.min() > 0.3) == ("pt", True)
    assert exact_share(rbm) == pytest.approx(0.21, abs=0.03)


def test_balancing_mends_what_plain_chains_leave():
    plain, balanced = (
        RBM(8, algorithm="pcd", max_iter=60, balance=balance, random_state=0).fit(two_patterns()[0])
        for balance in ("auto", True)
    )
    assert abs(exact_share(balanced) - 0.21) < 0.03 < abs(exact_share(plain) - 0.21)


def test_a_large_tilt_that_does_harm_is_undone(monkeypatch):
    monkeypatch.setattr("fastnn.blocks._balancing.tilt", lambda *_: np.full(8, 50.0))
    plain, balanced = (
        RBM(8, max_iter=60, balance=balance, random_state=0).fit(two_patterns()[0])
        for balance in (False, True)
    )
    assert_same_bits(plain._parameters(), balanced._parameters())


def test_rows_with_no_large_second_cluster_need_no_tempering():
    noise = np.random.default_rng(0).random((1000, 12)) < 0.5
    for X in noise, np.tile(two_patterns(share=0.03)[0], 5):
        assert RBM(4, max_iter=1, random_state=0).fit(X).ladders_ is None


def test_a_cold_magnet_keeps_both_its_signs():
    V = boltzmann.states(16)
    spins = (2.0 * V - 1).reshape(-1, 4, 4)
    p = softmax(sum(spins * np.roll(spins, 1, axis) for axis in (1, 2)).sum(axis=(1, 2)) / 1.5)
    X = V[np.random.default_rng(0).choice(len(V), 2000, p=p)]
    assert p @ RBM(random_state=0).fit(X).score_samples(V) > p @ np.log(p) - 0.1


def test_many_far_modes_get_a_component_each():
    rng = np.random.default_rng(0)
    centres = rng.random((30, 100)) < 0.5
    rbm = RBM(4, max_iter=1, random_state=0)
    rbm.fit(centres.repeat(40, axis=0) ^ (rng.random((1200, 100)) < 0.05))
    assert np.abs(centres[:, None] - rbm.mixture_means_).mean(axis=2).min(axis=1).max() < 0.1


def test_few_rows_of_noise_are_not_learned_by_heart():
    X, y = np.random.default_rng(0).random((1100, 60)) < 0.5, np.arange(1100) % 2
    rbm = RBM(32, random_state=0).fit(X[:100])
    assert rbm.score_samples(X[100:], rbm.log_partition(n_steps=300)).mean() > -44  # at best -41.6
    classifier = fastnn.RBMClassifier(random_state=0).fit(X[:60, :10], y[:60])
    assert log_loss(y[60:], classifier.predict_proba(X[60:, :10])) < 0.9


def test_a_common_factor_keeps_its_spread():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 1)) + 0.3 * rng.normal(size=(1000, 10))
    rbm = GaussianRBM(random_state=0).fit(X)
    assert rbm.score_samples(X, rbm.log_partition(n_steps=500)).mean() > -5.5  # at best -4.5
    assert rbm.sample(500, 200).mean(axis=1).std() == pytest.approx(1, abs=0.15)


def test_samples_completions_and_log_z_follow_the_model_and_not_the_data(fitted):
    W, c, b = fitted._parameters()
    rbm = RBM.from_weights(
        W, c, b + 0.1 * (1.0 * PATTERNS[1] - PATTERNS[0]), two_patterns()[0], random_state=0
    )
    share, (samples, worth) = exact_share(rbm), rbm.sample(1000, 200, return_effective_size=True)
    assert share > 0.5
    assert is_second(samples).mean() == pytest.approx(share, abs=0.05)
    assert 700 < worth < 2000
    drawn = rbm.impute(np.full((400, 60), np.nan), 50, draw=True)
    assert set(drawn.flat) == {0, 1}
    assert is_second(drawn).mean() == pytest.approx(share, abs=0.08)
    value, error = rbm.log_partition("ais", n_steps=300)
    assert abs(value - rbm.log_partition("exact").value) < 3 * error < 0.5


def test_failed_sampling_says_so():
    rng = np.random.default_rng(0)
    W = rng.normal(0, 1, (200, 200))
    with pytest.warns(ConvergenceWarning, match="worth about"):
        samples = RBM.from_weights(W, -W.sum(1) / 2, -W.sum(0) / 2, random_state=0).sample(200, 2)
    assert len(np.unique(samples, axis=0)) > 100


def test_given_weights_are_a_whole_model(fitted, tmp_path):
    X, layer = two_patterns(40)[0], [array.tolist() for array in fitted._parameters()]
    rbm = RBM.from_weights(*layer)
    np.testing.assert_allclose(rbm.score_samples(X), fitted.score_samples(X))
    fastnn.save(rbm, tmp_path / "rbm")
    assert fastnn.load(tmp_path / "rbm").partial_fit(X).n_iter_ == 1
    with pytest.raises(ValueError, match="transposed"):
        RBM.from_weights(np.transpose(layer[0]), *layer[1:])
    with pytest.raises(ValueError, match="b_hidden contains NaN"):
        RBM.from_weights(layer[0], np.full(8, np.nan), layer[2])


def test_weights_act_as_repeats():
    X, second = two_patterns(share=0.5)
    rbm = RBM(8, max_iter=60, random_state=0).fit(X, sample_weight=np.where(second, 1, 4))
    assert exact_share(rbm) == pytest.approx(0.2, abs=0.03)
    assert rbm.score(X, sample_weight=second) == pytest.approx(rbm.score(X[second]))
    counts = np.bincount(resample(np.array([3, 0, 1, 2]), 6, np.random.default_rng(0)))
    assert counts.tolist() == [3, 0, 1, 2]


@pytest.mark.parametrize("kind", [RBM, GaussianRBM, AutoEncoder, PSD])
def test_every_block_takes_weights_and_held_out_rows(kind):
    (X, second), settings = two_patterns(200, 0.5), {"max_iter": 10, "random_state": 0}
    chosen = kind(4, **settings).fit(X, sample_weight=second, X_val=X[second])
    assert_same_bits(chosen._parameters(), kind(4, **settings).fit(X[second])._parameters())
    assert len(chosen.validation_scores_) == 10
    assert chosen.validation_scores_[-1] == pytest.approx(chosen.score(X[second]))
    leaning = kind(4, **settings)
    for _ in range(10):
        leaning.partial_fit(X, sample_weight=second + 0.01)
    assert leaning.score(X[second]) > 0.8 * leaning.score(X[~second])
    assert kind(4, tol=1e9, n_iter_no_change=2, **settings).fit(X, X_val=X).n_iter_ == 3
    with pytest.raises(ValueError, match="In X_val"):
        kind(4).fit(X, X_val=X[:, 1:])


def test_an_autoencoders_score_is_minus_its_loss():
    X = two_patterns(50)[0]
    model = AutoEncoder(4, max_iter=3, dtype="float64").fit(X)
    p = model.inverse_transform(model.transform(X))
    np.testing.assert_allclose(model.score_samples(X), np.log(np.where(X, p, 1 - p)).sum(axis=1))


def test_the_held_out_curve_follows_the_snapshots_likelihoods(tmp_path):
    X = two_patterns(600)[0]
    rbm = RBM(17, max_iter=12, n_snapshots=4, balance=False, random_state=0).fit(
        X[::2], X_val=X[1::2]
    )
    fastnn.save(rbm, tmp_path / "rbm")
    snapshots = fastnn.load(tmp_path / "rbm").snapshots_
    assert [own.n_iter_ for own in snapshots] == [1, 2, 5, 12]
    assert_same_bits(snapshots[-1]._parameters(), rbm._parameters())
    for own in snapshots:
        assert own.score(X[1::2]) == pytest.approx(rbm.validation_scores_[own.n_iter_ - 1], abs=0.5)


def test_gaps_are_summed_out_and_not_taken_for_means():
    rng = np.random.default_rng(0)
    X = 1.0 * ((rng.random((2000, 1)) < 0.3) ^ (rng.random((2000, 6)) < 0.1))
    # Whether a value is missing depends on another, so that the columns' means mislead.
    gaps = (rng.random(X.shape) < np.where(X[:, :1], 0.7, 0.2)) * (np.arange(6) > 0)
    whole, gappy, filled = (
        RBM(4, max_iter=60, random_state=0).fit(rows).score(X)
        for rows in (X, np.where(gaps, np.nan, X), np.where(gaps, X.mean(axis=0), X))
    )
    assert gappy > whole - 0.03 > filled + 0.1


def test_gaps_do_not_shrink_a_columns_variance():
    X = np.random.default_rng(0).normal(size=(1000, 3))
    X[:600, 0] = np.nan
    sigma = GaussianRBM(2, learn_variance=False, max_iter=1).fit(X).sigma_
    np.testing.assert_allclose(sigma, np.nanstd(X, axis=0), rtol=0.01)


def test_what_gaps_rule_out_is_named():
    X = np.where(np.eye(20, 4), np.nan, 1.0)
    rbm = RBM(2, max_iter=1).fit(X).partial_fit(X).partial_fit(X[4:])
    assert np.isfinite(rbm.transform(X)).all()
    for call in rbm.score, rbm.gibbs, lambda rows: rbm.fit(X, X_val=rows):
        with pytest.raises(ValueError, match="only whole rows"):
            call(X)
    with pytest.raises(ValueError, match="number 2 of X has only missing"):
        rbm.fit(X * [1, 1, np.nan, 1])


@pytest.mark.parametrize("hidden", ["gaussian", "relu", "drelu"])
def test_real_valued_hidden_units(hidden):
    X = two_patterns(300)[0][:, :10]
    rbm = RBM(3, hidden=hidden, max_iter=60, dtype="float64", random_state=0).fit(X)
    (W, c, b, *shape), V = rbm._parameters(), boltzmann.states(10)
    np.testing.assert_allclose(rbm.transform(X), boltzmann.hidden_means(X @ W.T + c, hidden, shape))
    logs = boltzmann.log_marginal(V, W, c, b, None, hidden, shape)
    np.testing.assert_allclose(np.exp(rbm.score_samples(V)), softmax(logs), atol=1e-9)
    assert rbm.score(X) > RBM(3, learning_rate=0.0, max_iter=1).fit(X).score(X) + 0.3
    with pytest.raises(ValueError, match="cannot pre-train"):
        fastnn.StackedEncoder(pretrain=rbm).fit(X)
    with pytest.raises(ValueError, match="hidden is binary"):
        rbm.set_params(hidden="binary").partial_fit(X)


@pytest.mark.parametrize("hidden", ["gaussian", "relu", "drelu"])
def test_normal_units_with_real_valued_hidden_ones_have_a_density(hidden):
    X = np.random.default_rng(0).normal(size=(400, 2)) @ [[1, 0.8], [0, 0.6]]
    rbm = GaussianRBM(3, hidden=hidden, max_iter=40, random_state=0).fit(X)
    grid = np.stack(np.meshgrid(*[np.linspace(-15, 15, 151)] * 2), -1).reshape(-1, 2)
    log_z = rbm.log_partition(n_steps=300)
    assert np.exp(rbm.score_samples(grid, log_z)).sum() * 0.04 == pytest.approx(1, abs=0.05)
    assert rbm.score_samples(X, log_z).mean() > -2.45  # at best -2.33; independent columns, -2.84


@pytest.mark.parametrize("seed", range(3))
def test_three_far_clusters_are_separated(seed):
    X = make_blobs(900, centers=[[0, 0], [10, 0], [0, 10]], random_state=0)[0]
    assert GaussianRBM(random_state=seed).fit(X).score(X) > -4.15  # at best -3.94; one normal, -5.8


def test_small_tables_get_enough_steps_and_contrast(digits):
    features = RBM(16, input_range="scale", random_state=0).fit_transform(load_iris().data)
    assert features.std(axis=0).mean() > 0.04
    (X, y), network = digits, DeepBeliefNetwork((64, 128), pretrain=RBM(), random_state=0)
    assert network.fit(X[:300], y[:300]).score(X[1200:], y[1200:]) > 0.78


@pytest.mark.parametrize("sizes", [(3, 2), (3, 2, 2)])
def test_a_deep_machine_against_its_enumerated_states(backend, sizes):
    rng, X = np.random.default_rng(0), boltzmann.states(4)
    model = DeepBoltzmannMachine(sizes, max_iter=3, backend=backend, dtype="float64").fit(X)
    assert np.count_nonzero(model.components_) == sum(own.size for own in model.coefs_)
    for array in *model.coefs_, *model.intercepts_:
        array[...] = rng.normal(size=array.shape)

    def enumerated():
        layers = np.split(boltzmann.states(4 + sum(sizes)), np.cumsum([4, *sizes[:-1]]), axis=1)
        pairs = zip(layers, model.coefs_, layers[1:], strict=False)
        logs = sum((a @ W * b).sum(axis=1) for a, W, b in pairs)
        joint = softmax(logs + sum(map(np.dot, layers, model.intercepts_))).reshape(16, -1)
        top = np.einsum("vs,vsu->vu", joint, layers[-1].reshape(16, -1, sizes[-1]))
        return np.log(joint.sum(axis=1)), top / joint.sum(axis=1, keepdims=True)

    truth, top = enumerated()
    assert (truth - model.score_samples(X) > 0).all()
    assert (truth - model.score_samples(X) < 0.5).all()
    np.testing.assert_allclose(model.transform(X), top, atol=0.08)
    model.coefs_[1][...] = 0
    if len(sizes) == 2:
        np.testing.assert_allclose(model.score_samples(X), enumerated()[0])


def test_a_deep_machine_learns_with_its_top_layer(digits):
    X = digits[0] > 0.5
    model = DeepBoltzmannMachine((32, 16), max_iter=100, random_state=0).fit(X[:1500])
    assert model.score_samples(X[1500:], model.log_partition(n_steps=500)).mean() > -20.5
    assert model.transform(X).std(axis=0).mean() > 0.15
    assert np.abs(model.sample(500, 100).mean(axis=0) - X.mean(axis=0)).max() < 0.1
    filled = model.impute(np.where(np.arange(64) % 3, X[1500:1600], np.nan), 20)
    assert np.square(filled - X[1500:1600])[:, ::3].mean() < 0.8 * X[:, ::3].var(axis=0).mean()
    with pytest.raises(ValueError, match="two layers or more"):
        DeepBoltzmannMachine(8).fit(X)


def test_the_classifiers_probabilities_are_those_of_its_joint_distribution(backend):
    X, y = load_iris(return_X_y=True)
    model = fastnn.RBMClassifier(3, generative=0.01, max_iter=2, backend=backend, dtype="float64")
    V, U = model.fit(X, y).scaler_.transform(X), model.label_weights_
    layer = np.c_[model.components_, U.T], model.intercept_hidden_
    biases = np.r_[model.intercept_visible_, model.intercept_label_]
    energies = [boltzmann.free_energy(np.c_[V, [own] * 150], *layer, biases) for own in np.eye(3)]
    np.testing.assert_allclose(model.predict_proba(X), softmax(-np.transpose(energies), axis=1))


def test_the_classifier_reads_digits(digits):
    X, y = digits
    assert (
        fastnn.RBMClassifier(64, random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.95
    )
