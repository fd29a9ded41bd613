"""Coding image patches and learning their dictionary, against SPAMS."""

from functools import partial

import numpy as np
import pytest
from scipy import sparse

import fastnn
from fastnn import kernels
from fastnn._cli.bench.peers import spams_coding
from fastnn._cli.bench.references import lasso_cost
from fastnn._cli.bench.timing import Contender

from . import N_THREADS, datasets

N_ATOMS = 256
ALPHA = 0.1
EPOCHS = 3


def lowest_lasso_cost(X: np.ndarray, dictionary: np.ndarray) -> float:
    X, dictionary = X.astype(np.float64), dictionary.astype(np.float64)
    return lasso_cost(X, dictionary, spams_coding.lasso(X, dictionary, ALPHA), ALPHA)


@pytest.fixture(scope="module")
def dictionary() -> np.ndarray:
    training, _ = datasets.image_patches()
    return spams_coding.learn_dictionary(training, N_ATOMS, ALPHA, EPOCHS)


@pytest.fixture(scope="module")
def optimum(dictionary: np.ndarray) -> float:
    """The held-out patches' mean cost under exact codes for SPAMS's dictionary."""
    _, held_out = datasets.image_patches()
    return lowest_lasso_cost(held_out, dictionary)


@pytest.mark.parametrize(
    ("backend", "target"), [("native", 4.0), ("numba", 2.0)], ids=["native", "numba"]
)
def test_sparse_code(race, dictionary, optimum, backend, target):
    _, X = datasets.image_patches()
    ours = partial(kernels.sparse_code, X, dictionary, ALPHA, backend=backend, n_threads=N_THREADS)

    def check(codes: np.ndarray | sparse.spmatrix) -> str:
        excess = lasso_cost(X, dictionary, codes, ALPHA) / optimum - 1
        assert abs(excess) < 1e-4
        return f"cost {excess:.0e} over the optimum"

    race(
        f'`sparse_code`, 12 × 12 patches, 256 atoms, α = 0.1, `backend="{backend}"`',
        Contender("fastnn", ours, check),
        [Contender("SPAMS", partial(spams_coding.lasso, X, dictionary, ALPHA), check)],
        rows=len(X),
        target=target,
    )


def test_psd_fit(race, optimum):
    X, held_out = datasets.image_patches()

    def ours() -> np.ndarray:
        model = fastnn.PSD(
            n_components=N_ATOMS,
            alpha=ALPHA,
            max_iter=EPOCHS,
            tol=None,
            random_state=0,
            backend="native",
            n_threads=N_THREADS,
        )
        return model.fit(X).components_

    def check(learned: np.ndarray) -> str:
        # Longer atoms would lower the cost without being any better.
        assert np.linalg.norm(learned, axis=1).max() < 1.001
        cost = lowest_lasso_cost(held_out, learned)
        assert cost < 1.03 * optimum  # patches picked at random, with no learning, give 1.10
        return f"held-out lasso cost {cost:.4f}"

    in_spams = partial(spams_coding.learn_dictionary, X, N_ATOMS, ALPHA, EPOCHS)
    race(
        "`PSD.fit`, three epochs of those patches",
        Contender("fastnn", ours, check),
        [Contender("SPAMS", in_spams, check)],
        rows=EPOCHS * len(X),
        target=1.0,
    )
