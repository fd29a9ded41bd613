"""A min-max network on Letter, against scikit-learn's one-against-one MLPs."""

import warnings

import pytest
from sklearn.multiclass import OneVsOneClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastnn import MinMaxClassifier
from fastnn._cli.bench.timing import Contender, Pace

from . import N_THREADS, datasets

N_ROWS, EPOCHS, LEAST_ACCURACY = 16_000, 50, 0.955
SETTINGS = {"hidden_layer_sizes": (16,), "batch_size": 32, "max_iter": EPOCHS, "random_state": 0}


@pytest.fixture
def pace() -> Pace:
    return Pace(rounds=1)  # the peer takes over a minute


def test_min_max_classifier(race, monkeypatch):
    X, y = datasets.table("tabular/letter.csv")
    monkeypatch.setenv("PYTHONWARNINGS", "ignore")  # its 325 warnings come from the workers
    warnings.simplefilter("ignore")
    mlp = MLPClassifier(learning_rate_init=0.01, n_iter_no_change=EPOCHS, **SETTINGS)
    models = {
        "fastnn": MinMaxClassifier(backend="native", n_threads=N_THREADS, **SETTINGS),
        "scikit-learn": make_pipeline(StandardScaler(), OneVsOneClassifier(mlp, n_jobs=N_THREADS)),
    }

    def check(model) -> str:
        accuracy = model.score(X[N_ROWS:], y[N_ROWS:])
        assert accuracy >= LEAST_ACCURACY
        return f"test accuracy {accuracy:.1%}"

    ours, peer = (
        Contender(name, lambda model=model: model.fit(X[:N_ROWS], y[:N_ROWS]), check)
        for name, model in models.items()
    )
    ours.run()
    work = "`MinMaxClassifier.fit`, Letter, 325 modules of 16 units, 50 epochs, one round"
    # The timed fits themselves are checked, to spare the peer a second one.
    for speed in race(work, ours, [peer], rows=N_ROWS, target=30, check_first=False):
        speed.remarks.update({name: check(model) for name, model in models.items()})
    check(models["fastnn"])
