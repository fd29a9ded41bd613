"""Finds the card, holds the peers to float32, and checks ratios against their records."""

import gc
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pytest
import torch

from fastnn._cli.bench.timing import Pace

from .. import records
from ..conftest import CARD_NAME, SCOREBOARD
from .card import Card, to_host

FLOAT32_ERROR = 1e-5  # relative, in a product; TF32 gives about 3e-4


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("fastnn benchmarks")
    group.addoption("--check", action="store_true", help="fail on ratios clearly below the record")
    group.addoption("--record", action="store_true", help="write the ratios to recorded.json")
    group.addoption(
        "--rehearse",
        action="store_true",
        help="run the GPU benchmarks on the CPU at tiny sizes; check results and time nothing",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("rehearse"):
        config.option.benchmark_disable = True
        return
    if not torch.cuda.is_available():
        raise pytest.UsageError(
            f"The GPU benchmarks need an NVIDIA card, and PyTorch {torch.__version__} finds none. "
            "Add --rehearse to check their code on the CPU, which times nothing."
        )
    config.stash[CARD_NAME] = torch.cuda.get_device_name()
    os.environ["JAX_PLATFORMS"] = "cuda"  # an error, not a quiet move to the CPU, if it is missing
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # three libraries share the card
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"  # the default is TF32
    torch.set_float32_matmul_precision("highest")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if CARD_NAME in config.stash and any(i.path.parent != Path(__file__).parent for i in items):
        raise pytest.UsageError("Run benchmarks/gpu alone: JAX has one platform per process.")
    items.sort(key=lambda item: item.path.name == "test_crossover.py")  # the main table first


@pytest.fixture(scope="session")
def card(pytestconfig: pytest.Config) -> Card:
    card = Card(is_real=CARD_NAME in pytestconfig.stash)
    _require_full_float32(card)
    pytestconfig.stash[SCOREBOARD].footnotes.append(
        "All data are synthetic. eager, compile and +graph are PyTorch, torch.compile and either "
        "inside a CUDA graph."
    )
    return card


def _require_full_float32(card: Card) -> None:
    """Measure the peers' precision, since an environment variable can override their settings."""
    import jax  # only now that its platform is chosen

    A = np.random.default_rng(0).standard_normal((512, 512), np.float32)
    exact = A.astype(np.float64) @ A
    for name, placed in {"PyTorch": card.tensor(A), "JAX": jax.device_put(A)}.items():
        error = np.linalg.norm(to_host(placed @ placed) - exact) / np.linalg.norm(exact)
        assert error < FLOAT32_ERROR, f"{name} does not multiply in full float32."


@pytest.fixture
def race(race: Callable, pytestconfig: pytest.Config) -> Callable[..., None]:
    """The CPU's race, whose ratios are then checked or recorded under the card's name."""

    def run(*arguments, **options) -> None:
        for speed in race(*arguments, **options):
            name = pytestconfig.stash[CARD_NAME]
            if pytestconfig.getoption("check"):
                recorded = records.recorded(name).get(speed.work)
                assert recorded, f"{speed.work} has no record on {name}. Run it with --record."
                assert speed.ratio >= records.LOWEST_SHARE * recorded
            if pytestconfig.getoption("record"):
                records.record(name, {speed.work: speed.ratio})

    return run


@pytest.fixture
def pace() -> Pace:
    return Pace(rounds=5, pause_seconds=0.01)  # a card is steadier than a shared processor


@pytest.fixture(scope="session", autouse=True)
def _limit_thread_pools() -> None:
    """Lift the CPU benchmarks' limit; references and the CPU back end may use every core."""


@pytest.fixture(autouse=True)
def _return_memory() -> Iterator[None]:
    """PyTorch keeps what it has freed, where neither fastnn nor JAX can use it."""
    yield
    gc.collect()
    torch.cuda.empty_cache()
