"""The lasso by batched FISTA in PyTorch, with samples and atoms as rows."""

import math
from collections.abc import Callable, Iterator
from itertools import islice

import torch
from torch import Tensor
from torch.nn.functional import softshrink


def lasso(
    X: Tensor, dictionary: Tensor, alpha: float, iterations: int, compiled: bool = False
) -> Tensor:
    """Return the codes after this many iterations."""
    return next(islice(fista(X, dictionary, alpha, compiled), iterations - 1, None))


def fista(X: Tensor, dictionary: Tensor, alpha: float, compiled: bool = False) -> Iterator[Tensor]:
    """Yield the codes after each iteration.

    With the Gram matrix G, a gradient step from y is y (I - G / L) + X Dᵀ / L: one product.
    """
    gram = dictionary @ dictionary.T
    lipschitz = _largest_eigenvalue(gram)
    transition = torch.eye(len(gram), dtype=X.dtype, device=X.device) - gram / lipschitz
    drive = X @ (dictionary.T / lipschitz)
    codes, ahead = torch.zeros_like(drive), torch.zeros_like(drive)
    iterate: Callable[..., tuple[Tensor, Tensor]] = _iterate_compiled if compiled else _iterate
    reach = X.new_empty(())  # a tensor, or each value would be compiled anew
    t = 1.0
    while True:
        t, previous = (1 + math.sqrt(1 + 4 * t * t)) / 2, t
        reach.fill_(1 + (previous - 1) / t)
        codes, ahead = iterate(codes, ahead, transition, drive, alpha / lipschitz, reach)
        yield codes


def _largest_eigenvalue(gram: Tensor) -> float:
    """Rounded up, since a change in its last bit would compile the iteration anew."""
    largest = torch.linalg.eigvalsh(gram.cpu())[-1].item()  # too small a matrix for a GPU to help
    return math.ceil(1000 * largest) / 1000


def _iterate(
    codes: Tensor, ahead: Tensor, transition: Tensor, drive: Tensor, threshold: float, reach: Tensor
) -> tuple[Tensor, Tensor]:
    new_codes = softshrink(torch.addmm(drive, ahead, transition), threshold)
    return new_codes, torch.lerp(codes, new_codes, reach)


_iterate_compiled = torch.compile(_iterate, fullgraph=True, dynamic=False)
