"""Python threads that replay one job together."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from fastnn._kernels.jit.compiler import compiled
from fastnn._kernels.jit.intrinsics import atomic_add, call

SPINS = 16_384  # between two naps. A yield would hand any busy neighbour a whole time slice
NAP_SECONDS = 5e-5


@compiled
def wait_for_team(arrivals: int, expected: int, nap: int) -> bool:
    """A barrier on a count that only grows. False means that the team has broken up."""
    atomic_add(arrivals, 1)
    spins = 0
    while atomic_add(arrivals, 0) < expected:
        spins += 1
        if spins % SPINS == 0 and call(nap):
            return False
    return True


def run_team(work: Callable[[int, int], None], size: int) -> None:
    """Call work(rank, nap) for each rank at once, where `nap` is for `wait_for_team`."""
    if size == 1:
        return work(0, 0)
    broken = threading.Event()

    @ctypes.CFUNCTYPE(ctypes.c_int64)
    def nap() -> bool:
        return broken.wait(NAP_SECONDS)

    def member(rank: int) -> None:
        try:
            work(rank, ctypes.cast(nap, ctypes.c_void_p).value or 0)
        except BaseException:
            broken.set()
            raise

    # The caller takes no rank, so Ctrl-C reaches it and not a callback, which would swallow it.
    with ThreadPoolExecutor(size) as pool:
        try:
            members = [pool.submit(member, rank) for rank in range(size)]
        except BaseException:
            broken.set()
            raise
        for future in members:
            future.result()
    return None
