"""The entry points of libcuda. Those that are not here fail when they are called."""

import ctypes
import itertools
import math
import threading
from ctypes import POINTER, c_char_p, c_int, c_ubyte, c_uint, c_uint64
from types import SimpleNamespace

from cuda.bindings.driver import CUDA_VERSION, CUdevice_attribute, CUpointer_attribute, CUresult

from .card import Capture, Fault, Kernel, Module, Stream, require
from .shim import entry_point, preload

Words, Ints = POINTER(c_uint64), POINTER(c_int)
CONTEXTS = 0xC0DE00, 0xC0DF00  # two cards, which share their memory and streams
MAX_SHARED, MAX_BLOCK, MAX_GRID = 227 * 1024, (1024, 1024, 64), (2**31 - 1, 65535, 65535)
GLOBAL_CAPTURE, RELAXED_CAPTURE = 0, 2
ATTRIBUTES = {
    "COMPUTE_CAPABILITY_MAJOR": 9,
    "COMPUTE_CAPABILITY_MINOR": 0,
    "MULTIPROCESSOR_COUNT": 4,
    "WARP_SIZE": 32,
    "MAX_THREADS_PER_BLOCK": 1024,
    "MAX_THREADS_PER_MULTIPROCESSOR": 2048,
    "MAX_SHARED_MEMORY_PER_BLOCK": 48 * 1024,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": MAX_SHARED,
    "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": 228 * 1024,
    "UNIFIED_ADDRESSING": 1,
    "MEMORY_POOLS_SUPPORTED": 1,
    **{f"MAX_BLOCK_DIM_{axis}": size for axis, size in zip("XYZ", MAX_BLOCK, strict=True)},
    **{f"MAX_GRID_DIM_{axis}": size for axis, size in zip("XYZ", MAX_GRID, strict=True)},
}
BEFORE_INIT = ("cuInit", "cuDriver", "cuGet")
WITHOUT_CONTEXT = ("cuDevice", "cuCtxGetCurrent", "cuCtxPush", "cuCtxSet", "cuPointer")
WITHOUT_CONTEXT += ("cuGraphDestroy", "cuGraphExecDestroy", "cuEventDestroy", "cuStreamDestroy")
WITHOUT_CONTEXT += ("cuMemPoolDestroy",)
ERRORS = {int(error): ctypes.create_string_buffer(error.name.encode()) for error in CUresult}


class Graph(tuple):
    pass


class GraphExec(tuple):
    pass


class Pool:
    pass


class Event(SimpleNamespace):
    pass


class PerThread(threading.local):
    def __init__(self):
        self.contexts, self.stream, self.capture_mode = [], None, GLOBAL_CAPTURE


