"""Scores and samples of the generative models, beside the same sums and sweeps in JAX."""

from functools import cache, partial

import jax
import numpy as np
import pytest

import fastnn
from fastnn import kernels
from fastnn._cli.bench.peers import jax_calls
from fastnn._cli.bench.peers.jax_blocks import compiled

from . import NATIVE, datasets, jax_densities, jax_predictions
from .calls import (
    BRIEF,
    MACHINES,
    PLAIN,
    QUICK,
    SEEDED,
    agrees_with,
    in_jax,
    machine,
    on,
    repeated,
    rows,
)
from .test_tempering import for_jax

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
FORMS = [(False, False), (False, True), (True, True)]  # bfloat16 or not, and YNNPACK or not
CHAINS = 200
PCD = {"algorithm": "pcd", "k": 1, "max_iter": 3, **SEEDED}
WHITE = {"explained_variance": 1, "max_iter": 3, **SEEDED}
MODELS = {  # the model and its energy
    "GaussianRBM": ("40 × 90", fastnn.GaussianRBM(90, **PCD), jax_densities.gaussian),
    "DeepBoltzmannMachine": (
        *("400-150-50", fastnn.DeepBoltzmannMachine((150, 50), **PCD)),
        jax_densities.deep,
    ),
    "ProductOfStudentT": ("40 × 40", fastnn.ProductOfStudentT(**WHITE), jax_densities.student),
    "SpikeSlabRBM": ("40 × 60", fastnn.SpikeSlabRBM(60, **WHITE), jax_densities.spike_slab),
    "CovarianceRBM": ("40 × 60", fastnn.CovarianceRBM(60, **WHITE), jax_densities.covariance),
}


@pytest.fixture
def pace():
    return QUICK


@cache
def digits():
    return datasets.binary_mnist()[0][:5000].reshape(-1, 28, 28)[:, 4:-4, 4:-4].reshape(5000, -1)


@cache
def tiles():
    return np.float32(datasets.whitened_tiles(7, 40)[0][:5000])


@cache
def fitted(name):
    """The model, its rows, its parameters for JAX, and the map from rows into its units."""
    model, is_deep = MODELS[name][1], name == "DeepBoltzmannMachine"
    model.fit(X := digits() if is_deep else tiles())
    if is_deep:
        return model, X, jax_calls.on_device(*model.coefs_, *model.intercepts_), ()
    named = zip(model._parameter_names, model._parameters(), strict=True)
    parameters = [np.exp(own) if name.startswith("log_") else own for name, own in named]
    by = model.scaler_.scale
    by = by[:, None] * model.whitening_ if hasattr(model, "whitening_") else by
    return model, X, jax_calls.on_device(*parameters), jax_calls.on_device(model.scaler_.shift, by)


def energies(name):
    _, _, parameters, into_units = fitted(name)
    return in_jax(jax_densities.log_density, MODELS[name][2], parameters, into_units, 0.0)


@pytest.mark.parametrize("n_rows", [1, 5000])
@pytest.mark.parametrize("name", MODELS)
def test_scores(race_calls, name, n_rows):
    """Both have log Z from an earlier call, and the peer gets it from us."""
    model, X, parameters, into_units = fitted(name)
    constant = float(np.mean(model.score_samples(X[-50:]) - energies(name)(X[-50:])))
    peer = in_jax(jax_densities.log_density, MODELS[name][2], parameters, into_units, constant)
    calls, work = on(X[:n_rows], fastnn=model.score_samples, JAX=peer), MODELS[name][0]
    race_calls(f"`{name}.score_samples`, {work}", n_rows, calls, agrees_with(peer(X[:n_rows])))


@pytest.mark.parametrize("name", MACHINES)
def test_scores_of_many_rows(race_calls, name):
    """Those of a few are in test_calls.py."""
    X, model, peer, layer = machine(name)
    X, energy = X[:5000], in_jax(jax_calls.free_energy, *layer)
    calls = on(X, fastnn=model.free_energy, JAX=energy) | {
        "scikit-learn": partial(peer._free_energy, X)
    }
    race_calls(f"`RBM.free_energy`, {name}", len(X), calls, agrees_with(energy(X)))


