"""Whole fits of a 784-512-256-10 ReLU network on MNIST, by Adam, in each library."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import numpy as np

import fastnn
from fastnn._cli.bench.peers import jax_mlp, torch_mlp
from fastnn._cli.bench.timing import Contender

from . import datasets

TITLE = "`DeepClassifier.fit`, 784-512-256-10, Adam, batch 128, MNIST"
HIDDEN, N_ROWS, EPOCHS = (512, 256), 160 * 128, 3
SETTINGS = {"learning_rate": 1e-3, "batch_size": 128}
PLAIN_ADAM = {"activation": "relu", "solver": "adam", "schedule": "constant", "random_state": 0}

Network = Sequence[np.ndarray]  # each layer's weights, then its biases


class Digits:
    """Contenders that return each epoch's loss and the trained network."""

    rows = EPOCHS * N_ROWS

    def __init__(self) -> None:
        (X, self.X_test), (y, self.y_test) = datasets.grey_mnist(), datasets.mnist_labels()
        self.X, self.y = X[:N_ROWS], y[:N_ROWS]

    def in_fastnn(self, name: str = "fastnn", **options) -> Contender:
        def run() -> tuple[list[float], Network]:
            model = fastnn.DeepClassifier(
                HIDDEN, max_iter=EPOCHS, **SETTINGS, **PLAIN_ADAM, **options
            ).fit(self.X, self.y)
            layers = zip(model.coefs_, model.intercepts_, strict=True)
            return model.loss_curve_, [array for layer in layers for array in layer]

        return Contender(name, run, self.check)

    def peers(self) -> list[Contender]:
        in_jax = partial(jax_mlp.fit, jax.device_put(self.X), tiny=False)
        return [self._peer("JAX", in_jax), self._peer("PyTorch", partial(torch_mlp.fit, self.X))]

    def _peer(self, name: str, fit: Callable) -> Contender:
        run = partial(fit, self.y, hidden=HIDDEN, epochs=EPOCHS, seed=0, **SETTINGS)
        return Contender(name, run, self.check)

    def accuracy(self, network: Network) -> float:
        return float(np.mean(predict(network, self.X_test) == self.y_test))

    def check(self, result: tuple[Sequence[float], Network]) -> str:
        losses, accuracy = result[0], self.accuracy(result[1])
        assert len(losses) == EPOCHS
        assert 0.04 < losses[-1] < 0.12
        assert accuracy > 0.95
        return f"test accuracy {accuracy:.1%}"


def predict(network: Network, X: np.ndarray) -> np.ndarray:
    return np.argmax(jax_mlp.forward(network, X)[1], axis=1)
