"""The emulated card computes the right things, and each of its checks can fail."""

import ctypes
import math
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from tests.cuda.emulator import install

cu = pytest.importorskip("cuda.bindings.driver")
pytest.importorskip("numba_cuda")

from numba import cuda, from_dtype, types  # noqa: E402

ALL = 0xFFFFFFFF


def call(name, *arguments):
    error, *results = getattr(cu, name)(*arguments)
    if error:
        raise RuntimeError(error.name)
    return results[0] if results else None


class Bench:
    def __init__(self, card):
        self.card, self.stream, self.arrays = card, call("cuStreamCreate", 1), {}

    def put(self, array):
        address = int(call("cuMemAlloc", array.nbytes))
        call("cuMemcpyHtoDAsync", address, array.ctypes.data, array.nbytes, self.stream)
        self.arrays[address] = array
        return address

    def get(self, address, stream=None):
        out = np.empty_like(self.arrays[address])
        call("cuMemcpyDtoHAsync", out.ctypes.data, address, out.nbytes, stream or self.stream)
        return out

    def launch(self, kernel, *addresses, grid=1, block=32, shared=0):
        if callable(kernel):
            pointers = [types.CPointer(from_dtype(self.arrays[a].dtype)) for a in addresses]
            kernel, _ = cuda.compile_ptx(kernel, types.void(*pointers), cc=(9, 0))
        name = kernel.split(".entry")[1].split("(")[0].strip()
        module = call("cuModuleLoadData", kernel.encode() + b"\0")
        function = call("cuModuleGetFunction", module, name.encode())
        arguments = addresses, (ctypes.c_void_p,) * len(addresses)
        shape = grid, 1, 1, block, 1, 1
        call("cuLaunchKernel", function, *shape, shared, self.stream, arguments, 0)


@pytest.fixture
def gpu():
    card = install()
    call("cuInit", 0)
    call("cuCtxPushCurrent", call("cuDevicePrimaryCtxRetain", 0))
    bench, faults = Bench(card), len(card.faults)
    yield bench
    for address in bench.arrays:
        call("cuMemFree", address)
    call("cuCtxPopCurrent")
    del card.faults[faults:]


def by_hand(body):
    """A kernel with its argument in %a and the thread's index in %t."""
    return f""".visible .entry by_hand(.param .u64 out) {{
        .reg .b64 %a, %d<4>; .reg .b32 %t, %r<4>; .reg .pred %p; .shared .align 4 .b8 s[256];
        ld.param.u64 %a, [out]; mov.u32 %t, %tid.x;
        {body}
        ret; }}"""


def maths(x, y):
    i = cuda.grid(1)
    v, j = x[i], 10 * i
    y[j], y[j + 1], y[j + 2] = math.exp(v), math.log(v), math.log1p(v)
    y[j + 3], y[j + 4], y[j + 5] = math.tanh(v), math.sqrt(v), math.sin(v)
    y[j + 6], y[j + 7], y[j + 8] = math.cos(v), x[0] / v, math.pow(abs(v), x[0])
    y[j + 9] = cuda.libdevice.sincospi(v)[0]


