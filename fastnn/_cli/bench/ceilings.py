"""The most that this machine does in a second: large matrix products, and reading memory.

Each thread works alone through NumPy, so nothing here depends on fastnn's kernels, and no pool is
left spinning. A ceiling's ``scale`` is its flops or bytes, so that it is timed in seconds for one.
"""

from __future__ import annotations

import platform
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from fastnn._base.types import Array
from fastnn._cli.bench.timing import Contender, repeat, require

PRODUCT_SIZES = {"sgemm": (1024, np.float32), "dgemm": (768, np.float64)}
MEMORY_BYTES = 2**28  # more than the caches hold


def ceiling(name: str, n_threads: int, calls: int = 1) -> Contender:
    """The one named "sgemm", "dgemm" or "memory"."""
    return _memory(n_threads, calls) if name == "memory" else _products(name, n_threads, calls)


def check_product(A: Array, square: Any) -> None:
    expected = A[-8:].astype(np.float64) @ A
    require(np.abs(np.asarray(square)[-8:] - expected).max() < 1e-2, "A product is wrong.")


def _products(name: str, n_threads: int, calls: int) -> Contender:
    size, dtype = PRODUCT_SIZES[name]
    A = np.random.default_rng(0).standard_normal((size, size)).astype(dtype)
    outputs, blas = [np.empty_like(A) for _ in range(n_threads)], ThreadpoolController()

    def run() -> Array:
        with blas.limit(limits=1, user_api="blas"):
            return _a_thread_each(lambda out: np.matmul(A, A, out=out), outputs, calls)[-1]

    return Contender(name, run, partial(check_product, A), 2 * size**3 * n_threads * calls)


def _memory(n_threads: int, calls: int) -> Contender:
    words = np.arange(MEMORY_BYTES // 4, dtype=np.int32)
    run = partial(_a_thread_each, np.max, np.array_split(words, n_threads), calls)

    def check(maxima: list[int]) -> None:
        require(max(maxima) == len(words) - 1, "A maximum is wrong.")

    return Contender("memory", run, check, words.nbytes * calls)


def _a_thread_each(function: Callable[[Array], Any], arrays: list[Array], calls: int) -> list[Any]:
    own, *others = (partial(repeat, calls, partial(function, array)) for array in arrays)
    with ThreadPoolExecutor(len(arrays)) as pool:
        futures = [pool.submit(work) for work in others]
        return [own(), *(future.result() for future in futures)]


def processor() -> str:
    path = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", path.read_text()) if path.exists() else None
    return name[1] if name else platform.machine()
