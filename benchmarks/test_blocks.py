"""One epoch of ``cd_k`` and of ``tied_backprop`` on MNIST, against JAX and PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
import pytest

from fastnn import kernels

from . import N_THREADS, datasets
from .peers import jax_blocks, torch_blocks
from .references import Layer, initial_layer, reconstruction_error
from .timing import Contender

N_VISIBLE, N_HIDDEN = 784, 512
N_ROWS = 468 * 128  # all the whole batches of the training set
SETTINGS = {"learning_rate": 0.05, "batch_size": 128, "seed": 0, "epochs": 1}
MASKING = 0.25

Trainer = Callable[..., np.ndarray]


@dataclass(frozen=True)
class Task:
    """Rows to learn, and the figures that both peers reach on them.

    Each contender draws its own random numbers, so their weights differ. From seed to seed the
    loss moves by under 0.1% and the held-out error by about 1%.
    """

    X: np.ndarray
    held_out: np.ndarray
    expected_loss: float
    expected_error: float

    def contender(self, name: str, train: Trainer, place: Callable = np.asarray) -> Contender:
        """Enter a trainer; ``place`` puts the data where it wants them, before any timing."""
        X, start = place(self.X), initial_layer(N_VISIBLE, N_HIDDEN)

        def run() -> tuple[np.ndarray, Layer]:
            layer = tuple(array.copy() for array in start)
            return train(X, *layer, **SETTINGS), layer

        return Contender(name, run, self.check)

    def check(self, result: tuple[np.ndarray, Layer]) -> None:
        losses, layer = result
        assert list(losses) == pytest.approx([self.expected_loss], rel=0.01)
        error = reconstruction_error(self.held_out, layer)
        assert error == pytest.approx(self.expected_error, rel=0.04)


@pytest.mark.parametrize(
    ("backend", "rivals", "target"),
    [("native", ["JAX", "PyTorch"], 3.5), ("numba", ["PyTorch"], 1.0)],
    ids=["native", "numba"],
)
def test_cd_k(race, backend, rivals, target):
    train, test = datasets.binary_mnist()
    task = Task(train[:N_ROWS], test[:1000], expected_loss=43.2, expected_error=29.4)
    ours = partial(kernels.cd_k, k=1, backend=backend, n_threads=N_THREADS)
    peers = [
        task.contender("JAX", jax_blocks.cd_1, place=jax.device_put),
        task.contender("PyTorch", torch_blocks.cd_1),
    ]
    race(
        f"cd_k[{backend}]",
        task.contender("fastnn", ours),
        [peer for peer in peers if peer.name in rivals],
        rows=N_ROWS,
        target=target,
    )


@pytest.mark.parametrize(
    ("backend", "rivals", "target"),
    [("native", ["JAX"], 1.25), ("numba", ["PyTorch"], 1.0)],
    ids=["native", "numba"],
)
def test_tied_backprop(race, backend, rivals, target):
    train, test = datasets.grey_mnist()
    task = Task(train[:N_ROWS], test[:1000], expected_loss=131.65, expected_error=15.9)
    ours = partial(
        kernels.tied_backprop,
        noise="masking",
        noise_level=MASKING,
        backend=backend,
        n_threads=N_THREADS,
    )
    in_jax = partial(jax_blocks.masked_backprop, noise_level=MASKING)
    in_torch = partial(torch_blocks.masked_backprop, noise_level=MASKING)
    peers = [
        task.contender("JAX", in_jax, place=jax.device_put),
        task.contender("PyTorch", in_torch),
    ]
    race(
        f"tied_backprop[{backend}]",
        task.contender("fastnn", ours),
        [peer for peer in peers if peer.name in rivals],
        rows=N_ROWS,
        target=target,
    )
