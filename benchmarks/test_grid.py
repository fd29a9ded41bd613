"""Square layers from tiny to huge, at batches from one row up, against JAX and PyTorch."""

import pytest

from fastnn._cli.bench.timing import Pace
from fastnn._cli.bench.training import synthetic

from . import NATIVE

RULES = {"cd_k": "CD-1", "tied_backprop": "Denoising auto-encoder"}
DENSITY = 0.25


@pytest.fixture
def pace() -> Pace:
    return Pace(rounds=3, pause_seconds=0.1)


@pytest.mark.parametrize("batch_size", [1, 16, 128, 1024])
@pytest.mark.parametrize("width", [8, 64, 512, 4096])
@pytest.mark.parametrize("kernel", RULES)
def test_grid(race, kernel, width, batch_size):
    turn_seconds = 0.15 if width < 4096 else None  # where an epoch of a few steps is longer
    task = synthetic(kernel, (width, width), batch_size, DENSITY, turn_seconds=turn_seconds)
    work = f"{RULES[kernel]}, {width} × {width}, batch {batch_size}"
    race(work, task.in_fastnn(**NATIVE), task.peers(), rows=task.rows, target=1)
