"""The card's memory, modules and streams."""

import ctypes
import itertools
import json
import sys
import threading
from collections import Counter, deque
from ctypes import c_char_p, c_uint64, c_void_p

import numpy as np
from cuda.bindings.driver import CUresult

from . import build
from .ptx import Translator

OFFSET_BITS, REGIONS = 40, 1 << 20  # As in the runtime.
FIRST_REGION = 1 << 10


class Refusal(Exception):
    """Makes the entry point return an error: the name of a CUresult, or a number."""

    def __init__(self, error):
        super().__init__(error)
        self.code = getattr(CUresult, f"CUDA_ERROR_{error}") if isinstance(error, str) else error


class Fault(Refusal):
    """An error that comes with an explanation."""

    def __init__(self, error, message):
        super().__init__(error)
        self.message = message


def require(condition, error="INVALID_VALUE"):
    if not condition:
        raise Refusal(error)


class Launch(ctypes.Structure):
    _NUMBERS = "parameter_start parameter_size entry registers local_size tables shared_size"
    _fields_ = (
        ("run", c_void_p),
        ("parameters", c_char_p),
        *[(name, c_uint64) for name in _NUMBERS.split()],
        *[(name, c_uint64) for name in ("dynamic_smem_size", "check_global_races")],
        *[(name, c_uint64 * 3) for name in ("nctaid", "ntid", "ctaid")],
    )


class Module:
    def __init__(self, card, ptx):
        def write(path):
            path.write_text(json.dumps(Translator().translate(ptx)))

        self.layout = json.loads(build.cached(".json", ptx, write).read_text())
        self.library = build.library(self.layout.pop("source"), "-Og", "-w", card.runtime._name)
        self.tables = card.map(np.frombuffer(bytearray.fromhex(self.layout["tables"]), np.uint8))
        self.kernels = {name: Kernel(card, self, name) for name in self.layout["kernels"]}


class Kernel:
    def __init__(self, card, module, name):
        self.card, self.module, self.name = card, module, name
        self.layout = module.layout["kernels"][name]
        self.static_shared = module.layout["static_shared"]
        self.max_dynamic_shared = 48 * 1024 - self.static_shared
        self.run = ctypes.cast(module.library.run, c_void_p)

    def bind(self, grid, block, dynamic_shared, pointers):
        """The work of one launch, with its own copy of the arguments."""
        places, frozen = self.layout["parameters"], b""
        start = places[0][0] if places else 0
        for i, (address, size) in enumerate(places):
            frozen = frozen.ljust(address - start) + ctypes.string_at(pointers[i], size)
        launch = Launch(self.run, frozen, start, len(frozen), self.layout["entry"])
        launch.registers = self.module.layout["registers"]
        launch.local_size, launch.tables = self.module.layout["local_size"], self.module.tables
        launch.shared_size = self.static_shared + dynamic_shared
        launch.dynamic_smem_size, launch.nctaid, launch.ntid = dynamic_shared, grid, block

        def work():
            launch.check_global_races = self.card.check_global_races
            if code := self.card.runtime.run_grid(ctypes.byref(launch)):
                message = ctypes.string_at(self.card.runtime.message).decode()
                raise Fault(code, f"kernel {self.name}, {message}")

        return work


class Capture:
    def __init__(self, mode):
        self.mode, self.thread = mode, threading.get_ident()
        self.work, self.invalidated = [], False

    def invalidate(self):
        self.invalidated = True
        raise Refusal("STREAM_CAPTURE_UNSUPPORTED")


class Stream:
    """Work runs as late as it may, so that a missing wait shows as stale data."""

    def __init__(self, blocking):
        self.blocking, self.capture = blocking, None
        self.pending, self.started = deque(), 0

    def mark(self):
        """A function that finishes the work that is in the stream now."""
        end = self.started + len(self.pending)

        def finish():
            while self.started < end:
                self.started += 1
                self.pending.popleft()()

        return finish

    def refuse_in_capture(self):
        if self.capture:
            self.capture.invalidate()


class Card:
    def __init__(self):
        self.total_memory, self.allocated, self.peak = 1 << 30, 0, 0
        self.calls, self.faults = Counter(), []
        self.check_global_races = True
        self.runtime = build.runtime()
        self.runtime.set_region.argtypes = c_uint64, c_void_p, c_uint64
        self.legacy_stream = Stream(blocking=False)
        self.streams = [self.legacy_stream]
        self.memory, self._freed = {}, []
        # Addresses are not soon used again, so that a use after free faults.
        self._regions = itertools.count()

    def report(self, message):
        self.faults.append(message)
        print(f"Emulated card: {message}", file=sys.stderr)

    def map(self, data):
        addresses = (
            FIRST_REGION + i % (REGIONS - FIRST_REGION) << OFFSET_BITS for i in self._regions
        )
        address = next(address for address in addresses if address not in self.memory)
        self.memory[address] = data
        self.runtime.set_region(address, data.ctypes.data, data.size)
        return address

    def allocate(self, size):
        require(self.allocated + size <= self.total_memory, "OUT_OF_MEMORY")
        address = self.map(np.full(size, 0xFF, np.uint8))
        self.allocated += size
        self.peak = max(self.peak, self.allocated)
        return address

    def free(self, address):
        self.runtime.set_region(address, None, 0)
        self.allocated -= self.memory.pop(address).size

    def free_later(self, address, stream):
        """It no longer counts, but stays readable until the stream has passed this point."""
        self.allocated -= self.memory[address].size
        self.submit(stream, lambda: self._freed.append(address))

    def release_freed(self):
        while self._freed:
            self.runtime.set_region(address := self._freed.pop(), None, 0)
            del self.memory[address]

    def view(self, address, size, error="ILLEGAL_ADDRESS"):
        """Device memory, as an array of bytes."""
        offset = address % (1 << OFFSET_BITS)
        data = self.memory.get(address - offset)
        if data is None or offset + size > data.size:
            raise Fault(error, f"{size} bytes at {address:#x} are not inside a live allocation")
        return data[offset : offset + size]

    def submit(self, stream, work):
        if stream.capture:
            require(not stream.capture.invalidated, "STREAM_CAPTURE_INVALIDATED")
            stream.capture.work.append(work)
            return
        if stream is self.legacy_stream:
            others = [other for other in self.streams if other.blocking]
            require(not any(other.capture for other in others), "STREAM_CAPTURE_IMPLICIT")
        else:
            others = [self.legacy_stream] * stream.blocking
        stream.pending.extend([*(other.mark() for other in others if other.pending), work])

    def mark(self, stream):
        self.submit(stream, lambda: None)  # Brings in the legacy stream's implicit waits.
        return stream.mark()

    def wait(self, *marks):
        """After a fault the card drops all queued work, and is then as good as new."""
        try:
            for finish in marks:
                finish()
        except BaseException:
            for stream in self.streams:
                stream.started += len(stream.pending)
                stream.pending.clear()
            raise

    def synchronize(self):
        self.wait(*[stream.mark() for stream in self.streams])
