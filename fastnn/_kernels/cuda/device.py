"""One card, through cuda.core and the driver: its memory, one stream, launches and graphs."""

from __future__ import annotations

import functools
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from cuda import core
from cuda.bindings import driver
from cuda.core.utils import StridedMemoryView

from fastnn._base.cached import cached_property
from fastnn._base.types import Array
from fastnn._kernels.cuda import compiler
from fastnn._kernels.cuda.blas import WORKSPACE_BYTES, Blas, Gemm
from fastnn._kernels.cuda.compiler import Kernel, Launch

_RESULT = driver.CUresult
_RELAXED = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
_NOT_CAPTURING = driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE
_OUT_OF_MEMORY = MemoryError, core.CUDAOutOfMemoryError
_NO_WAIT = -1  # as a stream of DLPack
# Larger blocks go straight back to the card, where the stall is nothing beside the work on them.
LARGEST_POOLED, POOL_BYTES = 2**27 + 2**20, 2**28


class Allocation:
    """Memory that is given back with the last reference to this."""

    def __init__(self, address: int, free: Callable[[threading.Event], object]) -> None:
        self.address = address
        self.is_shared = threading.Event()
        """Set once work on other streams may be using it."""
        weakref.finalize(self, free, self.is_shared).atexit = False


class Graph(NamedTuple):
    """Work, and the same in one piece. The driver cannot record that within another's graph."""

    work: Sequence[Launch | Gemm]
    workspace: int
    whole: Any
    owner: Allocation


def _checked(function: Callable[..., Any], *arguments: Any) -> Any:
    status, *values = function(*arguments)
    if not status:
        return values[0] if len(values) == 1 else values
    if status == _RESULT.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError(f"The GPU is out of memory in {function.__name__}.")
    if status == _RESULT.CUDA_ERROR_NOT_INITIALIZED:
        raise RuntimeError(
            "CUDA cannot be used in a process that was forked after its parent used it. "
            "Start the process by 'spawn' or 'forkserver'."
        )
    raise RuntimeError(f"{function.__name__} failed with {status.name}.")


def _initialize() -> None:
    try:
        _checked(driver.cuInit, 0)
    except RuntimeError as error:
        raise RuntimeError(
            f'backend="cuda" found no usable NVIDIA driver and GPU: {error}'
        ) from None


def open_device(ordinal: int | None = None) -> Device:
    """By default the card that the calling thread has chosen through any library, or the first."""
    _initialize()
    if ordinal is None:
        has_chosen = int(_checked(driver.cuCtxGetCurrent))
        ordinal = int(_checked(driver.cuCtxGetDevice)) if has_chosen else 0
    with _opening:
        return _open(ordinal)


def card_of(address: int) -> int:
    _initialize()
    key = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(_checked(driver.cuPointerGetAttribute, key, address))


