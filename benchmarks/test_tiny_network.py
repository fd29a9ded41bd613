"""An 8-15-2 classifier, whose time goes on overhead and not on arithmetic, against JAX."""

import numpy as np

import fastnn

from . import N_THREADS, datasets
from .peers import jax_mlp
from .timing import Contender

N_HIDDEN = 15
EPOCHS = 2000
SETTINGS = {"learning_rate": 1e-3, "batch_size": 32}


def test_deep_classifier_fit(race):
    X, y = datasets.diabetes()

    def ours() -> fastnn.DeepClassifier:
        return fastnn.DeepClassifier(
            hidden_layer_sizes=(N_HIDDEN,),
            activation="relu",
            solver="adam",
            schedule="constant",
            weight_decay=0.0,
            early_stopping=False,
            tol=None,
            max_iter=EPOCHS,
            random_state=0,
            backend="native",
            n_threads=N_THREADS,
            **SETTINGS,
        ).fit(X, y)

    def in_jax() -> tuple[np.ndarray, np.ndarray]:
        return jax_mlp.fit(X, y, n_hidden=N_HIDDEN, epochs=EPOCHS, seed=0, **SETTINGS)

    def check(losses: np.ndarray, predictions: np.ndarray) -> None:
        # Seeds end between 0.27 and 0.34; logistic regression stops at 0.47 and 78%.
        assert len(losses) == EPOCHS
        assert 0.2 < losses[-1] < 0.39
        assert np.mean(predictions == y) > 0.82

    race(
        "DeepClassifier.fit",
        Contender("fastnn", ours, lambda model: check(model.loss_curve_, model.predict(X))),
        [Contender("JAX", in_jax, lambda result: check(*result))],
        rows=EPOCHS * len(X),
        target=2.0,
    )
