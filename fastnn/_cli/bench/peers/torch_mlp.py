"""A ReLU classifier in PyTorch: no autograd, reused buffers, and fused Adam on one flat tensor."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fastnn._cli.bench.peers.jax_mlp import BETA_1, BETA_2, EPSILON, new_network

ADAM = {"beta1": BETA_1, "beta2": BETA_2, "eps": EPSILON, "weight_decay": 0.0}


@torch.inference_mode()
def fit(
    X: np.ndarray,
    y: np.ndarray,
    *,
    hidden: Sequence[int],
    learning_rate: float,
    batch_size: int,
    seed: int,
    epochs: int,
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return each epoch's mean cross-entropy, and the network."""
    rng, widths = np.random.default_rng(seed), (X.shape[1], *hidden, y.max() + 1)
    start = new_network(rng, widths)
    flat = torch.cat([torch.from_numpy(array).flatten() for array in start])
    slope, mean, square = (torch.zeros_like(flat) for _ in range(3))
    network, gradient = _views(flat, start), _views(slope, start)
    units, errors = ([torch.empty(batch_size, n) for n in widths] for _ in range(2))
    data, targets = torch.from_numpy(X), torch.eye(widths[-1])[y]
    count, losses = torch.zeros(()), np.zeros(epochs)
    state: tuple[list[Tensor], ...] = [flat], [slope], [mean], [square], [], [count]
    for epoch in range(epochs):
        for rows in torch.from_numpy(rng.permutation(len(X))).split(batch_size):
            torch.index_select(data, 0, rows, out=units[0])
            losses[epoch] += _backpropagate(network, gradient, units, errors, targets[rows])
            count += 1
            torch._fused_adam_(*state, lr=learning_rate, amsgrad=False, maximize=False, **ADAM)
    return losses / len(X), [tensor.numpy() for tensor in network]


def _views(flat: Tensor, like: Sequence[np.ndarray]) -> list[Tensor]:
    parts = flat.split([array.size for array in like])
    return [part.view(array.shape) for part, array in zip(parts, like, strict=True)]


def _backpropagate(
    network: list[Tensor],
    gradient: list[Tensor],
    units: list[Tensor],
    errors: list[Tensor],
    target: Tensor,
) -> float:
    """Fill in the gradient for the batch in ``units[0]``, and return its summed loss."""
    depth = len(units) - 1
    for i in range(depth):
        torch.addmm(network[2 * i + 1], units[i], network[2 * i], out=units[i + 1])
        if i + 1 < depth:
            units[i + 1].relu_()
    log_p = units[-1].log_softmax(1)
    torch.exp(log_p, out=errors[-1]).sub_(target).div_(len(target))
    for i in reversed(range(depth)):
        torch.mm(units[i].T, errors[i + 1], out=gradient[2 * i])
        torch.sum(errors[i + 1], 0, out=gradient[2 * i + 1])
        if i:
            torch.mm(errors[i + 1], network[2 * i].T, out=errors[i])
            torch.ops.aten.threshold_backward(errors[i], units[i], 0, grad_input=errors[i])
    return -(target.view(-1) @ log_p.view(-1)).item()
