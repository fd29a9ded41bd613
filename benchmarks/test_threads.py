"""The large cases on two threads, against the same on one."""

from dataclasses import replace

import pytest

from fastnn._cli.bench.timing import Pace

from . import NATIVE, cases, classifier


@pytest.fixture
def pace() -> Pace:
    return Pace(rounds=5, pause_seconds=0)  # our threads end with each call


@pytest.mark.parametrize("name", ["cd_k", "tied_backprop", "dense", "classifier"])
def test_two_threads(race, name):
    if name == "classifier":
        task, work = classifier.Digits(), classifier.TITLE
    elif name == "dense":
        task, work = cases.dense(128), cases.dense_title(128)
    else:
        task, work = replace(cases.CASES[name], steps=320).training(), cases.CASES[name].title
    alone = task.in_fastnn("one thread", **NATIVE | {"n_threads": 1})
    race(work, task.in_fastnn(**NATIVE), [alone], rows=task.rows, target=1.8)
