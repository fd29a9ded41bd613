"""Other libraries' arrays on the card. The libraries themselves need a real one."""

import copy
from pickle import dumps, loads
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from cuda.bindings import driver
from cuda.core.utils import StridedMemoryView

from fastnn import DeepRegressor, DivergenceError, kernels
from fastnn._kernels import get_backend
from fastnn._kernels.cuda import arrays
from fastnn._kernels.cuda.device import Device
from fastnn.kernels import DeviceArray
from fastnn.modular._workers import EngineSpec

from ..kernels.test_training import RULES
from ..support import assert_close, assert_same_bits


class Interface:
    """An array of a library that has a stream of its own, and leaves its writes queued there."""

    def __init__(self, values):
        self._device = get_backend("cuda").device
        self._stream = self._device._call(driver.cuStreamCreate, 1)
        self._array = arrays.empty(self._device, values.shape, values.dtype)
        self[...] = values

    def __setitem__(self, _, values):
        self._source = np.ascontiguousarray(values, self._array.dtype)
        copy = self._array.address, self._source.ctypes.data, self._source.nbytes
        self._device._call(driver.cuMemcpyHtoDAsync, *copy, self._stream)

    def get(self):
        result = np.empty(self._array.shape, self._array.dtype)
        copy = result.ctypes.data, self._array.address, result.nbytes
        self._device._call(driver.cuMemcpyDtoHAsync, *copy, self._stream)
        return result

    @property
    def __cuda_array_interface__(self):
        return self._array.__cuda_array_interface__ | {"stream": int(self._stream)}


class OnTheDefaultStream(Interface):
    """As Numba exports its arrays."""

    def __init__(self, values):
        self._device, self._stream = get_backend("cuda").device, 0
        self._array = arrays.empty(self._device, values.shape, values.dtype)
        self[...] = values

    @property
    def __cuda_array_interface__(self):
        return self._array.__cuda_array_interface__


class Capsule(Interface):
    """The same, with DLPack alone."""

    @property
    def __cuda_array_interface__(self):
        raise AttributeError

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream, **options):
        described = SimpleNamespace(__cuda_array_interface__=super().__cuda_array_interface__)
        return StridedMemoryView.from_cuda_array_interface(described, stream).__dlpack__(**options)


@pytest.fixture(params=["interface", "dlpack", "cupy", "torch", "numba"])
def library(request, cuda, emulated_card):
    """How to put an array on the card, get it back, and take one of ours without a copy."""
    name = request.param
    if name in ("interface", "dlpack"):
        kind = Interface if name == "interface" else Capsule
        return SimpleNamespace(put=kind, get=kind.get, take=lambda ours: kind(np.asarray(ours)))
    if emulated_card:
        pytest.skip("needs a real card")
    module = pytest.importorskip("numba.cuda" if name == "numba" else name)
    ways = {
        "cupy": lambda: (module.asarray, module.asnumpy, module.asarray),
        "torch": lambda: (
            lambda values: module.tensor(values, device="cuda"),
            lambda tensor: tensor.cpu().numpy(),
            module.from_dlpack,
        ),
        "numba": lambda: (module.to_device, lambda a: a.copy_to_host(), module.as_cuda_array),
    }
    return SimpleNamespace(**dict(zip(("put", "get", "take"), ways[name](), strict=True)))


@pytest.fixture
def put(cuda):
    return lambda values: arrays.to_device(get_backend(cuda).device, np.asarray(values))


@pytest.fixture
def transfers(monkeypatch):
    """The size of every copy to or from the host."""
    sizes, upload, download = [], Device.upload, Device.download
    monkeypatch.setattr(Device, "upload", lambda *a: sizes.append(a[1].nbytes) or upload(*a))
    monkeypatch.setattr(Device, "download", lambda *a: sizes.append(a[2].nbytes) or download(*a))
    return sizes


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_training_in_all_three_forms(library, rule):
    expected, weights = rule.arrays(), [*map(library.put, rule.arrays())]
    X, out = library.put(rule.X.astype(np.float32)), library.put(np.zeros(1))
    assert rule.train(X, weights, out=out, backend="cuda") is out
    losses = rule.train(rule.X, expected, backend="cuda")
    assert_same_bits(map(library.get, [out, *weights]), [losses, *expected])

    _, gradients = rule.gradients(X, weights, backend="cuda")
    assert all(isinstance(gradient, DeviceArray) for gradient in gradients)
    taken = [library.get(library.take(gradient)) for gradient in gradients]
    assert_same_bits(taken, rule.gradients(rule.X, expected, backend="cuda")[1])

    for held, place in (weights, library.put), (expected, np.asarray):
        with rule.prepare(held, backend="cuda") as trainer:
            trainer.step(place(rule.X[:7]), 0.1)
    assert_same_bits(map(library.get, weights), expected)


