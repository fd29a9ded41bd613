import os
import signal
from functools import partial
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

import fastnn
from fastnn import RBM, AutoEncoder, DeepClassifier, GaussianRBM, fit_with_checkpoints
from fastnn._base import container
from fastnn._engine import distortion, run
from fastnn._estimator.fingerprints import fingerprint

from ..support import assert_same_bits, run_python
from .models import MODELS, outputs

SEEDED = {"random_state": 0}
EARLY = {"early_stopping": True, "n_iter_no_change": 2, "learning_rate": 0.05, **SEEDED}
EM = {"n_init": 3, "max_iter": 21, "tol": None, **SEEDED}  # saved at each cut, ten iterations apart
CASES = MODELS | {
    "mixture classifier": fastnn.MixtureOfExpertsClassifier(2, **EM),
    "mixture regressor": fastnn.MixtureOfExpertsRegressor((2, 2), **EM),
    # A search for the decay at every node would make these slow.
    **{
        name: clone(MODELS[name]).set_params(weight_decay=0)
        for name in ("tree classifier", "tree regressor")
    },
    "tol": AutoEncoder(9, tol=1e9, n_iter_no_change=3, **SEEDED),
    "early stopping": DeepClassifier((9,), pretrain=RBM(max_iter=2), **EARLY),
    "members that stop": fastnn.EnsembleClassifier(
        hidden_layer_sizes=(4,), weight_decay=0, **EARLY
    ),
    "lm": DeepClassifier((2,), solver="lm", max_iter=9, **EARLY),
    "distorted": DeepClassifier((9,), distort=lambda X, rng: rng.normal(X), max_iter=3, **SEEDED),
    "network experts": fastnn.MixtureOfExpertsRegressor(2, hidden_layer_sizes=(3,), **EM),
    "pipeline": make_pipeline(
        GaussianRBM(max_iter=2, **SEEDED), DeepClassifier(max_iter=2, **SEEDED)
    ),
}


class Killed(Exception):
    pass


@pytest.fixture
def rows(digits):
    return digits[0][:150, 20:41] > 0.5, digits[1][:150] % 3


@pytest.fixture
def saves(monkeypatch):
    """Slices of three steps, and a list of the saves. With a number put first, that save fails."""
    write, review, log = container.write, run.Run._review, []

    def counted(path, *rest):
        if log and log[0] == len(log):
            raise Killed
        log.append(path)
        write(path, *rest)

    def three_steps(run, *timing):
        review(run, *timing)
        run._slice_steps = 3

    monkeypatch.setattr(container, "write", counted)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(run, "FIRST_SLICE_WORK", 0)
    monkeypatch.setattr(run.Run, "_review", three_steps)
    monkeypatch.setattr(distortion, "CHUNK_ELEMENTS", 1500)
    return log


def results(model, X):
    curves = [getattr(model, f"{name}_curve_", None) for name in ("loss", "validation_loss")]
    return [outputs(model, X), *(np.array(curve or []) for curve in curves)]


def kill_at(number, saves, model, rows, folder):
    saves[:] = [number]
    with pytest.raises(Killed):
        fit_with_checkpoints(model, *rows, folder=folder, every=0)
    saves.clear()


@pytest.mark.parametrize("name", CASES)
def test_a_resumed_fit_skips_what_was_done_and_has_the_same_bits(name, rows, saves, tmp_path):
    model = CASES[name]
    expected = results(clone(model).fit(*rows), rows[0])
    fit_with_checkpoints(clone(model), *rows, folder=tmp_path, every=0)
    total = len(saves)
    for number in total // 2 + 1, total:
        kill_at(number, saves, clone(model), rows, tmp_path)
        resumed = fit_with_checkpoints(clone(model), *rows, folder=tmp_path, every=0)
        assert len(saves) < total - 1
        assert_same_bits(results(resumed, rows[0]), expected)
        assert not list(tmp_path.iterdir())


def test_every_back_end_resumes(backend, rows, saves, tmp_path):
    model = RBM(9, max_iter=2, momentum=0.5, backend=backend, **SEEDED)
    kill_at(4, saves, model, rows, tmp_path)
    resumed = fit_with_checkpoints(clone(model), *rows, folder=tmp_path)
    assert_same_bits(resumed._parameters(), model.fit(*rows)._parameters())


def test_a_model_with_no_seed_keeps_the_one_that_it_was_given(rows, saves, tmp_path):
    kill_at(5, saves, model := RBM(9, max_iter=3), rows, tmp_path)
    for file in tmp_path.glob("fit*"):
        (tmp_path / "twin").mkdir()
        (tmp_path / "twin" / file.name).write_bytes(file.read_bytes())
    resumed, whole = (
        fit_with_checkpoints(clone(model), *rows, folder=tmp_path / name) for name in ("", "twin")
    )
    assert_same_bits(resumed._parameters(), whole._parameters())
    assert model.random_state is resumed.random_state is None


