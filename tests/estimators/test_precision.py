"""``precision="auto"`` through the public calls: what it rounds, and that it learns as well."""

import pickle

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn.base import clone

import fastnn
from fastnn import RBM, AutoEncoder, DeepBeliefNetwork, DeepClassifier, GaussianRBM, kernels
from fastnn._base import container, versions
from fastnn._estimator.base import FORMAT_KEY

from ..files.samples import SAVED
from ..reference import boltzmann
from ..support import assert_same_bits, tied_layer

PRECISIONS = "auto", "full"
MODELS = [
    RBM(70),
    RBM(33, algorithm="cd", k=2, solver="adam", sparsity_target=0.1),
    RBM(40, algorithm="pt", n_temperatures=3, momentum=0.5, weight_decay=0.01),
    GaussianRBM(70, algorithm="cd"),
    AutoEncoder(70, noise="gaussian", contraction=0.1),
    DeepClassifier((70, 65), activation="tanh", weight_decay=0, standardize=True),
]


@pytest.fixture(scope="module")
def binary(digits):
    return (digits[0] > 0.4).astype(np.float32), digits[1]


def fit(model, data, **settings):
    settings = {"batch_size": 80, "max_iter": 3, "random_state": 0, **settings}
    return clone(model).set_params(**settings).fit(data[0][:400], data[1][:400])


@pytest.mark.native_only
@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize("model", MODELS, ids=range(len(MODELS)))
def test_fits_follow_full_ones_on_any_number_of_threads(backend, model, binary):
    one, three = (fit(model, binary, n_threads=n) for n in (1, 3))
    assert_same_bits(three._parameters(), one._parameters())
    full = fit(model, binary, precision="full")
    assert one.loss_curve_ == pytest.approx(full.loss_curve_, rel=0.03)
    assert one.loss_curve_ != full.loss_curve_ or not hasattr(model, "gibbs")


@pytest.mark.parametrize("model", MODELS[::4], ids=["RBM", "AutoEncoder"])
def test_only_native_float32_is_rounded(backend, dtype, model, binary):
    if backend == "native" and dtype == np.float32:
        pytest.skip("it is")
    settings = {"backend": backend, "dtype": dtype, "max_iter": 1}
    auto, full = (fit(model, binary, precision=p, **settings) for p in PRECISIONS)
    assert_same_bits(auto._parameters(), full._parameters())


def test_predictions_and_energies_are_never_rounded(binary):
    model, X = fit(MODELS[0], binary), binary[0][:200]

    def answers(precision):
        model.set_params(precision=precision)
        hidden = model.transform(X)
        return hidden, model.inverse_transform(hidden.round()), model.free_energy(X)

    assert_same_bits(answers("auto"), answers("full"))


@pytest.mark.parametrize("form", [kernels.cd_k_gradients, kernels.tied_backprop_gradients])
def test_gradients_are_never_rounded(form, binary):
    layer = tied_layer(np.random.default_rng(0), 70, 64)
    auto, full = (form(binary[0][:100], *layer, seed=0, precision=p)[1] for p in PRECISIONS)
    assert_same_bits(auto, full)


def test_narrow_gaussian_units_keep_exact_means():
    X = np.random.default_rng(0).normal(size=(100, 20))
    model = GaussianRBM(20, min_variance=1e-8, max_iter=1, random_state=0).fit(X)
    model.log_variance_[:] = np.log(1e-8)
    auto, full = (model.set_params(precision=p).sample(50, 3, random_state=0) for p in PRECISIONS)
    assert_same_bits([auto], [full])


@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize(("start", "bias"), [(0, 0), (15.95, -60), (16.05, 60)])
def test_where_calls_end_changes_no_bit(binary, start, bias):
    """Also when a weight leaves the range of 16 bits, or comes back within it."""
    X, layer = binary[0][:640], tied_layer(np.random.default_rng(0), 70, 64)
    layer[0][0, 20], layer[2][20] = start, bias
    settings, parts = {"learning_rate": 0.1, "batch_size": 64, "seed": 0}, [*map(np.copy, layer)]
    kernels.cd_k(X, *layer, shuffle=False, n_threads=3, **settings)
    for step, rows in enumerate(np.split(X, 10)):
        kernels.cd_k(rows, *parts, shuffle=False, first_step=step, n_threads=1, **settings)
    assert_same_bits(parts, layer)
    assert (layer[0][0, 20] > 16) == (bias < 0)


