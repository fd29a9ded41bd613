"""The back ends, and the choice among them."""

from __future__ import annotations

import functools
import os
import warnings

from fastnn._kernels.contract import Backend

BACKENDS = ("auto", "native", "numba")


def get_backend(name: str) -> Backend:
    """The back end of that name. Neither is imported until it is asked for."""
    if name not in BACKENDS:
        raise ValueError(f"backend must be one of {BACKENDS}, got {name!r}.")
    if name == "auto":
        name = _best_backend()
    if name == "native":
        return _native_backend()
    from fastnn._kernels.jit import NumbaBackend

    return NumbaBackend()


def _native_backend() -> Backend:
    try:
        from fastnn._kernels.native import NativeBackend
    except ImportError as error:
        raise ImportError(
            f"fastnn's compiled extension is missing from {os.path.dirname(__file__)} ({error}). "
            "Either an unbuilt checkout shadows the installed package, or the install found no "
            "compiler: install GCC or Clang and reinstall fastnn."
        ) from error
    return NativeBackend(os.environ.get("FASTNN_INSTRUCTION_SET"))


@functools.cache
def _best_backend() -> str:
    try:
        _native_backend()
    except ImportError as error:
        if os.environ.get("FASTNN_REQUIRE_NATIVE") == "1":
            raise
        warnings.warn(f"{error} Using the slower Numba back end.", RuntimeWarning, stacklevel=2)
        return "numba"
    return "native"
