"""Data larger than the card, and running out of its memory."""

import gc

import numpy as np
import pytest
from scipy import sparse

from fastnn import DeepClassifier, kernels
from fastnn._kernels.cuda.device import Device

from ..support import assert_close, assert_same_bits, tied_layer

ROOM = 2**19


def trained(X):
    layer = tied_layer(np.random.default_rng(0), 2, X.shape[1])
    plan = {"learning_rate": 0.001, "batch_size": 7, "seed": 0}
    return [kernels.tied_backprop(X, *layer, backend="cuda", **plan), *layer]


def predicted(X):
    model = DeepClassifier((2,), max_iter=1, batch_size=7, random_state=0, backend="cuda")
    return [model.fit(X - 0.5, np.arange(len(X)) % 2).predict_proba(X - 0.5)]


def entropies(X):
    neighbors = np.random.default_rng(0).integers(len(X), size=(len(X), 2))
    return [kernels.renyi_entropy_matrix(X, neighbors, 3, backend="cuda")]


WORK = {
    "training": trained,
    "sparse training": lambda X: trained(sparse.csr_array(X)),
    "estimator": predicted,
    "codes": lambda X: [kernels.sparse_code(X, X[:3], 20, backend="cuda")],
    "entropy matrix": entropies,
    "min-max": lambda X: [kernels.min_max_combine(X, [16, 16], backend="cuda")],
}


@pytest.mark.parametrize("work", WORK)
def test_data_larger_than_the_card_gives_the_same_result(card, work):
    X = np.random.default_rng(0).random((600, 256), np.float32)
    expected = WORK[work](X)
    assert X.nbytes > ROOM
    card.total_memory = card.allocated + ROOM
    assert_close(WORK[work](X), expected, np.float32, slack=0.1)


def test_running_out_is_a_clear_error_that_changes_nothing(cuda):
    layer = tied_layer(np.random.default_rng(0), 2**16, 1)
    before, X = [array.copy() for array in layer], np.broadcast_to(np.uint8(1), (2**24, 1))
    with pytest.raises(MemoryError, match=r"GPU is out of memory: [\d,.]+ MiB more.*smaller batch"):
        kernels.cd_k(X, *layer, learning_rate=0.1, batch_size=len(X), seed=0, backend=cuda)
    assert_same_bits(layer, before)
    assert np.isfinite(trained(np.eye(9))[0]).all()


@pytest.mark.parametrize("work", WORK)
def test_no_allocation_leaks_when_it_fails(card, work, monkeypatch):
    """Not even while a notebook holds the error, or until the garbage collector runs."""
    X, allocate, errors = np.random.default_rng(0).random((9, 256)), Device.allocate, []
    WORK[work](X)  # compiling leaves garbage of its own
    gc.collect()
    card.calls.clear()
    before = card.allocated

    def failing(self, n_bytes):
        countdown.pop() if countdown else allocate(self, 2**50)
        return allocate(self, n_bytes)

    monkeypatch.setattr(Device, "allocate", failing)
    gc.disable()
    try:
        while True:
            countdown = [None] * len(errors)
            try:
                WORK[work](X)
                break
            except MemoryError as error:
                errors.append(error)
            assert card.allocated == before
    finally:
        gc.enable()
    assert len(errors) > 2
    assert card.allocated == before
    assert card.calls["cuGraphInstantiateWithParams"] == card.calls["cuGraphExecDestroy"]
