"""Mixtures of experts, trained by EM (Chen, Algorithm 28.5) and L-BFGS."""

from fastnn.modular._mixture.estimators import MixtureOfExpertsClassifier, MixtureOfExpertsRegressor

__all__ = ["MixtureOfExpertsClassifier", "MixtureOfExpertsRegressor"]
