"""A pytest plugin that shows AddressSanitizer where each buffer ends.

It knows only what `malloc` hands out, and our buffers are parts of larger NumPy blocks. So here
they lie far apart, and everything between and around them is poisoned.
"""

import ctypes

import numpy as np

from fastnn._kernels import cpu, host
from fastnn._kernels.native import machine as native
from fastnn._kernels.native import rounding

RED_ZONE = 2**14  # bytes: a strip of rows. NumPy recycles only smaller blocks, poison and all

_runtime = ctypes.CDLL(None)
_aligned_zeros, _assemble = host.aligned_zeros, native.NativeMachine.__init__


def poison(array):
    _runtime.__asan_poison_memory_region(array.ctypes, ctypes.c_size_t(array.nbytes))


def allow(array):
    size = ctypes.c_size_t(array.nbytes)
    _runtime.__asan_unpoison_memory_region(array.ctypes, size)


def aligned_zeros(size, dtype=np.uint8):
    block = _aligned_zeros(size * np.dtype(dtype).itemsize + 2 * RED_ZONE)
    array = block[RED_ZONE:-RED_ZONE].view(dtype)
    poison(block)
    allow(array)
    return array


def assemble(machine, program, *arguments):
    _assemble(machine, program, *arguments)
    poison(machine._block)
    for data in machine._buffers:
        allow(data)


host.GAP = RED_ZONE // 4
host.aligned_zeros = cpu.aligned_zeros = native.aligned_zeros = rounding.aligned_zeros = (
    aligned_zeros
)
native.NativeMachine.__init__ = assemble
