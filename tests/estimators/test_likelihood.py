"""Both RBMs as distributions: likelihoods, samples, clamping and tempering."""

import pickle

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.special import expit, softmax
from sklearn.datasets import load_wine, make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

from fastnn import RBM, DeepBeliefNetwork, DeepClassifier, GaussianRBM
from fastnn._rules.boltzmann.annealing import Route

from ..reference import boltzmann
from ..support import assert_same_bits

KINDS = [RBM, GaussianRBM]


def random_rbm(kind, hidden, visible, spread=1.0, **settings):
    """With strong random weights, and for Gaussian units a scaler that changes nothing."""
    rng, X = np.random.default_rng(0), np.tile([[0.0], [1.0]], visible)
    rbm = kind(hidden, max_iter=1, random_state=0, **settings).fit(X if kind is RBM else 2 * X - 1)
    for array, size in zip(rbm._parameters(), (spread, 1, 1, 0.3), strict=False):
        array[...] = rng.normal(0, size, array.shape)
    return rbm, [array.astype(float) for array in rbm._parameters()]


@pytest.mark.parametrize(
    ("kind", "hidden", "visible"), [(RBM, 5, 37), (RBM, 9, 4), (RBM, 1, 1), (GaussianRBM, 6, 3)]
)
def test_exact_likelihood(backend, kind, hidden, visible, monkeypatch):
    monkeypatch.setattr("fastnn._rules.boltzmann.partition.STATES_AT_A_TIME", 8)
    rbm, layer = random_rbm(kind, hidden, visible, backend=backend)
    V = np.random.default_rng(1).integers(2, size=(20, visible))
    assert rbm.log_partition("exact") == (pytest.approx(boltzmann.log_partition(*layer), 1e-12), 0)
    np.testing.assert_allclose(rbm.score_samples(V), boltzmann.log_probability(V, *layer), 1e-10)
    assert rbm.score(V) == rbm.score_samples(V, rbm.log_partition()).mean()


def test_a_gaussian_density_integrates_to_one_in_the_users_units():
    X = make_blobs(300, random_state=0)[0] * [1000, 0.01] + [5e6, -3]
    rbm = GaussianRBM(4, random_state=0).fit(X)
    axes = [
        np.linspace(m - 8 * s, m + 8 * s, 200) for m, s in zip(X.mean(0), X.std(0), strict=True)
    ]
    density = np.exp(rbm.score_samples(np.stack(np.meshgrid(*axes), -1).reshape(-1, 2)))
    assert density.sum() * np.prod([axis[1] - axis[0] for axis in axes]) == pytest.approx(1, 1e-6)


@pytest.mark.heavy
@pytest.mark.parametrize("kind", KINDS)
def test_annealing_meets_the_exact_value_from_both_sides(backend, kind):
    rbm, layer = random_rbm(kind, 6, 8, spread=0.5, backend=backend)
    exact, held_out = boltzmann.log_partition(*layer), rbm.sample(200, 100, random_state=0)
    for method, X in ("ais", None), ("reverse_ais", held_out):
        value, error = rbm.log_partition(method, X, n_chains=64, n_steps=400)
        assert 0 < error < 0.1
        assert value == pytest.approx(exact, abs=0.2)


@pytest.mark.parametrize("kind", KINDS)
def test_hasty_annealing_errs_low_and_its_reverse_high(kind):
    rbm, layer = random_rbm(kind, 12, 30, spread=0.7 if kind is RBM else 0.3)
    rbm._route = lambda: Route(rbm._mixture, np.arange(2), np.zeros((2, 1)))  # which knows no modes
    exact, held_out = boltzmann.log_partition(*layer), rbm.sample(100, random_state=0)
    assert rbm.log_partition("ais", n_steps=3).value < exact - 1
    assert rbm.log_partition("reverse_ais", held_out, n_steps=3).value > exact + 1


def test_the_error_estimate_is_the_spread_over_seeds():
    rbm, _ = random_rbm(RBM, 8, 12)
    values, errors = np.transpose(
        [rbm.log_partition("ais", n_steps=100, random_state=seed) for seed in range(60)]
    )
    assert errors.mean() == pytest.approx(values.std(), rel=0.25)


def test_log_z_is_seeded_and_cached_until_the_weights_change(digits, monkeypatch):
    V, calls, estimate = digits[0][:50] > 0.5, [], RBM.log_partition
    monkeypatch.setattr(RBM, "log_partition", lambda m: calls.append(m) or estimate(m, n_steps=20))
    rbm, twin = (RBM(40, max_iter=2, random_state=0).fit(V) for _ in range(2))
    first = rbm.score(V)
    assert first == pickle.loads(pickle.dumps(rbm)).score(V) == rbm.score(V)
    assert len(calls) == 1
    assert twin.score(V) == first
    rbm.partial_fit(V).score(V)
    rbm.intercept_visible_[0] += 1
    rbm.score(V)
    assert len(calls) == 4


