"""``min_max_combine``, which memory bandwidth limits, against one plain read of its input."""

from functools import partial
from math import comb

import numpy as np

from fastnn import kernels
from fastnn._cli.bench.references import direct_scores
from fastnn._cli.bench.timing import Contender, repeat

from . import N_THREADS

N_ROWS, N_CLASSES, N_PARTS = 20_000, 26, 2
CALLS = 10  # one call is too brief to time after a pause


def test_min_max_combine(race):
    n_modules = comb(N_CLASSES, 2) * N_PARTS**2
    outputs = np.random.default_rng(0).random((N_ROWS, n_modules), dtype=np.float32)
    parts = [N_PARTS] * N_CLASSES
    ours = partial(kernels.min_max_combine, outputs, parts, backend="native", n_threads=N_THREADS)

    def check_scores(scores: np.ndarray) -> None:
        assert np.abs(scores - direct_scores(outputs, N_CLASSES, N_PARTS)).max() < 1e-6

    def check_maximum(maximum: float) -> None:
        assert maximum == outputs.flat[outputs.argmax()]

    race(
        "`min_max_combine`, 20,000 rows, 26 classes of 2 parts",
        Contender("fastnn", partial(repeat, CALLS, ours), check_scores),
        [
            Contender(
                "one thread of `outputs.max()`", partial(repeat, CALLS, outputs.max), check_maximum
            )
        ],
        rows=CALLS * N_ROWS,
        target=0.8,
    )
