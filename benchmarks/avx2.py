"""Hold fastnn, PyTorch and JAX to AVX2 on a processor that has AVX-512."""

import ctypes
import os
import subprocess
from pathlib import Path

import pytest

from fastnn._cli.bench.peers import add_xla_flag

LIMITS = {
    "FASTNN_INSTRUCTION_SET": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}
YNNPACK_FLAGS = "_ZZN3ynn24get_supported_arch_flagsEvE5flags"
UP_TO_AVX2 = 0x7F  # its flags for SSE2, SSSE3, SSE4.1, AVX, F16C, AVX2 and FMA3


def set_limits() -> None:
    """Call this before PyTorch or JAX is imported."""
    os.environ.update(LIMITS)
    add_xla_flag("--xla_cpu_max_isa=AVX2")


def hold_ynnpack() -> None:
    """Clear AVX-512 from the processor's features, as JAX's library of products remembers them.

    YNNPACK obeys no setting. Turning it off would leave JAX slower than on a real AVX2 processor.
    """
    import jax.numpy as jnp
    import jaxlib

    (jnp.ones((256, 256)) @ jnp.ones((256, 256))).block_until_ready()  # it reads them on first use
    library = str(Path(jaxlib.__file__).with_name("libjax_common.so").resolve())
    symbols = subprocess.check_output(["nm", "--no-sort", library], text=True).splitlines()
    offsets = [line.split()[0] for line in symbols if line.endswith(f" {YNNPACK_FLAGS}")]
    if not offsets:
        pytest.skip("this version of JAX cannot be held to AVX2")
    mappings = Path("/proc/self/maps").read_text().splitlines()
    base = next(line.split("-")[0] for line in mappings if line.endswith(library))
    flags = ctypes.c_uint64.from_address(int(base, 16) + int(offsets[0], 16))
    assert flags.value > flags.value & UP_TO_AVX2 == UP_TO_AVX2, f"YNNPACK has {flags.value:#x}."
    flags.value = UP_TO_AVX2
