"""A fresh process that imports a library, makes a small fit and ends."""

import os
import subprocess
import sys
from functools import partial

import pytest

from fastnn._cli.bench.timing import Contender, Pace

SCRIPT = """
import numpy as np
from {} import {}
rng, y = np.random.default_rng(0), np.arange(200) % 4
X = (np.eye(4).repeat(4, axis=1)[y] + rng.normal(0, 0.1, (200, 16))).clip(0, 1)
print(float({}))
"""
NETWORK = "{}(32, max_iter=50, batch_size=32, random_state=0).fit(X, y).score(X, y)"
MACHINE = "np.mean({}(8, {}=50, batch_size=10, random_state=0).fit(B := X.round()).gibbs(B) == B)"
CLUSTERS = "np.mean((own := {}(4).fit_predict(X)) == own[y]) * len(set(own)) / 4"
CASES = {  # each library's module, class, and a score that is 1 at best
    "`DeepClassifier`": {
        "fastnn": ("fastnn", "DeepClassifier", NETWORK),
        "scikit-learn": ("sklearn.neural_network", "MLPClassifier", NETWORK),
    },
    "`RBM`": {
        "fastnn": ("fastnn", "RBM", MACHINE.format("{}", "max_iter")),
        "scikit-learn": ("sklearn.neural_network", "BernoulliRBM", MACHINE.format("{}", "n_iter")),
    },
    "`LEGClust`": {
        "fastnn": ("fastnn", "LEGClust", CLUSTERS),
        "Genie": ("genieclust", "Genie", CLUSTERS),
    },
}


@pytest.fixture
def pace() -> Pace:
    return Pace(rounds=3, pause_seconds=0.08)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """The untimed runs leave their compiled modules for the others, as an installation would."""
    bytecode = str(tmp_path_factory.mktemp("bytecode"))
    return os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}


@pytest.mark.parametrize("name", CASES)
def test_first_call(race, environment, name):
    def check(printed: bytes) -> None:
        assert float(printed) > 0.85

    def contender(library, module, kind, score):
        command = [
            sys.executable,
            "-Wignore",
            "-c",
            SCRIPT.format(module, kind, score.format(kind)),
        ]
        return Contender(library, partial(subprocess.check_output, command, env=environment), check)

    ours, peer = (contender(library, *own) for library, own in CASES[name].items())
    race(f"Import and fit {name}, 200 × 16", ours, [peer], rows=1, target=1)
