"""The promise: every pickle that a release has written still opens, and predicts what it did."""

import copy
import functools
import warnings

import joblib
import pytest
from sklearn.exceptions import InconsistentVersionWarning

import fastnn
from fastnn._files import versions

from .compare import assert_same_answers
from .samples import ONLY_PICKLED, RECIPES, SAVED, X, answers, named

FORMATS = range(1, versions.FORMAT + 1)


@functools.cache
def stored(number):
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        return joblib.load(SAVED / f"format{number}" / "pickles.joblib.xz")


@pytest.mark.parametrize("number", FORMATS)
def test_they_predict_what_they_did_and_so_do_their_files(number, tmp_path):
    inputs, models = stored(number)
    for name, (model, expected) in models.items():
        assert_same_answers(answers(model, **inputs), expected, name)
        if name not in ONLY_PICKLED:
            fastnn.save(model, tmp_path / "model")
            assert_same_answers(answers(fastnn.load(tmp_path / "model"), **inputs), expected, name)


@pytest.mark.parametrize("number", FORMATS)
@pytest.mark.parametrize("name", ["RBM", "GaussianRBM", "AutoEncoder", "PSD", "DeepRegressor"])
def test_they_train_on(number, name):
    model = copy.deepcopy(stored(number)[1][name][0])
    assert model.partial_fit(named(model, X), X[:, :2]).n_iter_ == 3


def test_the_current_format_has_a_pickle_of_every_sample():
    assert {*stored(versions.FORMAT)[1], "LEGClust-values"} == {*RECIPES, *ONLY_PICKLED}