def test_one_sweep_sees_edited_weights(binary):
    model, X = fit(MODELS[0], binary), binary[0][:100]
    assert 0.1 < model.gibbs(X).mean() < 0.6
    model.components_[:] = 3
    assert model.gibbs(X).all()


@pytest.mark.native_only
def test_the_sampler_has_the_enumerated_distribution(backend):
    """Seventeen units a side are the fewest that are rounded."""
    rng, model = np.random.default_rng(0), RBM(17, max_iter=1, backend=backend).fit(np.eye(17))
    W = model.components_[:] = rng.normal(0, 0.6, (17, 17))
    c = model.intercept_hidden_[:] = -W.sum(axis=1) / 2
    b = model.intercept_visible_[:] = -W.sum(axis=0) / 2
    V = boltzmann.states(17)
    p = softmax(V @ b + np.logaddexp(0, V @ W.T + c).sum(axis=1))
    samples = model.sample(20_000, 40, random_state=0)
    assert (samples != model.set_params(precision="full").sample(20_000, 40, random_state=0)).any()
    for units in slice(0, 6), slice(6, 12), slice(11, 17):
        codes = [(rows[:, units] @ 2 ** np.arange(6)).astype(int) for rows in (samples, V)]
        expected = np.bincount(codes[1], p) * len(samples)
        assert stats.chisquare(np.bincount(codes[0], minlength=64), expected).pvalue > 0.001


def assert_within_the_spread_of_seeds(score):
    auto, full = np.array(
        [[score(precision, seed) for seed in range(5)] for precision in PRECISIONS]
    )
    assert abs(auto.mean() - full.mean()) <= max(np.ptp(auto), np.ptp(full)) / 2


def test_likelihoods_match_full_precision(binary):
    def score(precision, seed):
        model = RBM(17, max_iter=60, batch_size=64, precision=precision, random_state=seed).fit(
            binary[0][:1200]
        )
        return model.score(binary[0][1200:])

    assert score("auto", 0) != score("full", 0)
    assert_within_the_spread_of_seeds(score)


@pytest.mark.parametrize(
    "model",
    [
        DeepBeliefNetwork((60, 100), max_iter=5, batch_size=64),
        DeepClassifier((100, 70), max_iter=10, batch_size=64),
    ],
    ids=["belief", "deep"],
)
def test_error_rates_match_full_precision(model, binary):
    (X, y), model = binary, clone(model)

    def score(precision, seed):
        model.set_params(precision=precision, random_state=seed).fit(X[:1200], y[:1200])
        return model.score(X[1200:], y[1200:])

    assert_within_the_spread_of_seeds(score)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_parts_take_their_owners_precision(precision, binary):
    stack = fit(DeepClassifier((20,), pretrain=RBM(max_iter=1)), binary, precision=precision)
    assert stack.blocks_[0].precision == precision
    ensemble = fit(fastnn.EnsembleClassifier(n_estimators=2), binary, precision=precision)
    assert [member.precision for member in ensemble.estimators_] == [precision] * 2
    given = [DeepClassifier((4,), max_iter=1, precision=own) for own in ("auto", "tf32")]
    ensemble = fit(fastnn.EnsembleClassifier(given), binary, precision=precision)
    assert [member.precision for member in ensemble.estimators_] == [precision, "tf32"]


@pytest.mark.parametrize(
    ("stored", "loaded"), [("bf16", "auto"), ("full", "full"), ("tf32", "tf32")]
)
def test_a_stored_precision_migrates(stored, loaded, tmp_path, monkeypatch):
    source, path = SAVED / "format1" / "RBM.safetensors", tmp_path / "old.safetensors"
    contents = container.read(source, "model")
    contents["objects"][-1]["settings"]["precision"] = stored
    with monkeypatch.context() as patch:
        patch.setattr(versions, "FORMAT", 1)
        container.write(path, "model", contents)
    model = fastnn.load(path)
    assert model.precision == loaded
    assert_same_bits(model._parameters(), fastnn.load(source)._parameters())

    state = vars(RBM(precision=stored)) | {FORMAT_KEY: 1}
    monkeypatch.setattr(RBM, "__getstate__", lambda _: state)
    assert pickle.loads(pickle.dumps(model)).precision == loaded
