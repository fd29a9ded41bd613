"""The scripts in examples/."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

SCRIPTS = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
plt.switch_backend("agg")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_script_saves_a_picture(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    plt.close("all")
    (picture,) = tmp_path.glob("*.png")
    assert plt.imread(picture)[..., :3].std() > 0.05
