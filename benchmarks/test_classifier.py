"""``DeepClassifier.fit`` against JAX and PyTorch."""

import numpy as np
import pytest

import fastnn
from fastnn._cli.bench.peers import jax_mlp
from fastnn._cli.bench.timing import Contender, Pace

from . import NATIVE, classifier, datasets


@pytest.fixture
def pace() -> Pace:
    return Pace(rounds=5)


def test_mnist_network(race):
    digits = classifier.Digits()
    ours, full = digits.in_fastnn(**NATIVE), digits.in_fastnn("full", precision="full", **NATIVE)
    race(classifier.TITLE, ours, digits.peers(), in_full=full, rows=digits.rows, target=2.5)


def test_tiny_network(race):
    """Its time goes on overhead, and not on arithmetic."""
    X, y = datasets.diabetes()
    hidden, epochs, settings = (15,), 2000, {"learning_rate": 1e-3, "batch_size": 32}

    def ours() -> fastnn.DeepClassifier:
        options = (
            settings | classifier.PLAIN_ADAM | NATIVE | {"standardize": True, "weight_decay": 0}
        )
        return fastnn.DeepClassifier(hidden, max_iter=epochs, **options).fit(X, y)

    def z_scores() -> np.ndarray:
        return (X - X.mean(axis=0)) / X.std(axis=0)

    def in_jax() -> tuple[np.ndarray, classifier.Network]:
        return jax_mlp.fit(z_scores(), y, hidden=hidden, epochs=epochs, seed=0, **settings)

    def check(losses: np.ndarray, predictions: np.ndarray) -> None:
        # Seeds end between 0.27 and 0.34; logistic regression stops at 0.47 and 78%.
        assert len(losses) == epochs
        assert 0.2 < losses[-1] < 0.39
        assert np.mean(predictions == y) > 0.82

    race(
        "`DeepClassifier.fit`, 8-15-2, Adam, batch 32, Pima diabetes",
        Contender("fastnn", ours, lambda model: check(model.loss_curve_, model.predict(X))),
        [Contender("JAX", in_jax, lambda r: check(r[0], classifier.predict(r[1], z_scores())))],
        rows=epochs * len(X),
        target=2.0,
    )
