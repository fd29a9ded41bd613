"""Neither threads nor slices change a bit."""

import numpy as np
import pytest
from sklearn.base import clone

from fastnn import (
    PSD,
    RBM,
    AutoEncoder,
    DeepBeliefNetwork,
    DeepClassifier,
    DeepRegressor,
    GaussianRBM,
    kernels,
)
from fastnn._engine import run as run_module
from fastnn._engine.feed import Feed
from fastnn._engine.optimizers import Descent
from fastnn._kernels.contract import Job
from fastnn._rules.tied import TiedBackprop

from ..support import assert_same_bits, make_engine, tied_layer, unit_rows

pytestmark = pytest.mark.usefixtures("eager_threads")

MODELS = [
    RBM(275, algorithm="cd", k=2, centered=False),
    RBM(70, n_chains=37, momentum=0.5, sparsity_target=0.2, binarize=True),
    AutoEncoder(131, noise="masking"),
    AutoEncoder(9, loss="squared_error", noise="gaussian"),
    AutoEncoder(147, contraction=0.1, curvature=0.1, sparsity=0.1),
    GaussianRBM(33, algorithm="pt", n_temperatures=3, n_chains=21),
    DeepBeliefNetwork((133, 20), pretrain=RBM(max_iter=1)),
    PSD(40),
    DeepClassifier((150, 21), dropout=0.25),
    DeepRegressor((40,), pretrain=RBM(max_iter=1), solver="sgd"),
]


def uneven_rows(dtype):
    """Binary but for part of one row, so that tiles and batches differ in their kernel."""
    rng = np.random.default_rng(0)
    X = np.hstack(
        [unit_rows(rng, (301, 100), texture) for texture in ("binary", "sparse", "binary")]
    )
    X[:, 100:200] = X[:, 100:200] > 0
    X[7, :150] = rng.random(150)
    return X.astype(dtype), rng.integers(3, size=len(X))


def outcome(model, X, y, **settings):
    model = (
        clone(model).set_params(max_iter=2, batch_size=140, random_state=0, **settings).fit(X, y)
    )
    outputs = model.transform(X) if hasattr(model, "transform") else model.predict(X)
    return [
        *model._parameters(),
        *model.optimizer_state_.values(),
        np.array(model.loss_curve_),
        outputs,
    ]


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.cpu_only
def test_fits_ignore_the_thread_count(backend, dtype, model):
    X, y = uneven_rows(dtype)
    one, *more = (
        outcome(model, X, y, backend=backend, dtype=dtype, n_threads=n) for n in (1, 2, 5)
    )
    for result in more:
        assert_same_bits(result, one)


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.heavy
def test_fits_ignore_where_slices_end(backend, model, monkeypatch):
    X, y = uneven_rows(np.float32)
    whole = outcome(model, X, y, backend=backend)
    assert_same_bits(outcome(model, X, y, backend=backend, callback=lambda _: False), whole)
    monkeypatch.setattr(run_module, "FIRST_SLICE_WORK", 0)
    monkeypatch.setattr(run_module, "SLICE_SECONDS", 0)
    assert_same_bits(outcome(model, X, y, backend=backend), whole)


@pytest.mark.parametrize(
    "model", [RBM(15), AutoEncoder(7, noise="masking"), DeepClassifier((16, 3))], ids=str
)
@pytest.mark.native_only
def test_narrow_fits_ignore_the_thread_count(backend, dtype, model):
    X, y = uneven_rows(dtype)
    one, more = (
        outcome(model, X[:, :11], y, backend=backend, dtype=dtype, n_threads=n) for n in (1, 5)
    )
    assert_same_bits(more, one)


@pytest.mark.parametrize("density", [0.1, 0.6])
def test_moving_shares_change_no_bit_not_even_of_a_zero(density):
    """More threads than cores run at uneven speeds, for long enough that the cuts move."""
    rng = np.random.default_rng(0)
    X = rng.random((1280, 300)) * (rng.random((1280, 300)) < density)
    is_dead = rng.random(300) < 0.4
    X[:, is_dead] = 0
    W, b_hidden, b_visible = tied_layer(rng, 256, 300, np.float32)
    W[:, is_dead], b_visible[is_dead] = -0.0, -100

    def trained(n_threads):
        layer = [array.copy() for array in (W, b_hidden, b_visible)]
        settings = {"learning_rate": 0.01, "batch_size": 128, "seed": 0, "epochs": 3}
        kernels.cd_k(X, *layer, **settings, backend="native", n_threads=n_threads)
        return [array.tobytes() for array in layer]

    assert trained(3) == trained(7) == trained(1)


@pytest.mark.cpu_only
def test_stand_alone_kernels_ignore_the_thread_count(backend, dtype):
    rng = np.random.default_rng(0)
    X, neighbors = rng.normal(size=(203, 12)).astype(dtype), rng.integers(203, size=(203, 5))

    def results(**options):
        return [
            kernels.sparse_code(X, X[:40], 0.5, **options),
            np.array(kernels.renyi_entropy(X, 1.0, **options)),
            kernels.renyi_entropy_matrix(X, neighbors, 0.2, **options),
            kernels.min_max_combine(X, [2, 2, 2], **options),
        ]

    for n_threads in 2, 5:
        assert_same_bits(
            results(backend=backend, n_threads=n_threads), results(backend=backend, n_threads=1)
        )


def test_many_jobs_in_one_call_equal_each_alone(backend):
    engine, (X, _) = make_engine(backend, np.float32), uneven_rows(np.float32)

    def train(together):
        layers, jobs = [], []
        for member in range(7):  # each with its own size, rows and seed
            layers.append(tied_layer(np.random.default_rng(member), 3 + member, X.shape[1]))
            feed = Feed.of(X, np.arange(member, len(X), 2))
            batches = feed.batches(32, member, shuffle=True)
            rule = TiedBackprop(*layers[-1], "cross_entropy", "masking", 0.5, (0, 1))
            machine = engine.backend.assemble(
                engine.record(feed, rule, batches.largest, Descent(0))
            )
            jobs.append(Job(machine, batches, 0, np.full(12, 0.1), np.zeros(12)))
        for group in [jobs] if together else [[job] for job in jobs]:
            engine.backend.run(group, 3)
        for job in jobs:
            job.machine.store()
            assert job.losses[-1] < job.losses[0]
        return [array for layer in layers for array in layer]

    assert_same_bits(train(together=True), train(together=False))
