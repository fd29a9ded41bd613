"""The command-line options, the ``race`` fixture and the final table."""

from collections.abc import Callable, Iterator, Sequence

import pytest
from pytest_benchmark.fixture import BenchmarkFixture
from threadpoolctl import threadpool_limits

import fastnn

from . import N_THREADS, records
from .scoreboard import Scoreboard, Speed
from .timing import Contender, median_seconds, verify

SCOREBOARD = pytest.StashKey[Scoreboard]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("fastnn benchmarks")
    group.addoption("--check", action="store_true", help="fail on ratios clearly below the record")
    group.addoption("--record", action="store_true", help="write the ratios to recorded.json")


def pytest_configure(config: pytest.Config) -> None:
    config.stash[SCOREBOARD] = Scoreboard()


def pytest_benchmark_group_stats(config: pytest.Config) -> list | None:
    """Drop pytest-benchmark's own table, which has no peers, unless it compares saved runs."""
    return None if config.getoption("benchmark_compare") else []


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    if lines := config.stash[SCOREBOARD].lines():
        terminalreporter.section(f"rows per second on {N_THREADS} threads, {_instruction_set()}")
        terminalreporter.write_line("\n".join(lines))


def _instruction_set() -> str:
    return fastnn.configuration()["instruction_set"]


@pytest.fixture(scope="session", autouse=True)
def _limit_thread_pools() -> Iterator[None]:
    with threadpool_limits(N_THREADS):
        yield


@pytest.fixture
def scoreboard(pytestconfig: pytest.Config) -> Scoreboard:
    return pytestconfig.stash[SCOREBOARD]


@pytest.fixture
def race(
    benchmark: BenchmarkFixture, scoreboard: Scoreboard, pytestconfig: pytest.Config
) -> Callable[..., None]:
    """Check and time contenders that each process ``rows`` rows, and post the result."""

    def run(
        work: str, ours: Contender, peers: Sequence[Contender], *, rows: int, target: float
    ) -> None:
        if remarks := verify([ours, *peers]):
            scoreboard.footnotes.append(f"{work}: {'; '.join(remarks)}")
        if benchmark.disabled:
            benchmark.pedantic(ours.run)  # or it warns that it went unused
            return

        seconds, peer_seconds = median_seconds(benchmark, ours, peers)
        peer_rates = {name: rows / s for name, s in peer_seconds.items()}
        speed = Speed(work, rows / seconds, peer_rates, target)
        scoreboard.speeds.append(speed)
        if pytestconfig.getoption("check"):
            records.check(speed, _instruction_set())
        if pytestconfig.getoption("record"):
            records.record(speed, _instruction_set())

    return run
