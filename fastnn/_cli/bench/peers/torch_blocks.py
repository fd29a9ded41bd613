"""CD-1 and the denoising auto-encoder in PyTorch.

``cd_k`` and ``masked_backprop`` have the signatures of ``fastnn.kernels``. The GPU benchmarks run
the same steps.

There is no autograd, and the large buffers are allocated once. Both rules update the weights by a
sum of two products, which is one product of buffers that stack two batches.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

Step = Callable[[Tensor], Tensor]  # updates the layer on these rows and returns their summed loss
Rule = Callable[..., Step]


class Draws(Protocol):
    """A source of random numbers; the fastest depends on where a step runs."""

    def sample(self, probability: Tensor, out: Tensor) -> None:
        """Write a 0 or 1 with each probability."""

    def mask(self, x: Tensor, level: float, out: Tensor) -> None:
        """Write x, with each element zeroed with probability ``level``."""


def cd_k(X: np.ndarray, *layer: np.ndarray, k: int = 1, **settings: Any) -> np.ndarray:
    """Train an RBM in place and return each epoch's mean squared reconstruction error."""
    return _train(partial(cd_rule, k=k), X, layer, **settings)


def masked_backprop(
    X: np.ndarray, *layer: np.ndarray, noise_level: float, **settings: Any
) -> np.ndarray:
    """Train a tied auto-encoder in place and return each epoch's mean cross-entropy."""
    rule = partial(masked_backprop_rule, noise_level=noise_level)
    return _train(rule, X, layer, **settings)


def cd_rule(
    data: Tensor,
    layer: Sequence[Tensor],
    draws: Draws,
    learning_rate: float,
    batch_size: int,
    k: int = 1,
) -> Step:
    W, b_hidden, b_visible = layer
    rate = learning_rate / batch_size
    hidden, visible = (W.new_empty(2 * batch_size, n_units) for n_units in W.shape)
    (p0, p1), (v0, v1) = hidden.chunk(2), visible.chunk(2)
    h, reconstruction = torch.empty_like(p0), torch.empty_like(v0)

    def step(rows: Tensor) -> Tensor:
        torch.index_select(data, 0, rows, out=v0)
        torch.addmm(b_hidden, v0, W.T, out=p0).sigmoid_()
        draws.sample(p0, h)
        torch.addmm(b_visible, h, W, out=reconstruction).sigmoid_()
        draws.sample(reconstruction, v1)
        for _ in range(1, k):
            draws.sample(torch.addmm(b_hidden, v1, W.T, out=p1).sigmoid_(), h)
            draws.sample(torch.addmm(b_visible, h, W).sigmoid_(), v1)
        torch.addmm(b_hidden, v1, W.T, out=p1).sigmoid_().neg_()
        _add_product(W, hidden.T, visible, rate)
        b_hidden.add_(hidden.sum(0), alpha=rate)
        b_visible.add_(v0.sum(0) - v1.sum(0), alpha=rate)
        residual = reconstruction.sub_(v0).view(-1)
        return residual @ residual

    return step


def masked_backprop_rule(
    data: Tensor,
    layer: Sequence[Tensor],
    draws: Draws,
    learning_rate: float,
    batch_size: int,
    noise_level: float,
) -> Step:
    W, b_hidden, b_output = layer
    rate = learning_rate / batch_size
    hidden, visible = (W.new_empty(2 * batch_size, n_units) for n_units in W.shape)
    (h, hidden_error), (output_error, masked) = hidden.chunk(2), visible.chunk(2)
    logits, output = torch.empty_like(masked), torch.empty_like(masked)
    x = torch.empty_like(masked) if noise_level else masked

    def step(rows: Tensor) -> Tensor:
        torch.index_select(data, 0, rows, out=x)
        if noise_level:
            draws.mask(x, noise_level, masked)
        torch.addmm(b_hidden, masked, W.T, out=h).sigmoid_()
        torch.addmm(b_output, h, W, out=logits)
        torch.sub(x, torch.sigmoid(logits, out=output), out=output_error)
        torch.mm(output_error, W.T, out=hidden_error)
        torch.ops.aten.sigmoid_backward(hidden_error, h, grad_input=hidden_error)
        _add_product(W, hidden.T, visible, rate)
        b_hidden.add_(hidden_error.sum(0), alpha=rate)
        b_output.add_(output_error.sum(0), alpha=rate)
        # The cross-entropy, in a form that needs one logarithm and no second exponential.
        return logits.sum() - x.view(-1) @ logits.view(-1) - output.log_().sum()

    return step


def _add_product(W: Tensor, left: Tensor, right: Tensor, rate: float) -> None:
    if torch.compiler.is_compiling():
        # Inductor copies W out and back around addmm_, and drops the alpha of add_ on a product.
        W.add_(rate * (left @ right))
    else:
        W.addmm_(left, right, alpha=rate)


class _NumpyDraws:
    """Draws from NumPy's raw bits, which on a CPU is faster than ``uniform_`` or ``bernoulli``."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._bits = rng.bit_generator

    def sample(self, probability: Tensor, out: Tensor) -> None:
        self._fill_uniform(out).lt_(probability)

    def mask(self, x: Tensor, level: float, out: Tensor) -> None:
        self._fill_uniform(out).ge_(level).mul_(x)

    def _fill_uniform(self, buffer: Tensor) -> Tensor:
        count = buffer.numel()
        words = self._bits.random_raw((count + 1) // 2).view(np.int32)[:count]
        return buffer.copy_(torch.from_numpy(words).view_as(buffer)).mul_(2.0**-32).add_(0.5)


@torch.inference_mode()
def _train(
    rule: Rule,
    X: np.ndarray,
    layer: tuple[np.ndarray, ...],
    *,
    learning_rate: float,
    batch_size: int,
    seed: int,
    epochs: int,
) -> np.ndarray:
    data, *tensors = map(torch.from_numpy, (X, *layer))
    rng = np.random.Generator(np.random.SFC64(seed))  # the fastest in NumPy
    step = rule(data, tensors, _NumpyDraws(rng), learning_rate, batch_size)
    losses = np.zeros(epochs)
    for epoch in range(epochs):
        for rows in torch.from_numpy(rng.permutation(len(X))).split(batch_size):
            losses[epoch] += step(rows).item()
    return losses / len(X)
