"""CD-1 and the denoising auto-encoder in PyTorch, with the signatures of ``fastnn.kernels``.

There is no autograd, and the large buffers are allocated once. Both rules update the weights by a
sum of two products, which is one product of buffers that stack two batches.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from .. import N_THREADS

torch.set_num_threads(N_THREADS)


@torch.inference_mode()
def cd_1(
    X: np.ndarray, *layer: np.ndarray, learning_rate: float, batch_size: int, seed: int, epochs: int
) -> np.ndarray:
    """Train an RBM in place and return each epoch's mean squared reconstruction error."""
    data, W, b_hidden, b_visible = map(torch.from_numpy, (X, *layer))
    rng = np.random.Generator(np.random.SFC64(seed))  # the fastest in NumPy
    rate = learning_rate / batch_size
    hidden, visible = (torch.empty(2 * batch_size, n_units) for n_units in W.shape)
    (p0, p1), (v0, v1) = hidden.chunk(2), visible.chunk(2)
    h, reconstruction = torch.empty_like(p0), torch.empty_like(v0)

    def step(rows: Tensor) -> Tensor:
        torch.index_select(data, 0, rows, out=v0)
        torch.addmm(b_hidden, v0, W.T, out=p0).sigmoid_()
        _fill_uniform(h, rng).lt_(p0)
        torch.addmm(b_visible, h, W, out=reconstruction).sigmoid_()
        _fill_uniform(v1, rng).lt_(reconstruction)
        torch.addmm(b_hidden, v1, W.T, out=p1).sigmoid_().neg_()
        W.addmm_(hidden.T, visible, alpha=rate)
        b_hidden.add_(hidden.sum(0), alpha=rate)
        b_visible.add_(v0.sum(0) - v1.sum(0), alpha=rate)
        residual = reconstruction.sub_(v0).view(-1)
        return residual @ residual

    return _train(step, len(X), batch_size, epochs, rng)


@torch.inference_mode()
def masked_backprop(
    X: np.ndarray,
    *layer: np.ndarray,
    noise_level: float,
    learning_rate: float,
    batch_size: int,
    seed: int,
    epochs: int,
) -> np.ndarray:
    """Train a tied auto-encoder in place and return each epoch's mean cross-entropy."""
    data, W, b_hidden, b_output = map(torch.from_numpy, (X, *layer))
    rng = np.random.Generator(np.random.SFC64(seed))  # the fastest in NumPy
    rate = learning_rate / batch_size
    hidden, visible = (torch.empty(2 * batch_size, n_units) for n_units in W.shape)
    (h, hidden_error), (output_error, masked) = hidden.chunk(2), visible.chunk(2)
    x, logits, output = (torch.empty_like(masked) for _ in range(3))

    def step(rows: Tensor) -> Tensor:
        torch.index_select(data, 0, rows, out=x)
        _fill_uniform(masked, rng).ge_(noise_level).mul_(x)
        torch.addmm(b_hidden, masked, W.T, out=h).sigmoid_()
        torch.addmm(b_output, h, W, out=logits)
        torch.sub(x, torch.sigmoid(logits, out=output), out=output_error)
        torch.mm(output_error, W.T, out=hidden_error)
        torch.ops.aten.sigmoid_backward(hidden_error, h, grad_input=hidden_error)
        W.addmm_(hidden.T, visible, alpha=rate)
        b_hidden.add_(hidden_error.sum(0), alpha=rate)
        b_output.add_(output_error.sum(0), alpha=rate)
        # The cross-entropy, in a form that needs one logarithm and no second exponential.
        return logits.sum() - x.view(-1) @ logits.view(-1) - output.log_().sum()

    return _train(step, len(X), batch_size, epochs, rng)


def _fill_uniform(buffer: Tensor, rng: np.random.Generator) -> Tensor:
    """Fill from NumPy's raw bits, which is faster than ``uniform_`` or ``bernoulli``."""
    words = rng.bit_generator.random_raw(buffer.numel() // 2).view(np.int32)
    return buffer.copy_(torch.from_numpy(words).view_as(buffer)).mul_(2.0**-32).add_(0.5)


def _train(
    step: Callable[[Tensor], Tensor],
    n_rows: int,
    batch_size: int,
    epochs: int,
    rng: np.random.Generator,
) -> np.ndarray:
    losses = np.zeros(epochs)
    for epoch in range(epochs):
        for rows in torch.from_numpy(rng.permutation(n_rows)).split(batch_size):
            losses[epoch] += step(rows).item()
    return losses / n_rows
