"""Every classifier with its defaults, on swapped halves: ``python -m benchmarks.classifiers``."""

import argparse
import time
import warnings
from collections.abc import Callable

import numpy as np
from scipy.stats import gmean
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastnn

from . import datasets
from .tables import markdown

SETS = ["breast_tissue", "ctg", "diabetes", "letter", "olive", "satellite", "sonar", "vowels_pb"]
LARGE = 5000  # rows, from which one repetition is steady enough
MODELS: dict[str, Callable] = {
    **{name: getattr(fastnn, name) for name in fastnn.__all__ if name.endswith("Classifier")},
    "MLPClassifier, standardised": lambda **seed: make_pipeline(
        StandardScaler(), MLPClassifier(**seed)
    ),
    "HistGradientBoostingClassifier": HistGradientBoostingClassifier,
}


def measure(make: Callable, X: np.ndarray, y: np.ndarray, repetitions: int) -> tuple[float, ...]:
    """Return the percent wrong, the log-loss and the seconds of a fit."""
    errors, losses, seconds = [], [], []
    for seed in range(repetitions if len(X) < LARGE else 1):
        for train, test in StratifiedKFold(2, shuffle=True, random_state=seed).split(X, y):
            start = time.perf_counter()
            model = make(random_state=seed).fit(X[train], y[train])
            seconds.append(time.perf_counter() - start)
            errors.append(100 - 100 * model.score(X[test], y[test]))
            losses.append(log_loss(y[test], model.predict_proba(X[test])))
    return np.mean(errors), np.mean(losses), np.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repetitions", type=int, default=3)
    parser.add_argument("--only", default="", help="part of a model's name")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    sets = [datasets.table(f"tabular/{name}.csv") for name in SETS]
    rows = [["Model", *SETS, "Mean", "Log-loss", "Seconds on letter", "on the rest"]]
    for name in (name for name in MODELS if options.only in name):
        errors, losses, seconds = np.transpose(
            [measure(MODELS[name], *s, options.repetitions) for s in sets]
        )
        letter = seconds[SETS.index("letter")]
        cells = [f"{x:.1f}" for x in (*errors, errors.mean(), letter, seconds.sum() - letter)]
        cells.insert(-2, f"{gmean(losses):.3f}")
        rows.append([name.replace("Classifier", ""), *cells])
    print(markdown(rows))


if __name__ == "__main__":
    main()
