"""The command-line options, the ``race`` fixture and the final table."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import pytest
from pytest_benchmark.fixture import BenchmarkFixture
from threadpoolctl import threadpool_limits

import fastnn

from . import N_THREADS, records
from .peers import put_jax_on_cpu
from .scoreboard import Scoreboard, Speed
from .timing import Contender, Pace, median_seconds, verify

SCOREBOARD = pytest.StashKey[Scoreboard]()
CARD_NAME = pytest.StashKey[str]()  # set by gpu/conftest.py in a run on a GPU

collect_ignore = ["gpu"]  # unless the command line names it


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("fastnn benchmarks")
    group.addoption("--check", action="store_true", help="fail on ratios clearly below the record")
    group.addoption("--record", action="store_true", help="write the ratios to recorded.json")


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    config.stash[SCOREBOARD] = Scoreboard()
    if CARD_NAME not in config.stash:
        put_jax_on_cpu()


def pytest_benchmark_group_stats(config: pytest.Config) -> list | None:
    """Drop pytest-benchmark's own table, which has no peers, unless it compares saved runs."""
    return None if config.getoption("benchmark_compare") else []


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    if lines := config.stash[SCOREBOARD].lines():
        threads = "" if CARD_NAME in config.stash else f"{N_THREADS} threads, "
        terminalreporter.section(f"rows per second on {threads}{_hardware(config)}")
        terminalreporter.write_line("\n".join(lines))


def _hardware(config: pytest.Config) -> str:
    """Return the name that ratios are recorded under."""
    return config.stash.get(CARD_NAME, None) or fastnn.configuration()["instruction_set"]


@pytest.fixture(scope="session", autouse=True)
def _limit_thread_pools() -> Iterator[None]:
    with threadpool_limits(N_THREADS):
        yield


@pytest.fixture
def scoreboard(pytestconfig: pytest.Config) -> Scoreboard:
    return pytestconfig.stash[SCOREBOARD]


@pytest.fixture
def pace() -> Pace:
    return Pace()


@pytest.fixture
def race(
    benchmark: BenchmarkFixture, scoreboard: Scoreboard, pace: Pace, pytestconfig: pytest.Config
) -> Callable[..., None]:
    """Check and time contenders that each process ``rows`` rows, and post the result.

    ``target`` is the lead over the fastest peer. ``peer_targets`` adds a line for each named peer.
    """

    def run(
        work: str,
        ours: Contender,
        peers: Sequence[Contender],
        *,
        rows: int,
        target: float,
        peer_targets: Mapping[str, float] | None = None,
    ) -> None:
        if remarks := verify([ours, *peers]):
            scoreboard.footnotes.append(f"{work}: {'; '.join(remarks)}")
        if benchmark.disabled:
            benchmark.pedantic(ours.run)  # or it warns that it went unused
            return

        seconds, peer_seconds = median_seconds(benchmark, ours, peers, pace)
        peer_rates = {name: rows / s for name, s in peer_seconds.items()}
        speeds = [Speed(work, rows / seconds, peer_rates, target)]
        for name, lead in (peer_targets or {}).items():
            speeds.append(
                Speed(f"{work} vs {name}", rows / seconds, {name: peer_rates[name]}, lead)
            )
        scoreboard.speeds += speeds
        for speed in speeds:
            if pytestconfig.getoption("check"):
                records.check(speed, _hardware(pytestconfig))
            if pytestconfig.getoption("record"):
                records.record(speed, _hardware(pytestconfig))

    return run
