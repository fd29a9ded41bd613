"""Each kernel on seeded synthetic data, with its check, its peers and its share of a ceiling."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import comb
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from fastnn import kernels
from fastnn._base.tables import dense
from fastnn._base.types import Array
from fastnn._cli.bench import calls, references, training
from fastnn._cli.bench.timing import Contender, lengthened, require
from fastnn._cli.bench.work import MNIST_DENSITY, Request, Workload

ALPHA = 0.1
ATOMS_PER_ROW = 8
SKLEARN_CODED_ROWS = 50  # it codes a few hundred a second
ENTROPY_ERROR = 1e-9


def _block(kernel: str, request: Request) -> Workload:
    density = request.density or MNIST_DENSITY[kernel]
    task = training.synthetic(
        kernel, request.shape, request.batch_size, density, turn_seconds=0.15, k=request.k
    )
    peers = {"jax": task.jax_forms, "torch": lambda: [task.in_torch()]}
    if kernel == "cd_k" and request.k == 1:
        peers["sklearn"] = lambda: [task.in_sklearn()]
    kind = f"binary, k = {request.k}" if kernel == "cd_k" else f"grey, {task.masking:.0%} masking"
    return Workload(
        "{} x {}, ".format(*request.shape)
        + f"batch {request.batch_size}, {np.mean(task.X != 0):.0%} non-zero, {kind}",
        task.rows,
        task.in_fastnn(**request.options),
        "sgemm",
        task.flops_per_row,
        "its dense products; skipping zeros and adding for binary factors can pass 100%",
        peers,
    )


def _unit_rows(X: Array) -> Array:
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32)


def _mixtures_of_atoms(n_rows: int, n_features: int, n_atoms: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    dictionary = _unit_rows(rng.standard_normal((n_atoms, n_features)))
    X = 0.05 * rng.standard_normal((n_rows, n_features))
    for _ in range(ATOMS_PER_ROW):
        X += rng.standard_normal((n_rows, 1)) * dictionary[rng.integers(n_atoms, size=n_rows)]
    return _unit_rows(X), dictionary


def sparse_code(request: Request) -> Workload:
    n_features, n_atoms = request.shape
    n_rows = request.rows(n_features * n_atoms, 1e9)
    X, dictionary = _mixtures_of_atoms(n_rows, n_features, n_atoms)

    def check(found: Any) -> None:
        arguments = X[: found.shape[0]], dictionary, dense(found), ALPHA
        gap = references.lasso_cost(*arguments) / references.lasso_bound(*arguments) - 1
        require(gap < 1e-3, f"The codes' cost may be {gap:.1e} over the optimum.")

    def in_sklearn() -> list[Contender]:
        from sklearn.decomposition import sparse_encode

        def at_scale(algorithm: str, scale: int) -> Contender:
            sample, jobs = X[: scale * SKLEARN_CODED_ROWS], request.options["n_threads"]
            settings = {"alpha": ALPHA, "algorithm": algorithm, "n_jobs": jobs}
            run = partial(sparse_encode, sample, dictionary, **settings)
            return Contender(f"scikit-learn {algorithm}", run, check, len(sample) / n_rows)

        return [lengthened(partial(at_scale, name), 0.4) for name in ("lasso_lars", "lasso_cd")]

    def in_spams() -> list[Contender]:
        from fastnn._cli.bench.peers import spams_coding

        threads = request.options["n_threads"]
        return [
            Contender("SPAMS", partial(spams_coding.lasso, X, dictionary, ALPHA, threads), check)
        ]

    ours = partial(kernels.sparse_code, X, dictionary, ALPHA, **request.options)
    return Workload(
        f"{n_features} features, {n_atoms} atoms, about {ATOMS_PER_ROW} in a row",
        n_rows,
        Contender("fastnn", ours, check),
        "sgemm",
        2 * n_features * n_atoms,
        "the product with the dictionary, and not the search that follows",
        {"spams": in_spams, "sklearn": in_sklearn},
    )


def psd_train(request: Request) -> Workload:
    (n_features, n_atoms), batch_size = request.shape, request.batch_size
    n_rows = max(request.rows(n_features * n_atoms, 3e8), 8 * batch_size)
    X, _ = _mixtures_of_atoms(n_rows, n_features, n_atoms)
    atoms = _unit_rows(np.random.default_rng(1).standard_normal((n_atoms, n_features)))
    settings = {"alpha": ALPHA, "batch_size": batch_size, **request.options}

    def run() -> Array:
        encoder = atoms.copy(), np.zeros(n_atoms, np.float32), np.ones(n_atoms, np.float32)
        dictionary = atoms.copy()
        kernels.psd_train(X, dictionary, *encoder, learning_rate=0.5, seed=0, **settings)
        return dictionary

    def cost(dictionary: Array) -> float:
        codes = kernels.sparse_code(X, dictionary, ALPHA, **request.options)
        return references.lasso_cost(X, dictionary, codes, ALPHA)

    def check(dictionary: Array) -> None:
        lengths = np.linalg.norm(dictionary, axis=1)
        require(np.abs(lengths - 1).max() < 1e-3, "An atom has lost its unit length.")
        require(n_features == 1 or cost(dictionary) < cost(atoms), "The lasso cost did not fall.")

    def in_spams() -> list[Contender]:
        from fastnn._cli.bench.peers import spams_coding

        plan = batch_size, request.options["n_threads"]
        return [Contender("SPAMS", partial(spams_coding.improve, X, atoms, ALPHA, *plan), check)]

    return Workload(
        f"{n_features} features, {n_atoms} atoms, batch {batch_size}",
        n_rows,
        Contender("fastnn", run, check),
        "sgemm",
        10 * n_features * n_atoms,
        "five dense products, and not the search for the codes",
        {"spams": in_spams},
    )


def _check_entropies(result: Any, expected: Any) -> str:
    error = np.abs(np.asarray(result) - expected).max()
    require(error < ENTROPY_ERROR, f"An entropy is wrong by {error:.1e}.")
    return f"error {error:.0e}"


def renyi_entropy(request: Request) -> Workload:
    n_rows, n_features = request.shape
    X = np.random.default_rng(0).standard_normal(request.shape)
    bandwidth = 0.8 * (n_features / 8) ** 0.5  # in a narrower window, no other point would count
    check = partial(_check_entropies, expected=references.direct_entropy(X, bandwidth))

    def in_torch() -> list[Contender]:
        from fastnn._cli.bench.peers import torch_entropy

        return [Contender("PyTorch", partial(torch_entropy.renyi_entropy, X, bandwidth), check)]

    return Workload(
        f"{n_rows:,} x {n_features}, float64",
        n_rows,
        Contender("fastnn", partial(kernels.renyi_entropy, X, bandwidth, **request.options), check),
        "dgemm",
        n_rows * n_features,
        "a dot product for each pair, and not its exponential",
        {"torch": in_torch},
    )


def renyi_entropy_matrix(request: Request) -> Workload:
    n_features, m = request.shape
    flops = 2 * m * m * (m + n_features)
    searchable = min(max(3_200_000 // n_features**2, 2000), 50_000)  # for a k-d tree, in seconds
    n_rows = max(request.rows(flops, 1.2e9, searchable), m + 1)
    X = np.random.default_rng(0).standard_normal((n_rows, n_features))
    distances, nearest = KDTree(X, leafsize=32).query(X, m + 1, workers=-1)
    neighbors = np.ascontiguousarray(nearest[:, 1:])  # the nearest is the point itself
    bandwidth = float(np.median(distances[:, -1]))  # as LEGClust would choose
    checked = np.linspace(0, n_rows - 1, -(-n_rows // 50), dtype=int)
    expected = [references.direct_cross_term(X[p], X[neighbors[p]], bandwidth) for p in checked]

    def check(result: Any) -> str:
        entropies = np.asarray(result)
        require(np.isfinite(entropies).all(), "An entropy is not finite.")
        return _check_entropies(entropies[checked], expected)

    def in_torch() -> list[Contender]:
        import torch

        from fastnn._cli.bench.peers import torch_entropy

        arguments = torch.from_numpy(X), torch.from_numpy(neighbors), bandwidth
        return [Contender("PyTorch", partial(torch_entropy.cross_terms, *arguments), check)]

    ours = partial(kernels.renyi_entropy_matrix, X, neighbors, bandwidth, cross_only=True)
    return Workload(
        f"{n_rows:,} x {n_features}, {m} neighbours, cross term, float64",
        n_rows,
        Contender("fastnn", partial(ours, **request.options), check),
        "dgemm",
        flops,
        "two small products for each point, and not the exponentials",
        {"torch": in_torch},
    )


def min_max_combine(request: Request) -> Workload:
    n_classes, n_parts = request.shape
    n_modules = comb(n_classes, 2) * n_parts**2
    n_rows = request.rows(4 * n_modules, 2**28, most=10**6)
    outputs = np.random.default_rng(0).random((n_rows, n_modules), np.float32)
    checked = slice(None, None, 25)

    def check(scores: Array) -> None:
        expected = references.direct_scores(outputs[checked], n_classes, n_parts)
        require(np.abs(scores[checked] - expected).max() < 1e-6, "A score is wrong.")

    ours = partial(kernels.min_max_combine, outputs, [n_parts] * n_classes, **request.options)
    return Workload(
        f"{n_rows:,} rows, {n_classes} classes of {n_parts} parts",
        n_rows,
        Contender("fastnn", ours, check),
        "memory",
        4 * n_modules,
        "one read of the input",
    )


WITH_PRECISION: dict[str, Callable[[Request], Workload]] = {
    "cd_k": partial(_block, "cd_k"),
    "tied_backprop": partial(_block, "tied_backprop"),
    "gibbs": calls.gibbs,
    "predict": calls.predict,
}
WITHOUT_PRECISION = {
    "cd_k_gradients": calls.cd_k_gradients,
    "psd_train": psd_train,
    "sparse_code": sparse_code,
    "renyi_entropy": renyi_entropy,
    "renyi_entropy_matrix": renyi_entropy_matrix,
    "min_max_combine": min_max_combine,
}


def build(kernel: str, request: Request) -> Workload:
    if kernel in WITH_PRECISION:
        return WITH_PRECISION[kernel](request)
    return WITHOUT_PRECISION[kernel](request.without_precision())
