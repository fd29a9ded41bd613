"""``sparse_code`` on image patches, against FISTA in PyTorch run to the same cost."""

from functools import partial
from itertools import islice

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fastnn import kernels
from fastnn._cli.bench.peers import torch_coding

from . import synthetic

ALPHA = 0.1
EXCESS = 1e-4  # over the optimal cost
CONVERGED = 1000  # iterations of FISTA, which in float64 come within 1e-9 of the optimum
LEARNING_ROUNDS = 10


def lasso_cost(X: Tensor, dictionary: Tensor, codes: Tensor) -> float:
    X, dictionary, codes = X.double(), dictionary.double(), codes.double()
    return ((codes @ dictionary - X).square().sum() / 2 + ALPHA * codes.abs().sum()).item()


def learn_dictionary(X: Tensor, n_atoms: int) -> Tensor:
    """Alternate between the codes and least squares (the method of optimal directions)."""
    dictionary, ridge = X[:n_atoms], torch.eye(n_atoms, device=X.device)
    for _ in range(LEARNING_ROUNDS):
        codes = torch_coding.lasso(X, dictionary, ALPHA, 100)
        # The ridge pulls toward the old atoms, so that an unused one stays as it is.
        dictionary = normalize(
            torch.linalg.solve(codes.T @ codes + ridge, codes.T @ X + dictionary)
        )
    return dictionary.contiguous()


def fewest_iterations(X: Tensor, dictionary: Tensor, optimum: float) -> int:
    highest = (1 + 0.99 * EXCESS) * optimum  # a larger batch rounds differently
    for count, codes in enumerate(islice(torch_coding.fista(X, dictionary, ALPHA), CONVERGED), 1):
        if lasso_cost(X, dictionary, codes) < highest:
            return count
    raise AssertionError("FISTA in float32 never came close enough to the optimum.")


def test_sparse_code(race, card, scoreboard):
    n_rows, n_atoms, n_sampled = card.size((1_000_000, 256, 20_000), (1_000, 32, 500))
    X = card.tensor(synthetic.patches(n_rows))
    dictionary = learn_dictionary(X[:n_sampled], n_atoms)

    # The optimum is found for a sample, and the other rows are held to the peer's cost.
    sample = X[-n_sampled:]
    exact = torch_coding.lasso(sample.double(), dictionary.double(), ALPHA, CONVERGED)
    optimum = lasso_cost(sample, dictionary, exact)
    iterations = fewest_iterations(sample, dictionary, optimum)
    fista = partial(torch_coding.lasso, X, dictionary, ALPHA, iterations)
    whole = lasso_cost(X, dictionary, fista())

    def check(result) -> str:
        codes = card.from_fastnn(result)
        excess = lasso_cost(sample, dictionary, codes[-n_sampled:]) / optimum - 1
        assert -EXCESS / 100 < excess < EXCESS  # anything lower would refute the optimum
        assert abs(lasso_cost(X, dictionary, codes) / whole - 1) < 2 * EXCESS
        return f"cost {excess:.0e} over the optimum"

    work = f"sparse_code {n_rows:,} patches"
    scoreboard.footnotes.append(f"{work}: FISTA makes {iterations} iterations")
    arrays = card.for_fastnn(X), card.for_fastnn(dictionary)
    ours = partial(kernels.sparse_code, *arrays, ALPHA, tol=EXCESS, backend=card.backend)
    peers = {"eager": fista, "compile": partial(fista, compiled=True)}
    race(
        work,
        card.contender("fastnn", ours, check),
        [card.contender(name, run, check) for name, run in peers.items()],
        rows=n_rows,
        target=3.0,
    )
