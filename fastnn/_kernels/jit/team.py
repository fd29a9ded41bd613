"""Python threads that replay one job together."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import scipy.linalg.cython_blas  # noqa: F401  (the BLAS that Numba calls must be loaded to be found)
from threadpoolctl import ThreadpoolController

from fastnn._kernels.jit.compiler import compiled
from fastnn._kernels.jit.intrinsics import atomic_add, call

SPINS = 20_000
NAP_SECONDS = 5e-5


@compiled
def wait_for_team(arrivals: int, expected: int, nap: int) -> bool:
    """A barrier on a count that only grows. False means that the team has broken up."""
    atomic_add(arrivals, 1)
    spins = 0
    while atomic_add(arrivals, 0) < expected:
        spins += 1
        if spins > SPINS and call(nap):
            return False
    return True


def run_team(work: Callable[[int, int], None], size: int) -> None:
    """Call work(rank, nap) for each rank at once, where `nap` is for `wait_for_team`."""
    if size == 1:
        return work(0, 0)
    broken = threading.Event()
    nap = ctypes.CFUNCTYPE(ctypes.c_int64)(lambda: broken.wait(NAP_SECONDS))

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


class SingleThreadedBlas:
    """Holds BLAS to one thread while any job runs; its own threads would change the bits."""

    def __init__(self) -> None:
        self._blas = ThreadpoolController().select(user_api="blas")
        self._lock, self._users = threading.Lock(), 0
        self._limit: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._limit = self._blas.limit(limits=1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._limit.restore_original_limits()


single_threaded_blas = SingleThreadedBlas()
