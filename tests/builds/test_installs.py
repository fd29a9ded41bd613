"""Each way to install, into a bare environment outside the checkout."""

import os
import re
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NATIVE = "fastnn/_kernels/native"
# A user has none of our settings, and nothing that leads Python back to the checkout.
USERS = {k: v for k, v in os.environ.items() if not k.startswith(("FASTNN_", "PYTHON"))}


def run(*command, cwd, **environment):
    result = subprocess.run(
        command, cwd=cwd, env=USERS | environment, capture_output=True, text=True, timeout=1800
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def install_and_demo(source, folder, **environment):
    """What the demo prints, once it has shown that it learns and has reached its last kernel."""
    run(sys.executable, "-m", "venv", "bare", cwd=folder)
    python = folder / "bare/bin/python"
    run(python, "-m", "pip", "install", "--no-compile", source, cwd=folder, **environment)
    printed = run(python, "-m", "fastnn", "demo", cwd=folder, **environment)
    assert float(re.search(r"test accuracy ([\d.]+)%", printed)[1]) > 95
    assert re.search(r"^min_max_combine +[\d,]+ ", printed, re.MULTILINE)
    return printed


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """With no options, `build` makes an sdist and then a wheel from that."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    (sdist,), (wheel,) = folder.glob("*.tar.gz"), folder.glob("*.whl")
    return {"sdist": sdist, "wheel": wheel}


@pytest.fixture(scope="module")
def sources():
    return set(run("git", "ls-files", "fastnn", cwd=ROOT).splitlines())


def test_the_sdist_holds_the_sources_and_nothing_built(built, sources):
    with tarfile.open(built["sdist"]) as sdist:
        names = {member.name.partition("/")[2] for member in sdist if member.isfile()}
    build = {"MANIFEST.in", "PKG-INFO", "pyproject.toml", "setup.cfg", "setup.py"}
    texts = {"CHANGELOG.md", "LICENSE", "README.md"}
    assert {name for name in names if ".egg-info/" not in name} == sources | build | texts


def test_the_wheel_holds_the_package_and_nothing_else(built, sources):
    with zipfile.ZipFile(built["wheel"]) as wheel:
        names = {re.sub(r"^.*\.dist-info/", "info/", name) for name in wheel.namelist()}
    compiled = {name for name in sources if name.endswith((".pyx", ".pxi", ".cpp", ".hpp"))}
    extension = f"{NATIVE}/_core{sysconfig.get_config_var('EXT_SUFFIX')}"
    metadata = "METADATA", "RECORD", "WHEEL", "licenses/LICENSE", "top_level.txt"
    assert names == sources - compiled | {extension} | {f"info/{name}" for name in metadata}


@pytest.mark.parametrize("kind", ["sdist", "wheel"])
def test_a_distribution_runs_the_demo_natively(built, kind, tmp_path):
    assert "native back end" in install_and_demo(built[kind], tmp_path)


def test_a_git_url_runs_the_demo_natively(tmp_path):
    assert "native back end" in install_and_demo(f"git+{ROOT.as_uri()}", tmp_path)


def test_with_no_compiler_the_demo_runs_on_numba(built, tmp_path):
    printed = install_and_demo(built["sdist"], tmp_path, PATH=str(tmp_path / "bare/bin"))
    assert "numba back end" in printed
    assert printed.count("Using the slower Numba back end") == 1
