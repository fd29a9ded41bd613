"""Hybrid learning: greedy layer-wise pre-training, then fine-tuning."""

from fastnn._base.pickles import publish
from fastnn.deep._affine import AffineDistortion
from fastnn.deep._autoencoder import DeepAutoEncoder
from fastnn.deep._belief import DeepBeliefNetwork, LabelledRBM
from fastnn.deep._classifier import DeepClassifier
from fastnn.deep._elastic import ElasticDistortion
from fastnn.deep._network import DeepNetwork
from fastnn.deep._rbm_classifier import RBMClassifier
from fastnn.deep._regressor import DeepRegressor
from fastnn.deep._siamese import SiameseNetwork
from fastnn.deep._stack import StackedEncoder

__all__ = [
    "AffineDistortion",
    "DeepAutoEncoder",
    "DeepBeliefNetwork",
    "DeepClassifier",
    "DeepNetwork",
    "DeepRegressor",
    "ElasticDistortion",
    "LabelledRBM",
    "RBMClassifier",
    "SiameseNetwork",
    "StackedEncoder",
]

publish(__name__)
