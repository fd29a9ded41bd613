"""Rényi's quadratic entropy in PyTorch, in blocks that stay in the cache or fill a GPU."""

import math

import numpy as np
import torch
from torch import Tensor

POINTS_PER_BLOCK = 256
POINTS_PER_GPU_BLOCK = 2**17  # enough that launches cost nothing
TILE = 384


@torch.inference_mode()
def cross_terms(X: Tensor, neighbors: Tensor, bandwidth: float) -> Tensor:
    """Return -log C_j for each point's neighbours, by the factorised form that fastnn uses.

    With y_a = (x_a - x_p) / 2h, G = Y Y^T, g = diag G, U = exp(2G), and A_ab = U_ab exp(-g_a - g_b)
    off the diagonal, log C_j = log sum_b (U A)_jb / U_jb - g_j.
    """
    points = X / (math.sqrt(2) * bandwidth)  # so that the products give 2G
    result = points.new_empty(neighbors.shape)
    size = POINTS_PER_GPU_BLOCK if X.is_cuda else POINTS_PER_BLOCK
    blocks = (t.split(size) for t in (points, neighbors, result))
    for centres, indices, out in zip(*blocks, strict=True):
        Y = points.index_select(0, indices.flatten()).view(*indices.shape, -1)
        Y -= centres[:, None]
        twice_G = Y @ Y.mT
        g = twice_G.diagonal(dim1=1, dim2=2) / 2
        decay = torch.exp(-g)
        U = twice_G.exp_()
        # U is symmetric, so work on transposes: A's second factor then joins the final sum.
        A = U * decay[:, None, :]
        A.diagonal(dim1=1, dim2=2).zero_()
        sums = decay[:, None, :] @ (A @ U).div_(U)
        torch.sub(g, sums[:, 0].log_(), out=out)
    return result


@torch.inference_mode()
def renyi_entropy(X: np.ndarray, bandwidth: float) -> float:
    """Return the entropy of a sample, from the upper triangle of its kernel matrix."""
    n_rows, n_features = X.shape
    Y = torch.from_numpy(X - X.mean(axis=0)) / (2 * bandwidth)
    # With two more columns, one product gives -|a - b|^2 = 2 a.b - |a|^2 - |b|^2.
    squares = Y.square().sum(dim=1, keepdim=True)
    ones = torch.ones_like(squares)
    left = torch.cat([2 * Y, -squares, ones], dim=1).split(TILE)
    right = torch.cat([Y, ones, -squares], dim=1).split(TILE)
    buffer = torch.empty(TILE * TILE, dtype=Y.dtype)

    total = 0.0
    for i, a in enumerate(left):
        for j, b in enumerate(right[i:], start=i):
            tile = torch.mm(a, b.T, out=buffer[: len(a) * len(b)].view(len(a), len(b)))
            total += (1 if i == j else 2) * tile.exp_().sum().item()
    return n_features / 2 * math.log(4 * math.pi * bandwidth**2) - math.log(total / n_rows**2)
