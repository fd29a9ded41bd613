"""How good an optimum the mixture of experts' defaults find, whatever the seed."""

import numpy as np
import pytest

from fastnn import MixtureOfExpertsRegressor

from . import N_THREADS, datasets
from .scoreboard import Measurement

SEEDS = range(20)


@pytest.mark.parametrize(
    ("name", "n_experts", "target"), [("mcycle", 4, -556), ("tonedata", 2, 142)]
)
def test_mixture_log_likelihood(scoreboard, name, n_experts, target):
    try:
        X, y = datasets.table(f"tabular/{name}.csv")
    except FileNotFoundError as error:
        pytest.skip(str(error))
    models = (
        MixtureOfExpertsRegressor(n_experts, random_state=seed, n_threads=N_THREADS)
        for seed in SEEDS
    )
    worst = np.min([model.fit(X, y.astype(np.float64)).log_likelihood_ for model in models])
    met = bool(worst >= target)
    title = f"Log-likelihood of {n_experts} experts on {name}, worst of {len(SEEDS)} seeds"
    scoreboard.post(Measurement(title, f"{worst:.2f}", f"≥ {target}", met))
    assert met, f"The lowest log-likelihood is {worst:.2f}, and the target {target}."
