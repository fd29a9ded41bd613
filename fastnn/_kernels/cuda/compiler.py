"""From a Python function to machine code, cached on disk."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastnn._base.cached import cached_property
from fastnn._kernels.cuda import language

Capability = tuple[int, int]
CHECKSUM_BYTES = 16


@dataclass(frozen=True, eq=False)
class Kernel:
    """A function of integers and floats, as its annotations say."""

    function: Callable[..., None]
    threads: int
    """The most that a block may have."""
    blocks_per_processor: int = 1
    """How many must fit at once, which limits the registers."""
    dtype: np.dtype[Any] = np.dtype(np.float64)  # noqa: RUF009
    """The widest type that it computes in, and that of its float parameters."""
    variant: str = ""

    @property
    def name(self) -> str:
        parts = self.function.__name__.lstrip("_"), self.variant, self.dtype.name
        return "_".join(filter(None, parts))

    @cached_property
    def parameters(self) -> tuple[np.dtype[Any], ...]:
        kinds = {"int": np.dtype(np.int64), "float": self.dtype}
        annotations = self.function.__annotations__.items()
        return tuple(kinds[kind] for name, kind in annotations if name != "return")

    @cached_property
    def c_types(self) -> tuple[type, ...]:
        return tuple(map(np.ctypeslib.as_ctypes_type, self.parameters))

    @cached_property
    def _casts(self) -> tuple[type, ...]:
        return tuple(float if dtype.kind == "f" else int for dtype in self.parameters)

    def on(self, blocks: int, *arguments: Any, threads: int = 0, shared_bytes: int = 0) -> Launch:
        values = tuple([cast(value) for cast, value in zip(self._casts, arguments, strict=True)])
        return Launch(self, int(blocks), int(threads or self.threads), int(shared_bytes), values)


class Launch(NamedTuple):
    kernel: Kernel
    blocks: int
    threads: int
    shared_bytes: int
    arguments: tuple[float, ...]


def ptx(kernel: Kernel, capability: Capability) -> bytes:
    """The kernel's assembly, whose entry is named as the kernel is."""

    def compile_it() -> bytes:
        bounds = kernel.threads, kernel.blocks_per_processor
        text = language.compile_ptx(kernel.function, kernel.parameters, capability, bounds)
        (mangled,) = re.findall(r"\.entry (\w+)", text)
        return text.replace(mangled, kernel.name).encode()

    return _cached(f"{kernel.name} {capability} ptx", compile_it)


def machine_code(kernel: Kernel, capability: Capability) -> bytes:
    """Assembled here, because a driver refuses the PTX of a toolkit newer than itself."""
    from cuda.core import Linker, LinkerOptions, ObjectCode

    def assemble() -> bytes:
        options = LinkerOptions(arch="sm_{}{}".format(*capability))
        return (
            Linker(ObjectCode.from_ptx(ptx(kernel, capability)), options=options).link("cubin").code
        )

    return _cached(f"{kernel.name} {capability} cubin", assemble)


def _cached(name: str, make: Callable[[], bytes]) -> bytes:
    """With nowhere to write, each process makes its own. The driver never sees a damaged file."""
    from cuda.core.utils import FileStreamProgramCache

    key = f"fastnn {_fingerprint()} {name}"
    with contextlib.suppress(OSError, KeyError):
        stored = FileStreamProgramCache()[key]
        if stored == _with_checksum(code := stored[CHECKSUM_BYTES:]):
            return code
    code = bytes(make())
    with contextlib.suppress(OSError):
        FileStreamProgramCache()[key] = _with_checksum(code)
    return code


def _with_checksum(code: bytes) -> bytes:
    return hashlib.blake2b(code, digest_size=CHECKSUM_BYTES).digest() + code


@functools.cache
def _fingerprint() -> str:
    from cuda.bindings import nvjitlink

    here = Path(__file__).parent
    sources = sorted([*here.rglob("*.py"), *here.parent.glob("*.py")])
    versions = version("numba"), version("numba-cuda"), nvjitlink.version()
    return f"{hashlib.sha256(b''.join(map(Path.read_bytes, sources))).hexdigest()} {versions}"
