"""Epochs of CD-1 or of the denoising auto-encoder in each library, held to one reference."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastnn import kernels
from fastnn._base.cached import cached_property
from fastnn._base.tables import require_memory
from fastnn._base.types import Array
from fastnn._cli.bench import references
from fastnn._cli.bench.references import Layer, initial_layer, reconstruction_error
from fastnn._cli.bench.timing import Contender, lengthened, require

MASKING = 0.25
HELD_OUT = 256
PROTOTYPES, REDRAWN = 10, 0.2
MOST_ROWS = 2**16


@dataclass(frozen=True, eq=False)
class Training:
    """Whole batches of rows for `kernel`, "cd_k" or "tied_backprop", to learn.

    Each library draws its own random numbers, so only the loss and the held-out error can agree.
    With `turn_seconds`, each runs as many epochs as fill that time; otherwise one.
    """

    kernel: str
    X: Array
    held_out: Array
    n_hidden: int
    batch_size: int
    learning_rate: float = 0.05
    masking: float = MASKING
    tolerance: float = 0.01  # of the loss; the error gets four times as much
    turn_seconds: float | None = None
    k: int = 1

    @property
    def rows(self) -> int:
        return len(self.X)

    @property
    def flops_per_row(self) -> int:
        """Either step is five dense products, and each further sweep two."""
        return (6 + 4 * (self.k if self.kernel == "cd_k" else 1)) * self.X.shape[1] * self.n_hidden

    def in_fastnn(self, name: str = "fastnn", **options: Any) -> Contender:
        if self.kernel == "cd_k":
            options["k"] = self.k
        elif self.masking:
            options |= {"noise": "masking", "noise_level": self.masking}
        return self._enter(name, partial(getattr(kernels, self.kernel), **options), self.X)

    def in_jax(self, *, ynnpack: bool = True, **options: Any) -> Contender:
        import jax

        from fastnn._cli.bench.peers import jax_blocks

        train = partial(self._rule_of(jax_blocks), ynnpack=ynnpack, **options)
        name = "JAX" + " in bf16" * options.get("bf16", 0) + " without YNNPACK" * (not ynnpack)
        return self._enter(name, train, jax.device_put(self.X))

    def jax_forms(self) -> list[Contender]:
        """YNNPACK wins on large products, and calls into it can cost more than small ones."""
        is_large = min(self.X.shape[1], self.n_hidden) >= 256 and self.batch_size >= 64
        forms = [self.in_jax()] if is_large else [self.in_jax(), self.in_jax(ynnpack=False)]
        return [*forms, self.in_jax(bf16=True)] if self.kernel == "cd_k" else forms

    def peers(self) -> list[Contender]:
        return [*self.jax_forms(), self.in_torch()]

    def in_torch(self, **options: Any) -> Contender:
        from fastnn._cli.bench.peers import torch_blocks

        return self._enter("PyTorch", partial(self._rule_of(torch_blocks), **options), self.X)

    def in_sklearn(self) -> Contender:
        """`BernoulliRBM` makes the products of CD-1, but on persistent chains."""
        from sklearn.neural_network import BernoulliRBM

        settings = {"learning_rate": self.learning_rate, "batch_size": self.batch_size}

        def check(rbm: BernoulliRBM) -> None:
            layer = rbm.components_, rbm.intercept_hidden_, rbm.intercept_visible_
            error = reconstruction_error(self.held_out, layer)
            require(error < 1.1 * self._untrained_error, f"The held-out error is {error:.4g}.")

        def at_scale(epochs: int) -> Contender:
            model = BernoulliRBM(self.n_hidden, n_iter=epochs, random_state=0, **settings)
            return Contender("scikit-learn", partial(model.fit, self.X), check, epochs)

        return self._lengthened(at_scale)

    def check(self, result: tuple[Array, Layer]) -> None:
        (losses, layer), (expected_loss, expected_error) = result, self._expected
        require(
            abs(losses[0] / expected_loss - 1) < self.tolerance,
            f"The first epoch's loss is {losses[0]:.4g}, and NumPy's {expected_loss:.4g}.",
        )
        error = reconstruction_error(self.held_out, layer)
        excess = error / expected_error - 1  # further epochs may lower it
        require(
            (abs(excess) if len(losses) == 1 else excess) < 4 * self.tolerance,
            f"The held-out error is {error:.4g}, and NumPy's after an epoch {expected_error:.4g}.",
        )

    def _rule_of(self, peer: Any) -> Callable[..., Array]:
        if self.kernel == "cd_k":
            return partial(peer.cd_k, k=self.k)
        return partial(peer.masked_backprop, noise_level=self.masking)

    def _enter(self, name: str, train: Callable[..., Array], X: Any) -> Contender:
        settings = {"learning_rate": self.learning_rate, "batch_size": self.batch_size, "seed": 0}

        def run(epochs: int) -> tuple[Array, Layer]:
            layer = tuple(array.copy() for array in self._start)
            return train(X, *layer, epochs=epochs, **settings), layer

        def at_scale(epochs: int) -> Contender:
            return Contender(name, partial(run, epochs), self.check, epochs)

        return self._lengthened(at_scale)

    def _lengthened(self, at_scale: Callable[[int], Contender]) -> Contender:
        return lengthened(at_scale, self.turn_seconds) if self.turn_seconds else at_scale(1)

    @cached_property
    def _start(self) -> Layer:
        return initial_layer(self.X.shape[1], self.n_hidden)

    @property
    def _untrained_error(self) -> float:
        return reconstruction_error(self.held_out, self._start)

    @cached_property
    def _expected(self) -> tuple[float, float]:
        """The loss of one epoch in plain NumPy, and the held-out error after it."""
        rng, layer, total = np.random.default_rng(0), tuple(map(np.copy, self._start)), 0.0
        for rows in rng.permutation(len(self.X)).reshape(-1, self.batch_size):
            if self.kernel == "cd_k":
                direction, loss = references.cd_step(layer, self.X[rows], rng, self.k)
            else:
                x = self.X[rows]
                direction, loss = references.masked_backprop_step(layer, x, rng, self.masking)
            for parameter, slope in zip(layer, direction, strict=True):
                parameter += self.learning_rate / self.batch_size * slope
            total += loss
        return total / len(self.X), reconstruction_error(self.held_out, layer)


def synthetic(
    kernel: str,
    shape: tuple[int, int],
    batch_size: int,
    density: float,
    steps: int | None = None,
    **settings: Any,
) -> Training:
    """Noisy copies of a few prototypes, of whose values `density` are not zero.

    They are binary for "cd_k", and otherwise grey.
    """
    (n_visible, n_hidden), rng = shape, np.random.default_rng(0)
    size = HELD_OUT + batch_size * (steps or _steps(n_visible, n_hidden, batch_size)), n_visible
    require_memory(32 * n_visible * (n_hidden + size[0]), "This shape and batch size")
    prototypes = rng.random((PROTOTYPES, n_visible), np.float32)
    draws = prototypes[rng.integers(PROTOTYPES, size=size[0])]
    np.copyto(draws, rng.random(size, np.float32), where=rng.random(size, np.float32) < REDRAWN)
    X = (draws < density).astype(np.float32)
    if kernel != "cd_k":
        X *= 1 - np.sqrt(draws / np.float32(density)).clip(max=0.99)
    # Low enough that wide layers do not overshoot, and that small batches end in the same place.
    rate = min(0.05, 8 / max(shape)) * min(1, batch_size / 128) ** 0.5
    rows, held_out = X[HELD_OUT:], X[:HELD_OUT]
    return Training(kernel, rows, held_out, n_hidden, batch_size, rate, tolerance=0.04, **settings)


def _steps(n_visible: int, n_hidden: int, batch_size: int) -> int:
    """What NumPy makes in about a fifth of a second, but enough to outweigh a call's set-up."""
    per_row = 1e-10 * n_visible * n_hidden + 2e-8 * (n_visible + n_hidden)
    step_seconds = 1e-4 + 2e-9 * n_visible * n_hidden + batch_size * per_row
    fewest = min(max(512 // batch_size, 2), 16)
    return max(min(int(0.2 / step_seconds), MOST_ROWS // batch_size), fewest)
