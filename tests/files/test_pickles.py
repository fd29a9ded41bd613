"""The promise: every pickle that a release has written still opens, and predicts what it did."""

import copy
import functools
import io
import pickle
import warnings

import joblib
import numpy as np
import pytest
from sklearn.exceptions import InconsistentVersionWarning

import fastnn
from fastnn._base import versions

from ..support import run_python
from .compare import assert_same_answers
from .samples import ONLY_PICKLED, RECIPES, SAVED, X, answers, named, sample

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


def test_a_pickle_from_a_later_release_is_refused():
    state = fastnn.RBM().__getstate__() | {"_fastnn_format": versions.FORMAT + 1}
    with pytest.raises(ValueError, match="upgrade"):
        fastnn.RBM().__setstate__(state)


@pytest.mark.parametrize("is_pickle", [False, True])
def test_the_members_of_an_old_model_take_the_user_s_rows(is_pickle):
    def old(name):
        path = SAVED / "format1" / f"{name}.safetensors"
        return stored(1)[1][name][0] if is_pickle else fastnn.load(path)

    for name in "NegativeCorrelationRegressor", "EnsembleRegressor":
        model = old(name)
        alone = np.stack([member.predict(X) for member in model.estimators_], axis=1)
        np.testing.assert_allclose(alone, model.member_outputs(X).reshape(alone.shape), atol=1e-4)
    model = old("ClusteredModularClassifier-kmeans")
    np.testing.assert_allclose(model.gate_.predict_proba(X), model.gate_weights(X), atol=1e-6)
    np.testing.assert_array_equal(model.clusterer_.predict(X), model.clusterer_.labels_)


def test_a_new_pickle_names_only_public_classes():
    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    modules = set()
    for name in RECIPES | ONLY_PICKLED:
        Recorder(io.BytesIO(pickle.dumps(sample(name)))).load()
    ours = {module for module in modules if module.startswith("fastnn")}
    assert "fastnn.modular" in ours
    assert not [module for module in ours if "._" in module]


def test_a_moved_class_is_found_before_anything_has_imported_fastnn():
    run_python(r"""
        import pickle
        assert pickle.loads(b"cfastnn._steps.feed\nScaler\n.").__name__ == "Scaler"
    """)
