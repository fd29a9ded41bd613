"""Other libraries' arrays in host memory, read and written where they lie."""

import array as stdlib_array
import ctypes
import tracemalloc
from importlib.util import find_spec

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from fastnn import kernels
from fastnn.kernels._arguments import Placement

from ..support import assert_same_bits, needs_numpy_2_2_5, run_python, tied_layer
from .calls import NAMES, call

SETTINGS = {"learning_rate": 0.1, "batch_size": 8, "seed": 0}


class OnlyDLPack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class OldDLPack(OnlyDLPack):
    """From before version 1.0, with no way to say whether it may be written."""

    def __dlpack__(self, stream=None):
        return self._array.__dlpack__()


class CopyingDLPack(OnlyDLPack):
    def __dlpack__(self, copy=None, **options):
        if copy is False:
            raise BufferError("it would take a copy")
        return self._array.copy().__dlpack__(**options)


def in_ctypes(array):
    return np.ctypeslib.as_ctypes(array)


def backward_view(array):
    """The same values, with strides that are negative and skip."""
    every = (slice(None, None, -2),) * array.ndim
    view = np.zeros([2 * length for length in array.shape], array.dtype)[every]
    view[...] = array
    return view


WRITTEN_BY_DLPACK = pytest.param(OnlyDLPack, marks=needs_numpy_2_2_5)
HOLDERS = [WRITTEN_BY_DLPACK, memoryview, in_ctypes]


@pytest.fixture
def rbm():
    rng = np.random.default_rng(0)
    return (rng.integers(0, 9, (16, 6)) / 8).astype(np.float32), *tied_layer(rng, 4, 6)


@pytest.mark.parametrize("hold", HOLDERS)
@pytest.mark.parametrize("name", NAMES)
def test_every_kernel_reads_and_writes_them(name, hold):
    assert_same_bits(call(name, hold_read=hold, hold_written=hold), call(name))


@pytest.mark.parametrize("hold", [WRITTEN_BY_DLPACK, memoryview])
@pytest.mark.parametrize("arrange", [np.asfortranarray, backward_view])
def test_any_strides(rbm, hold, arrange):
    views = [arrange(array.copy()) for array in rbm]
    losses = kernels.cd_k(*map(hold, views), **SETTINGS)
    assert_same_bits([losses, *views], [kernels.cd_k(*rbm, **SETTINGS), *rbm])


@pytest.mark.parametrize("hold", [*HOLDERS, OldDLPack])
@pytest.mark.parametrize("kind", [np.float32, np.float64, np.uint8, bool])
def test_rows_are_read_where_they_lie(hold, kind):
    X = (np.random.default_rng(0).random((20_000, 100)) < 0.1).astype(kind)
    layer = tied_layer(np.random.default_rng(0), 4, 100)
    assert Placement("auto", 1).table(hold(X)).ctypes.data == X.ctypes.data
    tracemalloc.start()
    try:
        kernels.cd_k(hold(X), *layer, **SETTINGS | {"batch_size": 100}, n_threads=1)
        assert tracemalloc.get_traced_memory()[1] < X.nbytes / 4
    finally:
        tracemalloc.stop()


@needs_numpy_2_2_5
def test_a_trainer_keeps_the_memory_alive_and_sees_changes_to_it(rbm):
    X, W, b_hidden, b_visible = rbm
    hidden = stdlib_array.array("f", b_hidden)
    trainer = kernels.prepare_cd_k(OnlyDLPack(W.copy()), hidden, b_visible, batch_size=16, seed=0)
    hidden[0] = b_hidden[0] = 3
    trainer.reload()
    kernels.cd_k(
        X, W, b_hidden, b_visible.copy(), **SETTINGS | {"batch_size": 16, "shuffle": False}
    )
    with trainer:
        trainer.step(X, 0.1)
    assert_same_bits([np.array(hidden)], [b_hidden])
    hidden.append(0)
    for call_again in trainer.sync, trainer.reload:
        with pytest.raises(ValueError, match=r"b_hidden must have shape \(4,\)"):
            call_again()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@needs_numpy_2_2_5
def test_a_trainer_follows_memory_that_is_replaced(rbm, dtype):
    X, W, *biases = rbm
    tensor, expected = OnlyDLPack(W.copy()), [W / 2, *map(np.copy, biases)]
    kernels.cd_k(X, *expected, **SETTINGS | {"batch_size": 16, "shuffle": False})
    with kernels.prepare_cd_k(tensor, *biases, batch_size=16, seed=0) as trainer:
        tensor._array = W / 2
        trainer.reload()
        trainer.step(X, 0.1)
        tensor._array = np.zeros(W.shape, dtype)
    assert_same_bits([tensor._array], [expected[0].astype(dtype)])


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


