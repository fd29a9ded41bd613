import os
import time
from contextlib import suppress
from unittest.mock import Mock

import pytest
from distributed import Client, KilledWorker
from joblib import parallel_config
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.tree import ExtraTreeClassifier

from fastnn import DivergenceError, EnsembleClassifier, MinMaxClassifier
from fastnn.modular import _dask, _member_tasks, _rows

from ..spreading import MODELS, SMALL, examples, learned
from . import probes


def on_cluster(model, *data):
    with parallel_config(backend="dask"):
        return model.fit(*data)


def watched(client, model, *data):
    """Fit, and return what each worker saw."""
    client.run(probes.watch)
    on_cluster(model, *data)
    return list(client.run(probes.report).values())


def held(client):
    return [name for names in client.run(probes.held).values() for name in names]


@pytest.mark.parametrize("name", MODELS)
def test_the_cluster_gives_the_same_bits_on_one_thread_a_task(client, name):
    model, data = clone(MODELS[name]).set_params(n_threads=4), examples(MODELS[name])
    expected = learned(model.fit(*data))
    reports = watched(client, model, *data)
    assert learned(model) == expected
    assert all(report["tasks"] and report["threads"] <= {1} for report in reports)
    assert not held(client)


def test_one_job_stays_here(client):
    model = MinMaxClassifier(n_jobs=1, **SMALL)
    assert not any(report["tasks"] for report in watched(client, model, *examples(model)))


WIDE = {
    "min-max": MinMaxClassifier(max_module_samples=400, dtype="float64", **SMALL),
    "folds": EnsembleClassifier(combiner="linear", cv=2, **SMALL),
    "subspaces": EnsembleClassifier(diversity="subspace", **SMALL),
    "foreign_members": EnsembleClassifier(
        ExtraTreeClassifier(max_depth=2), n_estimators=8, random_state=0
    ),
    "clustered": clone(MODELS["clustered"]),
    "tree": clone(MODELS["tree"]),
    "mixture": clone(MODELS["linear mixture"]).set_params(
        n_experts=2, n_init=4, max_iter=11, tol=None
    ),
}


@pytest.mark.parametrize("name", WIDE)
def test_each_worker_receives_the_rows_once(client, name):
    X, y, _ = examples(WIDE[name], 600, 300)
    reports = watched(client, clone(WIDE[name]), X, y)
    assert sum(report["tasks"] for report in reports) >= 4
    for report in reports:
        assert X.nbytes <= report["received"] < 1.4 * X.nbytes


def test_a_large_table_travels_in_pieces_and_in_its_own_dtype(client, monkeypatch):
    model = clone(MODELS["ensemble"]).set_params(standardize=True)  # each group carries its scaler
    X, y, weights = examples(model, 300, 4000)
    X = (X > 3).astype("uint8")
    expected = learned(model.fit(X, y, weights))
    monkeypatch.setattr(_rows, "COPIED_ELEMENTS", 0)
    monkeypatch.setattr(_dask, "PIECE_BYTES", 500_000)
    reports = watched(client, model, X, y, weights)
    assert learned(model) == expected
    assert all(X.nbytes <= report["received"] < 1.8 * X.nbytes for report in reports)


def test_an_error_comes_back_as_itself_and_leaves_nothing_behind(client, capsys):
    model = MinMaxClassifier(verbose=True, **SMALL)
    X, y, _ = examples(model)
    before = learned(on_cluster(model, X, y))
    assert "6/6" in capsys.readouterr().err
    with pytest.raises(DivergenceError, match="learning_rate=1e"):
        on_cluster(model.set_params(learning_rate=1e9), X[:, 1:], y)
    assert learned(model) == before
    assert not held(client)
    assert learned(on_cluster(model.set_params(learning_rate=0.02), X, y)) == before


def test_a_fit_inside_a_task(client):
    model = MinMaxClassifier(**SMALL)
    X, y, _ = examples(model)
    expected = cross_val_score(model, X, y, cv=2, scoring="neg_log_loss")
    with parallel_config(backend="dask"):
        scores = cross_val_score(model, X, y, cv=2, scoring="neg_log_loss", error_score="raise")
    assert list(scores) == list(expected)


def test_the_data_of_a_client_that_has_gone_is_removed(client):
    with Client(client.scheduler.address, set_as_default=False) as other:
        unfinished = _dask.posted(other, b"rows")
        unfinished.__enter__()
        assert len(held(client)) == 2
    for _ in range(200):
        if not held(client):
            break
        time.sleep(0.05)
    assert not held(client)
    with suppress(RuntimeError):  # its client is closed
        unfinished.__exit__(None, None, None)


@pytest.mark.parametrize("n_killed", [1, 2])
def test_workers_killed_in_mid_fit_change_nothing(client, n_killed, tmp_path, monkeypatch):
    """With both killed, no process that was given the rows at first is left to pass them on."""
    model = MinMaxClassifier(max_module_samples=400, weight_decay=1e-3, **SMALL)
    X, y, _ = examples(model, 600, 300)
    expected = learned(model.fit(X, y))
    victims = dict([*client.run(os.getpid).items()][:n_killed])
    client.run(probes.die_in_training, tmp_path, workers=list(victims))
    monkeypatch.setattr(
        _member_tasks, "train_together", Mock(side_effect=AssertionError("not here"))
    )

    assert learned(on_cluster(model, X, y)) == expected
    assert {int(path.name) for path in tmp_path.iterdir()} == set(victims.values())
    client.wait_for_workers(2, timeout=60)
    assert not set(victims.values()) & set(client.run(os.getpid).values())
    assert not held(client)


def test_a_group_that_dask_gives_up_on_is_an_error_and_not_a_hang(client, tmp_path):
    model = MinMaxClassifier(**SMALL)
    victim = next(iter(client.nthreads()))
    client.run(probes.die_in_training, tmp_path, workers=[victim])
    client.run_on_scheduler(probes.allow_failures, count=0)
    try:
        with pytest.raises(KilledWorker):
            on_cluster(model, *examples(model))
    finally:
        client.run_on_scheduler(probes.allow_failures, count=3)
    assert not hasattr(model, "classes_")
