"""Trees that grow until a small network can solve each region (Chen, Algorithms 28.7 and 28.8)."""

from fastnn.modular._tree._estimators import SelfGeneratingClassifier, SelfGeneratingRegressor

__all__ = ["SelfGeneratingClassifier", "SelfGeneratingRegressor"]
