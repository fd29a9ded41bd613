"""Networks of networks."""

from fastnn.modular._clustered import ClusteredModularClassifier
from fastnn.modular._correlation import NegativeCorrelationClassifier, NegativeCorrelationRegressor
from fastnn.modular._ensemble import EnsembleClassifier, EnsembleRegressor
from fastnn.modular._min_max import MinMaxClassifier
from fastnn.modular._mixture import MixtureOfExpertsClassifier, MixtureOfExpertsRegressor
from fastnn.modular._tree import SelfGeneratingClassifier, SelfGeneratingRegressor

__all__ = [
    "ClusteredModularClassifier",
    "EnsembleClassifier",
    "EnsembleRegressor",
    "MinMaxClassifier",
    "MixtureOfExpertsClassifier",
    "MixtureOfExpertsRegressor",
    "NegativeCorrelationClassifier",
    "NegativeCorrelationRegressor",
    "SelfGeneratingClassifier",
    "SelfGeneratingRegressor",
]
