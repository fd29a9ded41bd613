"""Mixtures of experts, trained by EM (Chen, Algorithm 28.5)."""

from fastnn.modular._mixture.estimators import MixtureOfExpertsClassifier, MixtureOfExpertsRegressor

__all__ = ["MixtureOfExpertsClassifier", "MixtureOfExpertsRegressor"]