@pytest.mark.parametrize(
    ("hold", "message"),
    [
        (lambda W: OnlyDLPack(read_only(W)), "W is read-only"),
        (lambda W: memoryview(W).toreadonly(), "W is read-only"),
        (OldDLPack, "W is written in place, which takes DLPack 1.0"),
        (CopyingDLPack, "W cannot be shared.*would take a copy"),
        (lambda W: OnlyDLPack(W.astype(np.float16)), "W must have dtype .* not float16"),
        (lambda W: OnlyDLPack(as_strided(W, strides=(0, 4))), "its elements share memory"),
        (lambda W: memoryview(as_strided(W, strides=(8, 4))), "its elements share memory"),
    ],
)
@needs_numpy_2_2_5
def test_weights_that_cannot_be_written_are_refused_but_can_be_read(rbm, hold, message):
    X, W, *biases = rbm
    before = [array.copy() for array in rbm]
    with pytest.raises(ValueError, match=message):
        kernels.cd_k(X, hold(W), *biases, **SETTINGS)
    assert np.isfinite(kernels.cd_k_gradients(X, hold(W), *biases, seed=0)[0])
    assert_same_bits(rbm, before)


@needs_numpy_2_2_5
def test_shared_memory_is_seen_through_any_holder(rbm):
    X, W, _, b_visible = rbm
    with pytest.raises(ValueError, match="W and b_hidden share memory"):
        kernels.cd_k(X, OnlyDLPack(W), memoryview(W[0, :4]), b_visible, **SETTINGS)
    with pytest.raises(ValueError, match="out is read-only"):
        kernels.cd_k(*rbm, **SETTINGS, out=memoryview(bytes(8)).cast("d"))
    assert kernels.cd_k(*rbm, **SETTINGS, out=(ctypes.c_double * 1)())[0] > 0


def test_pytorch(rbm):
    torch = pytest.importorskip("torch")
    for name in NAMES:
        held = call(name, hold_read=torch.from_numpy, hold_written=torch.from_numpy)
        assert_same_bits(held, call(name))

    X, W, *biases = map(torch.tensor, rbm)
    X, W = X.repeat_interleave(2, 1)[:, ::2], torch.nn.Parameter(W.T.contiguous())
    assert Placement("auto", 1).table(X).ctypes.data == X.data_ptr()
    kernels.cd_k(X.half(), W.detach().T, *biases, **SETTINGS)
    kernels.cd_k(*rbm, **SETTINGS)
    assert_same_bits([W.detach().numpy().T], [rbm[1]])

    plain, negated = W.detach().T, torch.complex(X, -X).conj().imag
    assert_same_bits([kernels.free_energy(negated, W.T, *biases)], [kernels.free_energy(*rbm)])
    for rows, weights, message in [
        (X, W.T, r"W requires grad.*tensor\.detach"),
        (X.bfloat16(), plain, r"X, of dtype torch\.bfloat16, cannot"),
        (X.to_sparse(), plain, "X.* layout"),
        (X, torch.complex(plain, plain).conj().imag, "W is a lazily negated view"),
        (X, plain[0].expand(4, 6), "its elements share memory"),
    ]:
        with pytest.raises(ValueError, match=message):
            kernels.cd_k(rows, weights, *biases, **SETTINGS)


@pytest.mark.parametrize("move", ["double", "share_memory"])
def test_a_trainer_follows_a_pytorch_module(move):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    X, layer = rng.random((8, 600)), tied_layer(rng, 500, 600)  # freed, so much is unmapped
    module = torch.nn.ParameterList(map(torch.tensor, layer)).requires_grad_(False)
    with kernels.prepare_cd_k(*module, batch_size=8, seed=0) as trainer:
        module[0].data = module[0].data * 0.5
        trainer.reload()
        trainer.step(X, 0.1)
        getattr(module, move)()
    layer[0] *= 0.5
    kernels.cd_k(X, *layer, **SETTINGS, shuffle=False)
    assert_same_bits([tensor.float().numpy() for tensor in module], layer)


def test_jax():
    """In a process of its own, because JAX's threads would make later forks unsafe."""
    if find_spec("jax") is None:
        pytest.skip("needs jax")
    code = """
        import jax, jax.numpy as jnp, numpy as np
        from fastnn import kernels
        from fastnn.kernels._arguments import Placement

        def refusal(*arrays, **options):
            try:
                kernels.cd_k(*arrays, learning_rate=0.1, batch_size=8, seed=0, **options)
            except ValueError as error:
                print(error)

        rng = np.random.default_rng(0)
        arrays = [rng.random(shape, np.float32) for shape in [(16, 6), (4, 6), 4, 6]]
        X, W, *biases = held = [jnp.array(array) for array in arrays]
        assert Placement("auto", 1).table(X).ctypes.data == X.unsafe_buffer_pointer()
        ours, theirs = (kernels.cd_k_gradients(*each, seed=0)[1] for each in (arrays, held))
        assert all(map(np.array_equal, ours, theirs))
        refusal(X, W, *arrays[2:])
        refusal(*arrays, chains=X)
        refusal(X.astype(jnp.bfloat16), *arrays[1:])
        assert all(map(np.array_equal, arrays, held))
        try:
            jax.jit(lambda W: kernels.cd_k_gradients(X, W, *biases))(W)
        except TypeError as error:
            print(error)
    """
    printed = run_python(code, JAX_PLATFORMS="cpu")
    assert "W is read-only" in printed
    assert "W is being traced by JAX" in printed
    assert "chains is read-only" in printed
    assert "X, of dtype bfloat16, cannot" in printed