def test_maths_matches_numpy(gpu, dtype):
    x = np.random.default_rng(0).normal(size=256) * np.geomspace(1e-6, 1e4, 256)
    x[:9] = 1.5, 0, np.inf, -np.inf, np.nan, 1e30, -1e12, 1e-30, -1
    x = x.astype(dtype)
    y = gpu.put(np.zeros((256, 10), dtype))
    gpu.launch(maths, gpu.put(x), y, grid=2, block=128)
    with np.errstate(all="ignore"):
        functions = np.exp, np.log, np.log1p, np.tanh, np.sqrt, np.sin, np.cos
        x = x.astype(float)
        expected = np.transpose([*(f(x) for f in functions), 1.5 / x, abs(x) ** 1.5]).astype(dtype)
        sinpi = np.sin(np.pi * np.fmod(x, 2))
    eps, tiny = np.finfo(dtype).eps, np.finfo(dtype).smallest_subnormal
    np.testing.assert_allclose(gpu.get(y)[:, :9], expected, rtol=4 * eps, atol=2 * tiny)
    np.testing.assert_allclose(gpu.get(y)[:, 9], sinpi, atol=8 * eps)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("shl.b32 %r0, 1, 32;", 0),
        ("shr.s32 %r0, -8, 40;", ALL),
        ("mul.hi.s32 %r0, -2, 3;", ALL),
        ("mul.hi.u32 %r0, -2, 3;", 2),
        ("bfe.s32 %r0, 0xA0, 4, 4;", 0xFFFFFFFA),
        ("bfi.b32 %r0, 0xAB, 0x1111, 4, 4;", 0x11B1),
        ("shf.l.wrap.b32 %r0, 0x80000000, 1, 33;", 3),
        ("prmt.b32 %r0, 0x03020180, 0x07060504, 0x8714;", 0xFF070104),
        ("add.cc.u32 %r1, -1, 1; addc.u32 %r0, 5, 0;", 6),
        ("min.f32 %r0, 0f7FC00000, 0f3F800000;", 0x3F800000),
        ("max.f32 %r0, 0f00000000, 0f80000000;", 0),
        ("setp.ne.f32 %p, 0f7FC00000, 0f00000000; selp.u32 %r0, 1, 2, %p;", 2),
        ("add.rp.f32 %r0, 0f3F800000, 0f00000001;", 0x3F800001),
        ("add.rp.ftz.f32 %r0, 0f3F800000, 0f00000001;", 0x3F800000),
        ("fma.rz.f32 %r0, 0f3F800000, 0f3F800000, 0f80000001;", 0x3F7FFFFF),
        ("cvt.rz.f32.s32 %r0, 0x7FFFFFFF;", 0x4EFFFFFF),
        ("cvt.rzi.s32.f32 %r0, 0f7F800000;", 0x7FFFFFFF),
        ("cvt.rni.s32.f32 %r0, 0f40200000;", 2),
        ("cvt.rn.f16.f32 %r1, 0f3F801001; cvt.f32.f16 %r0, %r1;", 0x3F802000),
        ("T: .branchtargets A, B; mov.u32 %r0, 7; brx.idx 1, T; A: mov.u32 %r0, 0; B:", 7),
        ("ld.shared.u32 %r0, [s+4];", ALL),
    ],
)
def test_instruction(gpu, code, expected):
    out = gpu.put(np.full(1, 12345, np.uint32))
    gpu.launch(by_hand(f"{code} st.global.u32 [%a], %r0;"), out, block=1)
    assert gpu.get(out)[0] == expected


def block_sums(x, sums):
    partial = cuda.shared.array(0, types.float64)
    thread, total = cuda.threadIdx.x, x[cuda.grid(1)]
    for step in range(5):
        total += cuda.shfl_xor_sync(ALL, total, 1 << step)
    if thread % 32 == 0:
        partial[thread // 32] = total
    cuda.syncthreads()
    if thread < 32:
        total = partial[thread] if thread < 4 else 0.0
        total += cuda.shfl_down_sync(ALL, total, 2)
        total += cuda.shfl_sync(ALL, total, 1)
        if cuda.ballot_sync(ALL, thread < 4) == 15 and thread == 0:
            sums[cuda.blockIdx.x] = total


def test_reduction(gpu):
    x, sums = np.arange(384.0).reshape(3, 128) ** 2, gpu.put(np.zeros(3))
    gpu.launch(block_sums, gpu.put(x), sums, grid=3, block=128, shared=32)
    np.testing.assert_array_equal(gpu.get(sums), x.sum(axis=1))


OWN = "mad.lo.u32 %r0, %t, 4, s;"
PASS_ON = OWN + "st.shared.u32 [%r0], %t; {} xor.b32 %r0, %r0, {}; ld.shared.u32 %r1, [%r0];"
FIRST = "setp.eq.u32 %p, %t, 0;"
READ_THEN_WRITE = "ld.shared.u32 %r0, [s]; {} setp.eq.u32 %p, %t, 63; @%p st.shared.u32 [s], 0;"


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("st.global.u32 [%a+256], 0;", "global write of 4 bytes out of bounds"),
        ("ld.u32 %r0, [%a+-4];", "out of bounds: offset -4 of 256"),
        ("ld.shared.u32 %r0, [s+256];", "shared read of 4 bytes out of bounds"),
        ("ld.global.v2.u32 {%r0, %r1}, [%a+4];", "misaligned"),
        (PASS_ON.format("", 4), "race in shared"),
        (PASS_ON.format("shfl.sync.bfly.b32 %r1, %t, 1, 31, -1;", 4), "race in shared"),
        (PASS_ON.format("bar.warp.sync -1;", 4), None),
        (PASS_ON.format("bar.warp.sync -1;", 128), "race in shared"),
        (PASS_ON.format("bar.sync 0;", 128), None),
        (READ_THEN_WRITE.format("bar.warp.sync -1;"), "race in shared"),
        (READ_THEN_WRITE.format("bar.sync 0;"), None),
        ("add.u32 %r0, %t, s; st.shared.u8 [%r0], 0;", None),
        ("add.u32 %r0, %t, s; st.shared.u8 [%r0], 0; ld.shared.u32 %r1, [s];", "race in shared"),
        (FIRST + "@%p st.global.u32 [%a], 0; bar.sync 0;", "of another block"),
        ("red.global.add.u32 [%a], 1;", None),
        (FIRST + "@%p bar.sync 0;\n @!%p bar.sync 0;", "deadlock"),
        (FIRST + "@!%p bar.warp.sync -1; bar.sync 0;", "deadlock"),
        (FIRST + "@%p ret; shfl.sync.idx.b32 %r0, %t, 0, 31, -1;", "has exited"),
    ],
)
def test_checks(gpu, code, complaint):
    out = gpu.put(np.zeros(64, np.uint32))
    gpu.launch(by_hand(code), out, grid=2, block=64)
    if complaint:
        with pytest.raises(RuntimeError, match="CUDA_ERROR"):
            gpu.get(out)
        assert complaint in gpu.card.faults[-1]
        assert "kernel by_hand, block (" in gpu.card.faults[-1]
    call("cuStreamSynchronize", gpu.stream)


