"""SPAMS's lasso and dictionary learning, with samples and atoms as rows."""

import os
from types import ModuleType
from unittest import mock

import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's own OpenBLAS before the override below)
from scipy import sparse

from fastnn._kernels import get_backend

BATCH_SIZE = 512


def _import_spams() -> ModuleType:
    """Import SPAMS with the right kernels in its OpenBLAS.

    The wheel's copy is old, takes a recent processor for a Pentium 4, and so loses a third of
    SPAMS's speed.
    """
    core = {"avx512": "SkylakeX", "avx2": "Haswell"}.get(get_backend("auto").instruction_set)
    with mock.patch.dict(os.environ, {"OPENBLAS_CORETYPE": core} if core else {}):
        import spams
    return spams


spams = _import_spams()


def lasso(
    X: np.ndarray, dictionary: np.ndarray, alpha: float, n_threads: int = 2
) -> sparse.csr_matrix:
    """Return the exact codes (n, atoms), left sparse as SPAMS makes them."""
    atoms = np.asfortranarray(dictionary.T)
    return spams.lasso(X.T, D=atoms, lambda1=alpha, numThreads=n_threads).T


def learn_dictionary(
    X: np.ndarray, n_atoms: int, alpha: float, epochs: float, n_threads: int = 2
) -> np.ndarray:
    """Return a dictionary (atoms, features) after ``epochs`` passes' worth of mini-batches."""
    return spams.trainDL(
        X.T,
        K=n_atoms,
        lambda1=alpha,
        batchsize=BATCH_SIZE,
        iter=int(epochs * len(X)) // BATCH_SIZE,
        numThreads=n_threads,
        verbose=False,
    ).T


def improve(
    X: np.ndarray, dictionary: np.ndarray, alpha: float, batch_size: int, n_threads: int
) -> np.ndarray:
    """Return the dictionary after one pass. SPAMS learns no encoder, and so does less work."""
    plan = {"batchsize": batch_size, "iter": len(X) // batch_size, "numThreads": n_threads}
    atoms = np.asfortranarray(dictionary.T)
    return spams.trainDL(X.T, D=atoms, lambda1=alpha, verbose=False, **plan).T