@pytest.mark.parametrize("n_rows", [1, 5000])
def test_scores_by_the_kernel(race_calls, n_rows):
    X, model, _, layer = machine("600 × 150")
    X, energy = X[:n_rows], in_jax(jax_calls.free_energy, *layer)
    calls = {"fastnn": partial(kernels.free_energy, X, *model._parameters(), **NATIVE)}
    race_calls(
        "`kernels.free_energy`, 600 × 150",
        n_rows,
        calls | on(X, JAX=energy),
        agrees_with(energy(X)),
    )


@pytest.mark.parametrize("n_rows", [1, 5000])
def test_scores_of_an_autoencoder(race_calls, n_rows):
    model, X = fastnn.AutoEncoder(140, **BRIEF).fit(digits()), digits()[:n_rows]
    layer = jax_calls.on_device(*model._parameters())
    peer = in_jax(jax_densities.log_density, jax_densities.reconstruction, layer, (), 0.0)
    calls = on(X, fastnn=model.score_samples, JAX=peer)
    race_calls("`AutoEncoder.score_samples`, 400 × 140", n_rows, calls, agrees_with(peer(X)))


@pytest.mark.parametrize("n_rows", [1, 5000])
def test_scores_of_a_mixture(race_calls, n_rows):
    """The peer is given the features and the target as one table."""
    X = rows(5000, 20)
    y = np.sin(4 * X[:, :3].sum(axis=1))
    model, X, y = (
        fastnn.MixtureOfExpertsRegressor((2, 3), **PLAIN).fit(X, y),
        X[:n_rows],
        y[:n_rows],
    )
    peers = on(np.c_[X, y], **jax_predictions.in_forms(jax_predictions.mixture_log_density, model))
    calls = {"fastnn": partial(model.log_density, X, y)} | peers
    work = "`MixtureOfExpertsRegressor.log_density`, 2 × 3 experts"
    race_calls(work, n_rows, calls, agrees_with(peers["JAX"]()))


@pytest.mark.parametrize("n_rows", [1, 5000])
def test_scores_of_the_top_layer(race_calls, n_rows):
    model, X, parameters, _ = fitted("DeepBoltzmannMachine")
    peer = in_jax(jax.jit(jax_densities.mean_field), parameters)
    calls = on(X[:n_rows], fastnn=model.transform, JAX=peer)
    race_calls(
        "`DeepBoltzmannMachine.transform`, 400-150-50", n_rows, calls, agrees_with(peer(X[:n_rows]))
    )


def in_forms(sampler, n_steps, *arrays, then=np.asarray, forms=FORMS):
    def run(variant, ynnpack):
        return then(np.asarray(compiled(sampler, ynnpack)(n_steps, variant, *arrays)))

    arrays = jax.device_put(arrays)
    return {f"JAX {number}": partial(run, *form) for number, form in enumerate(forms)}


def in_rows(into_units):
    shift, by = map(np.asarray, into_units)
    back = np.linalg.inv(by) if by.ndim == 2 else np.diag(1 / by)
    return lambda v: v @ back + shift


@pytest.fixture
def race_samples(race):
    """The rows must score as those of another seed do, and be none of those of the start."""

    def run(work, ours, peers, score, n_steps, reference=None, start=None):
        expected = score(ours(random_state=1) if reference is None else reference)

        def check(found):
            # Draws by weight repeat their chains, and so are worth fewer.
            worth = max(len(found) / 4, 1)
            assert abs(score(found).mean() - expected.mean()) < 5 * expected.std() / worth**0.5
            assert start is None or np.mean(found != start) > 0.02

        mine, *rivals = repeated({"fastnn": partial(ours, random_state=0)} | peers, check)
        race(work, mine, rivals, rows=n_steps * len(ours(random_state=0)), target=2)

    return run


@pytest.mark.parametrize("name", MACHINES)
def test_gibbs_of_one_chain(race_samples, name):
    X, model, _, layer = machine(name)
    race_samples(
        f"`RBM.gibbs`, {name}, 1 chain of 500 sweeps",
        partial(model.gibbs, X[:1], 500),
        in_forms(jax_densities.binary_sweeps, 500, layer, X[:1]),
        model.free_energy,
        500,
        reference=model.gibbs(X[:CHAINS], 100),
        start=X[:1],
    )


