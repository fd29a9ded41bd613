"""Finds the card, holds the peers to float32, and adds the ``--rehearse`` option."""

import gc
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest
import torch

from ..conftest import CARD_NAME, SCOREBOARD
from ..peers import put_jax_on_gpu
from ..timing import Pace
from .card import Card, to_host

FLOAT32_ERROR = 1e-5  # relative, in a product; TF32 gives about 3e-4


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("fastnn benchmarks").addoption(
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
    put_jax_on_gpu()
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
