"""Coding image patches and learning their dictionary, against SPAMS."""

import functools
import itertools
from functools import partial

import numpy as np
import pytest
from scipy import sparse

import fastnn
from fastnn import kernels
from fastnn._cli.bench.peers import spams_coding
from fastnn._cli.bench.references import lasso_cost
from fastnn._cli.bench.timing import Contender, Pace

from . import N_THREADS, NATIVE, datasets, torch_filters

ALPHA = 0.1
SPAMS_EPOCHS = 1, 2, 3, 4, 6, 8, 12, 16
CONV, CROP = fastnn.Conv(32, 9), 25


@pytest.fixture
def pace() -> Pace:
    return Pace(rounds=3)


@functools.cache
def dictionary(n_atoms: int) -> np.ndarray:
    return spams_coding.learn_dictionary(datasets.image_patches()[0], n_atoms, ALPHA, epochs=1)


@pytest.mark.parametrize(
    ("backend", "n_atoms", "alpha"),
    [*itertools.product(["native"], [256, 1024], [0.02, 0.05, 0.1, 0.2]), ("numba", 256, 0.1)],
)
def test_sparse_code(race, backend, n_atoms, alpha):
    X, atoms = datasets.image_patches()[1], dictionary(n_atoms)
    problem = X, atoms, alpha
    least = lasso_cost(X, atoms, kernels.sparse_code(X, atoms.astype(float), alpha, tol=0), alpha)

    def check(codes: np.ndarray | sparse.spmatrix) -> None:
        assert abs(lasso_cost(X, atoms, codes, alpha) / least - 1) < 1e-3

    ours = partial(kernels.sparse_code, *problem, backend=backend, n_threads=N_THREADS)
    race(
        f"`sparse_code`, 12 × 12 patches, {n_atoms:,} atoms, α = {alpha}"
        + ", Numba" * (backend == "numba"),
        Contender("fastnn", ours, check),
        [Contender("SPAMS", partial(spams_coding.lasso, *problem), check)],
        rows=len(X),
        target=8 if backend == "native" else 2,
    )


def test_psd_fit(race):
    """SPAMS gets the fewest of its epochs that come within 0.1% of our cost, or else the most."""
    X, held_out = datasets.image_patches()

    def cost(atoms: np.ndarray) -> float:
        assert np.linalg.norm(atoms, axis=1).max() < 1.001  # longer ones would cost less
        return lasso_cost(held_out, atoms, spams_coding.lasso(held_out, atoms, ALPHA), ALPHA)

    def ours() -> np.ndarray:
        return fastnn.PSD(alpha=ALPHA, random_state=0, **NATIVE).fit(X).components_

    def check(atoms: np.ndarray) -> str:
        assert cost(atoms) < 1.01 * reached
        return f"held-out lasso cost {cost(atoms):.4f}"

    reached, in_spams = cost(ours()), partial(spams_coding.learn_dictionary, X, 256, ALPHA)
    epochs = next(
        (n for n in SPAMS_EPOCHS[:-1] if cost(in_spams(n)) < 1.001 * reached), SPAMS_EPOCHS[-1]
    )
    race(
        "`PSD.fit` on those patches, by default, to an equal cost",
        Contender("fastnn", ours, check),
        [Contender("SPAMS", partial(in_spams, epochs), check)],
        rows=len(X),
        target=2,
    )


def test_convolutional_fit(race):
    images, held_out = datasets.whitened_crops(CROP, 2000), datasets.whitened_crops(48, 18, True)
    judge = fastnn.PSD(CONV, alpha=1, max_iter=1, random_state=0).fit(held_out)

    def cost(filters: np.ndarray) -> float:
        judge.components_ = filters.astype(np.float32)
        codes = judge.exact_codes(held_out)
        errors = judge.inverse_transform(codes) - held_out.reshape(len(codes), -1)
        return (np.square(errors).sum() / 2 + np.abs(codes).sum()) / len(codes)

    patches = datasets.whitened_crops(9, 20_000).reshape(-1, 81)
    by_patches = cost(fastnn.PSD(32, alpha=1, random_state=0).fit(patches).components_)
    model = fastnn.PSD(CONV, alpha=1, random_state=0, **NATIVE).fit(images)

    def check(filters: np.ndarray) -> str:
        found = cost(filters)
        assert found < by_patches
        return f"held-out cost {found:.0f}, against {by_patches:.0f} for atoms of patches"

    in_torch = partial(
        torch_filters.fit, images, 32, 9, 1.0, model.n_steps_, model._batch_size(2000)
    )
    race(
        "`PSD(Conv(32, 9)).fit`, whitened crops of 25 × 25",
        Contender("fastnn", lambda: model.fit(images).components_, check),
        [
            Contender("PyTorch", in_torch, check),
            Contender("PyTorch compiled", partial(in_torch, True), check),
        ],
        rows=model.n_iter_ * len(images),
        target=2,
    )
