"""The training tasks that several benchmarks share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from fastnn._cli.bench.training import Training, synthetic

from . import datasets

HELD_OUT = 1000
DENSE_WIDTH = 1024
DENSE_ROWS = 4096


@dataclass(frozen=True)
class Case:
    """An epoch of `steps` batches of images, and the lead over the faster peer that we aim for."""

    title: str
    target: float
    kernel: str
    images: Callable[[], tuple[np.ndarray, np.ndarray]]
    steps: int
    batch_size: int = 128
    shape: tuple[int, int] = (784, 512)
    learning_rate: float = 0.05

    def training(self) -> Training:
        (train, test), (n_visible, n_hidden) = self.images(), self.shape
        X = np.ascontiguousarray(train[: self.steps * self.batch_size, :n_visible])
        settings = n_hidden, self.batch_size, self.learning_rate
        return Training(self.kernel, X, test[:HELD_OUT, :n_visible], *settings)


CASES = {
    "cd_k": Case(
        "CD-1, 784 × 512, batch 128, binary MNIST", 7, "cd_k", datasets.binary_mnist, steps=468
    ),
    "tied_backprop": Case(
        "Denoising auto-encoder, 784 × 512, batch 128, grey MNIST",
        2.3,
        "tied_backprop",
        datasets.grey_mnist,
        steps=468,
    ),
    "batch_16": Case(
        "Denoising auto-encoder, 784 × 512, batch 16, grey MNIST",
        2,
        "tied_backprop",
        datasets.grey_mnist,
        steps=640,
        batch_size=16,
        learning_rate=0.005,
    ),
    "fashion": Case(
        "Denoising auto-encoder, 784 × 512, batch 128, grey Fashion-MNIST",
        1.6,
        "tied_backprop",
        datasets.grey_fashion,
        steps=160,
        learning_rate=0.01,
    ),
    "odd_sizes": Case(
        "CD-1, 779 × 501, batch 125, binary Fashion-MNIST",
        2.3,
        "cd_k",
        datasets.binary_fashion,
        steps=200,
        batch_size=125,
        shape=(779, 501),
        learning_rate=0.01,
    ),
}


@cache
def dense(batch_size: int) -> Training:
    """An auto-encoder with no zeros to skip. Its five products take all three forms."""
    shape, steps = (DENSE_WIDTH, DENSE_WIDTH), max(DENSE_ROWS // batch_size, 8)
    return synthetic("tied_backprop", shape, batch_size, density=1, steps=steps, masking=0)


def dense_title(batch_size: int) -> str:
    return f"Auto-encoder, {DENSE_WIDTH} × {DENSE_WIDTH}, batch {batch_size}, data with no zeros"
