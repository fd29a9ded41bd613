"""What the penalty of negative correlation learning does: ``python -m benchmarks.correlation``."""

import numpy as np
from sklearn.datasets import make_friedman1

from fastnn import NegativeCorrelationRegressor

from .tables import markdown

PENALTIES = 0, 0.25, 0.5, 0.75, 0.9, 1
N_MEMBERS, N_HIDDEN, N_SEEDS = 16, 4, 10


def measure(penalty: float, seed: int) -> tuple[float, float, float]:
    """Return the squared test error of the mean and of a member, and their errors' correlation."""
    X, y = make_friedman1(1000, noise=1, random_state=seed)
    X_test, truth = make_friedman1(5000, noise=0, random_state=N_SEEDS + seed)
    settings = {"hidden_layer_sizes": N_HIDDEN, "max_iter": 200, "weight_decay": 0}
    settings["standardize"] = True  # with bins, a member would not be too small
    model = NegativeCorrelationRegressor(N_MEMBERS, penalty=penalty, random_state=seed, **settings)
    errors = model.fit(X, y).member_outputs(X_test)[:, :, 0].T - truth
    correlations = np.corrcoef(errors)[np.triu_indices(N_MEMBERS, 1)]
    return np.mean(errors.mean(axis=0) ** 2), np.mean(errors**2), correlations.mean()


def main() -> None:
    means = np.mean([[measure(p, seed) for p in PENALTIES] for seed in range(N_SEEDS)], axis=0)
    names = "Error of the ensemble", "Error of a member", "Correlation of members' errors"
    rows = ([name, *(f"{v:.2f}" for v in row)] for name, row in zip(names, means.T, strict=True))
    print(markdown([["`penalty`", *map(str, PENALTIES)], *rows]))


if __name__ == "__main__":
    main()
