"""Check each contender, then time them all in interleaved rounds."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

Round = dict[str, float]  # each contender's seconds for the work


@dataclass(frozen=True)
class Pace:
    """How many turns each contender takes, and the pause before each."""

    rounds: int = 7
    pause_seconds: float = 0.15  # idle thread pools spin for a while, and would slow the next turn


@dataclass(frozen=True)
class Contender:
    """One implementation of a piece of work.

    ``run`` does the work from scratch, ``scale`` times over. ``check`` raises an `AssertionError`
    unless what it returned is right, and may return a remark on its quality.
    """

    name: str
    run: Callable[[], Any]
    check: Callable[[Any], str | None]
    scale: float = 1


def require(condition: Any, fault: str) -> None:
    """An ``assert`` that ``python -O`` keeps."""
    if not condition:
        raise AssertionError(fault)


def repeat(calls: int, call: Callable[[], Any]) -> Any:
    """Make a call that is too brief to time alone several times, and return its last result."""
    for _ in range(calls):
        result = call()
    return result


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def lengthened(at_scale: Callable[[int], Contender], turn_seconds: float) -> Contender:
    """The contender whose turn lasts about that long, where rivals are far apart in speed."""
    once = at_scale(1)
    once.run()  # compiles
    least = seconds(once.run)
    if least < 20 * turn_seconds:  # it may have met a collection of garbage
        least = min(least, seconds(once.run))
    for _ in range(10 if least < turn_seconds / 2 else 0):  # the first few may be far slower
        least = min(least, seconds(once.run))
    scale = round(turn_seconds / least)
    return at_scale(scale) if scale > 1 else once


def verify(contenders: Sequence[Contender]) -> dict[str, str]:
    """Run and check everyone once, which also compiles them, and return the checks' remarks."""
    remarks = {}
    for contender in contenders:
        try:
            remark = contender.check(contender.run())
        except AssertionError as error:
            error.add_note(f"The wrong result came from {contender.name}.")
            raise
        if remark:
            remarks[contender.name] = remark
    return remarks


def one_round(contenders: Sequence[Contender], pause_seconds: float) -> Round:
    """Give each a turn, so that a change in the machine's speed reaches everyone alike."""
    times = {}
    for contender in contenders:
        time.sleep(pause_seconds)
        times[contender.name] = seconds(contender.run) / contender.scale
    return times


def medians(rounds: Sequence[Round]) -> Round:
    return {name: median(times[name] for times in rounds) for name in rounds[0]}