def test_dropping_a_result_does_not_spoil_another_library_s_recording(put):
    result = put(np.ones(3))
    call = result.device._call
    stream = call(driver.cuStreamCreate, 1)
    strictest = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
    call(driver.cuStreamBeginCapture, stream, strictest)
    del result
    assert int(call(driver.cuStreamEndCapture, stream))


def test_a_lazily_negated_tensor_is_read_with_its_sign(cuda):
    X = Capsule(np.full((2, 1), -0.25))
    X.is_neg, X.resolve_neg = lambda: True, lambda: Capsule(np.full((2, 1), 0.25))
    scores = kernels.min_max_combine(X, [1, 1], backend=cuda)
    assert np.asarray(scores).tolist() == [[0.25, 0.75]] * 2


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda a: loads(dumps(a))])
def test_a_copy_has_memory_of_its_own(put, duplicate):
    original = put(np.arange(6.0).reshape(2, 3)).T
    twin = duplicate(original)
    original[...] = 0
    assert isinstance(twin, DeviceArray)
    assert np.asarray(twin).tolist() == [[0, 3], [1, 4], [2, 5]]


def test_a_dropped_result_waits_for_whoever_was_reading_it(put):
    result, reader = put(np.ones(3)), Interface(np.zeros(3))
    address, _ = result.__cuda_array_interface__["data"]
    reader._device._call(
        driver.cuMemcpyDtoDAsync, reader._array.address, address, 24, reader._stream
    )
    del result
    put(np.zeros(3))
    assert reader.get().tolist() == [1, 1, 1]


def test_a_call_runs_on_the_card_of_its_first_array(card):
    first, second = (get_backend("cuda", card=number).device for number in (0, 1))
    X, D = arrays.to_device(second, np.eye(2)), arrays.to_device(first, np.eye(2))
    bare = SimpleNamespace(__cuda_array_interface__=X.__cuda_array_interface__)
    for rows in X, bare:
        assert kernels.sparse_code(rows, np.eye(2), 0.5, backend="cuda").device is second
    with pytest.raises(ValueError, match="dictionary is on GPU 0, but the call runs on GPU 1"):
        kernels.sparse_code(X, D, 0.5, backend="cuda")


def test_workers_use_the_card_that_their_owner_chose(card):
    second = get_backend("cuda", card=1).device
    with second.current():
        spec = EngineSpec.of(DeepRegressor(backend="cuda")._engine())
    assert loads(dumps(spec)).engine(1).backend.device is second


@pytest.mark.parametrize("kind", [Interface, OnTheDefaultStream, Capsule])
def test_a_trainer_waits_for_the_owner_s_stream(cuda, kind):
    rule = RULES["cd"]
    weights, doubled = [*map(kind, rule.arrays())], [2 * array for array in rule.arrays()]
    with rule.prepare(weights, backend=cuda) as trainer:
        for array, values in zip(weights, doubled, strict=True):
            array[...] = values
        trainer.reload()
        weights[0][...] = rule.arrays()[0]  # queued before the weights are written back
    assert_same_bits([array.get() for array in weights], doubled)


def stand_alone(X, neighbors, **options):
    return [
        kernels.sparse_code(X, np.eye(3, 11, dtype=np.float32), 0.5, **options),
        kernels.renyi_entropy_matrix(X, neighbors, 9, cross_only=True, **options),
        kernels.min_max_combine(X, [1, 2, 3], **options),
    ]


def test_results_stay_on_the_card_and_nothing_large_crosses(library, transfers):
    rng = np.random.default_rng(0)
    X, neighbors = (
        rng.random((2000, 11), np.float32),
        rng.integers(2000, size=(2000, 3), dtype="i4"),
    )
    results = stand_alone(library.put(X), library.put(neighbors), backend="cuda")
    assert max(transfers) < neighbors.nbytes / 2
    assert all(isinstance(result, DeviceArray) for result in results)
    taken = [library.get(library.take(result)) for result in results]
    assert_close(taken, stand_alone(X, neighbors), np.float32)
    entropy = kernels.renyi_entropy(library.put(X[:99]), 1, backend="cuda")
    assert entropy == pytest.approx(kernels.renyi_entropy(X[:99], 1), rel=1e-6)


