"""The command-line options, the ``race`` fixture, and the final table."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from pathlib import Path

import pytest
from pytest_benchmark.fixture import BenchmarkFixture
from threadpoolctl import threadpool_limits

import fastnn
from fastnn._cli.bench import peers
from fastnn._cli.bench.timing import Contender, Pace, medians, one_round, verify

from . import N_THREADS, avx2, figures
from .scoreboard import Scoreboard, Skipped, Speed

SCOREBOARD = pytest.StashKey[Scoreboard]()
CARD_NAME = pytest.StashKey[str]()  # set by gpu/conftest.py in a run on a GPU
COLLECTED = pytest.StashKey[list[str]]()  # every benchmark, before -k leaves some out

collect_ignore = ["gpu"]  # unless the command line names it


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("fastnn benchmarks")
    group.addoption("--save", type=Path, help="replace these benchmarks' figures in this JSON file")
    group.addoption("--avx2", action="store_true", help="hold fastnn, JAX and PyTorch to AVX2")


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    config.stash[SCOREBOARD], config.stash[COLLECTED] = Scoreboard(), []
    if config.getoption("save") and config.getoption("benchmark_disable"):
        raise pytest.UsageError("--save needs timings, which --benchmark-disable turns off.")
    if config.getoption("avx2"):
        avx2.set_limits()
    if CARD_NAME not in config.stash:
        peers.put_on_cpu(["jax", "torch"], N_THREADS)


def pytest_itemcollected(item: pytest.Item) -> None:
    item.config.stash[COLLECTED].append(item.nodeid)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Give a benchmark the figures that it has just posted."""
    report = yield
    scoreboard = item.config.stash[SCOREBOARD]
    if report.skipped:
        scoreboard.post(Skipped(item.name, report.longrepr[2].removeprefix("Skipped: ")))
    elif report.failed:
        scoreboard.post(Skipped(item.name, "it **failed**"))
    if report.when == "call" or not report.passed:
        scoreboard.credit(item.nodeid)
    return report


def pytest_sessionfinish(session: pytest.Session) -> None:
    config = session.config
    if (path := config.getoption("save")) and (ran := config.stash[SCOREBOARD].by_benchmark):
        saw_all = Path(__file__).parent in (Path(arg).resolve() for arg in config.args)
        existing = config.stash[COLLECTED] if saw_all else None
        figures.save(path, figures.this_machine(), ran, existing)


def pytest_benchmark_group_stats(config: pytest.Config) -> list | None:
    """Drop pytest-benchmark's own table, which has no peers, unless it compares saved runs."""
    return None if config.getoption("benchmark_compare") else []


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    if lines := config.stash[SCOREBOARD].lines():
        cpu = f"{N_THREADS} threads, {fastnn.configuration()['instruction_set']}"
        terminalreporter.section(f"results on {config.stash.get(CARD_NAME, cpu)}")
        terminalreporter.write_line("\n".join(lines))


@pytest.fixture(scope="session", autouse=True)
def _limit_thread_pools() -> Iterator[None]:
    with threadpool_limits(N_THREADS):
        yield


@pytest.fixture(scope="session", autouse=True)
def _hold_ynnpack(pytestconfig: pytest.Config) -> None:
    if pytestconfig.getoption("avx2"):
        avx2.hold_ynnpack()


@pytest.fixture
def scoreboard(pytestconfig: pytest.Config) -> Scoreboard:
    return pytestconfig.stash[SCOREBOARD]


@pytest.fixture
def pace() -> Pace:
    return Pace()


@pytest.fixture
def take_turns(benchmark: BenchmarkFixture, pace: Pace) -> Callable[..., dict[str, float]]:
    """Return each contender's median seconds, or nothing when timing is disabled.

    pytest-benchmark times one function, ours. The rivals take their turns in its untimed set-up.
    """

    def run(ours: Contender, rivals: Sequence[Contender]) -> dict[str, float]:
        if benchmark.disabled:
            benchmark.pedantic(lambda: None)  # or it warns that it went unused
            return {}
        rounds = benchmark.extra_info["peer_seconds"] = []

        def before_our_turn() -> None:
            rounds.append(one_round(rivals, pace.pause_seconds))
            time.sleep(pace.pause_seconds)

        benchmark.pedantic(ours.run, setup=before_our_turn, rounds=pace.rounds)
        return {ours.name: benchmark.stats["median"] / ours.scale, **medians(rounds)}

    return run


@pytest.fixture
def race(take_turns: Callable[..., dict[str, float]], scoreboard: Scoreboard) -> Callable:
    """Check and time contenders that each process ``rows`` rows; post and return the speeds.

    ``target`` is the lead over the fastest peer. ``peer_targets`` adds a line for each named peer.
    ``in_full`` is ours again, with ``precision="full"``.
    """

    def run(
        work: str,
        ours: Contender,
        rivals: Sequence[Contender],
        *,
        rows: float,
        target: float,
        peer_targets: Mapping[str, float] | None = None,
        in_full: Contender | None = None,
        unit: str = "",
        check_first: bool = True,
    ) -> list[Speed]:
        rivals = [*rivals, in_full] if in_full else rivals
        remarks = verify([ours, *rivals]) if check_first else {}
        rates = {name: rows / seconds for name, seconds in take_turns(ours, rivals).items()}
        if not rates:
            return []
        rate, full_rate = rates.pop(ours.name), in_full and rates.pop(in_full.name)
        speeds = [Speed(work, rate, rates, target, unit, remarks, full_rate)]
        for name, lead in (peer_targets or {}).items():
            speeds.append(Speed(f"{work}, against {name}", rate, {name: rates[name]}, lead, unit))
        scoreboard.post(*speeds)
        return speeds

    return run


@pytest.fixture
def race_calls(race: Callable) -> Callable:
    """Each call is a function of nothing. The first is ours."""
    from .calls import repeated  # imports JAX, which must wait for pytest_configure

    def run(work: str, n_rows: int, calls: Mapping, check: Callable, target: float = 1) -> None:
        ours, *rivals = repeated(calls, check)
        race(f"{work}, batch {n_rows}", ours, rivals, rows=n_rows, target=target)

    return run
