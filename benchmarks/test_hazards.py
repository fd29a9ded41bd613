"""Conditions under which other libraries slow down, or stop listening."""

import os
import signal
import threading
import time
from statistics import median

import numpy as np
import pytest
from sklearn.datasets import make_classification

import fastnn
from fastnn._bench.timing import seconds

from . import N_THREADS
from .scoreboard import Measurement

ESTIMATORS = [name for name in fastnn.__all__ if hasattr(getattr(fastnn, name), "fit")]


def slowdown(troubled, plain) -> float:
    return median(seconds(troubled) / seconds(plain) for _ in range(5))


@pytest.fixture(scope="module")
def rows():
    X, y = make_classification(50_000, 100, n_informative=20, n_classes=4, random_state=0)
    return ((X - X.min(axis=0)) / np.ptp(X, axis=0)).astype(np.float32), y


@pytest.fixture
def post(scoreboard):
    def check(work: str, value: float, limit: float, unit: str) -> None:
        figures = f"{value:.2f}{unit}", f"≤ {limit:g}{unit}"
        scoreboard.post(Measurement(work, *figures, value <= limit))
        assert value <= limit

    return check


def test_more_threads_than_cores(rows, post):
    def fit(n_threads: int):
        return lambda: fastnn.RBM(1024, max_iter=1, n_threads=n_threads).fit(rows[0])

    cores = os.cpu_count()
    post(
        "An `RBM` fit with four threads for each core, against one",
        slowdown(fit(4 * cores), fit(cores)),
        4,
        "×",
    )


@pytest.mark.parametrize("kind", [fastnn.RBM, fastnn.AutoEncoder, fastnn.DeepClassifier])
def test_subnormal_weights(rows, post, kind):
    def train(size: float):
        model = kind(max_iter=1, learning_rate=0.0, n_threads=N_THREADS).fit(*rows)
        for array in model._parameters():
            array[...] = size
        return lambda: model.partial_fit(*rows)

    work = f"An epoch of `{kind.__name__}` on subnormal weights, against ordinary ones"
    post(work, slowdown(train(1e-40), train(1e-3)), 1.5, "×")


def test_ctrl_c(rows, post):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    fastnn.LEGClust().fit(rows[0][:300])  # compiles

    def wait(name: str, delay: float = 0.5) -> float:
        timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
        start = time.perf_counter()
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            getattr(fastnn, name)().fit(*rows)
        return time.perf_counter() - start - delay

    work = "The longest wait after Ctrl-C, over every estimator on 50,000 rows"
    post(work, max(map(wait, ESTIMATORS)), 0.5, " s")