@pytest.mark.parametrize("kind", KINDS)
def test_grid_search_tunes_by_likelihood(kind, digits):
    search = GridSearchCV(
        kind(8, max_iter=10, random_state=0), {"learning_rate": [0.0, "auto"]}, cv=2
    )
    assert search.fit(digits[0] > 0.5).best_params_ == {"learning_rate": "auto"}


@pytest.mark.parametrize("kind", KINDS)
def test_what_cannot_be_estimated_is_refused(kind):
    with pytest.raises(NotFittedError):
        kind().score_samples([[0.0]])
    rbm, _ = random_rbm(kind, 500, 40)
    for arguments, match in [
        (["exact"], r'2\*\*(40|500) states.*limit is 2\*\*26.*"ais"'),
        (["reverse_ais"], "X must be given"),
        (["ais", np.ones((1, 40))], "X must be given"),
        (["guess"], "method"),
    ]:
        with pytest.raises(ValueError, match=match):
            rbm.log_partition(*arguments)
    with pytest.raises(ValueError, match="log_partition must be"):
        rbm.score_samples(np.ones((1, 40)), "ais")
    with pytest.raises(MemoryError, match="GiB"):
        rbm.log_partition(n_chains=10**12)


@pytest.mark.heavy
def test_clamped_samples_follow_the_conditional_distribution(backend):
    rbm, layer = random_rbm(RBM, 3, 4, spread=2, backend=backend)
    V = rbm.gibbs(np.tile([1, 0, 0, 0], (8000, 1)), 30, clamped=[True, True, False, False])
    assert (V[:, :2] == [1, 0]).all()
    expected = 8000 * softmax(boltzmann.log_probability(boltzmann.states(4)[8:12], *layer))
    assert stats.chisquare(np.bincount(V[:, 2:].astype(int) @ [2, 1]), expected).pvalue > 0.001


@pytest.mark.heavy
def test_gaussian_samples_follow_their_mixture(backend):
    rbm, (W, c, b, z) = random_rbm(GaussianRBM, 2, 2, backend=backend)
    H, sigma = boltzmann.states(2), np.exp(z / 2)
    means = H @ W + b
    shares = softmax(-np.diag(boltzmann.energies(means, H, W, c, b, z)))
    for i, column in enumerate(rbm.sample(4000, 100).T):
        cdf = stats.norm.cdf(column[:, None], means[:, i], sigma[i]) @ shares
        assert stats.kstest(cdf, "uniform").pvalue > 0.001


def test_imputed_values_are_conditional_means(backend):
    rbm, layer = random_rbm(RBM, 3, 4, spread=2, backend=backend)
    V = boltzmann.states(4)
    expected = softmax(boltzmann.log_probability(V[8:12], *layer)) @ V[8:12]
    X = np.array([[1, 0, np.nan, np.nan]] * 40 + [[0.1, 0.2, 0.3, 0.4]])
    filled = rbm.impute(X, 50)
    np.testing.assert_allclose(filled[:40].mean(axis=0), expected, atol=0.02)
    np.testing.assert_array_equal(filled[~np.isnan(X)], X[~np.isnan(X)])
    assert np.isnan(X).sum() == 80


@pytest.mark.parametrize("kind", KINDS)
def test_impute_gives_what_a_copy_does_whatever_came_before(kind):
    rbm, _ = random_rbm(kind, 3, 4)
    for row, n_steps, change in ([1, 0, np.nan, np.nan], 5, 0), ([np.nan, 1, 1, 0], 9, 0.5):
        for draw in False, True:
            call = {"X": [row], "n_steps": n_steps, "draw": draw, "random_state": 0}
            assert_same_bits([rbm.impute(**call)], [pickle.loads(pickle.dumps(rbm)).impute(**call)])
            rbm.components_ += change


def test_impute_takes_gaps_as_users_mark_them():
    X = load_wine(as_frame=True).data
    gaps = X.mask(np.random.default_rng(0).random(X.shape) < 0.15)
    rbm = GaussianRBM(random_state=0).fit(X[::2])
    filled = rbm.impute(gaps)
    errors = [
        np.square((guess - X) / X.std())[1::2].sum().sum()
        for guess in (filled, gaps.fillna(X.mean()))
    ]
    assert errors[0] < 0.75 * errors[1]
    assert_same_bits([rbm.impute(gaps.astype("Float64"))], [filled])
    del rbm.feature_names_in_
    for held in (
        np.ma.masked_invalid(gaps.to_numpy()),
        sparse.csr_array(gaps),
        gaps.to_numpy().tolist(),
    ):
        assert_same_bits([rbm.impute(held)], [filled])
    with pytest.raises(ValueError, match="infinity"):
        rbm.impute(gaps.fillna(np.inf).to_numpy())


