"""The examples in the docs, and the command line."""

import re
from pathlib import Path

import pytest

import fastnn

from .support import run_python

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_run(page):
    exec("\n".join(EXAMPLES[page]), {})


def test_info():
    assert "backend: native" in run_python(None, "-m", "fastnn", "info")


def test_demo():
    printed = run_python(None, "-m", "fastnn", "demo")
    assert f"native back end, {fastnn.configuration()['instruction_set']}" in printed
    assert float(re.search(r"test accuracy ([\d.]+)%", printed)[1]) > 95
    assert float(re.search(r"LEGClust.fit .* index ([\d.]+)", printed)[1]) > 0.7
    assert float(re.search(r"EC-MNN.fit .* accuracy ([\d.]+)%", printed)[1]) > 95
    kernels = "cd_k tied_backprop sparse_code renyi_entropy renyi_entropy_matrix min_max_combine"
    assert all(re.search(rf"^{name} +[\d,]+ ", printed, re.MULTILINE) for name in kernels.split())
