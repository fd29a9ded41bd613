"""SPAMS's lasso and dictionary learning, with samples and atoms as rows, on PyTorch's threads."""

import os
from types import ModuleType
from unittest import mock

import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's own OpenBLAS before the override below)
import torch
from scipy import sparse

BATCH_SIZE = 512


def _import_spams() -> ModuleType:
    """Import SPAMS with the right kernels in its OpenBLAS.

    The wheel's copy is old, takes a recent processor for a Pentium 4, and so loses a third of
    SPAMS's speed.
    """
    core = {"AVX512": "SkylakeX", "AVX2": "Haswell"}.get(torch.backends.cpu.get_cpu_capability())
    with mock.patch.dict(os.environ, {"OPENBLAS_CORETYPE": core} if core else {}):
        import spams
    return spams


spams = _import_spams()


def lasso(X: np.ndarray, dictionary: np.ndarray, alpha: float) -> sparse.csr_matrix:
    """Return the exact codes (n, atoms), left sparse as SPAMS makes them."""
    atoms = np.asfortranarray(dictionary.T)
    return spams.lasso(X.T, D=atoms, lambda1=alpha, numThreads=torch.get_num_threads()).T


def learn_dictionary(X: np.ndarray, n_atoms: int, alpha: float, epochs: float) -> np.ndarray:
    """Return a dictionary (atoms, features) after ``epochs`` passes' worth of mini-batches."""
    return spams.trainDL(
        X.T,
        K=n_atoms,
        lambda1=alpha,
        batchsize=BATCH_SIZE,
        iter=int(epochs * len(X)) // BATCH_SIZE,
        numThreads=torch.get_num_threads(),
        verbose=False,
    ).T
