"""Choosing by the clock how many threads share some work. The count never changes a result.

Shapes cannot tell whether a thread pays: that depends on the caches between the cores, and on what
else the machine is running. So each kind of work goes to the team that was fastest when last timed,
and the others are tried again, less and less often.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable
from dataclasses import dataclass

USUAL_CORE = 2e10  # multiply-adds a second, until a team has been timed
TRIAL_SECONDS = 0.002
LONGEST_SECONDS = 0.05  # of one stretch, so that a team whose cores are taken away is soon dropped
LONG_STEP = 0.25  # seconds; the waits at its barriers cannot explain so many
LEAST_LOSS = 0.0005  # seconds that any trial is taken to cost, since weights move between caches
# A trial that should lose some time waits for so many times as long. Up to a loss of `BRIEF_LOSS`
# the first comes at once, and each that fails makes the next wait `BACKOFF` times longer.
MOST_PATIENCE, BRIEF_LOSS, BACKOFF = 200.0, 0.001, 4.0


@dataclass
class Timing:
    """A team's latest steps."""

    seconds: float = 0.0
    n_steps: float = 0.0
    ended_at: float = 0.0
    patience: float = 1.0

    @property
    def cost(self) -> float:
        return self.seconds / self.n_steps


class TeamSizer:
    """For work in equal steps. Threads may share one: a race costs at most a poor choice."""

    def __init__(self, most: int, step_work: int) -> None:
        self._sizes = sorted({-(-most >> halvings) for halvings in range(most.bit_length() + 1)})
        self._timings: dict[int, Timing] = {}
        self._guess = step_work / USUAL_CORE
        self._best, self._cost = most, self._guess / most
        self._clock = 0.0  # counts only the time in this kind of work

    def plan(self, n_steps: int, fewest: int = 1) -> tuple[int, int]:
        """A number of threads, and how many of the steps to give them before asking again."""

        def steps_in(seconds: float) -> int:
            return min(max(int(seconds / self._cost), fewest), n_steps)

        best, trial = self._best, steps_in(TRIAL_SECONDS)
        if best not in self._timings:
            return best, trial
        for size in self._sizes:
            if size != best and self._is_due(size, trial):
                return size, trial
        return best, steps_in(min(max(self._timings[best].seconds, TRIAL_SECONDS), LONGEST_SECONDS))

    def _hope_for(self, size: int) -> Timing:
        """For a team that has not been timed: as if none of its threads ever waited."""
        alone = min(timing.cost * other for other, timing in self._timings.items())
        if size == 1 and self._cost < LONG_STEP:  # all that were timed may have been waiting
            alone = min(alone, self._guess)
        return Timing(alone, size)

    def _is_due(self, size: int, n_steps: int) -> bool:
        timing = self._timings.get(size) or self._hope_for(size)
        loss = max(n_steps * (timing.cost - self._cost), LEAST_LOSS)
        patience = min(max(timing.patience, loss / BRIEF_LOSS), MOST_PATIENCE)
        return self._clock - timing.ended_at >= patience * loss

    def record(self, size: int, n_steps: int, seconds: float) -> None:
        self._clock += seconds
        old = self._timings.get(size, Timing())
        if size == self._best:  # a mean over some time, which one interruption does not upset
            kept = min(max(LONGEST_SECONDS - seconds, 0) / (old.seconds or 1), 1)
            new = Timing(seconds + kept * old.seconds, n_steps + kept * old.n_steps)
            new.patience = BACKOFF if new.seconds > LONGEST_SECONDS / 2 else old.patience
        else:
            new = Timing(seconds, n_steps, patience=min(BACKOFF * old.patience, MOST_PATIENCE))
        new.ended_at = self._clock
        self._timings = timings = self._timings | {size: new}
        self._cost, self._best = min((timing.cost, size) for size, timing in timings.items())


@functools.lru_cache(maxsize=256)
def sizer(most: int, step_work: int, kind: Hashable) -> TeamSizer:
    """It outlives a call, so that many short calls learn as one long one does."""
    return TeamSizer(most, step_work)
