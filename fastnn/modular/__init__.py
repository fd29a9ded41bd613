"""Networks of networks."""

from fastnn._base.pickles import publish
from fastnn.modular._clustered import ClusteredModularClassifier
from fastnn.modular._correlation import NegativeCorrelationClassifier, NegativeCorrelationRegressor
from fastnn.modular._ensemble import EnsembleClassifier, EnsembleRegressor
from fastnn.modular._min_max import MinMaxClassifier
from fastnn.modular._mixture import MixtureOfExpertsClassifier, MixtureOfExpertsRegressor
from fastnn.modular._product import ProductOfExpertsClassifier, ProductOfExpertsRegressor
from fastnn.modular._scaled import ScaledEstimator
from fastnn.modular._tree import SelfGeneratingClassifier, SelfGeneratingRegressor
from fastnn.modular._tree._radial import RadialBasisClassifier, RadialBasisRegressor

__all__ = [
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
    "RadialBasisClassifier",
    "RadialBasisRegressor",
    "ScaledEstimator",
    "SelfGeneratingClassifier",
    "SelfGeneratingRegressor",
]

publish(__name__)
