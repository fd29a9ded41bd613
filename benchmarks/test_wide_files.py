"""`save` and `load` beside pickle. They need not win: ours check the model, and sync the file."""

import pickle
from functools import cache, partial

import numpy as np
import pytest

import fastnn

from .calls import BRIEF, PARTS, QUICK, labels, repeated, rows

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
MODELS = {  # the model, its columns and its method
    "`DeepClassifier`, 20-48-12": (fastnn.DeepClassifier(**PARTS), 20, "predict_proba"),
    "`MinMaxClassifier`, 66 modules": (fastnn.MinMaxClassifier(**PARTS), 20, "predict_proba"),
    "`AutoEncoder`, 2000 × 900": (fastnn.AutoEncoder(900, **BRIEF), 2000, "transform"),
}


@pytest.fixture
def pace():
    return QUICK


@cache
def fitted(name):
    model, width, method = MODELS[name]
    X = rows(500, width)
    return model.fit(X, labels(X, 12)), lambda own: getattr(own, method)(X[:50])


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("call", ["save", "load"])
def test_files(race, tmp_path, call, name):
    model, answers = fitted(name)
    own, pickled = tmp_path / "model.safetensors", tmp_path / "model.pickle"

    def save():
        fastnn.save(model, own)
        return partial(fastnn.load, own)

    def unpickle():
        with pickled.open("rb") as file:
            return pickle.load(file)

    def dump():
        with pickled.open("wb") as file:
            pickle.dump(model, file, pickle.HIGHEST_PROTOCOL)
        return unpickle

    def check(result):
        assert np.array_equal(answers(result() if call == "save" else result), answers(model))

    calls = {"fastnn": save, "pickle": dump}
    if call == "load":
        calls = {library: write() for library, write in calls.items()}
    ours, peer = repeated(calls, check)
    race(f"`{call}`, {name}", ours, [peer], rows=1, target=0)
