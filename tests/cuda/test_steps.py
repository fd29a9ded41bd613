"""How steps reach the card, and that they are the CPU's steps."""

import numpy as np
import pytest
from sklearn.base import clone

from fastnn import (
    PSD,
    RBM,
    AutoEncoder,
    ClusteredModularClassifier,
    DeepClassifier,
    DeepRegressor,
    StackedEncoder,
    kernels,
)
from fastnn._engine import run as run_module
from fastnn._engine.feed import Feed
from fastnn._engine.optimizers import Descent
from fastnn._kernels.contract import Job
from fastnn._kernels.cuda import machine, schedule
from fastnn._kernels.cuda.device import Device
from fastnn._rules.boltzmann.divergence import ContrastiveDivergence
from fastnn._rules.boltzmann.machine import Model
from fastnn._rules.tied import TiedBackprop

from ..engine.test_rules import supervised_problem, supervised_rule
from ..estimators.models import outputs
from ..support import assert_close, assert_same_bits, make_engine, tied_layer, unit_rows

SGD = {"learning_rate": 0.05, "seed": 0}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    "model",
    [
        RBM(10, sparsity_target=0.2, input_range="scale"),
        AutoEncoder(10, loss="squared_error", noise="gaussian"),
        PSD(10),
        DeepClassifier((10,), dropout=0.2, early_stopping=True),
        DeepRegressor((10, 5), pretrain=RBM(max_iter=1), solver="sgd"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_estimators_agree_with_the_cpu_and_hold_numpy_arrays(backend, model, rng):
    X, y = 1e8 + rng.normal(size=(50, 9)), rng.integers(3, size=50)
    model = clone(model).set_params(max_iter=2, random_state=0, dtype="float64")
    ours, on_cpu = (clone(model).set_params(backend=b).fit(X, y) for b in (backend, "native"))
    assert all(type(array) is np.ndarray for array in ours._parameters())
    results = [[*m._parameters(), np.array(m.loss_curve_), outputs(m, X)] for m in (ours, on_cpu)]
    assert_close(*results, np.float32)


def test_a_step_of_the_headline_size_agrees_with_the_cpu(cuda, rng):
    X, layer = unit_rows(rng, (128, 784), "sparse"), tied_layer(rng, 512, 784)
    options = {"noise": "masking", "noise_level": 0.25, "seed": 0}
    ours, on_cpu = (
        kernels.tied_backprop_gradients(X, *layer, backend=b, **options) for b in (cuda, "native")
    )
    assert_close([ours[0], *ours[1]], [on_cpu[0], *on_cpu[1]], np.float32)


def test_the_block_rules_take_five_launches_a_step(rng):
    layer, engine = tied_layer(rng, 8, 9), make_engine("native", np.float32)
    denoising = TiedBackprop(*layer, "cross_entropy", "masking", 0.5, (0, 1))
    for rule in ContrastiveDivergence(Model(*layer)), denoising:
        program = engine.record(Feed.of(np.ones((4, 9))), rule, 4, Descent(0.1))
        assert len(schedule.schedule(program)) == 5


def test_python_neither_launches_nor_copies_per_batch(card, rng, monkeypatch):
    monkeypatch.setattr(machine, "RESIDENT_WORK", 0)
    monkeypatch.setattr(run_module, "FIRST_SLICE_WORK", 10**15)

    def calls(epochs):
        card.calls.clear()
        X, layer = unit_rows(rng, (32, 5), "binary"), tied_layer(rng, 3, 5)
        kernels.cd_k(X, *layer, batch_size=2, epochs=epochs, backend="cuda", **SGD)
        return card.calls.copy()

    calls(1)  # loads the kernels
    extra = calls(5) - calls(1)
    assert extra["cuGraphLaunch"] == 4
    assert all(name.startswith(("cuGraphLaunch", "cuCtx")) for name in extra)


def test_many_networks_take_one_launch_and_one_copy_of_the_data(cuda, rng, monkeypatch):
    X, launch, launched = rng.normal(size=(90, 16)), Device.launch, []
    monkeypatch.setattr(Device, "launch", lambda *a: launched.append(a[1]) or launch(*a))

    def train(name):
        engine, members, jobs = make_engine(name, np.float32), [], []
        for member in range(12):
            own = np.random.default_rng(member)
            arrays, y, weights = supervised_problem(own, 90, [16, 16, 1], "cross_entropy", "f4")
            rule = supervised_rule(arrays, y, weights, "tanh", "cross_entropy", 0)
            feed, descent = Feed.of(X, np.arange(member, 90)), Descent(0.01, "adam", 0.9)
            batches, steps = feed.batches(32, member, shuffle=True), range(3 + member % 4)
            machine = engine.backend.assemble(engine.record(feed, rule, batches.largest, descent))
            rates = descent.rates(np.array(steps), steps)
            jobs.append(Job(machine, batches, 0, rates, np.zeros(len(steps))))
            members += [*arrays, jobs[-1].losses]
        engine.backend.run(jobs, 1)
        for job in jobs:
            job.machine.store()
        return members, jobs

    ours, jobs = train(cuda)
    assert_close(ours, train("native")[0], np.float32, slack=5)
    assert [item.blocks for item in launched if item.kernel.name.startswith("run_")] == [12]
    assert (
        len({table for job in jobs for s, table in job.machine._tables.items() if s.table is X})
        == 1
    )


def test_tensor_cores_round_only_when_asked(cuda, rng):
    X, layer = rng.random((256, 256)), tied_layer(rng, 256, 256)

    def gradient(dtype=np.float32, **options):
        arrays = [array.astype(dtype) for array in layer]
        return kernels.tied_backprop_gradients(X, *arrays, seed=0, **options)[1][0]

    exact = gradient(np.float64)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(schedule, "LIBRARY_DEPTH", 0)
        assert_close([gradient(backend=cuda)], [exact], np.float32, slack=0.1)
    error = np.abs(gradient(backend=cuda, precision="tf32") - exact).max() / np.abs(exact).max()
    assert 1e-5 < error < 5e-3
    assert_close([gradient(np.float64, backend=cuda, precision="tf32")], [exact], np.float64)
    assert_same_bits([gradient(precision="tf32")], [gradient()])


def test_a_modular_network_agrees_with_the_cpu_and_moves_there(cuda, rng, monkeypatch):
    X, y = rng.normal(size=(40, 3)), rng.integers(3, size=40)
    model = ClusteredModularClassifier(hidden_layer_sizes=4, max_iter=3, random_state=0)
    expected = model.fit(X, y).predict_proba(X)
    model.set_params(backend=cuda).fit(X, y).set_params(backend="auto")
    monkeypatch.delattr(Device, "allocate")
    assert_close([model.predict_proba(X)], [expected], np.float32)


def test_blocks_inherit_the_precision(cuda, rng):
    stack = StackedEncoder((3, 2), pretrain=[RBM(max_iter=1), PSD(max_iter=1)], backend=cuda)
    stack.set_params(precision="tf32", random_state=0).fit(rng.random((8, 4)))
    assert [block.precision for block in stack.blocks_] == ["tf32", "full"]


def test_ctrl_c_between_graphs_counts_the_steps_that_were_queued(cuda, rng, monkeypatch):
    X = unit_rows(rng, (4, 5), "binary")
    model = RBM(3, batch_size=4, schedule="constant", random_state=0, backend=cuda)
    monkeypatch.setattr(machine, "RESIDENT_WORK", 0)
    with monkeypatch.context() as patch:
        replay = machine.CudaMachine.replay

        def interrupted(self, n_steps):
            replay(self, min(n_steps, 19))
            if n_steps > 19:  # the training, and not the look at the rows before it
                raise KeyboardInterrupt

        patch.setattr(machine.CudaMachine, "replay", interrupted)
        with pytest.raises(KeyboardInterrupt):
            model.set_params(max_iter=100).fit(X)
    whole = clone(model).set_params(max_iter=19).fit(X)
    assert model.loss_curve_ == whole.loss_curve_
    assert_same_bits(model._parameters(), whole._parameters())
