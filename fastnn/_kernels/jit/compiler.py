"""How Numba functions for the CPU are compiled and cached."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock

_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}

# A child that was forked while another thread compiled would find this lock taken for good.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)


class _DiskCache(FunctionCache):
    """A damaged file or a full disk costs a compilation, and nothing more."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a broken pickle may raise anything
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(Exception):  # it reads the index first
            super().save_overload(signature, result)


@functools.cache
def _digest(folder: Path) -> str:
    sources = sorted([*folder.glob("*.py"), *Path(__file__).parents[1].glob("*.py")])
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]


def compiled(function: Callable[..., Any]) -> Any:
    """A function that only other compiled functions call."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def summing(function: Callable[..., Any]) -> Any:
    """The same, free to take a sum in any order so that it vectorises. The order is then fixed."""
    return numba.njit(**{**_OPTIONS, "fastmath": {"contract", "reassoc"}})(function)


def spliced(function: Callable[..., Any]) -> Any:
    """A function whose source is put in its caller's, which saves optimising its callees twice."""
    return numba.njit(inline="always")(function)


def entry_point(function: Callable[..., Any]) -> Any:
    """A function that Python calls. It is cached on disk, if there is anywhere to write."""
    # Numba names the cache after the function, and watches only the file that it is in.
    function.__qualname__ += f"_{_digest(Path(function.__code__.co_filename).parent)}"
    dispatcher = numba.njit(**_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _DiskCache(function)
    return dispatcher