def test_clamped_entries_come_back_as_given_and_a_bad_mask_is_named():
    X = load_wine().data
    rbm, held = GaussianRBM(8, max_iter=1).fit(X), np.eye(178, 13, dtype=bool)
    V = rbm.gibbs(X, 3, clamped=held)
    np.testing.assert_array_equal(V == X, held)
    for mask in [0, 1], np.ones(13), held.T:
        with pytest.raises(ValueError, match="clamped must be booleans"):
            rbm.gibbs(X, clamped=mask)
    frame = load_wine(as_frame=True).data
    with pytest.raises(ValueError, match="in their order"):
        rbm.fit(frame).gibbs(frame, clamped=(frame.mean() > 5)[::-1])


def two_far_modes(algorithm, **settings):
    """Three quarters of its mass is near all ones, and the rest near zeros, with its chains."""
    rbm = RBM(1, algorithm=algorithm, n_chains=1000, learning_rate=0.0, random_state=0, **settings)
    rbm.partial_fit([[0] * 8, [1] * 8])
    rbm.components_[:], rbm.intercept_visible_[:], rbm.chains_[:] = 6, -3, 0
    rbm.intercept_hidden_[:], rbm.ladders_ = np.log(3) - 24, None
    return rbm.set_params(warm_start=True, max_iter=300).fit([[0] * 8])


def test_tempered_chains_cross_between_modes_and_plain_ones_do_not():
    assert two_far_modes("pcd").chains_.mean() < 0.2
    expected = 0.75 * expit(3) + 0.25 * expit(-3)
    assert two_far_modes("pt").chains_.mean() == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize(
    "settings", [{}, {"algorithm": "cd"}, {"algorithm": "pcd"}, {"solver": "sgd"}], ids=str
)
def test_gaussian_rbm_learns_raw_measurements(settings):
    X = load_wine().data
    rbm = GaussianRBM(12, max_iter=100, random_state=0, **settings).fit(X[::2])
    independent = stats.norm.logpdf(X[1::2], X[::2].mean(0), X[::2].std(0)).sum(axis=1).mean()
    assert rbm.score(X[1::2]) > independent + 1
    assert (rbm.sigma_ < 1.1 * X[::2].std(axis=0)).all()
    if settings != {"algorithm": "cd"}:  # which never sees the modes that it makes elsewhere
        assert (np.abs(rbm.sample(500).mean(axis=0) - X.mean(axis=0)) < X.std(axis=0)).all()


@pytest.mark.parametrize("seed", range(4))
def test_the_default_gaussian_rbm_gives_far_clusters_their_shares(seed):
    X = make_blobs(2000, centers=[[0, 0], [10, 0]], random_state=0)[0]
    assert GaussianRBM(random_state=seed).fit(X).score(X) > -4.1  # at best -3.53; one normal, -4.47


def test_a_constant_column_comes_back_constant_until_it_varies():
    X = np.c_[load_wine().data[:, :3], np.full(178, 2020.0)]
    rbm = GaussianRBM(max_iter=2).fit(X)
    network = DeepBeliefNetwork((4, 4), pretrain=[rbm, RBM()], max_iter=1).fit(X)
    for rows in rbm.sample(9, 2), rbm.impute(X * [1, 1, 1, np.nan], 2), network.sample(9, 2):
        assert (rows[:, 3] == 2020).all()
    assert rbm.partial_fit(X + 1).sample(9, 2)[:, 3].std() > 0


def test_variances_are_bounded_below_or_left_alone():
    rng = np.random.default_rng(0)
    X = np.c_[np.full(400, 7.0), np.tile(rng.integers(2, size=(400, 1)), 3) * [1e-9, 1, 1e9]]
    learned, fixed = (
        GaussianRBM(8, learn_variance=learn, min_variance=0.04, max_iter=200, random_state=0).fit(X)
        for learn in (True, False)
    )
    np.testing.assert_allclose(learned.sigma_[1:], 0.2 * X.std(axis=0)[1:], rtol=0.05)
    np.testing.assert_allclose(fixed.sigma_[1:], X.std(axis=0)[1:], rtol=1e-6)
    assert np.isfinite(learned.score_samples(X)).all()


def test_a_gaussian_block_folds_into_the_network_that_it_pretrains():
    X, y = load_wine(return_X_y=True)
    model = DeepClassifier((9, 5), pretrain=[GaussianRBM(), RBM()], learning_rate=0.0, max_iter=1)
    scaled = model.fit(X, y).scaler_.transform(X)
    hidden = expit(scaled @ model.coefs_[0] + model.intercepts_[0])
    np.testing.assert_allclose(hidden, model.blocks_[0].transform(X), atol=1e-5)
    assert [block._target for block in model.blocks_] == [None, 0.1]
