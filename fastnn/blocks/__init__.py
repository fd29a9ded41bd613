"""Building blocks: models with an encoder and a decoder, which can also pre-train a layer."""

from fastnn._base.pickles import publish
from fastnn.blocks._autoencoder import AutoEncoder
from fastnn.blocks._binary import BINARY_CONTRAST
from fastnn.blocks._block import Block
from fastnn.blocks._categorical_rbm import CategoricalRBM
from fastnn.blocks._covariance import CovarianceRBM, SpikeSlabRBM
from fastnn.blocks._custom import CustomBlock, weights
from fastnn.blocks._deep_boltzmann import DeepBoltzmannMachine
from fastnn.blocks._gaussian_rbm import GaussianRBM
from fastnn.blocks._psd import PSD
from fastnn.blocks._rbm import RBM
from fastnn.blocks._student import ProductOfStudentT

__all__ = [
    "BINARY_CONTRAST",
    "PSD",
    "RBM",
    "AutoEncoder",
    "Block",
    "CategoricalRBM",
    "CovarianceRBM",
    "CustomBlock",
    "DeepBoltzmannMachine",
    "GaussianRBM",
    "ProductOfStudentT",
    "SpikeSlabRBM",
    "weights",
]

publish(__name__)
