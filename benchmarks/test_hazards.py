"""Conditions under which other libraries slow down, or stop listening."""

import os
import signal
import subprocess
import sys
import threading
import time
from statistics import median

import numpy as np
import pytest
from sklearn.datasets import make_classification

import fastnn
from fastnn._cli.bench.timing import seconds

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


@pytest.fixture(params=["an idle", "a busy"])
def machine(request):
    """A busy one has another process spinning on each core."""
    spin = "import os; os.sched_setaffinity(0, [{}])\nwhile True: pass"
    cores = os.sched_getaffinity(0) if request.param == "a busy" else []
    processes = [subprocess.Popen([sys.executable, "-c", spin.format(core)]) for core in cores]
    yield f"{request.param} machine"
    for process in processes:
        process.kill()
        process.wait()


@pytest.mark.parametrize("n_threads", [None, 64])
def test_threads_against_one(rows, post, machine, n_threads):
    X, y = rows
    fits = [
        (fastnn.DeepClassifier(max_iter=20), X[:, :10]),
        (fastnn.DeepClassifier(max_iter=5), X),
        (fastnn.RBM(1024, max_iter=1), X),
        (fastnn.EnsembleClassifier(max_iter=3), X[:, :10]),
    ]

    def fit(model, columns, count):
        return lambda: model.set_params(n_threads=count).fit(columns, y)

    worst = max(slowdown(fit(*case, n_threads), fit(*case, 1)) for case in fits)
    work = f"The worst of four fits with `n_threads={n_threads}` on {machine}, against one thread"
    post(work, worst, 1.5, "×")


@pytest.mark.parametrize("kind", [fastnn.RBM, fastnn.AutoEncoder, fastnn.DeepClassifier])
def test_subnormal_weights(rows, post, kind):
    def train(size: float):
        model = kind(max_iter=1, learning_rate=0.0, n_threads=N_THREADS).fit(*rows)
        for array in model._parameters():
            array[...] = size
        return lambda: model.partial_fit(*rows)

    work = f"An epoch of `{kind.__name__}` on subnormal weights, against ordinary ones"
    post(work, slowdown(train(1e-40), train(1e-3)), 1.5, "×")


def test_ctrl_c(rows, post, machine):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    fastnn.LEGClust().fit(rows[0][:300])  # compiles

    def wait(name: str, delay: float = 0.5) -> float:
        timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
        start = time.perf_counter()
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            getattr(fastnn, name)().fit(*rows)
        return time.perf_counter() - start - delay

    work = f"The longest wait after Ctrl-C on {machine}, over every estimator on 50,000 rows"
    post(work, max(map(wait, ESTIMATORS)), 0.5, " s")
