"""Networks of networks."""

from fastnn.modular._clustered import ClusteredModularClassifier
from fastnn.modular._correlation import NegativeCorrelationClassifier, NegativeCorrelationRegressor
from fastnn.modular._min_max import MinMaxClassifier

__all__ = [
    "ClusteredModularClassifier",
    "MinMaxClassifier",
    "NegativeCorrelationClassifier",
    "NegativeCorrelationRegressor",
]