def test_data_is_read_in_place(card, put):
    X, rule = put(np.ones((4000, 21), np.float32)), RULES["cd"]
    card.peak = before = card.allocated
    rule.train(X, [*map(put, rule.arrays())], batch_size=20, backend="cuda")
    assert card.peak - before < 4 * X.size / 2


@pytest.mark.parametrize("dtype", [name for name in arrays.READABLE if name != "bfloat16"] + ["?"])
def test_any_dtype_and_strides(cuda, put, dtype):
    rng = np.random.default_rng(0)
    values, neighbors = rng.integers(-9, 9, (11, 10)).astype(dtype), rng.integers(5, size=(3, 5))
    values = values if dtype[0] != "u" else values % 9
    neighbors = neighbors.astype(dtype if "int" in dtype else int)

    def foreign(array):
        return SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__, kept=array)

    X, indices = foreign(put(values)[::-1, ::2].T), foreign(put(neighbors).T)
    ours = stand_alone(X, indices, backend=cuda)
    expected = stand_alone(values[::-1, ::2].T, neighbors.T, backend=cuda)
    assert_same_bits(map(np.asarray, ours), expected)


def test_bfloat16_counts_as_float32(cuda, put):
    values = np.random.default_rng(0).normal(size=(3, 2)).astype(ml_dtypes.bfloat16)
    scores = kernels.min_max_combine(put(values), [1, 2], backend=cuda)
    assert_same_bits([np.asarray(scores)], [kernels.min_max_combine(values.astype("f4"), [1, 2])])


def test_arrays_on_the_host_and_on_the_card_mix(cuda, put):
    rule, out = RULES["cd"], np.zeros((2, 3))
    expected, (W, *biases) = rule.arrays(), rule.arrays()
    W, chains = put(W.T).T, np.zeros((4, 21), np.float32)
    on_card = put(chains)
    rule.train(rule.X, [W, *biases], chains=on_card, backend=cuda)
    rule.train(rule.X, expected, chains=chains, backend=cuda)
    assert_same_bits([np.asarray(W), *biases, np.asarray(on_card)], [*expected, chains])
    assert kernels.min_max_combine(put(np.eye(3)[:2]), put([1, 1, 1]), out=out, backend=cuda) is out
    assert out.tolist() == [[0, 0, 1], [0, 0, 0]]


def test_estimators_bring_arrays_to_the_host(cuda, put):
    arguments = np.eye(4), np.arange(4.0), np.ones(4)
    model = DeepRegressor((2,), max_iter=2, random_state=0, backend=cuda)
    assert_same_bits(model.fit(*map(put, arguments)).coefs_, model.fit(*arguments).coefs_)


def test_bad_arrays_are_named_and_left_alone(cuda, put):
    rule = RULES["tied"]
    W, *biases = weights = [*map(put, rule.arrays())]
    spoiled = rule.X.copy()
    spoiled[3, 2] = np.nan
    described = W.__cuda_array_interface__
    frozen = SimpleNamespace(__cuda_array_interface__=described | {"data": (W.address, True)})
    repeating = SimpleNamespace(__cuda_array_interface__=described | {"strides": (0, 4)})
    for match, X, given in [
        ("NaN.*column 2", put(spoiled), weights),
        ("ranges from 0 to 2", put(2 * rule.X), weights),
        ("X has dtype complex", Interface(1j * rule.X), weights),
        ("X is empty", put(rule.X)[:0], weights),
        ("2-D", put(rule.X[0]), weights),
        ("2-D", put(rule.X[None].astype(int)), weights),
        ("W is read-only", rule.X, [frozen, *biases]),
        ("W is read-only", rule.X, [repeating, *biases]),
        ("share memory", rule.X, [W, biases[0], W[0]]),
        ("W contains NaN", rule.X, [put(np.nan * rule.arrays()[0]), *biases]),
    ]:
        with pytest.raises(ValueError, match=match):
            rule.train(X, given, backend=cuda)
    with pytest.raises(DivergenceError):
        rule.train(rule.X, weights, loss="squared_error", learning_rate=1e3, epochs=9, backend=cuda)
    with pytest.raises(ValueError, match="index 30 is out of range"):
        kernels.renyi_entropy_matrix(rule.X, put(np.full((30, 2), 30)), 1, backend=cuda)
    assert_same_bits(map(np.asarray, weights), rule.arrays())
