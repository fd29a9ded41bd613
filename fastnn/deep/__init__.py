"""Hybrid learning: greedy layer-wise pre-training, then fine-tuning."""

from fastnn.deep._affine import AffineDistortion
from fastnn.deep._belief import DeepBeliefNetwork
from fastnn.deep._classifier import DeepClassifier
from fastnn.deep._regressor import DeepRegressor
from fastnn.deep._stack import StackedEncoder

__all__ = [
    "AffineDistortion",
    "DeepBeliefNetwork",
    "DeepClassifier",
    "DeepRegressor",
    "StackedEncoder",
]
