"""Check each contender, then time them all in interleaved rounds."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from pytest_benchmark.fixture import BenchmarkFixture


@dataclass(frozen=True)
class Pace:
    """How many turns each contender takes, and the pause before each."""

    rounds: int = 7
    pause_seconds: float = 0.15  # idle thread pools spin for a while, and would slow the next turn


@dataclass(frozen=True)
class Contender:
    """One implementation of a piece of work.

    ``run`` does all the work from scratch. ``check`` asserts that what it returned is right, and
    may return a remark on its quality for the final table.
    """

    name: str
    run: Callable[[], Any]
    check: Callable[[Any], str | None]


def repeat(calls: int, call: Callable[[], Any]) -> Any:
    """Make a call that is too brief to time alone several times, and return its last result."""
    for _ in range(calls):
        result = call()
    return result


def verify(contenders: Sequence[Contender]) -> list[str]:
    """Run and check everyone once, which also compiles them, and return the checks' remarks."""
    remarks = []
    for contender in contenders:
        try:
            remark = contender.check(contender.run())
        except AssertionError as error:
            error.add_note(f"The wrong result came from {contender.name}.")
            raise
        if remark:
            remarks.append(f"{contender.name} {remark}")
    return remarks


def median_seconds(
    benchmark: BenchmarkFixture, ours: Contender, peers: Sequence[Contender], pace: Pace
) -> tuple[float, dict[str, float]]:
    """Return our median time and each peer's.

    pytest-benchmark times one function, ours. The peers take their turns in its untimed set-up
    before each round, so a change in the machine's speed reaches everyone alike.
    """
    peer_seconds: dict[str, list[float]] = {peer.name: [] for peer in peers}

    def time_peers() -> None:
        for peer in peers:
            time.sleep(pace.pause_seconds)
            start = time.perf_counter()
            peer.run()
            peer_seconds[peer.name].append(time.perf_counter() - start)
        time.sleep(pace.pause_seconds)

    benchmark.pedantic(ours.run, setup=time_peers, rounds=pace.rounds)
    benchmark.extra_info["peer_seconds"] = peer_seconds
    return benchmark.stats["median"], {name: median(s) for name, s in peer_seconds.items()}
