"""One card, through the CUDA driver: its memory, one stream, launches and graphs."""

from __future__ import annotations

import ctypes
import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from cuda.bindings import driver

from fastnn._base.cached import cached_property
from fastnn._base.types import Array
from fastnn._kernels.cuda import compiler
from fastnn._kernels.cuda.blas import WORKSPACE_BYTES, Blas, Gemm
from fastnn._kernels.cuda.compiler import Kernel, Launch

_ATTRIBUTE, _RESULT = driver.CUdevice_attribute, driver.CUresult
_RELAXED = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
_CTYPES: Any = {
    np.int64: ctypes.c_longlong,
    np.float32: ctypes.c_float,
    np.float64: ctypes.c_double,
}


class Allocation:
    """Memory that is given back with the last reference to this."""

    def __init__(self, address: int, free: Callable[[int], object]) -> None:
        self.address = address
        weakref.finalize(self, free, address).atexit = False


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


def current_device() -> Device:
    """The card that the calling thread has chosen through any library, or else the first."""
    try:
        _checked(driver.cuInit, 0)
    except RuntimeError as error:
        raise RuntimeError(
            f'backend="cuda" found no usable NVIDIA driver and GPU: {error}'
        ) from None
    has_chosen = int(_checked(driver.cuCtxGetCurrent))
    with _opening:
        return _open(int(_checked(driver.cuCtxGetDevice)) if has_chosen else 0)


class Device:
    """Work is queued in order on one stream. The caller's current context is left as it was."""

    def __init__(self, ordinal: int) -> None:
        handle = _checked(driver.cuDeviceGet, ordinal)

        def attribute(name: str) -> int:
            key = getattr(_ATTRIBUTE, f"CU_DEVICE_ATTRIBUTE_{name}")
            return _checked(driver.cuDeviceGetAttribute, key, handle)

        self.ordinal = ordinal
        self.capability = (
            attribute("COMPUTE_CAPABILITY_MAJOR"),
            attribute("COMPUTE_CAPABILITY_MINOR"),
        )
        self.n_processors = attribute("MULTIPROCESSOR_COUNT")
        self.shared_bytes = attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self._context = _checked(driver.cuDevicePrimaryCtxRetain, handle)
        # A blocking stream waits for the default one, whose arrays Numba exports as having none.
        flags = driver.CUstream_flags
        self._stream = self._call(driver.cuStreamCreate, flags.CU_STREAM_DEFAULT.value)
        # Graphs are recorded on a stream of their own, so that other threads can go on working.
        self._recorder = self._call(driver.cuStreamCreate, flags.CU_STREAM_NON_BLOCKING.value)
        self._recording = threading.Lock()
        self._functions: dict[Kernel, Any] = {}

    @contextmanager
    def _current(self) -> Iterator[None]:
        _checked(driver.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        _checked(driver.cuCtxPushCurrent, self._context)  # `_current`, without its overhead
        try:
            return _checked(function, *arguments)
        finally:
            driver.cuCtxPopCurrent()

    def _release(self, function: Callable[..., Any], handle: Any) -> None:
        with suppress(RuntimeError):  # after a fork or a fault there is nothing left to release
            # In any other mode, freeing would spoil a graph that another library is recording.
            mode = self._call(driver.cuThreadExchangeStreamCaptureMode, _RELAXED)
            try:
                self._call(function, handle)
            finally:
                self._call(driver.cuThreadExchangeStreamCaptureMode, mode)

    # Memory

    def free_bytes(self) -> int:
        return self._call(driver.cuMemGetInfo)[0]

    def allocate(self, n_bytes: int) -> Allocation:
        try:
            address = int(self._call(driver.cuMemAlloc, min(n_bytes, 2**62)))
        except MemoryError:
            raise MemoryError(
                f"The GPU is out of memory: {n_bytes / 2**20:,.1f} MiB more is needed, and "
                f"{self.free_bytes() / 2**20:,.1f} MiB is free. Use a smaller batch or model, free "
                'the memory that other libraries have cached, or use backend="auto".'
            ) from None
        return Allocation(address, functools.partial(self._release, driver.cuMemFree))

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

    def view(self, array: Any, by_dlpack: bool) -> Any:
        """A description of any library's array. Our stream is made to wait for that library's."""
        from cuda.core.utils import StridedMemoryView as View

        with self._current():
            describe = View.from_dlpack if by_dlpack else View.from_cuda_array_interface
            return describe(array, int(self._stream))

    # Work

    def launch(self, launch: Launch) -> None:
        self._launch(launch, self._stream)

    def graph(self, work: Sequence[Launch | Gemm]) -> Callable[[], None]:
        """A function that queues all of this work in one call to the driver."""
        for kernel in {item.kernel for item in work if isinstance(item, Launch)}:
            self._function(kernel)
        # Relaxed, so that memory may be freed meanwhile, by the garbage collector for one.
        with self._recording, self._current():
            blas: Any = any(isinstance(item, Gemm) for item in work) and self._blas
            _checked(driver.cuStreamBeginCapture, self._recorder, _RELAXED)
            try:
                for item in work:
                    if isinstance(item, Gemm):
                        blas.multiply(item)
                    else:
                        self._launch(item, self._recorder)
            finally:
                graph = _checked(driver.cuStreamEndCapture, self._recorder)
            try:
                executable = _checked(driver.cuGraphInstantiate, graph, 0)
            finally:
                driver.cuGraphDestroy(graph)
        run = functools.partial(self._call, driver.cuGraphLaunch, executable, self._stream)
        weakref.finalize(run, self._release, driver.cuGraphExecDestroy, executable).atexit = False
        return run

    def _launch(self, launch: Launch, stream: Any) -> None:
        types = tuple([_CTYPES[type(value)] for value in launch.arguments])
        values = tuple([value.item() for value in launch.arguments])
        shape = int(launch.blocks), 1, 1, int(launch.threads), 1, 1, int(launch.shared_bytes)
        function = self._function(launch.kernel)
        self._call(driver.cuLaunchKernel, function, *shape, stream, (values, types), 0)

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
        self._blas_workspace = self.allocate(WORKSPACE_BYTES)
        return Blas(int(self._recorder), self._blas_workspace.address)


_open, _opening = functools.cache(Device), threading.Lock()