def test_another_fit_and_a_damaged_file_are_refused_and_lose_nothing(rows, saves, tmp_path):
    (X, y), model = rows, RBM(9, max_iter=3, **SEEDED)
    (tmp_path / "notes.txt").write_text("mine")
    kill_at(5, saves, model, rows, tmp_path)
    for other, data in (clone(model).set_params(k=2), X), (model, ~X):
        with pytest.raises(ValueError, match="other settings or data"):
            fit_with_checkpoints(other, data, y, folder=tmp_path)
    (file,) = tmp_path.glob("stage-*")
    whole = file.read_bytes()
    file.write_bytes(whole[:-1])
    with pytest.raises(ValueError, match=file.name):
        fit_with_checkpoints(model, X, y, folder=tmp_path)
    file.write_bytes(whole)
    fit_with_checkpoints(model.set_params(n_threads=1, verbose=True), X, y, folder=tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


class Noisy(TransformerMixin, BaseEstimator):
    """A step that comes out differently in every run."""

    sign = 1

    def fit(self, X, y):
        return self

    def transform(self, X):
        return Noisy.sign * np.asarray(X, float)


def test_a_stage_whose_rows_have_changed_starts_afresh(rows, saves, tmp_path, monkeypatch):
    model = make_pipeline(Noisy(), DeepClassifier((5,), max_iter=3, standardize=False, **SEEDED))
    kill_at(6, saves, model, rows, tmp_path)
    monkeypatch.setattr(Noisy, "sign", -1)
    resumed = fit_with_checkpoints(clone(model), *rows, folder=tmp_path)
    assert_same_bits(resumed[-1]._parameters(), model.fit(*rows)[-1]._parameters())


def test_after_ctrl_c_the_same_call_on_the_same_objects_resumes(rows, tmp_path):
    X, y, epochs = pd.DataFrame(rows[0]), pd.Series(rows[1], dtype="Int64"), []

    def watch(model):
        epochs.append(model.n_iter_)
        if epochs == [1, 2, 3]:
            raise KeyboardInterrupt

    seed = np.random.RandomState(0)
    model = DeepClassifier((5,), max_iter=4, warm_start=True, callback=watch, random_state=seed)
    with pytest.raises(ValueError, match="infinity"):  # which does not keep the folder
        fit_with_checkpoints(model, X + np.inf, y, folder=tmp_path, every=0)
    with pytest.raises(KeyboardInterrupt):
        fit_with_checkpoints(model, X, y, folder=tmp_path, every=0)
    fit_with_checkpoints(model, X.copy(), y, folder=tmp_path, every=0)
    assert epochs == [1, 2, 3, 3, 4]
    whole = clone(model).set_params(random_state=0).fit(X, y)
    assert_same_bits(model._parameters(), whole._parameters())


def test_a_full_disk_warns_and_the_fit_goes_on(rows, tmp_path, monkeypatch):
    def fill_the_disk(_):
        monkeypatch.setattr(container, "write", Mock(side_effect=OSError("No space left")))

    model = RBM(3, max_iter=2, callback=fill_the_disk, **SEEDED)
    with pytest.warns(RuntimeWarning, match="not saved: No space"):
        assert fit_with_checkpoints(model, *rows, folder=tmp_path, every=0).n_iter_ == 2


def test_fingerprints_tell_functions_and_fitted_parts_apart(rows):
    def closure(size):
        return lambda X, rng: X + size

    functions = [*map(closure, (1, 2)), *(partial(max, n) for n in (1, 2)), lambda: 1, lambda: 2]
    functions += [lambda X, rng, *, size=size: X + size for size in (1, 2)]
    frozen = [FrozenEstimator(RBM(2, max_iter=1).fit(rows[0])) for _ in range(2)]
    assert len({*map(fingerprint, functions + frozen)}) == 10
    assert fingerprint(closure(1), rows[0]) == fingerprint(closure(1), np.asfortranarray(rows[0]))


def test_a_process_that_is_killed_resumes_in_another(tmp_path):
    script = """
        import os, sys, numpy as np, pandas as pd, fastnn
        X = pd.DataFrame(np.random.default_rng(0).random((99, 5)), columns=list("abcde"))
        def watch(model):
            print("epoch", model.n_iter_, flush=True)
            if model.n_iter_ == int(sys.argv[2]):
                os.kill(os.getpid(), 9)
        model = fastnn.DeepRegressor((7,), max_iter=6, callback=watch, random_state=0)
        fastnn.fit_with_checkpoints(model, X, X.a, folder=sys.argv[1], every=0)
        resumed, whole = model.predict(X), model.set_params(callback=None).fit(X, X.a).predict(X)
        print(np.array_equal(resumed, whole))
    """
    run_python(script, str(tmp_path), "4", status=-signal.SIGKILL)
    printed = run_python(script, str(tmp_path), "0")
    assert printed.splitlines() == ["epoch 4", "epoch 5", "epoch 6", "True"]
