"""The literature's results on MNIST, a command each: ``python -m benchmarks.results.NAME``."""

import argparse
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import N_THREADS, datasets
from ..tables import markdown

COMMON = {"random_state": 0, "n_threads": N_THREADS}
VALIDATION_ROWS = 10_000


class Split(NamedTuple):
    """Grey rows to learn from, and rows to be scored on."""

    X: np.ndarray
    y: np.ndarray
    X_scored: np.ndarray
    y_scored: np.ndarray


def timed(work: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, str]:
    start = time.perf_counter()
    result = work(*arguments, **options)
    return result, f"{time.perf_counter() - start:.0f}"


def binarized(grey: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).random(grey.shape, np.float32) < grey


def percent_wrong(model: Any, data: Split) -> float:
    return 100 * (1 - model.score(data.X_scored, data.y_scored))


def run(experiment: Callable[[Split], list[list[str]]]) -> None:
    """Print an experiment's table and its time."""
    parser = argparse.ArgumentParser(description=experiment.__doc__)
    parser.add_argument(
        "--validate",
        action="store_true",
        help="score the last 10,000 training rows and not the test set, as when choosing settings",
    )
    (X, X_test), (y, y_test) = datasets.grey_mnist(), datasets.mnist_labels()
    data, cut = Split(X, y, X_test, y_test), -VALIDATION_ROWS
    if parser.parse_args().validate:
        data = Split(X[:cut], y[:cut], X[cut:], y[cut:])
    rows, seconds = timed(experiment, data)
    print(f"{markdown(rows)}\n\n{seconds} s in all, on {N_THREADS} threads")
