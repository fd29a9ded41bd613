"""Deep and modular neural networks on compiled SIMD kernels."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastnn._base.pickles import restore_moved_modules

if TYPE_CHECKING:
    from fastnn import combiners, kernels, rules
    from fastnn import plot as plot
    from fastnn._base.schema import Column
    from fastnn._cli.info import configuration, show_config
    from fastnn._engine.conv import Conv
    from fastnn._engine.encoder import Encoder
    from fastnn._engine.feed import Scaler
    from fastnn._engine.run import DivergenceError
    from fastnn._estimator.resuming import fit_with_checkpoints
    from fastnn._io import load, save
    from fastnn._io.onnx import to_onnx
    from fastnn.blocks import (
        PSD,
        RBM,
        AutoEncoder,
        CategoricalRBM,
        CovarianceRBM,
        DeepBoltzmannMachine,
        GaussianRBM,
        ProductOfStudentT,
        SpikeSlabRBM,
    )
    from fastnn.cluster import LEGClust
    from fastnn.deep import (
        AffineDistortion,
        DeepAutoEncoder,
        DeepBeliefNetwork,
        DeepClassifier,
        DeepRegressor,
        ElasticDistortion,
        RBMClassifier,
        SiameseNetwork,
        StackedEncoder,
    )
    from fastnn.modular import (
        ClusteredModularClassifier,
        EnsembleClassifier,
        EnsembleRegressor,
        MinMaxClassifier,
        MixtureOfExpertsClassifier,
        MixtureOfExpertsRegressor,
        NegativeCorrelationClassifier,
        NegativeCorrelationRegressor,
        ProductOfExpertsClassifier,
        ProductOfExpertsRegressor,
        SelfGeneratingClassifier,
        SelfGeneratingRegressor,
    )

__version__ = "0.3.0"
__all__ = [
    "PSD",
    "RBM",
    "AffineDistortion",
    "AutoEncoder",
    "CategoricalRBM",
    "ClusteredModularClassifier",
    "Column",
    "Conv",
    "CovarianceRBM",
    "DeepAutoEncoder",
    "DeepBeliefNetwork",
    "DeepBoltzmannMachine",
    "DeepClassifier",
    "DeepRegressor",
    "DivergenceError",
    "ElasticDistortion",
    "Encoder",
    "EnsembleClassifier",
    "EnsembleRegressor",
    "GaussianRBM",
    "LEGClust",
    "MinMaxClassifier",
    "MixtureOfExpertsClassifier",
    "MixtureOfExpertsRegressor",
    "NegativeCorrelationClassifier",
    "NegativeCorrelationRegressor",
    "ProductOfExpertsClassifier",
    "ProductOfExpertsRegressor",
    "ProductOfStudentT",
    "RBMClassifier",
    "Scaler",
    "SelfGeneratingClassifier",
    "SelfGeneratingRegressor",
    "SiameseNetwork",
    "SpikeSlabRBM",
    "StackedEncoder",
    "combiners",
    "configuration",
    "fit_with_checkpoints",
    "kernels",
    "load",
    "rules",
    "save",
    "show_config",
    "to_onnx",
]  # `plot` is left out, so that a star import does not need matplotlib

# Names are imported on first use, so that a user of the kernels never pays for scikit-learn.
_MODULES = {
    "_cli.info": ("configuration", "show_config"),
    "_estimator.resuming": ("fit_with_checkpoints",),
    "_io.onnx": ("to_onnx",),
    "_io": ("load", "save"),
    "_base.schema": ("Column",),
    "_engine.conv": ("Conv",),
    "_engine.encoder": ("Encoder",),
    "_engine.feed": ("Scaler",),
    "_engine.run": ("DivergenceError",),
    "blocks": (
        "AutoEncoder",
        "CategoricalRBM",
        "CovarianceRBM",
        "DeepBoltzmannMachine",
        "GaussianRBM",
        "PSD",
        "ProductOfStudentT",
        "RBM",
        "SpikeSlabRBM",
    ),
    "cluster": ("LEGClust",),
    "deep": (
        "AffineDistortion",
        "DeepAutoEncoder",
        "DeepBeliefNetwork",
        "DeepClassifier",
        "DeepRegressor",
        "ElasticDistortion",
        "RBMClassifier",
        "SiameseNetwork",
        "StackedEncoder",
    ),
    "modular": (
        "ClusteredModularClassifier",
        "EnsembleClassifier",
        "EnsembleRegressor",
        "MinMaxClassifier",
        "MixtureOfExpertsClassifier",
        "MixtureOfExpertsRegressor",
        "NegativeCorrelationClassifier",
        "NegativeCorrelationRegressor",
        "ProductOfExpertsClassifier",
        "ProductOfExpertsRegressor",
        "SelfGeneratingClassifier",
        "SelfGeneratingRegressor",
    ),
}

restore_moved_modules()


def __getattr__(name: str) -> Any:
    if name in ("combiners", "kernels", "plot", "rules"):
        return import_module(f"fastnn.{name}")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"fastnn.{module}"), name)
    raise AttributeError(f"module 'fastnn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
