"""Deep and modular neural networks on compiled SIMD kernels."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastnn import kernels
    from fastnn._config import configuration, show_config
    from fastnn._steps.engine import DivergenceError
    from fastnn.blocks import PSD, RBM, AutoEncoder
    from fastnn.cluster import LEGClust
    from fastnn.deep import DeepClassifier, DeepRegressor, StackedEncoder
    from fastnn.modular import (
        ClusteredModularClassifier,
        MinMaxClassifier,
        NegativeCorrelationClassifier,
        NegativeCorrelationRegressor,
    )

__version__ = "0.2.0"
__all__ = [
    "PSD",
    "RBM",
    "AutoEncoder",
    "ClusteredModularClassifier",
    "DeepClassifier",
    "DeepRegressor",
    "DivergenceError",
    "LEGClust",
    "MinMaxClassifier",
    "NegativeCorrelationClassifier",
    "NegativeCorrelationRegressor",
    "StackedEncoder",
    "configuration",
    "kernels",
    "show_config",
]

# Names are imported on first use, so that a user of the kernels never pays for scikit-learn.
_MODULES = {
    "_config": ("configuration", "show_config"),
    "_steps.engine": ("DivergenceError",),
    "blocks": ("AutoEncoder", "PSD", "RBM"),
    "cluster": ("LEGClust",),
    "deep": ("DeepClassifier", "DeepRegressor", "StackedEncoder"),
    "modular": (
        "ClusteredModularClassifier",
        "MinMaxClassifier",
        "NegativeCorrelationClassifier",
        "NegativeCorrelationRegressor",
    ),
}


def __getattr__(name: str) -> Any:
    if name == "kernels":
        return import_module("fastnn.kernels")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"fastnn.{module}"), name)
    raise AttributeError(f"module 'fastnn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
