"""What can be told from the compiler's output, with no card."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest
from cuda.core import Linker, LinkerOptions, ObjectCode

import fastnn
from fastnn._kernels.cuda import compiler, language
from fastnn._kernels.cuda.compiler import Kernel, machine_code, ptx
from fastnn._kernels.cuda.kernels import entropy, lasso, min_max, pair_sum, replay, single, transfer
from fastnn._kernels.cuda.language import pointer

PACKAGE = Path(fastnn.__file__).parent
TURING, HOPPER = (7, 5), (9, 0)
KERNELS = [replay.PLAN, replay.ADVANCE, transfer.COPY, transfer.SCAN, single.START]
KERNELS += [entropy.entropy_kernel(in_shared) for in_shared in (True, False)]
for real in map(np.dtype, ("float32", "float64")):
    KERNELS += [replay.resident_kernel(real), replay.tally_kernel(real), single.finish_kernel(real)]
    KERNELS += [replay.stage_kernel(real, has_tiles) for has_tiles in (True, False)]
    KERNELS += [lasso.lasso_kernel(real, is_first) for is_first in (True, False)]
    KERNELS += [min_max.min_max_kernel(real), pair_sum.pair_sum_kernel(real)]


def float64_arithmetic(kernel):
    """Reading a float64 table and rounding its values at once is not arithmetic."""
    instructions = re.findall(
        r"^\s*(?:@\S+\s+)?([a-z][\w.]*)\s", ptx(kernel, HOPPER).decode(), re.M
    )
    reading = {"ld.f64", "ld.global.f64", "cvt.rn.f32.f64"}
    return {name for name in instructions if "f64" in name} - reading


def test_every_kernel_is_listed_under_a_name_of_its_own():
    sources = "".join(path.read_text() for path in (PACKAGE / "_kernels/cuda").rglob("*.py"))
    made = set(re.findall(r"\bKernel\((\w+)", sources))
    assert made == {kernel.function.__name__ for kernel in KERNELS}
    assert len({kernel.name for kernel in KERNELS}) == len(KERNELS)


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_kernels_assemble_in_their_own_precision(kernel):
    assert machine_code(kernel, HOPPER).startswith(b"\x7fELF")
    assert b".local" not in ptx(kernel, HOPPER), "a tuple is indexed by a variable"
    assert kernel.dtype == np.float64 or not float64_arithmetic(kernel)


@pytest.mark.parametrize("kernel", [k for k in KERNELS if k.dtype == "f4"], ids=lambda k: k.name)
def test_float32_kernels_keep_to_their_registers(kernel):
    """Those that hold every operation would fit only one block, were they to spill none."""
    options = LinkerOptions(arch="sm_90", verbose=True, ptxas_options="-v", no_cache=True)
    linker = Linker(ObjectCode.from_ptx(ptx(kernel, HOPPER)), options=options)
    linker.link("cubin")
    (spilled,) = re.findall(r"(\d+) bytes spill stores", linker.get_info_log())
    assert int(spilled) <= (400 if kernel.name.startswith("run_") else 0)


def test_the_oldest_supported_card_has_the_instructions():
    assert machine_code(KERNELS[-1], TURING) != machine_code(KERNELS[-1], HOPPER)


def shrink(address: "int") -> None:
    pointer(address, np.float32)[0] *= 0.1


def test_a_bare_constant_is_caught_and_code_is_cached_where_it_can_be(monkeypatch, tmp_path):
    kernel, compiled = Kernel(shrink, 1, dtype=np.dtype(np.float32)), []
    compile_ptx = language.compile_ptx
    monkeypatch.setattr(language, "compile_ptx", lambda *a: compiled.append(a) or compile_ptx(*a))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert "mul.f64" in float64_arithmetic(kernel)
    assert machine_code(kernel, HOPPER) == machine_code(kernel, HOPPER)
    assert len(compiled) == 1

    for file in filter(Path.is_file, tmp_path.rglob("*")):
        file.write_bytes(file.read_bytes()[:100])
    assert len(machine_code(kernel, HOPPER)) > 1000
    assert len(compiled) == 2

    monkeypatch.setattr(compiler, "_fingerprint", lambda: "of other sources")
    machine_code(kernel, HOPPER)
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    machine_code(kernel, HOPPER)
    assert len(compiled) == 4


def test_one_module_imports_numba_cuda():
    def imported(path):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                yield from (f"{getattr(node, 'module', '')}.{alias.name}" for alias in node.names)

    users = [p.name for p in PACKAGE.rglob("*.py") if any("numba.cuda" in n for n in imported(p))]
    assert users == ["language.py"]