@pytest.mark.parametrize("n_chains", [1, CHAINS])
@pytest.mark.parametrize("name", ["GaussianRBM", "DeepBoltzmannMachine"])
def test_gibbs(race_samples, name, n_chains):
    """The deep machine's peer is spared the mean field from which its upper layer starts."""
    model, X, parameters, into_units = fitted(name)
    start = X[:n_chains]
    if into_units:
        arrays, back = (parameters, model.scaler_.transform(start)), in_rows(into_units)
        peers = in_forms(jax_densities.gaussian_sweeps, 200, *arrays, then=back)
    else:
        arrays = model._parameters(), np.c_[start, model.transform(start).round()]
        peers = in_forms(
            jax_densities.binary_sweeps, 200, *arrays, then=lambda v: v[:, : X.shape[1]]
        )
    work = f"`{name}.gibbs`, {MODELS[name][0]}, {n_chains} × 200 sweeps"
    ours, reference = partial(model.gibbs, start, 200), model.gibbs(X[:CHAINS], 200)
    race_samples(work, ours, peers, energies(name), 200, reference, start)


@pytest.mark.parametrize("name", MODELS)
def test_samples(race_samples, name):
    """For real rows the peers anneal from one normal distribution, and are spared our mixture."""
    (model, X, parameters, into_units), n_steps = fitted(name), 300
    back = in_rows(into_units) if into_units else lambda v: v[:, : X.shape[1]]
    noise = np.random.default_rng(0).standard_normal((CHAINS, X.shape[1]), np.float32)
    if name == "ProductOfStudentT":  # it needs no chains
        (W, c, shapes), n_steps = map(np.asarray, parameters), 1
        inverse = np.linalg.inv(W).T

        def in_numpy():
            inputs = np.random.default_rng(0).standard_t(2 * shapes, (CHAINS, len(W)))
            return back((inputs / np.sqrt(shapes) - c) @ inverse)

        peers = {"NumPy": in_numpy}
    elif name == "DeepBoltzmannMachine":
        arrays = model._parameters(), *for_jax(model._route().mixture, CHAINS)
        peers = in_forms(jax_densities.annealed_binary, n_steps, *arrays, then=back)
    elif name == "GaussianRBM":
        peers = in_forms(jax_densities.annealed_gaussian, n_steps, parameters, noise, then=back)
    else:
        forms, n_steps = [(MODELS[name][2], ynnpack) for ynnpack in (False, True)], 100
        peers = in_forms(
            jax_densities.annealed_paths, n_steps, parameters, noise, then=back, forms=forms
        )
    work = f"`{name}.sample`, {MODELS[name][0]}, {CHAINS} × {n_steps} steps"
    race_samples(work, partial(model.sample, CHAINS, n_steps), peers, energies(name), n_steps)


def test_samples_of_a_machine(race_samples):
    model, n_steps = fastnn.RBM(150, **PCD).fit(digits()), 300
    arrays = model._parameters(), *for_jax(model._route().mixture, CHAINS)
    race_samples(
        f"`RBM.sample`, 400 × 150, {CHAINS} × {n_steps} steps",
        partial(model.sample, CHAINS, n_steps),
        in_forms(jax_densities.annealed_binary, n_steps, *arrays),
        model.free_energy,
        n_steps,
    )


@pytest.mark.parametrize("n_chains", [1, CHAINS])
def test_samples_of_a_belief_network(race_samples, n_chains):
    model = belief_network()
    top, down = model.top_, (*model.generative_coefs_, *model.generative_intercepts_)
    chances = np.float32(np.resize(top.mixture_means_, (n_chains, top.n_features_in_)))
    race_samples(
        f"`DeepBeliefNetwork.sample`, 400-150-200, {n_chains} × 200 sweeps",
        partial(model.sample, n_chains, 200),
        in_forms(jax_densities.belief_samples, 200, top._parameters(), down, chances),
        model.blocks_[0].free_energy,
        200,
        reference=model.sample(CHAINS, 200),
    )


@cache
def belief_network():
    model = fastnn.DeepBeliefNetwork((150, 200), pretrain=fastnn.RBM(**PCD), max_iter=1, **SEEDED)
    return model.fit(digits())
