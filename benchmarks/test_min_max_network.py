"""A min-max network on Letter, against JAX's `vmap` and scikit-learn's one-against-one MLPs."""

import warnings
from functools import partial

import pytest
from sklearn.multiclass import OneVsOneClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastnn import MinMaxClassifier
from fastnn._cli.bench.timing import Contender, Pace

from . import N_THREADS, datasets, jax_min_max

N_ROWS, EPOCHS, LEAST_ACCURACY = 16_000, 50, 0.955
WIDTH, BATCH_SIZE = 16, 32
SETTINGS = {
    "hidden_layer_sizes": (WIDTH,),
    "batch_size": BATCH_SIZE,
    "max_iter": EPOCHS,
    "random_state": 0,
}


@pytest.fixture
def pace() -> Pace:
    return Pace(rounds=1)  # scikit-learn takes most of a minute


def test_min_max_classifier(race, monkeypatch):
    X, y = datasets.table("tabular/letter.csv")
    monkeypatch.setenv("PYTHONWARNINGS", "ignore")  # its 325 warnings come from the workers
    warnings.simplefilter("ignore")
    mlp = MLPClassifier(learning_rate_init=0.01, n_iter_no_change=EPOCHS, **SETTINGS)
    models = {
        "fastnn": MinMaxClassifier(backend="native", n_threads=N_THREADS, **SETTINGS),
        "scikit-learn": make_pipeline(StandardScaler(), OneVsOneClassifier(mlp, n_jobs=N_THREADS)),
    }
    train, fitted = (X[:N_ROWS], y[:N_ROWS]), {}
    fits = {name: lambda model=model: model.fit(*train).predict for name, model in models.items()}
    fits["JAX"] = lambda: jax_min_max.fit(*train, WIDTH, EPOCHS, 0.02, BATCH_SIZE)

    def run(name: str) -> None:
        fitted[name] = fits[name]()

    def check(name: str) -> str:
        accuracy = (fitted[name](X[N_ROWS:]) == y[N_ROWS:]).mean()
        assert accuracy >= LEAST_ACCURACY, name
        return f"test accuracy {accuracy:.1%}"

    ours, *peers = (Contender(name, partial(run, name), check) for name in fits)
    run("fastnn"), run("JAX")
    work = "`MinMaxClassifier.fit`, Letter, 325 modules of 16 units, 50 epochs, one round"
    # The timed fits themselves are checked, to spare scikit-learn a second one.
    speeds = race(
        work,
        ours,
        peers,
        rows=N_ROWS,
        target=2,
        peer_targets={"scikit-learn": 30},
        check_first=False,
    )
    remarks = {name: check(name) for name in fitted}
    if speeds:
        speeds[0].remarks.update(remarks)
