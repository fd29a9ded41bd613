"""What this installation runs on."""

from __future__ import annotations

import platform
from importlib.metadata import version

import fastnn
from fastnn._base.threads import default_threads
from fastnn._kernels import get_backend


def configuration() -> dict[str, str | int]:
    """The versions in use, and what ``backend="auto"`` and ``n_threads=None`` mean here."""
    backend = get_backend("auto")
    return {
        "fastnn": fastnn.__version__,
        "backend": backend.name,
        "instruction_set": backend.instruction_set,
        "threads": default_threads(),
        "platform": platform.platform(),
        "python": platform.python_version(),
        **{name: version(name) for name in ("numpy", "scipy", "numba", "scikit-learn")},
    }


def show_config() -> None:
    """Print `configuration`."""
    for name, value in configuration().items():
        print(f"{name.replace('_', ' '):>16}: {value}")
