"""The main training benchmarks again, each in a process whose libraries are all held to AVX2."""

import subprocess
import sys
from dataclasses import replace

import pytest

import fastnn

from . import figures
from .scoreboard import Speed

HEADLINES = {
    "cd_k": "test_blocks.py::test_against_peers[cd_k]",
    "tied_backprop": "test_blocks.py::test_against_peers[tied_backprop]",
    "classifier": "test_classifier.py::test_mnist_network",
    "chains": "test_chains.py",
    "real": "test_real.py",
}


@pytest.mark.parametrize("name", HEADLINES)
def test_held_to_avx2(scoreboard, pytestconfig, tmp_path, name):
    if fastnn.configuration()["instruction_set"] != "avx512":
        pytest.skip("the processor has no AVX-512 to be held back from")
    saved, timed = tmp_path / "figures.json", not pytestconfig.getoption("benchmark_disable")
    options = "--avx2", f"--save={saved}" if timed else "--benchmark-disable"
    command = [sys.executable, "-m", "pytest", f"benchmarks/{HEADLINES[name]}", *options]
    subprocess.run(command, cwd=pytestconfig.rootpath, check=True)
    if timed:
        posted = [figure for own in figures.load(saved)[1].values() for figure in own]
        scoreboard.post(*(replace(f, remarks={}) if isinstance(f, Speed) else f for f in posted))
