"""An epoch of ``cd_k`` and of ``tied_backprop`` on images, against JAX and PyTorch."""

from dataclasses import replace

import pytest

from fastnn._cli.bench.timing import Pace

from . import N_THREADS, NATIVE
from .cases import CASES


@pytest.fixture
def pace() -> Pace:
    return Pace(rounds=5)


@pytest.mark.parametrize("name", CASES)
def test_against_peers(race, name):
    case, task = CASES[name], CASES[name].training()
    ours, full = task.in_fastnn(**NATIVE), task.in_fastnn("full", precision="full", **NATIVE)
    race(case.title, ours, task.peers(), in_full=full, rows=task.rows, target=case.target)


@pytest.mark.parametrize("name", ["cd_k", "tied_backprop"])
def test_numba(race, name):
    case = replace(CASES[name], steps=128, learning_rate=0.01)
    task, work = case.training(), f'{case.title}, `backend="numba"`'
    ours = task.in_fastnn(backend="numba", n_threads=N_THREADS)
    race(work, ours, task.peers(), rows=task.rows, target=1)
