"""``min_max_combine``, which memory bandwidth limits, against one plain read of its input."""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from math import comb
from typing import Any

import numpy as np

from fastnn import kernels

from . import N_THREADS
from .timing import Contender

N_ROWS, N_CLASSES, N_PARTS = 20_000, 26, 2
CALLS = 10  # one call is too brief to time after a pause


def direct_scores(outputs: np.ndarray) -> np.ndarray:
    wins = outputs.reshape(N_ROWS, -1, N_PARTS, N_PARTS).min(axis=3).max(axis=2)
    scores = np.ones((N_CLASSES, N_ROWS), outputs.dtype)
    for (i, j), i_over_j in zip(combinations(range(N_CLASSES), 2), wins.T, strict=True):
        scores[i] = np.minimum(scores[i], i_over_j)
        scores[j] = np.minimum(scores[j], 1 - i_over_j)
    return scores.T


def repeat(call: Callable[[], Any]) -> Any:
    for _ in range(CALLS):
        result = call()
    return result


def test_min_max_combine(race):
    n_modules = comb(N_CLASSES, 2) * N_PARTS**2
    outputs = np.random.default_rng(0).random((N_ROWS, n_modules), dtype=np.float32)
    parts = [N_PARTS] * N_CLASSES
    ours = partial(kernels.min_max_combine, outputs, parts, backend="native", n_threads=N_THREADS)

    def check_scores(scores: np.ndarray) -> None:
        assert np.abs(scores - direct_scores(outputs)).max() < 1e-6

    def check_maximum(maximum: float) -> None:
        assert maximum == outputs.flat[outputs.argmax()]

    race(
        "min_max_combine",
        Contender("fastnn", partial(repeat, ours), check_scores),
        [Contender("outputs.max()", partial(repeat, outputs.max), check_maximum)],
        rows=CALLS * N_ROWS,
        target=0.8,
    )
