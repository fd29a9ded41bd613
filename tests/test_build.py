import shutil
from pathlib import Path

import pytest

from .support import run_python

ROOT = Path(__file__).parents[1]


def test_without_a_compiler_the_build_succeeds_unless_native_is_required(tmp_path, monkeypatch):
    shutil.copytree(
        ROOT / "fastnn", tmp_path / "fastnn", ignore=shutil.ignore_patterns("*.so", "__pycache__")
    )
    for name in "setup.py", "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    missing = {"CC": "no-such-compiler", "CXX": "no-such-compiler"}

    run_python(None, "setup.py", "build", "--build-lib=built", FASTNN_REQUIRE_NATIVE="", **missing)
    package = tmp_path / "built" / "fastnn"
    assert (package / "py.typed").exists()
    assert [path.name for path in (package / "_kernels" / "native").glob("_core*")] == ["_core.pyi"]
    with pytest.raises(AssertionError, match="no-such-compiler"):
        run_python(None, "setup.py", "build", FASTNN_REQUIRE_NATIVE="1", **missing)
