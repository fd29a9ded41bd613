"""The modular networks on ten times the rows: ``python -m benchmarks.scaling``."""

import time
import tracemalloc

import numpy as np
from sklearn.base import is_classifier
from sklearn.datasets import make_friedman1

from fastnn import modular

from .tables import markdown

SIZES = 5_000, 50_000


def measure(name: str, n_rows: int) -> tuple[float, int]:
    """Return the seconds of a fit with the defaults, and the peak bytes that it allocates."""
    model = getattr(modular, name)(random_state=0)
    X, y = make_friedman1(n_rows, noise=1, random_state=0)
    if is_classifier(model):
        y = np.digitize(y, np.quantile(y, [0.25, 0.5, 0.75]))
    start = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    tracemalloc.start()  # it slows the fit, so that is timed apart
    model.fit(X, y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return seconds, peak


def main() -> None:
    rows = [["Model", f"Seconds for {SIZES[1]:,} rows", "times", "MB", "times"]]
    for name in (own for own in modular.__all__ if own.endswith(("Classifier", "Regressor"))):
        measure(name, 200)  # compiles
        (few_seconds, few_bytes), (seconds, peak) = (measure(name, size) for size in SIZES)
        figures = seconds, seconds / few_seconds, peak / 1e6, peak / few_bytes
        rows.append([name, *(f"{figure:.1f}" for figure in figures)])
    print(markdown(rows))


if __name__ == "__main__":
    main()
