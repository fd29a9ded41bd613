"""Members that learn apart, and a combiner of their outputs."""

from fastnn.modular._ensemble._estimators import EnsembleClassifier, EnsembleRegressor

__all__ = ["EnsembleClassifier", "EnsembleRegressor"]
