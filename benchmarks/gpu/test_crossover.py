"""An epoch from NumPy arrays on the card and on the CPU, to show where ``auto`` should switch."""

from functools import partial

import pytest

from fastnn import kernels
from fastnn._cli.bench.references import initial_layer, reconstruction_error
from fastnn._cli.bench.timing import Pace, verify
from fastnn._kernels import get_backend

from ..scoreboard import Crossover
from . import synthetic

SETTINGS = {"learning_rate": 0.05, "batch_size": 128, "seed": 0}
CHECKED_ROWS = 500
RULES = {
    "cd_k": (kernels.cd_k, synthetic.binary_digits),
    "tied_backprop": (
        partial(kernels.tied_backprop, noise="masking", noise_level=0.25),
        synthetic.grey_digits,
    ),
}


@pytest.fixture
def pace() -> Pace:
    return Pace(rounds=3, pause_seconds=0.02)


@pytest.fixture(scope="module")
def cpu_backend() -> str:
    """What ``auto`` is on the CPU. Naming it keeps ``auto`` from racing the card with itself."""
    try:
        return get_backend("native").name
    except ImportError:
        return "numba"


@pytest.mark.parametrize("n_rows", [1024, 8192, 65536])
@pytest.mark.parametrize(("side", "n_hidden"), [(4, 16), (8, 64), (16, 128), (28, 512)])
@pytest.mark.parametrize("name", RULES)
def test_crossover(take_turns, scoreboard, card, cpu_backend, name, side, n_hidden, n_rows):
    train, digits = RULES[name]
    X, start = digits(card.size(n_rows, n_rows // 64), side), initial_layer(side**2, n_hidden)

    def run(backend: str):
        layer = tuple(array.copy() for array in start)
        return layer, train(X, *layer, backend=backend, **SETTINGS)

    def figures(result) -> list[float]:
        layer, losses = result
        return [*losses, reconstruction_error(X[:CHECKED_ROWS], layer)]

    expected = figures(run(cpu_backend))

    def check(result) -> None:
        # The random stream is the same, but rounding flips a few samples, and the runs then part.
        assert figures(result) == pytest.approx(expected, rel=0.04)
        assert all((new != old).any() for new, old in zip(result[0], start, strict=True))

    on_card = card.contender("cuda", partial(run, card.backend), check)
    on_cpu = card.contender(cpu_backend, partial(run, cpu_backend), check)
    verify([on_card, on_cpu])
    if times := take_turns(on_card, [on_cpu]):
        work = f"{name} {side**2}x{n_hidden}, {len(X):,} rows"
        scoreboard.crossovers.append(
            Crossover(work, times["cuda"], cpu_backend, times[cpu_backend])
        )
