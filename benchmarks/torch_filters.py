"""Convolutional PSD in PyTorch, by the algorithm and the settings of `PSD(Conv(...))`."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d, conv_transpose2d, normalize, softshrink

ITERATIONS = 20


def _iterate(
    codes: Tensor,
    ahead: Tensor,
    x: Tensor,
    atoms: Tensor,
    weights: Tensor,
    length: Tensor,
    reach: Tensor,
    alpha: float,
) -> tuple[Tensor, Tensor]:
    """Codes are held over the step's length."""
    residual = torch.addcmul(x, conv_transpose2d(ahead, atoms), -length).mul_(weights)
    new_codes = softshrink(conv2d(residual, atoms).add_(ahead), alpha)
    return new_codes, torch.lerp(codes, new_codes, reach)


_iterate_compiled = torch.compile(_iterate, fullgraph=True, dynamic=False)


def _reaches() -> Tensor:
    t = [1.0]
    for _ in range(ITERATIONS):
        t.append((1 + math.sqrt(1 + 4 * t[-1] ** 2)) / 2)
    return torch.tensor([1 + (t[i] - 1) / t[i + 1] for i in range(ITERATIONS)])


def fit(
    images: np.ndarray,
    n_filters: int,
    size: int,
    alpha: float,
    n_steps: int,
    batch_size: int,
    compiled: bool = False,
) -> np.ndarray:
    """Return the filters, a row each."""
    torch.manual_seed(0)
    factor = 1 / (size * float(np.sqrt(np.square(images).mean())))
    X, alpha = torch.tensor(images * factor)[:, None], alpha * factor
    atoms = normalize(torch.randn(n_filters, size * size)).view(-1, 1, size, size)
    W, bias = 0.25 * atoms, torch.zeros(n_filters)
    log_gain = torch.full((n_filters, 1, 1), math.log(min(0.6 / n_filters, 0.1)))
    groups = [([atoms], 12.0), ([W, bias], 1.0), ([log_gain], 10.0)]
    adam = torch.optim.Adam(
        [
            {"params": [p.requires_grad_() for p in own], "lr": haste * 0.12 / size}
            for own, haste in groups
        ],
        fused=True,
    )
    schedule = torch.optim.lr_scheduler.LinearLR(adam, 1, 0, n_steps)
    ones, probe, reaches = torch.ones(1, 1, size, size), torch.zeros_like(X[:1]), _reaches()
    weights = conv_transpose2d(torch.ones_like(conv2d(probe, ones)), ones).sqrt() / size
    iterate = _iterate_compiled if compiled else _iterate
    for _ in range(n_steps):
        x, D = X[torch.randint(len(X), (batch_size,))], atoms.detach()
        predicted = log_gain.exp() * softshrink(conv2d(x, W, bias), alpha)
        probe += 0.1 * normalize(torch.randn_like(probe), dim=(2, 3))
        for _ in range(3):
            probe = conv_transpose2d(conv2d(probe / probe.norm(), D), D)
        length, probe = 1 / (1.1 * probe.norm()), probe / probe.norm()
        codes = predicted.detach() / length
        ahead = codes.clone()
        for reach in reaches:
            codes, ahead = iterate(codes, ahead, x, D, weights, length, reach, alpha)
        errors = (conv_transpose2d(codes * length, atoms) - x) ** 2 + (
            conv_transpose2d(predicted, D) - x
        ) ** 2
        adam.zero_grad()
        ((errors * weights).sum() / 2 + alpha * predicted.abs().sum()).backward()
        adam.step()
        schedule.step()
        with torch.no_grad():
            atoms.copy_(normalize(atoms, dim=(2, 3)))
    return atoms.detach().reshape(n_filters, -1).numpy()
