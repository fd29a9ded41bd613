"""Networks of networks."""

from fastnn.modular._clustered import ClusteredModularClassifier

__all__ = ["ClusteredModularClassifier"]