@pytest.mark.parametrize("code", ["wgmma.fence.sync.aligned;", "ld.mmio.u32 %r0, [%a];"])
def test_unknown_instructions_are_refused(gpu, code):
    with pytest.raises(RuntimeError, match="INVALID_PTX"):
        gpu.launch(by_hand(code), 0)
    assert "line 4" in gpu.card.faults[-1]


INCREMENT = by_hand("red.global.add.u32 [%a], 1;")


def test_limits(gpu):
    for shape in {"grid": 0}, {"block": 1025}, {"shared": 48 * 1024}:
        with pytest.raises(RuntimeError, match="INVALID_VALUE"):
            gpu.launch(INCREMENT, 0, **shape)
    with pytest.raises(RuntimeError, match="OUT_OF_MEMORY"):
        call("cuMemAlloc", call("cuMemGetInfo") + 1)
    results = []
    thread = threading.Thread(target=lambda: results.extend(cu.cuMemAlloc(8)))
    thread.start()
    thread.join()
    assert results[0].name == "CUDA_ERROR_INVALID_CONTEXT"


def test_another_stream_sees_stale_data_until_it_waits(gpu):
    utils = pytest.importorskip("cuda.core.utils")
    count, other = gpu.put(np.zeros(1, np.uint32)), call("cuStreamCreate", 1)
    gpu.launch(INCREMENT, count)
    assert gpu.get(count, other)[0] == ALL
    interface = {"shape": (1,), "typestr": "<u4", "data": (count, False), "version": 3}
    array = SimpleNamespace(__cuda_array_interface__=interface | {"stream": int(gpu.stream)})
    view = utils.StridedMemoryView.from_cuda_array_interface(array, int(other))
    assert gpu.get(count, other)[0] == 32
    assert utils.StridedMemoryView.from_dlpack(view, int(other)).ptr == count


def test_graph_replay(gpu):
    count = gpu.put(np.zeros(1, np.uint32))
    call("cuStreamBeginCapture", gpu.stream, cu.CUstreamCaptureMode(1))
    gpu.launch(INCREMENT, count)
    graph = call("cuStreamEndCapture", gpu.stream)
    replay = call("cuGraphInstantiate", graph, 0)
    call("cuGraphDestroy", graph)
    for _ in range(3):
        call("cuGraphLaunch", replay, gpu.stream)
    call("cuGraphExecDestroy", replay)
    assert gpu.get(count)[0] == 96

    call("cuStreamBeginCapture", gpu.stream, cu.CUstreamCaptureMode(1))
    with pytest.raises(RuntimeError, match="CAPTURE_UNSUPPORTED"):
        gpu.get(count)
    with pytest.raises(RuntimeError, match="CAPTURE_INVALIDATED"):
        call("cuStreamEndCapture", gpu.stream)


@pytest.mark.parametrize(("compute", "error"), [(68, (0, 1e-5)), (77, (1e-5, 1e-2))])
def test_gemm(gpu, compute, error):
    cublas = pytest.importorskip("nvmath.bindings.cublas")
    rng = np.random.default_rng(0)
    X, W = rng.random((5, 7), np.float32), rng.random((3, 7), np.float32)
    x, w, y = gpu.put(X), gpu.put(W), gpu.put(np.full((5, 3), np.nan, np.float32))
    handle, scalars = cublas.create(), np.float32([2, 0])
    cublas.set_stream(handle, int(gpu.stream))

    def gemm(ldc):
        alpha, beta = scalars.ctypes.data, scalars[1:].ctypes.data
        cublas.gemm_ex(handle, 1, 0, 3, 5, 7, alpha, w, 0, 7, x, 0, 7, beta, y, 0, ldc, compute, -1)

    gemm(3)
    assert error[0] <= abs(gpu.get(y) - 2 * X @ W.T).max() < error[1]
    with pytest.raises(cublas.cuBLASError, match="INVALID_VALUE"):
        gemm(2)
    gemm(4)
    with pytest.raises(RuntimeError, match="ILLEGAL_ADDRESS"):
        gpu.get(y)
