"""The calls that users make, small and large, each beside its fastest peer on the same weights."""

from functools import cache, partial

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.neural_network import BernoulliRBM, MLPClassifier

import fastnn
from fastnn._cli.bench.peers import jax_calls, jax_mlp, ort_networks, torch_sparse
from fastnn._cli.bench.timing import Contender, Pace

from . import N_THREADS, NATIVE, jax_predictions
from .calls import (
    BRIEF,
    MACHINES,
    PARTS,
    PLAIN,
    agrees_with,
    in_jax,
    labels,
    machine,
    on,
    repeated,
    rows,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
ROWS, FEW_ROWS = [1, 8, 100, 1000, 20_000], [1, 8, 100]
NETWORKS = {  # the widths, and the share of the input that is not zero
    "12-40-5": ((12, 40, 5), 1),
    "30-100-50-1": ((30, 100, 50, 1), 1),
    "300-256-128-20": ((300, 256, 128, 20), 1),
    "1500-1024-1024-10": ((1500, 1024, 1024, 10), 1),
    "900-400-200-10, 15% non-zero": ((900, 400, 200, 10), 0.15),
}
MODULAR = {  # the model and its peer
    "Ensemble": (fastnn.EnsembleClassifier(n_estimators=7, **PARTS), jax_predictions.committee),
    "Ensemble of subspaces, Bayes": (
        fastnn.EnsembleClassifier(diversity="subspace", combiner="bayes", cv=2, **PARTS),
        jax_predictions.bayesian_votes,
    ),
    "Negative correlation": (
        fastnn.NegativeCorrelationRegressor(6, **PARTS),
        jax_predictions.committee,
    ),
    "Clustered": (
        fastnn.ClusteredModularClassifier(3, clusterer="kmeans", **PARTS),
        jax_predictions.clustered,
    ),
    "Min-max": (fastnn.MinMaxClassifier(max_module_samples=300, **PARTS), jax_predictions.min_max),
    "Mixture of experts": (
        fastnn.MixtureOfExpertsClassifier((2, 3), **PLAIN),
        jax_predictions.mixture,
    ),
    "Tree": (
        fastnn.SelfGeneratingClassifier(max_depth=4, prune=False, **PARTS),
        jax_predictions.tree,
    ),
}


@pytest.fixture
def pace():
    return Pace(rounds=5, pause_seconds=0.08)


@cache
def network(name):
    (width, *hidden, outputs), density = NETWORKS[name]
    X, kind = (
        rows(ROWS[-1], width, density),
        fastnn.DeepClassifier if outputs > 1 else fastnn.DeepRegressor,
    )
    # A table's bins would make it another network than the one that is named.
    model = kind(hidden, standardize="auto" if density < 1 else True, **BRIEF).fit(
        X[:1000], labels(X[:1000], outputs) if outputs > 1 else X[:1000, 0] - 0.5
    )
    layers = [[W, b, "Relu"] for W, b in zip(model.coefs_, model.intercepts_, strict=True)]
    # The peer gets the scaling for nothing, folded into its weights.
    layers[0][:2] = jax_predictions.folded(*layers[0][:2], model.scaler_)
    layers[-1][2] = "Softmax" if outputs > 1 else "Identity"
    if outputs == 1:
        unit, (W, b, _) = model.target_scaler_, layers[-1]
        layers[-1][:2] = W / unit.scale, b / unit.scale + unit.shift
    peer = ort_networks.session(ort_networks.plain_graph(layers), N_THREADS)
    return X, model.predict_proba if outputs > 1 else model.predict, peer


@pytest.mark.parametrize("n_rows", ROWS)
@pytest.mark.parametrize("name", NETWORKS)
def test_networks(race_calls, name, n_rows):
    X, ours, peer = network(name)
    calls = on(X[:n_rows], fastnn=ours, ONNX_Runtime=peer)
    race_calls(f"Network {name}", n_rows, calls, agrees_with(peer(X[:n_rows])), 1 + ("%" in name))


@pytest.mark.parametrize("n_rows", ROWS)
@pytest.mark.parametrize("name", MACHINES)
def test_transform(race_calls, name, n_rows):
    X, model, peer, _ = machine(name)
    graph = ort_networks.plain_graph([(model.components_.T, model.intercept_hidden_, "Sigmoid")])
    calls = on(
        X[:n_rows], fastnn=model.transform, ONNX_Runtime=ort_networks.session(graph, N_THREADS)
    )
    check = agrees_with(peer.transform(X[:n_rows]))
    race_calls(f"`RBM.transform`, {name}", n_rows, calls, check, 1 + ("%" in name))


@cache
def modular(name):
    X = rows(ROWS[-1], 20)
    model, peer = MODULAR[name]
    method = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    model.fit(X[:2000], labels(X[:2000], 8))
    exports = (fastnn.to_onnx(model, dtype=dtype) for dtype in ("float32", "float64"))
    sessions = (ort_networks.session(own, N_THREADS, method) for own in exports)
    return X, getattr(model, method), *sessions, jax_predictions.in_forms(peer, model)


@pytest.mark.parametrize("n_rows", ROWS)
@pytest.mark.parametrize("name", MODULAR)
def test_modular(race_calls, name, n_rows):
    X, ours, single, double, forms = modular(name)
    X, wide = X[:n_rows], X[:n_rows].astype(np.float64)
    calls = on(X, fastnn=ours, its_float32_export=single, **forms) | on(wide, its_export=double)
    race_calls(name, n_rows, calls, agrees_with(double(wide)))


@pytest.mark.parametrize("n_rows", FEW_ROWS)
@pytest.mark.parametrize("name", MACHINES)
@pytest.mark.parametrize("method", ["free_energy", "score_samples", "gibbs"])
def test_few_rows(race_calls, method, name, n_rows):
    X, model, peer, layer = machine(name)
    X, energy = X[:n_rows], in_jax(jax_calls.free_energy, *layer)
    if method == "gibbs":
        peers = {
            "JAX": in_jax(jax_calls.gibbs, *layer, jax.random.key(0)),
            "scikit-learn": peer.gibbs,
        }

        def check(states):
            assert np.isin(states, (0, 1)).all()
            assert abs(states.mean() - X.mean()) < 0.25
    elif method == "free_energy":
        peers, check = {"JAX": energy, "scikit-learn": peer._free_energy}, agrees_with(energy(X))
    else:  # scikit-learn's is a pseudo-likelihood, which is other work
        log_z = model.log_partition().value
        peers = {"JAX": lambda X: -energy(X) - log_z}
        check = agrees_with(peers["JAX"](X))
    race_calls(
        f"`RBM.{method}`, {name}", n_rows, on(X, fastnn=getattr(model, method), **peers), check
    )


@pytest.mark.parametrize("n_rows", ROWS[:-1])
def test_few_rows_of_a_belief_network(race_calls, n_rows):
    X = np.ceil(rows(1000, 600, 0.2))
    model = fastnn.DeepBeliefNetwork((300, 400), pretrain=fastnn.RBM(max_iter=1), **BRIEF)
    top = model.fit(X, labels(X, 8)).top_
    arrays = model.coefs_[0], model.intercepts_[0], top.components_.T, *top._parameters()[1:]
    peer = in_jax(jax_calls.belief_posterior, *jax_calls.on_device(*arrays))
    calls = on(X[:n_rows], fastnn=model.predict_proba, JAX=peer)
    race_calls(
        "Belief network 600-300-400, 8 classes", n_rows, calls, agrees_with(peer(X[:n_rows]))
    )


def stepping(step, state, *arguments):
    states = [state]

    def call():
        states[0] = jax.block_until_ready(step(states[0], *arguments))
        return states[0]

    return call


def is_finite(result):
    """The tests hold these steps to their references. Here they must only not diverge."""
    weights = result.coefs_ if hasattr(result, "coefs_") else getattr(result, "components_", None)
    assert all(
        np.isfinite(own).all() for own in jax.tree.leaves(result[0] if weights is None else weights)
    )


@pytest.mark.parametrize("name", ["12-40-5", "300-256-128-20"])
def test_streams_of_networks(race, name):
    (width, *hidden, count), _ = NETWORKS[name]
    X, y, classes = rows(32, width), np.arange(32) % count, np.arange(count)
    model = fastnn.DeepClassifier(hidden, batch_size=32, standardize=True, **BRIEF)
    model.partial_fit(X, y, classes)
    peer = MLPClassifier(hidden).partial_fit(X, y, classes=classes)
    start = jax_mlp.start_adam(
        jax.tree.map(
            jax.numpy.array, jax_mlp.new_network(np.random.default_rng(0), NETWORKS[name][0])
        )
    )
    calls = {
        "fastnn": partial(model.partial_fit, X, y),
        "JAX": stepping(jax_calls.adam_step, jax.tree.map(jax.numpy.array, start), X, y, 1e-3),
        "scikit-learn": partial(peer.partial_fit, X, y),
    }
    race_steps(race, f"`DeepClassifier.partial_fit`, {name}, batch 32", calls)


@pytest.mark.parametrize("name", MACHINES)
def test_streams_of_machines(race, name):
    X, fitted, _, _ = machine(name)
    X, n_hidden = X[:32], fitted.n_components
    model, peer = (
        fastnn.RBM(n_hidden, batch_size=32, **BRIEF).partial_fit(X),
        BernoulliRBM(n_hidden),
    )
    state = *jax_calls.on_device(*model._parameters()), jax.random.key(0)
    calls = {
        "fastnn": partial(model.partial_fit, X),
        "JAX": stepping(jax_calls.cd_step, state, X, 0.1),
        "scikit-learn": lambda: peer.partial_fit(X) or peer,
    }
    race_steps(race, f"`RBM.partial_fit`, {name}, batch 32", calls)


def race_steps(race, work, calls):
    ours, *rivals = repeated(calls, is_finite)
    race(work, ours, rivals, rows=32, target=2)


@cache
def sparse_problem(width):
    X = sparse.random_array(
        (5000, width), density=80 / width, format="csr", dtype=np.float32, rng=0
    )
    y, settings = labels(X, 6), {"max_iter": 1, "batch_size": 128, "random_state": 0}
    fits = {
        "fastnn": lambda: fastnn.DeepClassifier(96, learning_rate=0.003, **settings, **NATIVE).fit(
            X, y
        ),
        "scikit-learn": lambda: MLPClassifier(96, learning_rate_init=0.003, **settings).fit(X, y),
        "PyTorch": lambda: torch_sparse.BagNetwork(width, 96, 6).fit(X, y, 1, 128, 0.003),
    }
    return X, y, fits, {name: fit() for name, fit in fits.items()}


def has_learned(X, y):
    def check(probabilities):
        assert np.mean(probabilities.argmax(axis=1) == y) > 0.5 or len(y) < 100
        assert np.allclose(probabilities.sum(axis=1), 1, atol=1e-5)

    return check


@pytest.mark.parametrize("n_rows", [1, 100, 5000])
@pytest.mark.parametrize("width", [20_000, 100_000])
def test_sparse_prediction(race_calls, width, n_rows):
    X, y, _, models = sparse_problem(width)
    calls = {name: partial(model.predict_proba, X[:n_rows]) for name, model in models.items()}
    check = has_learned(X[:n_rows], y[:n_rows])
    race_calls(f"CSR {width:,}-96-6, 80 non-zeros a row", n_rows, calls, check, 1.5)


@pytest.mark.parametrize("pace", [Pace(rounds=3)], ids=[pytest.HIDDEN_PARAM])
@pytest.mark.parametrize("width", [20_000, 100_000])
def test_fit_of_sparse_rows(race, width):
    X, y, fits, _ = sparse_problem(width)
    ours, *rivals = (
        Contender(name, fit, lambda model: has_learned(X, y)(model.predict_proba(X)))
        for name, fit in fits.items()
    )
    race(
        f"`fit` of CSR {width:,}-96-6, 5,000 rows, one epoch", ours, rivals, rows=len(y), target=1.5
    )


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_fit_of_a_frame(race, library):
    X = rows(150_000, 60)
    y, frame = (
        labels(X, 4),
        library.DataFrame({f"x{i}": column for i, column in enumerate(X.T.copy())}),
    )
    fit = lambda table: fastnn.DeepClassifier(64, **BRIEF | {"max_iter": 3}).fit(table, y).coefs_[0]  # noqa: E731
    check = agrees_with(fit(X))
    ours, peer = (
        Contender(n, partial(fit, t), check) for n, t in [("fastnn", frame), ("an array", X)]
    )
    work = f"`fit` of a {library.__name__} frame, 150,000 × 60, three epochs"
    race(work, ours, [peer], rows=3 * len(X), target=1 / 1.1)