class Device:
    """Work is queued in order on one stream. The caller's current context is left as it was."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        handle = _checked(driver.cuDeviceGet, ordinal)
        self._context = _checked(driver.cuDevicePrimaryCtxRetain, handle)
        with self.current():
            card = core.Device(ordinal)
            card.set_current()
            # It waits for the default stream, whose arrays Numba exports as having none.
            self._queue = card.create_stream(options=core.StreamOptions(nonblocking=False))
            # Graphs are recorded on a stream of their own, so that other threads can go on working.
            self._recorder = card.create_stream(options=core.StreamOptions(nonblocking=True))
            self._pool = core.DeviceMemoryResource(card, core.DeviceMemoryResourceOptions())
            self.capability = tuple(card.compute_capability)
            self.n_processors = card.properties.multiprocessor_count
            self.shared_bytes = card.properties.max_shared_memory_per_block_optin
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        self._call(
            driver.cuMemPoolSetAttribute,
            self._pool.handle,
            threshold,
            driver.cuuint64_t(POOL_BYTES),
        )
        self._stream, self._recording = self._queue.handle, threading.RLock()
        self._parked: deque[Any] = deque()
        """Buffers that have been dropped, but that other streams may still be reading."""
        self._functions: dict[Kernel, Any] = {}

    @contextmanager
    def current(self) -> Iterator[None]:
        _checked(driver.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        _checked(driver.cuCtxPushCurrent, self._context)  # `current`, without its overhead
        try:
            return _checked(function, *arguments)
        finally:
            driver.cuCtxPopCurrent()

    def _release(self, free: Callable[[], object]) -> None:
        # After a fork or a fault there is nothing left to release.
        with suppress(RuntimeError, core.CUDAError), self.current():
            # In any other mode, freeing would spoil a graph that another library is recording.
            mode = _checked(driver.cuThreadExchangeStreamCaptureMode, _RELAXED)
            try:
                free()
            finally:
                _checked(driver.cuThreadExchangeStreamCaptureMode, mode)

    # Memory

    def free_bytes(self) -> int:
        return self._call(driver.cuMemGetInfo)[0]

    def allocate(self, n_bytes: int) -> Allocation:
        if self._parked:
            self.wait_for_all()
        with suppress(*_OUT_OF_MEMORY):
            return self._allocate(n_bytes)
        self.wait_for_all()
        self._call(driver.cuMemPoolTrimTo, self._pool.handle, 0)
        try:
            return self._allocate(n_bytes)
        except _OUT_OF_MEMORY:
            raise MemoryError(
                f"The GPU is out of memory: {n_bytes / 2**20:,.1f} MiB more is needed, and "
                f"{self.free_bytes() / 2**20:,.1f} MiB is free. Use a smaller batch or model, free "
                'the memory that other libraries have cached, or use backend="auto".'
            ) from None

    def _allocate(self, n_bytes: int) -> Allocation:
        if n_bytes > LARGEST_POOLED:
            address = int(self._call(driver.cuMemAlloc, min(n_bytes, 2**62)))
            return Allocation(address, lambda _: self._release(lambda: driver.cuMemFree(address)))
        with self.current():
            buffer = self._pool.allocate(n_bytes, stream=self._queue)

        def free(is_shared: threading.Event) -> None:
            if is_shared.is_set():  # to wait here would spoil another library's recording
                self._parked.append(buffer)
            else:
                self._release(buffer.close)

        return Allocation(int(buffer.handle), free)

    def zero(self, address: int, n_bytes: int) -> None:
        self._call(driver.cuMemsetD8Async, address, 0, n_bytes, self._stream)

    def upload(self, array: Array, address: int) -> None:
        """Queue a copy of a contiguous array. Unless that is pinned, it is read at once."""
        if array.size:
            source = array.ctypes.data
            self._call(driver.cuMemcpyHtoDAsync, address, source, array.nbytes, self._stream)

    def download(self, address: int, array: Array) -> None:
        if array.size:
            target = array.ctypes.data
            self._call(driver.cuMemcpyDtoHAsync, target, address, array.nbytes, self._stream)
        self.synchronize()

    def synchronize(self) -> None:
        self._call(driver.cuStreamSynchronize, self._stream)

    def wait_for_all(self) -> None:
        """For every library's streams. It would spoil a graph that we were recording."""
        with self._recording:
            parked = [self._parked.popleft() for _ in range(len(self._parked))]
            self._call(driver.cuCtxSynchronize)
        for buffer in parked:
            self._release(buffer.close)

    def view(self, array: Any, by_dlpack: bool, waits: bool = True) -> Any:
        """A description of any library's array. Our stream may be made to wait for its own."""
        describe = (
            StridedMemoryView.from_dlpack
            if by_dlpack
            else StridedMemoryView.from_cuda_array_interface
        )
        if by_dlpack and not waits:
            return describe(array, _NO_WAIT)
        with self.current():
            return describe(array, int(self._stream) if waits else _NO_WAIT)

    # Work

    def launch(self, launch: Launch) -> None:
        self._call(*self._as_call(launch, self._stream))

    def graph(self, work: Sequence[Launch | Gemm], workspace: int = 0) -> Graph:
        for kernel in {item.kernel for item in work if isinstance(item, Launch)}:
            self._function(kernel)
        with self._recording, self.current():
            if products := [*dict.fromkeys(item for item in work if isinstance(item, Gemm))]:
                # cuBLAS loads each kernel at its first use. Results that it leaves are overwritten.
                workspace = workspace or self._workspace.address
                self._issue(products, self._stream, workspace)
            # Relaxed, so that memory may be freed meanwhile, by the garbage collector for one.
            builder = self._recorder.create_graph_builder().begin_building("relaxed")
            try:
                self._issue(work, self._recorder.handle, workspace)
            finally:
                builder.end_building()
            whole = builder.complete()
            builder.close()
        owner = Allocation(0, lambda _: self._release(whole.close))
        return Graph(work, workspace, whole.handle, owner)

    def replay(self, graph: Graph) -> None:
        self._call(driver.cuGraphLaunch, graph.whole, self._stream)

    def launch_then(self, launch: Launch, graph: Graph, stream: int | None) -> None:
        """On another library's stream, which may be recording, or else on ours."""
        queue = self._stream if stream is None else stream
        _checked(driver.cuCtxPushCurrent, self._context)
        try:
            _checked(*self._as_call(launch, queue))
            if _checked(driver.cuStreamIsCapturing, queue) == _NOT_CAPTURING:
                _checked(driver.cuGraphLaunch, graph.whole, queue)
            else:
                with self._recording:
                    self._issue(graph.work, queue, graph.workspace)
        finally:
            driver.cuCtxPopCurrent()

    def _issue(self, work: Sequence[Launch | Gemm], stream: Any, workspace: int) -> None:
        if any(isinstance(item, Gemm) for item in work):
            self._blas.use(int(stream), workspace)
        for item in work:
            if isinstance(item, Gemm):
                self._blas.multiply(item)
            else:
                _checked(*self._as_call(item, stream))

    def _as_call(self, launch: Launch, stream: Any) -> tuple[Any, ...]:
        kernel, blocks, threads, shared_bytes, values = launch
        shape = blocks, 1, 1, threads, 1, 1, shared_bytes
        return (
            driver.cuLaunchKernel,
            self._function(kernel),
            *shape,
            stream,
            (values, kernel.c_types),
            0,
        )

    def _function(self, kernel: Kernel) -> Any:
        if kernel not in self._functions:
            code = compiler.machine_code(kernel, self.capability)
            module = self._call(driver.cuModuleLoadData, code + b"\0")
            function = self._call(driver.cuModuleGetFunction, module, kernel.name.encode())
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._call(driver.cuFuncSetAttribute, function, limit, self.shared_bytes)
            self._functions[kernel] = function
        return self._functions[kernel]

    @cached_property
    def _blas(self) -> Blas:
        return Blas()

    @cached_property
    def _workspace(self) -> Allocation:
        return self.allocate(WORKSPACE_BYTES)


_open, _opening = functools.cache(Device), threading.Lock()
