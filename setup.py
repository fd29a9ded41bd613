"""Builds the native back end. Everything else is declared in pyproject.toml."""

import os
import shlex
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from itertools import product
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).parent))
from fastnn._kernels.records import cpp_header

NATIVE = "fastnn/_kernels/native"
FLAGS = ["-std=c++17", "-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno", "-fvisibility=hidden"]
# Unlike CXXFLAGS these come last, so they can override the optimisation.
EXTRA_FLAGS = shlex.split(os.environ.get("FASTNN_CXXFLAGS", ""))
INSTRUCTION_SETS = {"baseline": []}
if sysconfig.get_platform().endswith("x86_64"):
    AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mpopcnt", "-mprfchw"]
    AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]
    INSTRUCTION_SETS |= {"avx2": AVX2, "avx512": AVX512}


class BuildKernels(build_ext):
    """Compiles kernels.cpp once per instruction set and precision, and links them all."""

    def build_extension(self, ext: Extension) -> None:
        os.makedirs(self.build_temp, exist_ok=True)
        Path(self.build_temp, "operations.hpp").write_text(cpp_header())
        variants = product(INSTRUCTION_SETS, ["float", "double"])
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            ext.extra_objects = list(pool.map(self.compile_kernels, variants))
        if len(INSTRUCTION_SETS) > 1:
            ext.define_macros.append(("FASTNN_HAS_AVX", None))
        super().build_extension(ext)

    def compile_kernels(self, variant: tuple[str, str]) -> str:
        instruction_set, real = variant
        name = f"{instruction_set}_{real}"
        (compiled,) = self.compiler.compile(
            [f"{NATIVE}/src/kernels.cpp"],
            output_dir=os.path.join(self.build_temp, name),
            include_dirs=[self.build_temp],
            macros=[("FASTNN_REAL", real), ("FASTNN_KERNELS", name)],
            extra_postargs=FLAGS + INSTRUCTION_SETS[instruction_set] + EXTRA_FLAGS,
        )
        return compiled


(extension,) = cythonize(
    Extension(
        "fastnn._kernels.native._core",
        [
            f"{NATIVE}/_core.pyx",
            *(f"{NATIVE}/src/{n}.cpp" for n in ("call", "dispatch", "helpers", "team", "tree")),
        ],
        depends=[
            *glob(f"{NATIVE}/src/*"),
            *glob(f"{NATIVE}/*.pxi"),
            "fastnn/_kernels/ops.py",
            "fastnn/_kernels/records.py",
        ],
        include_dirs=[f"{NATIVE}/src", np.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        extra_compile_args=[*FLAGS, "-pthread", *EXTRA_FLAGS],
        extra_link_args=["-pthread", *EXTRA_FLAGS],
        language="c++",
    ),
    build_dir="build",
)
# Without a compiler the install goes on, and the package runs on its Numba back end.
extension.optional = os.environ.get("FASTNN_REQUIRE_NATIVE") != "1"

setup(ext_modules=[extension], cmdclass={"build_ext": BuildKernels})
