"""Steps that the host does not wait for, and gradients from a step that is kept."""

import numpy as np
import pytest
from cuda.bindings import driver

from fastnn import DivergenceError
from fastnn._kernels import get_backend
from fastnn._kernels.cuda import arrays

from ..kernels.test_training import RULES
from ..support import assert_same_bits


@pytest.fixture
def device(cuda):
    return get_backend(cuda).device


def stepped(rule, batches):
    weights = rule.arrays()
    with rule.prepare(weights, backend="cuda") as trainer:
        return weights, [trainer.step(batch, 0.1) for batch in batches]


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_queued_steps_are_the_same_steps(backend, device, rule):
    batches = [rule.X[:16], rule.X[16:23], rule.X[23:], rule.X[:3]]
    (expected, losses), weights = stepped(rule, batches), rule.arrays()
    held, stream = (
        [arrays.to_device(device, b) for b in batches],
        device._call(driver.cuStreamCreate, 1),
    )
    with rule.prepare(weights, backend=backend) as trainer:
        for batch in held[:2]:
            trainer.enqueue(batch, 0.1, stream=int(stream))
        assert trainer.step(batches[2], 0.1) == losses[2]
        loss = trainer.enqueue(held[3], 0.1)
    assert_same_bits(weights, expected)
    assert (np.asarray(loss)[0], trainer.next_step) == (pytest.approx(losses[3]), 4)


def test_each_replay_of_a_captured_step_is_a_new_one(backend, device):
    rule, call = RULES["cd"], device._call
    (expected, _), weights = stepped(rule, np.split(rule.X, 3)), rule.arrays()
    X, stream = arrays.to_device(device, rule.X[:10]), call(driver.cuStreamCreate, 1)
    with rule.prepare(weights, backend=backend) as trainer:
        trainer.enqueue(X, 0.1, stream=int(stream))
        call(driver.cuStreamBeginCapture, stream, driver.CUstreamCaptureMode(0))
        trainer.enqueue(X, 0.1, stream=int(stream))
        graph = call(driver.cuGraphInstantiate, call(driver.cuStreamEndCapture, stream), 0)
        for batch in np.split(rule.X, 3)[1:]:
            device.wait_for_all()
            X[...] = batch
            call(driver.cuGraphLaunch, graph, stream)
    assert_same_bits(weights, expected)
    assert trainer.next_step == 3


def test_a_queued_step_neither_waits_nor_allocates(card, device):
    rule = RULES["cd"]
    X, trainer = arrays.to_device(device, rule.X[:9]), rule.prepare(rule.arrays(), backend="cuda")
    trainer.enqueue(X, 0.1)
    card.calls.clear()
    trainer.enqueue(X, 0.1)
    made = {name: count for name, count in card.calls.items() if not name.startswith("cuCtxP")}
    assert made == {"cuLaunchKernel": 1, "cuStreamIsCapturing": 1, "cuGraphLaunch": 1}


def test_bad_rows_are_refused_or_found_at_sync(device):
    rule = RULES["cd"]
    weights, trainer = (own := rule.arrays()), rule.prepare(own, backend="cuda")
    for match, X in [
        ("on the GPU", rule.X),
        ("21 features", rule.X[:9, 1:]),
        ("more than", rule.X),
    ]:
        with pytest.raises(ValueError, match=match):
            trainer.enqueue(X if "GPU" in match else arrays.to_device(device, X), 0.1)
    spoiled = arrays.to_device(device, np.nan * rule.X[:9])
    trainer.enqueue(spoiled, 0.1)
    with pytest.raises(DivergenceError):
        trainer.sync()
    assert_same_bits(weights, rule.arrays())


def test_a_second_gradient_builds_and_frees_nothing_outside_the_pool(card, device):
    rule = RULES["cd"]
    weights = [arrays.to_device(device, own) for own in rule.arrays()]
    rule.gradients(rule.X, weights, backend="cuda")
    card.calls.clear()
    rule.gradients(rule.X, weights, backend="cuda")
    assert card.calls["cuGraphLaunch"] == 1
    assert not card.calls.keys() & {"cuMemAlloc", "cuMemFree", "cuStreamBeginCapture"}


def test_rows_may_be_dropped_and_weights_reloaded_between_queued_steps(device):
    rule, stream = RULES["cd"], int(device._call(driver.cuStreamCreate, 1))
    (expected, _), weights = stepped(rule, [rule.X[:9]]), rule.arrays()
    with rule.prepare(weights, backend="cuda") as trainer:
        trainer.enqueue(arrays.to_device(device, rule.X[:9]), 0.1, stream=stream)
        arrays.to_device(device, rule.X[9:])
    assert_same_bits(weights, expected)
    X = arrays.to_device(device, rule.X[:9])
    weights[0][...] = 0
    trainer.reload()
    trainer.enqueue(X, 0, stream=stream)
    device._call(driver.cuStreamSynchronize, stream)
    fresh = rule.gradients(rule.X[:9], weights, step=1)[0]
    assert np.asarray(trainer._queue.loss)[0] == pytest.approx(fresh)


def test_a_blow_up_that_stays_finite_is_found_at_sync(device):
    rule = RULES["tied"]
    trainer = rule.prepare(rule.arrays(np.float64), loss="squared_error", backend="cuda")
    for _ in range(9):
        trainer.enqueue(arrays.to_device(device, rule.X[:10]), 10)
    with pytest.raises(DivergenceError):
        trainer.sync()
