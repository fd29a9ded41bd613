"""The choice of a number of threads, on made-up machines whose clocks the tests keep."""

from itertools import cycle

import pytest

from fastnn import RBM, EnsembleClassifier
from fastnn._base import threads
from fastnn._kernels.team_size import LONGEST_SECONDS, TeamSizer

from ..support import assert_same_bits

STARTING = 1e-4  # seconds, for each thread beside the caller's

# The time of a step on so many threads, over its time on one thread of an idle machine.
MACHINES = {
    "idle": lambda size: 1 / size,
    "distant caches": lambda size: size**0.8,
    "busy": lambda size: 2 if size == 1 else 10,
    "a quota of four cores": lambda size: 1 / size if size <= 4 else size / 4,
}


def stretches(sizer, machine, step, n_steps, per_call=10**9):
    """The seconds of each stretch."""
    seconds = []
    while n_steps:
        size, count = sizer.plan(min(n_steps, per_call))
        seconds.append(count * step * MACHINES[machine](size) + STARTING * (size - 1))
        sizer.record(size, count, seconds[-1])
        n_steps -= count
    return seconds


def ideal(machine, most, step, n_steps):
    return n_steps * step * min(map(MACHINES[machine], range(1, most + 1)))


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("most", [2, 16])
@pytest.mark.parametrize("step", [2e-5, 1e-3, 0.02])
def test_it_comes_close_to_the_best_team(machine, most, step):
    n_steps = round(20 / step)
    seconds = stretches(TeamSizer(most, int(step * 2e10)), machine, step, n_steps)
    assert sum(seconds) < 1.15 * ideal(machine, most, step, n_steps)


def test_a_short_run_on_a_busy_machine_loses_little():
    seconds = stretches(TeamSizer(2, 10**6), "busy", 5e-5, 1000)
    assert sum(seconds) < 1.5 * ideal("busy", 2, 5e-5, 1000)


def test_calls_of_one_step_learn_from_each_other():
    seconds = stretches(TeamSizer(2, 10**7), "busy", 5e-4, 1000, per_call=1)
    assert sum(seconds) < 1.1 * ideal("busy", 2, 5e-4, 1000)


def test_it_follows_a_load_that_comes_and_goes_and_keeps_stretches_short():
    sizer = TeamSizer(2, 10**6)
    for machine in 2 * ["idle", "busy"]:
        seconds = stretches(sizer, machine, 1e-4, 400_000)
        assert sum(seconds) < 1.1 * ideal(machine, 2, 1e-4, 400_000)
        assert sorted(seconds)[-2] < 1.1 * LONGEST_SECONDS


def test_no_more_threads_start_than_there_are_cores():
    assert threads.thread_count(10**6, worthwhile=10**6) == threads.usable_cores()


@pytest.mark.cpu_only
@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize("model", [RBM(70, momentum=0.5), EnsembleClassifier(n_estimators=2)])
def test_changing_teams_changes_no_bit(model, backend, digits, monkeypatch):
    (X, y), plans = digits, cycle([(3, 1), (1, 5), (2, 7)])

    def plan(self, n_steps, fewest):
        size, count = next(plans)
        return size, min(max(count, fewest), n_steps)

    def outputs(n_threads):
        model.set_params(max_iter=2, random_state=0, backend=backend, n_threads=n_threads)
        model.fit(X[:300], y[:300])
        return model.transform(X) if isinstance(model, RBM) else model.predict_proba(X)

    monkeypatch.setattr(TeamSizer, "plan", plan)
    assert_same_bits([outputs(3)], [outputs(1)])
