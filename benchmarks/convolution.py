"""Convolutional classifiers in PyTorch and JAX. Each fit returns its epochs' mean losses."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.nn import functional

from fastnn._kernels.ops import Windows

RATE, BETAS, EPSILON = 1e-3, (0.9, 0.999), 1e-8


def first_weights(windows: Sequence[Windows], widths: Sequence[int]) -> list[np.ndarray]:
    """As fastnn draws them, with filters of (height, width, channels, filters)."""
    rng, arrays = np.random.default_rng(0), []
    for w in windows:
        shape = w.filter_height, w.filter_width, w.channels, w.filters
        arrays += [rng.normal(0, np.sqrt(2 / w.filter_size), shape), np.zeros(w.filters)]
    for shape in zip([windows[-1].n_outputs, *widths], widths, strict=False):
        arrays += [rng.uniform(-1, 1, shape) * np.sqrt(6 / sum(shape)), np.zeros(shape[1])]
    return [array.astype(np.float32) for array in arrays]


def as_tensor(array: np.ndarray) -> torch.Tensor:
    tensor = torch.tensor(array)
    if array.ndim == 4:
        return tensor.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    return tensor


def torch_logits(arrays: Sequence, windows: Sequence[Windows], x: torch.Tensor) -> torch.Tensor:
    """Pooling comes before the ReLU, which then has less to do."""
    x = x.permute(0, 3, 1, 2)
    for i, w in enumerate(windows):
        steps = (w.stride_down, w.stride_along), (w.padding_top, w.padding_left)
        x = functional.conv2d(x, *arrays[2 * i : 2 * i + 2], *steps)
        x = functional.max_pool2d(x, (w.pool_height, w.pool_width)) if w.block_size > 1 else x
        x = x.relu_()
    x = x.permute(0, 2, 3, 1).flatten(1)
    for i in range(2 * len(windows), len(arrays), 2):
        x = torch.addmm(arrays[i + 1], x, arrays[i])
        x = x.relu_() if i + 2 < len(arrays) else x
    return x


def torch_fit(X, y, windows, widths, batch_size: int, epochs: int) -> list[float]:
    """Channels last, with fused Adam."""
    arrays = [as_tensor(array).requires_grad_() for array in first_weights(windows, widths)]
    adam, losses = torch.optim.Adam(arrays, RATE, BETAS, EPSILON, fused=True), []
    images, labels = torch.from_numpy(X), torch.from_numpy(y)
    for _ in range(epochs):
        total = 0.0
        for rows in torch.randperm(len(X)).split(batch_size):
            loss = functional.cross_entropy(
                torch_logits(arrays, windows, images[rows]), labels[rows]
            )
            adam.zero_grad()
            loss.backward()
            adam.step()
            total += loss.item() * len(rows)
        losses.append(total / len(X))
    return losses


def _jax_loss(arrays, windows, x, y):
    for i, w in enumerate(windows):
        padding = (w.padding_top,) * 2, (w.padding_left,) * 2
        layout = {"dimension_numbers": ("NHWC", "HWIO", "NHWC")}
        strides = w.stride_down, w.stride_along
        x = jax.lax.conv_general_dilated(x, arrays[2 * i], strides, padding, **layout)
        x = x[:, : w.map_height * w.pool_height, : w.map_width * w.pool_width]
        blocks = len(x), w.map_height, w.pool_height, w.map_width, w.pool_width, w.filters
        x = jax.nn.relu(x.reshape(blocks).max(axis=(2, 4)) + arrays[2 * i + 1])
    x = x.reshape(len(x), -1)
    for i in range(2 * len(windows), len(arrays), 2):
        x = x @ arrays[i] + arrays[i + 1]
        x = jax.nn.relu(x) if i + 2 < len(arrays) else x
    return -jnp.take_along_axis(jax.nn.log_softmax(x), y[:, None], 1).mean()


@partial(jax.jit, static_argnums=1, donate_argnums=0)
def _jax_step(state, windows, x, y, count):
    """One step of Adam."""
    arrays, means, squares = state
    loss, slopes = jax.value_and_grad(_jax_loss)(arrays, windows, x, y)
    means = [m + (1 - BETAS[0]) * (g - m) for m, g in zip(means, slopes, strict=True)]
    squares = [s + (1 - BETAS[1]) * (g * g - s) for s, g in zip(squares, slopes, strict=True)]
    rate = RATE * jnp.sqrt(1 - BETAS[1] ** count) / (1 - BETAS[0] ** count)
    moved = zip(arrays, means, squares, strict=True)
    return ([a - rate * m / (jnp.sqrt(s) + EPSILON) for a, m, s in moved], means, squares), loss


def jax_fit(X, y, windows, widths, batch_size: int, epochs: int) -> list[float]:
    arrays, rng = [*map(jnp.array, first_weights(windows, widths))], np.random.default_rng(0)
    state, losses = (arrays, *([*map(jnp.zeros_like, arrays)] for _ in range(2))), []
    for _ in range(epochs):
        for rows in rng.permutation(len(X)).reshape(-1, batch_size):
            state, loss = _jax_step(state, tuple(windows), X[rows], y[rows], len(losses) + 1.0)
            losses.append(loss)
    return np.reshape(losses, (epochs, -1)).mean(axis=1).tolist()
