"""The time to import the kernels, NumPy included, against that of NumPy alone."""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median

from .scoreboard import Measurement

ROUNDS = 21
LARGEST_RATIO = 1.5
TIMED = "import time; t = time.perf_counter(); import {}; print(time.perf_counter() - t)"


def import_seconds(module: str, bytecode: Path) -> float:
    """Return the time in a fresh process, which keeps its compiled modules in ``bytecode``."""
    environment = os.environ | {"PYTHONPYCACHEPREFIX": str(bytecode), "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", TIMED.format(module)]
    return float(subprocess.check_output(command, env=environment))


def test_import(scoreboard, tmp_path):
    import_seconds("fastnn.kernels", tmp_path)  # compiles both
    assert {"fastnn", "numpy"} <= {path.parent.name for path in tmp_path.rglob("__init__.*.pyc")}
    rounds = [
        [import_seconds(module, tmp_path) for module in ("fastnn.kernels", "numpy")]
        for _ in range(ROUNDS)
    ]
    ours, numpy = map(median, zip(*rounds, strict=True))
    scoreboard.post(
        Measurement(
            "`import fastnn.kernels` in a fresh process, against `import numpy`",
            f"{ours / numpy:.2f}×",
            f"≤ {LARGEST_RATIO:g}×",
            ours / numpy <= LARGEST_RATIO,
        )
    )
