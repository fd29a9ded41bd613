"""A Gaussian expert's squared error on new rows. On its own it has fitted some of the noise."""

from __future__ import annotations

import numpy as np

from fastnn._base.types import Array
from fastnn.modular._mixture import linear
from fastnn.modular._mixture.experts import PRIOR_ROWS, Expert, MixtureData

# A plain weight hides 2 rows' worth of error. A sharp gate picks the luckiest of many borders.
GATE_OPTIMISM = 6.0
LEAST_FREEDOM = 4.0  # of Student's t, whose variance has no bound below 2


def left_out_variances(
    expert: Expert, data: MixtureData, counts: Array, alpha: float, gate_weights: float
) -> Array:
    """For a linear expert, from each row's error when that row is left out with all its copies.

    The gates have chosen rows that suit the expert, and `gate_weights` is its share of their
    weights.
    """
    n_rows = float(np.sum(counts / data.weights))
    variances = np.empty_like(expert.variances)
    for output, (y, variance) in enumerate(zip(data.y, expert.variances, strict=True)):
        errors, n_fitted = linear.left_out_errors(data.design, y, counts, alpha * variance)
        mean = (np.square(errors) @ counts + PRIOR_ROWS) / (counts.sum() + PRIOR_ROWS)
        freedom = max(n_rows - n_fitted, LEAST_FREEDOM)
        variances[output] = (
            mean * (1 + GATE_OPTIMISM * gate_weights / freedom) * freedom / (freedom - 2)
        )
    return np.maximum(variances, expert.variances)
