"""Default settings on raw frames, beside LightGBM: ``python -m benchmarks.boosting``."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold, train_test_split

import fastnn

from . import datasets
from .tables import markdown

SETS = ["adult", "credit_g", "hpc_jobs", "titanic", "bike", "california"]
FAMILIES = (
    "Deep Ensemble NegativeCorrelation MinMax ClusteredModular SelfGenerating MixtureOfExperts"
)
MEMBERS, PATIENCE, MOST_TREES, CALIBRATION_BINS = 5, 20, 2000, 10


def boosted(classifies: bool, seed: int, **settings: Any) -> Any:
    kind = lightgbm.LGBMClassifier if classifies else lightgbm.LGBMRegressor
    return kind(random_state=seed, verbose=-1, **settings)


class Bagged:
    """Five boosters, each stopped on its own fold."""

    def __init__(self, classifies: bool, seed: int) -> None:
        self.classifies, self.seed = classifies, seed

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> "Bagged":
        folds = (StratifiedKFold if self.classifies else KFold)(
            MEMBERS, shuffle=True, random_state=self.seed
        )
        self.members = [
            boosted(self.classifies, self.seed, n_estimators=MOST_TREES).fit(
                X.iloc[kept],
                y[kept],
                eval_X=X.iloc[held],
                eval_y=y[held],
                callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
            )
            for kept, held in folds.split(X, y)
        ]
        return self

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return np.mean([member.predict(X) for member in self.members], axis=0)

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return np.mean([member.predict_proba(X) for member in self.members], axis=0)


def ours(family: str) -> Callable:
    def make(classifies: bool, seed: int) -> Any:
        kind = getattr(fastnn, family + ("Classifier" if classifies else "Regressor"), None)
        return kind and kind(random_state=seed)

    return make


PEERS = {
    "LightGBM": boosted,
    "LightGBM, bagged": Bagged,
    "The constant": lambda classifies, _: (DummyClassifier if classifies else DummyRegressor)(),
}


def calibration_error(probabilities: np.ndarray, y: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over bins of equal size."""
    gaps = probabilities.max(axis=1) - (probabilities.argmax(axis=1) == y)
    bins = np.array_split(gaps[np.argsort(probabilities.max(axis=1))], CALIBRATION_BINS)
    return sum(abs(own.sum()) for own in bins) / len(y)


def measure(name: str, make: Callable, frame: pd.DataFrame, repetitions: int) -> np.ndarray:
    """The mean loss, seconds of a fit, percent wrong and calibration error, or NaN for any."""
    X, y, found = frame.iloc[:, :-1], frame.iloc[:, -1], []
    classifies = y.dtype.kind not in "iuf"
    y = pd.factorize(y, sort=True)[0] if classifies else y.to_numpy(float)
    if name in PEERS:  # LightGBM takes no text, and its time leaves the conversion out
        X = X.astype({label: "category" for label in X if X[label].dtype.kind not in "biuf"})
    for seed in range(repetitions):
        if (model := make(classifies, seed)) is None:
            return np.full(4, np.nan)
        train, test, y_train, y_test = train_test_split(
            X, y, random_state=seed, stratify=y if classifies else None
        )
        time.sleep(0.05)  # for the last contender's threads to stop spinning
        start = time.perf_counter()
        model.fit(train, y_train)
        seconds = time.perf_counter() - start
        if classifies:
            p = model.predict_proba(test)
            wrong = np.mean(p.argmax(axis=1) != y_test)
            found.append(
                [log_loss(y_test, p), seconds, 100 * wrong, 100 * calibration_error(p, y_test)]
            )
        else:
            found.append(
                [root_mean_squared_error(y_test, model.predict(test)), seconds, np.nan, np.nan]
            )
    return np.r_[np.mean(found, axis=0)[0], np.median(found, axis=0)[1], np.mean(found, axis=0)[2:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="CSV files whose target is last")
    parser.add_argument("--repetitions", type=int, default=3)
    parser.add_argument("--only", default=FAMILIES, help="names of our families")
    options = parser.parse_args()
    files = options.files or [datasets.path_of(f"messy/{name}.csv.gz") for name in SETS]
    frames = {file.name.split(".")[0]: pd.read_csv(file) for file in files}
    models = {family: ours(family) for family in options.only.split()} | PEERS
    found = np.array(
        [
            [measure(name, make, frame, options.repetitions) for name, make in models.items()]
            for frame in frames.values()
        ]
    )
    losses, seconds, wrong, calibration = found.T
    base, classifies = [*models].index("LightGBM"), ~np.isnan(wrong[-1])

    def show(header: list[str], figures: np.ndarray, digits: int) -> None:
        cells = [["" if np.isnan(x) else f"{x:.{digits}f}" for x in row] for row in figures]
        rows = [[name, *row] for name, row in zip(models, cells, strict=True)]
        print(markdown([header, *rows]), end="\n\n")

    for title, figures, digits in ("Loss", losses, 3), ("Time", seconds, 2):
        ratios = figures / figures[base]
        means = [gmean(ratios[:, kind], axis=1) for kind in (classifies, ~classifies)]
        show([title, *frames, "Classes", "Real targets"], np.c_[ratios, *means], digits)
    means = [figures[:, classifies].mean(axis=1) for figures in (losses, wrong, calibration)]
    show(["Classes", "Log-loss", "Wrong, %", "Calibration error, %"], np.transpose(means), 3)


if __name__ == "__main__":
    main()
