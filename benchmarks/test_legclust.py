"""LEGClust's time beside Genie's, and how its time and memory grow."""

import json
import subprocess
import sys

import numpy as np
import pytest
from genieclust import Genie
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from fastnn import LEGClust
from fastnn._cli.bench.timing import Contender, Pace

from . import N_THREADS
from .scoreboard import Measurement

N_CLUSTERS = 10
MOST_BYTES, MOST_GROWTH = 1.2e9, 15

# In a process of its own, whose peak is then all LEGClust's, with the interpreter and the imports.
GROWTH = f"""
import json, re, time
from statistics import median
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from fastnn import LEGClust

def seconds(n):
    X, y = make_blobs(n, centers=[(12 * (i % 5), 12 * (i // 5)) for i in range(10)], random_state=0)
    start = time.perf_counter()
    labels = LEGClust(10, n_threads={N_THREADS}).fit_predict(X)
    elapsed = time.perf_counter() - start
    assert adjusted_rand_score(y, labels) > 0.99
    return elapsed

seconds(10**4)
small, large = map(median, zip(*[(seconds(10**5), seconds(10**6)) for _ in range(3)]))
peak = re.search(r"VmHWM:\\s*(\\d+) kB", open("/proc/self/status").read())[1]
print(json.dumps([small, large, 1024 * int(peak)]))
"""


@pytest.fixture
def pace() -> Pace:
    return Pace(rounds=3)


SHAPES = [(1000, 2), (200_000, 2), (10**6, 2), (200_000, 3), (50_000, 5), (1000, 8), (50_000, 8)]
SHAPES += [(300_000, 8), (20_000, 20), (1000, 50), (5000, 200)]


@pytest.mark.parametrize(
    ("n", "features", "kind"),
    [*((*shape, "blobs") for shape in SHAPES), (50_000, 8, "uniform"), (20_000, 12, "uniform")],
)
def test_legclust_fit(race, n, features, kind):
    X, y = make_blobs(n, features, centers=N_CLUSTERS, random_state=0)
    if kind == "uniform":
        X = np.random.default_rng(0).random(X.shape)

    def check(labels: np.ndarray) -> None:
        assert len(np.unique(labels)) == N_CLUSTERS
        least = 0.95 if features >= 8 else 0.4  # in fewer dimensions the blobs overlap
        assert kind == "uniform" or adjusted_rand_score(y, labels) > least

    ours = LEGClust(N_CLUSTERS, backend="native", n_threads=N_THREADS)
    race(
        f"`LEGClust.fit`, {n:,} × {features}, {kind}",
        Contender("fastnn", lambda: ours.fit_predict(X), check),
        [Contender("Genie", lambda: Genie(N_CLUSTERS).fit_predict(X), check)],
        rows=n,
        target=2 if features >= 5 else 1,
    )


def test_a_million_points(scoreboard):
    small, large, peak = json.loads(subprocess.check_output([sys.executable, "-c", GROWTH]))
    scoreboard.post(
        Measurement(
            "`LEGClust` on 1,000,000 points in ten 2-D blobs, against 100,000",
            f"{large:.1f} s, {large / small:.1f}×",
            f"≤ {MOST_GROWTH}×",
            large <= MOST_GROWTH * small,
        ),
        Measurement(
            "That whole process's peak", f"{peak / 1e9:.2f} GB", "< 1.2 GB", peak < MOST_BYTES
        ),
    )
    assert peak < MOST_BYTES
