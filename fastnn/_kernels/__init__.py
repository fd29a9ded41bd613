"""The back ends, and the choice among them."""

from __future__ import annotations

import functools
import os
import warnings
from importlib.util import find_spec

import numpy as np

from fastnn._kernels.contract import Backend

BACKENDS = ("auto", "native", "numba", "cuda")
PRECISIONS = ("auto", "full", "tf32")


def get_backend(name: str, precision: str = "full", card: int | None = None) -> Backend:
    """The back end of that name, on that GPU or the current one. None is imported until then."""
    if name not in BACKENDS:
        raise ValueError(f"backend must be one of {BACKENDS}, got {name!r}.")
    if name == "auto":
        name = _best_backend()
    if name == "native":
        return _native_backend(precision)
    if name == "cuda":
        return _cuda_backend(precision, card)
    from fastnn._kernels.jit import NumbaBackend

    return NumbaBackend()


def has_cuda() -> bool:
    return _has_cuda(os.getpid())


@functools.cache
def _has_cuda(process: int) -> bool:
    """A forked child asks again, since it cannot use a card that its parent has used."""
    try:
        _cuda_backend("full")
    except (ImportError, RuntimeError):
        return False
    return True


def _native_backend(precision: str = "full") -> Backend:
    try:
        from fastnn._kernels.native import NativeBackend
    except ImportError as error:
        raise ImportError(
            f"fastnn's compiled extension is missing from {os.path.dirname(__file__)} ({error}). "
            "Either an unbuilt checkout shadows the installed package, or the install found no "
            "compiler: install GCC or Clang and reinstall fastnn."
        ) from error
    return NativeBackend(os.environ.get("FASTNN_INSTRUCTION_SET"), precision)


def _cuda_backend(precision: str, card: int | None = None) -> Backend:
    remedy = "In a clone, run `pip install '.[cuda13]'`, or '.[cuda12]' for a driver before 580."
    if missing := [name for name in ("numba_cuda", "nvmath") if find_spec(name) is None]:
        raise ImportError(f'backend="cuda" needs {" and ".join(missing)}. {remedy}')
    if np.lib.NumpyVersion(np.__version__) >= "2.5.0.dev0":
        raise ImportError(
            f'backend="cuda" needs numpy<2.5, because numba-cuda compiles nothing on NumPy '
            f"{np.__version__}. {remedy}"
        )
    from fastnn._kernels.cuda.backend import CudaBackend

    return CudaBackend(precision, card)


@functools.cache
def _best_backend() -> str:
    """Never "cuda", since the size from which a card wins is not known."""
    try:
        _native_backend()
    except ImportError as error:
        if os.environ.get("FASTNN_REQUIRE_NATIVE") == "1":
            raise
        warnings.warn(f"{error} Using the slower Numba back end.", RuntimeWarning, stacklevel=2)
        return "numba"
    return "native"
