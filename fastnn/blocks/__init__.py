"""Building blocks: models with an encoder and a decoder, which can also pre-train a layer."""

from fastnn.blocks._autoencoder import AutoEncoder
from fastnn.blocks._gaussian_rbm import GaussianRBM
from fastnn.blocks._psd import PSD
from fastnn.blocks._rbm import RBM

__all__ = ["PSD", "RBM", "AutoEncoder", "GaussianRBM"]
