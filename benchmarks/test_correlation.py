"""Negative correlation learning of 16 networks, against two vectorised forms in JAX."""

from functools import partial

import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.metrics import r2_score

from fastnn import NegativeCorrelationRegressor
from fastnn._cli.bench.peers import jax_correlation
from fastnn._cli.bench.timing import Contender

from . import NATIVE

N_HIDDEN, EPOCHS = 16, 300
SETTINGS = {"n_estimators": 16, "penalty": 0.5, "learning_rate": 0.01, "batch_size": 32}


def test_negative_correlation(race):
    X, y = make_friedman1(768, noise=1, random_state=0)
    own = {"weight_decay": 0, "standardize": True, "random_state": 0, **NATIVE}
    model = NegativeCorrelationRegressor(
        hidden_layer_sizes=N_HIDDEN, max_iter=EPOCHS, **SETTINGS, **own
    )

    def ours() -> tuple[list[float], np.ndarray]:
        return model.fit(X, y).loss_curve_, model.predict(X)

    def check(result) -> None:
        losses, predictions = result
        assert len(losses) == EPOCHS
        assert 0.005 < losses[-1] < 0.03
        assert r2_score(y, predictions) > 0.965  # a linear model has 0.75

    in_jax = partial(jax_correlation.fit, X, y, n_hidden=N_HIDDEN, epochs=EPOCHS, **SETTINGS)
    forms = {"JAX vmap": jax_correlation.by_vmap, "JAX one layer": jax_correlation.as_one_layer}
    race(
        "`NegativeCorrelationRegressor`, 16 members of 10-16-1, batch 32, `fit` and `predict`",
        Contender("fastnn", ours, check),
        [Contender(name, partial(in_jax, form), check) for name, form in forms.items()],
        rows=EPOCHS * len(X),
        target=2.0,
    )
