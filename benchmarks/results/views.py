"""A product of experts beside one network, with each half of the columns missing in turn."""

import os

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import fastnn

from ..tables import markdown

CLASSES = (
    "tabular/letter.csv",
    "tabular/satellite.csv",
    "tabular/ctg.csv",
    "messy/adult.csv.gz",
    "messy/credit_g.csv.gz",
)
REALS = "messy/california.csv.gz", "messy/bike.csv.gz"
SEEDS = 3


def losses(name: str, seed: int) -> list[list[float]]:
    """With both views, and the mean with one: the product's, the network's, and the coverage."""
    frame, kind = (
        pd.read_csv(f"{os.environ['FASTNN_DATA']}/{name}"),
        "Regressor" if name in REALS else "Classifier",
    )
    X, X_test, y, y_test = train_test_split(
        frame.iloc[:, :-1], frame.iloc[:, -1], random_state=seed
    )
    models = [
        getattr(fastnn, own + kind)(random_state=seed).fit(X, y)
        for own in ("ProductOfExperts", "Deep")
    ]

    def measure(missing) -> list[float]:
        rows = X_test.assign(**dict.fromkeys(X.columns[missing], np.nan))
        if name in CLASSES:
            return [
                *(log_loss(y_test, own.predict_proba(rows), labels=own.classes_) for own in models),
                np.nan,
            ]
        low, high = models[0].predict_interval(rows)
        return [
            *(1 - own.score(rows, y_test) for own in models),
            np.mean((low <= y_test) & (y_test <= high)),
        ]

    return [measure([]), np.mean([*map(measure, models[0].views_)], axis=0)]


if __name__ == "__main__":
    rows = [["Table", "Both views", "One network", "One view", "One network", "Coverage of 90%"]]
    for name in (*CLASSES, *REALS):
        found = np.mean([losses(name, seed) for seed in range(SEEDS)], axis=0)
        coverage = "{:.1%}, {:.1%}".format(*found[:, 2]) if name in REALS else ""
        rows.append(
            [
                name.split("/")[1].split(".")[0],
                *(f"{own:.3f}" for own in found[:, :2].flat),
                coverage,
            ]
        )
    print(markdown(rows))
