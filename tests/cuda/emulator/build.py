"""Compiles C to shared objects, and keeps them on disk."""

import ctypes
import functools
import hashlib
import os
import platform
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = HERE.parents[2] / "build" / "emulator"
SOURCES = ["runtime.h", "runtime.c", "arithmetic.c", "ptx.py", "instructions.py"]
FLAGS = ["-shared", "-fPIC", "-pipe", "-fno-plt", "-fno-semantic-interposition", "-fwrapv"]
FLAGS += ["-ffp-contract=off", "-frounding-math", "-fno-math-errno", "-fno-strict-aliasing"]
FLAGS += ["-Werror=implicit-function-declaration"]
if platform.machine() == "x86_64" and " fma " in Path("/proc/cpuinfo").read_text():
    FLAGS += ["-mfma"]


@functools.cache
def _version():
    return hashlib.sha256(b"".join((HERE / name).read_bytes() for name in SOURCES)).hexdigest()


def cached(suffix, key, write):
    """The file for `key`, which `write(path)` makes the first time."""
    digest = hashlib.sha256(repr((_version(), FLAGS, key)).encode()).hexdigest()
    path = CACHE / f"{digest[:24]}{suffix}"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            write(Path(folder, path.name))
            os.replace(Path(folder, path.name), path)  # Atomic, so that processes may race.
    return path


def library(source, *options):
    """Compile C text and load it."""

    def write(path):
        command = ["cc", *FLAGS, f"-I{HERE}", "-o", path, "-xc", "-", "-xnone", *options, "-lm"]
        result = subprocess.run(command, input=source, text=True, capture_output=True)
        if result.returncode:
            raise RuntimeError(f"cc failed:\n{result.stderr[:4000]}")

    return ctypes.CDLL(str(cached(".so", (source, options), write)))


@functools.cache
def runtime():
    return library('#include "runtime.c"\n#include "arithmetic.c"', "-O3", "-Wl,-Bsymbolic")