class Driver:
    def __init__(self, card):
        self.card, self.thread, self.initialized = card, PerThread(), False
        self.owners = {}
        self.objects, self.handles = {}, itertools.count(0x1000, 16)
        names = [name for name in dir(self) if name.startswith("cu")]
        self.entries = {n: entry_point(card, getattr(self, n), self.check, 999) for n in names}
        self.entries["cuGraphInstantiateWithFlags"] = self.entries["cuGraphInstantiate"]
        self.entries["cuGetProcAddress_v2"] = self.entries["cuGetProcAddress"]
        exported = "cuGetProcAddress_v2", "cuDriverGetVersion"
        preload("libcuda.so.1", {name: self.entries[name] for name in exported})

    def check(self, name):
        if not name.startswith(BEFORE_INIT):
            require(self.initialized, "NOT_INITIALIZED")
            require(self.thread.contexts or name.startswith(WITHOUT_CONTEXT), "INVALID_CONTEXT")

    @property
    def ordinal(self):
        return CONTEXTS.index(self.thread.contexts[-1])

    def add(self, thing):
        handle = next(self.handles)
        self.objects[handle] = thing
        return handle

    def get(self, handle, kind):
        require(isinstance(self.objects.get(handle), kind), "INVALID_HANDLE")
        return self.objects[handle]

    def remove(self, handle, kind):
        self.get(handle, kind)
        del self.objects[handle]

    def new_stream(self, blocking):
        self.card.streams.append(Stream(blocking))
        return self.card.streams[-1]

    def stream(self, handle):
        if handle == 2:
            self.thread.stream = self.thread.stream or self.new_stream(blocking=True)
            return self.thread.stream
        return self.card.legacy_stream if handle < 2 else self.get(handle, Stream)

    def refuse_in_strict_capture(self):
        if self.thread.capture_mode == RELAXED_CAPTURE:
            return
        for capture in [stream.capture for stream in self.card.streams if stream.capture]:
            mine = capture.thread == threading.get_ident()
            if capture.mode == GLOBAL_CAPTURE or (mine and capture.mode != RELAXED_CAPTURE):
                capture.invalidate()

    def cuGetProcAddress(self, name: c_char_p, out: Words, version: c_int, flags, status: Ints):
        def missing():
            raise Fault("NOT_SUPPORTED", f"{name.decode()} is not emulated")

        # cuda.core refuses a driver that lacks any entry point, even one that it never calls.
        out[0] = self.entries.get(name.decode()) or entry_point(self.card, missing, self.check, 999)
        if status:
            status[0] = 0

    def cuInit(self, flags: c_uint):
        require(flags == 0)
        self.initialized = True

    def cuDriverGetVersion(self, out: Ints):
        out[0] = CUDA_VERSION

    def cuGetErrorName(self, error: c_int, out: Words):
        require(error in ERRORS)
        out[0] = ctypes.addressof(ERRORS[error])

    def cuGetErrorString(self, error: c_int, out: Words):
        self.cuGetErrorName(error, out)

    def cuDeviceGetCount(self, out: Ints):
        out[0] = len(CONTEXTS)

    def cuDeviceGet(self, out: Ints, ordinal: c_int):
        require(ordinal in (0, 1), "INVALID_DEVICE")
        out[0] = ordinal

    def cuDeviceGetAttribute(self, out: Ints, attribute: c_int, device: c_int):
        require(device in (0, 1), "INVALID_DEVICE")
        out[0] = ATTRIBUTES[CUdevice_attribute(attribute).name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDevicePrimaryCtxRetain(self, out: Words, device: c_int):
        require(device in (0, 1), "INVALID_DEVICE")
        out[0] = CONTEXTS[device]

    def cuDevicePrimaryCtxRelease(self, device: c_int):
        require(device in (0, 1), "INVALID_DEVICE")

    def cuCtxGetCurrent(self, out: Words):
        out[0] = self.thread.contexts[-1] if self.thread.contexts else 0

    def cuCtxGetDevice(self, out: Ints):
        out[0] = self.ordinal

    def cuCtxPushCurrent(self, context):
        require(context in CONTEXTS, "INVALID_CONTEXT")
        self.thread.contexts.append(context)

    def cuCtxPopCurrent(self, out: Words):
        context = self.thread.contexts.pop()
        if out:
            out[0] = context

    def cuCtxSetCurrent(self, context):
        require(context in (0, *CONTEXTS), "INVALID_CONTEXT")
        self.thread.contexts[-1:] = [context] if context else []

    def cuCtxSynchronize(self):
        for stream in self.card.streams:
            stream.refuse_in_capture()
        self.card.synchronize()

    def cuMemAlloc(self, out: Words, size):
        require(size > 0)
        self.refuse_in_strict_capture()
        out[0] = self.card.allocate(size)
        self.owners[out[0]] = self.ordinal

    def cuMemFree(self, address):
        if address:
            require(address in self.card.memory)
            self.refuse_in_strict_capture()
            try:
                self.card.synchronize()
            finally:
                self.card.free(address)

    def cuMemPoolCreate(self, out: Words, properties):
        out[0] = self.add(Pool())

    def cuMemPoolSetAttribute(self, pool, attribute: c_int, value: Words):
        self.get(pool, Pool)

    def cuMemPoolDestroy(self, pool):
        self.remove(pool, Pool)

    def cuMemPoolTrimTo(self, pool, size):
        self.get(pool, Pool)

    def cuMemAllocFromPoolAsync(self, out: Words, size, pool, stream):
        """Memory that this stream has freed may be used again, so that is when it goes."""
        self.get(pool, Pool)
        self.stream(stream).refuse_in_capture()
        self.card.wait(self.card.mark(self.stream(stream)))
        self.card.release_freed()
        self.cuMemAlloc(out, size)

    def cuMemFreeAsync(self, address, stream):
        require(address in self.card.memory)
        self.stream(stream).refuse_in_capture()
        self.refuse_in_strict_capture()
        self.card.free_later(address, self.stream(stream))

    def cuMemGetInfo(self, free: Words, total: Words):
        total[0] = self.card.total_memory
        free[0] = max(0, self.card.total_memory - self.card.allocated)

    def cuPointerGetAttribute(self, out, attribute: c_int, address):
        require(address >> 40 << 40 in self.card.memory)
        ordinal = self.owners.get(address >> 40 << 40, 0)
        value = {
            "CONTEXT": c_uint64(CONTEXTS[ordinal]),
            "MEMORY_TYPE": c_uint(2),
            "DEVICE_POINTER": c_uint64(address),
            "IS_MANAGED": c_uint(0),
            "DEVICE_ORDINAL": c_int(ordinal),
        }[CUpointer_attribute(attribute).name.removeprefix("CU_POINTER_ATTRIBUTE_")]
        ctypes.memmove(out, ctypes.byref(value), ctypes.sizeof(value))

    def cuPointerGetAttributes(self, count: c_uint, attributes: Ints, outs: Words, address):
        for i in range(count):
            self.cuPointerGetAttribute(outs[i], attributes[i], address)

    def cuMemsetD8Async(self, address, value: c_ubyte, size, stream):
        if size:
            self.card.view(address, size, "INVALID_VALUE")
            self.card.submit(self.stream(stream), lambda: self.card.view(address, size).fill(value))

    def cuMemcpyHtoDAsync(self, address, source, size, stream):
        def work():
            self.card.view(address, size).data[:] = snapshot

        self.stream(stream).refuse_in_capture()
        if size:
            self.card.view(address, size, "INVALID_VALUE")
            snapshot = ctypes.string_at(source, size)
            self.card.submit(self.stream(stream), work)

    def cuMemcpyDtoDAsync(self, address, source, size, stream):
        def work():
            self.card.view(address, size)[:] = self.card.view(source, size)

        if size:
            self.card.view(address, size, "INVALID_VALUE")
            self.card.view(source, size, "INVALID_VALUE")
            self.card.submit(self.stream(stream), work)

    def cuMemcpyDtoHAsync(self, target, address, size, stream):
        self.stream(stream).refuse_in_capture()
        if size:
            source = self.card.view(address, size, "INVALID_VALUE")
            self.card.wait(self.card.mark(self.stream(stream)))
            ctypes.memmove(target, source.ctypes.data, size)

    def cuStreamCreate(self, out: Words, flags: c_uint):
        require(flags in (0, 1))
        out[0] = self.add(self.new_stream(blocking=not flags))

    def cuStreamCreateWithPriority(self, out: Words, flags: c_uint, priority: c_int):
        self.cuStreamCreate(out, flags)

    def cuCtxGetStreamPriorityRange(self, least: Ints, greatest: Ints):
        least[0] = greatest[0] = 0

    def cuStreamDestroy(self, stream):
        self.remove(stream, Stream)

    def cuStreamGetCtx(self, stream, out: Words):
        self.stream(stream)
        out[0] = self.thread.contexts[-1]

    def cuStreamSynchronize(self, stream):
        self.stream(stream).refuse_in_capture()
        self.refuse_in_strict_capture()
        self.card.wait(self.card.mark(self.stream(stream)))

    def cuEventCreate(self, out: Words, flags: c_uint):
        out[0] = self.add(Event(finish=lambda: None))

    def cuEventRecord(self, event, stream):
        self.stream(stream).refuse_in_capture()
        self.get(event, Event).finish = self.card.mark(self.stream(stream))

    def cuStreamWaitEvent(self, stream, event, flags: c_uint):
        self.stream(stream).refuse_in_capture()
        self.card.submit(self.stream(stream), self.get(event, Event).finish)

    def cuEventSynchronize(self, event):
        self.refuse_in_strict_capture()
        self.card.wait(self.get(event, Event).finish)

    def cuEventDestroy(self, event):
        self.remove(event, Event)

    def cuModuleLoadData(self, out: Words, image: c_char_p):
        try:
            out[0] = self.add(Module(self.card, image.decode()))
        except (NotImplementedError, SyntaxError) as error:
            raise Fault("INVALID_PTX", str(error)) from error

    def cuModuleGetFunction(self, out: Words, module, name: c_char_p):
        kernels = self.get(module, Module).kernels
        require(name.decode() in kernels, "NOT_FOUND")
        out[0] = self.add(kernels[name.decode()])

    def cuFuncSetAttribute(self, function, attribute: c_int, value: c_int):
        kernel = self.get(function, Kernel)
        max_dynamic_shared, preferred_carveout = 8, 9
        require(attribute in (max_dynamic_shared, preferred_carveout))
        if attribute == max_dynamic_shared:
            require(0 <= value <= MAX_SHARED - kernel.static_shared)
            kernel.max_dynamic_shared = value

    def cuLaunchKernel(
        self, function, gx: c_uint, gy: c_uint, gz: c_uint, bx: c_uint, by: c_uint, bz: c_uint,
        shared: c_uint, stream, pointers: Words, extra,
    ):  # fmt: skip
        kernel, grid, block = self.get(function, Kernel), (gx, gy, gz), (bx, by, bz)
        require(
            all(0 < n <= top for n, top in zip(grid + block, MAX_GRID + MAX_BLOCK, strict=True))
        )
        require(math.prod(block) <= math.prod(kernel.layout.get("maxntid", [1024])))
        require(block == tuple(kernel.layout.get("reqntid", block)))
        require(shared <= kernel.max_dynamic_shared)
        require(not extra and (pointers or not kernel.layout["parameters"]))
        self.card.submit(self.stream(stream), kernel.bind(grid, block, shared, pointers))

    def cuThreadExchangeStreamCaptureMode(self, mode: Ints):
        mode[0], self.thread.capture_mode = self.thread.capture_mode, mode[0]

    def cuStreamIsCapturing(self, stream, status: Ints):
        status[0] = bool(self.stream(stream).capture)

    def cuStreamBeginCapture(self, stream, mode: c_int):
        require(stream > 1, "STREAM_CAPTURE_UNSUPPORTED")
        require(not self.stream(stream).capture, "ILLEGAL_STATE")
        capture = self.stream(stream).capture = Capture(mode)
        capture.graph = self.add(Graph())

    def cuStreamGetCaptureInfo(
        self, stream, status: Ints, number: Words, graph: Words, nodes: Words, edges: Words,
        count: Words,
    ):  # fmt: skip
        capture = self.stream(stream).capture
        status[0] = bool(capture)
        for out, value in (number, 1), (graph, capture and capture.graph), (nodes, 0), (count, 0):
            if out and capture:
                out[0] = value

    def cuStreamEndCapture(self, stream, out: Words):
        capture, out[0] = self.stream(stream).capture, 0
        require(capture, "ILLEGAL_STATE")
        mine = capture.thread == threading.get_ident()
        require(mine or capture.mode == RELAXED_CAPTURE, "STREAM_CAPTURE_WRONG_THREAD")
        self.stream(stream).capture = None
        require(not capture.invalidated, "STREAM_CAPTURE_INVALIDATED")
        out[0], self.objects[capture.graph] = capture.graph, Graph(capture.work)

    def cuGraphInstantiate(self, out: Words, graph, flags):
        out[0] = self.add(GraphExec(self.get(graph, Graph)))

    def cuGraphInstantiateWithParams(self, out: Words, graph, parameters):
        self.cuGraphInstantiate(out, graph, 0)

    def cuUserObjectCreate(self, out: Words, pointer, destroy, count: c_uint, flags: c_uint):
        out[0] = next(self.handles)

    def cuGraphRetainUserObject(self, graph, thing):
        self.get(graph, Graph)

    def cuGraphReleaseUserObject(self, graph, thing):
        self.get(graph, Graph)

    def cuGraphLaunch(self, graph, stream):
        self.stream(stream).refuse_in_capture()
        for work in self.get(graph, GraphExec):
            self.card.submit(self.stream(stream), work)

    def cuGraphDestroy(self, graph):
        self.remove(graph, Graph)

    def cuGraphExecDestroy(self, graph):
        self.remove(graph, GraphExec)
