"""The file that keeps each benchmark's latest figures."""

import json
from dataclasses import asdict
from importlib.metadata import distributions, version
from pathlib import Path

import fastnn
from fastnn._cli.bench.ceilings import processor

from . import N_THREADS
from .scoreboard import Figure, Measurement, Skipped, Speed

FIGURES = Path(__file__).with_name("figures.json")
CALLS = FIGURES.with_name("calls.json")
CLUSTERING = FIGURES.with_name("clustering.json")
MODELS = FIGURES.with_name("models.json")
WIDE = FIGURES.with_name("wide.json")
KINDS = {kind.__name__: kind for kind in (Speed, Measurement, Skipped)}
PACKAGES = {
    "NumPy": "numpy",
    "scikit-learn": "scikit-learn",
    "JAX": "jax",
    "PyTorch": "torch",
    "ONNX Runtime": "onnxruntime",
    "SPAMS": "spams-bin",
    "genieclust": "genieclust",
}

Figures = dict[str, list[Figure]]  # by pytest's name for the benchmark


def this_machine() -> str:
    versions = ", ".join(
        f"{name} {version(package)}"
        for name, package in PACKAGES.items()
        if [*distributions(name=package)]
    )
    instruction_set = fastnn.configuration()["instruction_set"]
    return f"{N_THREADS} threads of {processor()} ({instruction_set}), with {versions}"


def load(path: Path) -> tuple[str, Figures]:
    """Return the machine that was measured, and its figures."""
    stored = json.loads(path.read_text("utf-8"))
    return stored["machine"], {
        benchmark: [KINDS[row.pop("kind")](**row) for row in rows]
        for benchmark, rows in stored["benchmarks"].items()
    }


def save(path: Path, machine: str, new: Figures, existing: list[str] | None = None) -> None:
    """Replace these benchmarks' figures, and keep the others' if they are of the same machine.

    Given the names of all `existing` benchmarks, follow their order and drop any others.
    """
    old_machine, old = load(path) if path.exists() else (machine, {})
    merged = old | new if old_machine == machine else new
    benchmarks = {
        name: [{"kind": type(figure).__name__, **asdict(figure)} for figure in merged[name]]
        for name in existing or merged
        if name in merged
    }
    stored = {"machine": machine, "benchmarks": benchmarks}
    text = json.dumps(stored, indent=1, ensure_ascii=False, default=lambda scalar: scalar.item())
    path.write_text(text + "\n", "utf-8")
