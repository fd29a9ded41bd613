"""The same work in other libraries, each as fast as we know how to make it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec

NAMES = {
    "jax": "JAX",
    "torch": "PyTorch",
    "sklearn": "scikit-learn",
    "onnxruntime": "ONNX Runtime",
    "spams": "SPAMS",
}

# XLA compiles a loop into one function, instead of dispatching each operation in it, when the loop
# touches fewer bytes than this. Such a function has one thread, so the limit admits tiny networks
# and leaves out the 784 x 512 layers.
_SMALL_LOOP_BYTES = 2**20

# On a GPU, XLA runs a loop from the host and replays its body as a CUDA graph, so a body should
# hold several steps. This many divides every epoch in the GPU benchmarks.
UNROLLED_STEPS = 13


def installed() -> list[str]:
    return [
        package
        for package in NAMES
        if find_spec(package) and (package != "onnxruntime" or find_spec("onnx"))
    ]


def versions(packages: Iterable[str]) -> dict[str, str]:
    distributions = packages_distributions()
    return {NAMES[p]: version(distributions[p][0]) for p in packages}


def put_on_cpu(packages: list[str], n_threads: int) -> None:
    """Call this before anything runs in JAX, since XLA reads its settings once."""
    if "jax" in packages:
        os.environ["JAX_PLATFORMS"] = "cpu"
        os.environ["PJRT_NPROC"] = str(n_threads)
        add_xla_flag(
            "--xla_backend_extra_options="
            f"xla_cpu_small_while_loop_byte_threshold={_SMALL_LOOP_BYTES}"
        )
    if "torch" in packages:
        import torch

        torch.set_num_threads(n_threads)


def add_xla_flag(flag: str) -> None:
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {flag}".strip()


def fastest_forms(rates: Mapping[str, float]) -> dict[str, float]:
    """Keep the best rate of each library, whose forms are named like "JAX vmap"."""
    best: dict[str, float] = {}
    for name, rate in rates.items():
        library = name.split()[0] if name.split()[0] in NAMES.values() else name
        best[library] = max(rate, best.get(library, 0))
    return best
