"""Convolutional classifiers: fits against PyTorch and JAX, predictions against ONNX Runtime."""

from functools import partial

import numpy as np
import onnxruntime
import pytest
from sklearn.datasets import load_digits

import fastnn
from fastnn import Conv
from fastnn._cli.bench.timing import Contender, Pace, lengthened, repeat
from fastnn._engine.conv import stack_of

from . import N_THREADS, NATIVE, convolution, datasets

SAME = {"size": 3, "padding": "same"}
# The layers, the shape of an image, the batch, and the rows of an epoch.
NETWORKS = {
    "8×8, 16 filters of 3": ([Conv(16, 3, 2), 32], (8, 8, 1), 32, 1792),
    "28×28, LeNet's 6 and 16 filters": (
        [Conv(6, 5, 2), Conv(16, 5, 2), 120, 84],
        (28, 28, 1),
        64,
        4096,
    ),
    "28×28, 32 and 64 filters of 5": (
        [Conv(32, 5, 2), Conv(64, 5, 2), 256],
        (28, 28, 1),
        128,
        2048,
    ),
    "28×28, strides in place of pooling": (
        [Conv(24, 4, stride=2), Conv(48, 3, stride=2), 100],
        (28, 28, 1),
        100,
        4000,
    ),
    "32×32×3, four layers of 32 and 64": (
        [
            Conv(32, **SAME),
            Conv(32, pool=2, **SAME),
            Conv(64, **SAME),
            Conv(64, pool=2, **SAME),
            128,
        ],
        (32, 32, 3),
        64,
        384,
    ),
    "96×96×3, three layers up to 128": (
        [Conv(32, 5, 2), Conv(64, 3, 2), Conv(128, 3, 2), 64],
        (96, 96, 3),
        16,
        128,
    ),
    "sequences of 196×4, 48 filters of 9": (
        [Conv(48, 9, 2), Conv(48, 5, 4), 64],
        (1, 196, 4),
        64,
        2048,
    ),
}
EPOCHS = 2


@pytest.fixture
def pace() -> Pace:
    return Pace(rounds=3)


def images(shape: tuple[int, int, int], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Z-scored clothes, each channel turned another way, or the small digits."""
    X, y = datasets.grey_fashion()[0][:count], datasets.fashion_labels()[0][:count]
    if shape == (8, 8, 1):
        X, y = (own[:count] for own in load_digits(return_X_y=True))
    elif np.prod(shape) != 784:
        places = np.arange(shape[0]) * 28 // shape[0]
        grey = X.reshape(-1, 28, 28)[:, places][:, :, places]
        X = np.stack([np.rot90(grey, turns, (1, 2)) for turns in range(shape[2])], axis=3)
    return np.float32((X - X.mean()) / X.std()).reshape(count, *shape), y


def classifier(name: str, **settings) -> fastnn.DeepClassifier:
    layers, _, batch_size, _ = NETWORKS[name]
    plain = {"schedule": "constant", "weight_decay": 0, "standardize": False, "random_state": 0}
    plain |= {"learning_rate": convolution.RATE, "batch_size": batch_size}
    return fastnn.DeepClassifier(layers, **plain, **NATIVE, **settings)


@pytest.mark.parametrize("name", NETWORKS)
def test_fit(race, name):
    layers, shape, batch_size, count = NETWORKS[name]
    windows = stack_of([own for own in layers if isinstance(own, Conv)], shape)
    (X, y), model = images(shape, count), classifier(name, max_iter=EPOCHS)
    plan = X, y, windows, [*layers[len(windows) :], 10], batch_size, EPOCHS
    # In so short a fit, one seed's loss may be twice another's.
    fits = (model.set_params(random_state=seed).fit(X, y) for seed in (3, 2, 1, 0))
    reached = np.mean([own.loss_curve_[-1] for own in fits])

    def check(losses: list[float]) -> None:
        assert losses[-1] < losses[0]
        assert reached < 1.15 * losses[-1]

    race(
        f"`DeepClassifier.fit`, {name}, batch {batch_size}",
        Contender("fastnn", lambda: model.fit(X, y).loss_curve_, check),
        [
            Contender("PyTorch", partial(convolution.torch_fit, *plan), check),
            Contender("JAX", partial(convolution.jax_fit, *plan), check),
        ],
        rows=EPOCHS * count,
        target=2.0,
    )


@pytest.mark.parametrize("rows", [1, 128])
@pytest.mark.parametrize("name", NETWORKS)
def test_predict(race, name, rows):
    X, y = images(NETWORKS[name][1], 128)
    model, options = classifier(name, max_iter=1).fit(X, y), onnxruntime.SessionOptions()
    options.intra_op_num_threads, X = N_THREADS, X[:rows].reshape(rows, -1)
    graph = fastnn.to_onnx(model, dtype="float32").SerializeToString()
    session, expected = onnxruntime.InferenceSession(graph, options), model.predict_proba(X)

    def contender(title: str, call) -> Contender:
        check = partial(np.testing.assert_allclose, desired=expected, atol=1e-4)
        return lengthened(lambda n: Contender(title, partial(repeat, n, call), check, n), 0.05)

    race(
        f"{name}, batch {rows}",
        contender("fastnn", lambda: model.predict_proba(X)),
        [contender("ONNX Runtime", lambda: session.run(["predict_proba"], {"X": X})[0])],
        rows=rows,
        target=1.0,
    )
