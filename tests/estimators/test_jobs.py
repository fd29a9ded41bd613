"""`n_jobs` on this machine. The tests on a Dask cluster are in tests/distributed."""

import os

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from joblib.externals.loky import get_reusable_executor
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.naive_bayes import GaussianNB

from fastnn import DivergenceError, EnsembleClassifier, MinMaxClassifier
from fastnn._kernels.native._core import instruction_sets
from fastnn.modular import _rows
from fastnn.modular import _workers as _pool

from ..spreading import MODELS, SMALL, examples, learned
from ..support import watch_training

pytestmark = pytest.mark.long


class Witness(DummyClassifier):
    def fit(self, X, y):
        self.process_ = os.getpid()
        return super().fit(X, y)


@pytest.fixture(scope="module", autouse=True)
def _one_pool():
    with parallel_config(max_nbytes=500):  # so that arrays arrive read-only, as large ones do
        yield
    get_reusable_executor(reuse=True).shutdown()


@pytest.fixture
def calls(monkeypatch):
    """For each use of joblib, the number of its tasks."""
    call, counts = _pool.Parallel.__call__, []

    def counting(self, tasks):
        tasks = list(tasks)
        counts.append(len(tasks))
        return call(self, tasks)

    monkeypatch.setattr(_pool.Parallel, "__call__", counting)
    return counts


@pytest.mark.parametrize("name", MODELS)
def test_any_number_of_jobs_and_groups_gives_the_same_bits(name, calls, monkeypatch):
    model, data = clone(MODELS[name]), examples(MODELS[name])
    expected = learned(model.fit(*data))
    assert not calls
    assert learned(model.set_params(n_jobs=2).fit(*data)) == expected
    assert calls
    monkeypatch.setattr(_pool, "GROUPS_PER_JOB", 1)
    with parallel_config(backend="threading"):
        assert learned(model.set_params(n_jobs=3).fit(*data)) == expected


def _mapped(X, path, mode="r"):
    np.save(path, X)
    return np.load(path, mmap_mode=mode)


def _edited(X, path):
    mapped = _mapped(0 * X, path, "c")
    mapped[...] = X
    return mapped


MAPS = {
    "whole": _mapped,
    "sliced": lambda X, path: _mapped(np.c_[X, X], path)[:, X.shape[1] :],
    "transposed": lambda X, path: _mapped(X.T.copy(), path).T,
    "reversed": lambda X, path: _mapped(X[:, ::-1].copy(), path)[:, ::-1],
    "converted": lambda X, path: np.asarray(_mapped(X.astype(">f8"), path)),
    "edited": _edited,
    "frame": lambda X, path: pd.DataFrame(_mapped(X, path), copy=False),
}


@pytest.mark.parametrize("form", MAPS)
def test_a_memory_map_gives_the_same_bits_on_workers(form, tmp_path, monkeypatch):
    model = EnsembleClassifier([(3,), GaussianNB(), GaussianNB(), (4,)], **SMALL)
    X, y, weights = examples(model)
    monkeypatch.setattr(_rows, "COPIED_ELEMENTS", 0)
    mapped = MAPS[form](X, tmp_path / "X.npy")
    expected = learned(model.fit(mapped, y, weights))
    assert learned(model.set_params(n_jobs=2).fit(mapped, y, weights)) == expected


def test_workers_take_the_instruction_set_of_the_caller(monkeypatch):
    model = MinMaxClassifier(**SMALL)
    data = examples(model)
    model.set_params(n_jobs=2).fit(*data)  # the workers start with no such variable
    monkeypatch.setenv("FASTNN_INSTRUCTION_SET", instruction_sets()[0])
    assert learned(model.fit(*data)) == learned(clone(model).set_params(n_jobs=1).fit(*data))


@pytest.mark.parametrize(
    ("n_jobs", "configured", "is_here"),
    [(None, None, True), (None, 2, False), (1, 2, True), (np.int8(2), None, False)],
)
def test_none_follows_joblib(n_jobs, configured, is_here):
    model = EnsembleClassifier(Witness(), n_jobs=n_jobs)
    with parallel_config(n_jobs=configured):
        model.fit(*examples(model)[:2])
    assert {member.process_ == os.getpid() for member in model.estimators_} == {is_here}


def test_many_modules_make_few_tasks(calls):
    X, y = np.arange(40.0)[:, None], np.arange(40) % 20
    with parallel_config(backend="threading"):
        model = MinMaxClassifier(weight_decay=0, n_jobs=2, **SMALL).fit(X, y)
    assert (len(model.coefs_[0]), calls) == (190, [2 * _pool.GROUPS_PER_JOB])


@pytest.mark.parametrize("name", ["min-max", "network mixture"])
@pytest.mark.parametrize(("n_threads", "each"), [(None, 4), (5, 2), (1, 1)])
def test_jobs_divide_the_threads(name, n_threads, each, monkeypatch):
    seen = watch_training(monkeypatch, lambda _, n_threads: n_threads)
    monkeypatch.setattr(_pool, "default_threads", lambda: 8)
    model = clone(MODELS[name]).set_params(max_iter=1, n_jobs=2, n_threads=n_threads)
    # Trials for a penalty would stay in this process, and have all the threads.
    model.set_params(**{"weight_decay": 0} if name == "min-max" else {"alpha": 1, "gate_alpha": 1})
    with parallel_config(backend="threading"):
        model.fit(*examples(model))
    assert set(seen) == {each}


@pytest.mark.parametrize(("name", "sign"), [("min-max", "models"), ("linear mixture", "loss=")])
def test_verbose_shows_progress(name, sign, capsys):
    model = clone(MODELS[name]).set_params(n_jobs=2)
    model.fit(*examples(model))
    assert capsys.readouterr() == ("", "")
    model.set_params(verbose=True).fit(*examples(model))
    shown = capsys.readouterr().err
    assert "100%" in shown
    assert sign in shown


@pytest.mark.parametrize("n_jobs", [0, 1.5, True, "all"])
def test_a_bad_number_of_jobs_is_named(n_jobs):
    with pytest.raises(ValueError, match="n_jobs must be"):
        MinMaxClassifier(n_jobs=n_jobs).fit([[0], [1]], [0, 1])


def test_an_error_comes_back_as_itself_and_keeps_the_old_model():
    model = clone(MODELS["min-max"])
    X, y, _ = examples(model)
    before = learned(model.fit(X, y))
    with pytest.raises(DivergenceError, match="learning_rate=1e"):
        model.set_params(learning_rate=1e9, n_jobs=2).fit(X[:, 1:], y)
    assert learned(model) == before
