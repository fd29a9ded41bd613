"""The examples, commands and links in the docs, and the command line."""

import re
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest

import fastnn

from .support import run_python

ROOT = Path(__file__).parents[1]
FOLDERS = "benchmarks", "checks", "docs", "examples", "fastnn", "tests"
FILES = sorted([*ROOT.glob("*"), *(path for name in FOLDERS for path in (ROOT / name).rglob("*"))])
SOURCES = [path for path in FILES if path.suffix in (".py", ".pyx", ".hpp", ".cpp")]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in FILES
    if path.suffix == ".md"
}
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)

# Sections whose examples run apart from the rest of their page.
APART = ON_A_GPU, ON_A_CLUSTER, WITH_FRAMEWORKS = (
    ("docs/speed.md", "GPU"),
    ("docs/speed.md", "Processes and clusters"),
    ("docs/kernels.md", "With PyTorch or JAX"),
)


def blocks(page, language):
    return [code for label, code in FENCED.findall(PAGES[page]) if label == language]


def prose(page):
    return FENCED.sub("", PAGES[page])


def examples(page, heading=None):
    """Those under that heading, or else all that do not run apart."""
    found = []
    for section in PAGES[page].split("\n## "):
        own = section.partition("\n")[0]
        if own == heading if heading else (page, own) not in APART:
            found += [code for label, code in FENCED.findall(section) if label == "python"]
    return "\n".join(found)


def run_examples(page, heading=None):
    script = examples(page, heading)
    assert script
    exec(compile(script, f"<{page}>", "exec"), {"__name__": "__main__"})


def anchors(page):
    """Those that GitHub gives the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each link within the repository, as a path from its root and an anchor."""
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        path = (ROOT / page).parent / target if target else ROOT / page
        yield path.resolve().relative_to(ROOT.resolve()).as_posix(), anchor


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    return [line.partition("#")[0] for line in lines] + re.findall(r"`([^`]+)`", prose(page))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_examples_run(page):
    run_examples(page)


@pytest.mark.long
@pytest.mark.filterwarnings("error")
def test_cluster_example_runs():
    run_examples(*ON_A_CLUSTER)


@pytest.mark.long
def test_framework_examples_run():
    """In a process of its own, because JAX's threads would make later forks unsafe."""
    if not all(map(find_spec, ["torch", "jax"])):
        pytest.skip("needs torch and jax")
    script = examples(*WITH_FRAMEWORKS) + "print(type(parameters))"
    assert "tuple" in run_python(script, JAX_PLATFORMS="cpu")


def test_gpu_examples_run(backend, emulated_card, monkeypatch):
    if backend != "cuda":
        pytest.skip("needs --cuda")
    if emulated_card:  # Numba looks for a driver of its own, so its arrays need their stand-in
        from .cuda.test_device_arrays import OnTheDefaultStream

        monkeypatch.setattr("numba.cuda.to_device", OnTheDefaultStream)
    run_examples(*ON_A_GPU)


@pytest.mark.parametrize("page", PAGES)
def test_no_example_hides_under_another_label(page):
    labels = [label for label, _ in FENCED.findall(PAGES[page])]
    assert set(labels) <= {"python", "sh", "json", "text"}
    assert 2 * len(labels) == PAGES[page].count("```")


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    def resolves(path, anchor):
        return anchor in anchors(path) if anchor else (ROOT / path).exists()

    assert [link for link in links(page) if not resolves(*link)] == []


def test_index_lists_every_page():
    listed = {path for path, _ in links("docs/README.md")} | {"docs/README.md"}
    assert {page for page in PAGES if page.startswith("docs/")} <= listed


def test_source_cites_pages_that_exist():
    cited = (re.findall(r"docs/[\w-]+\.md", path.read_text("utf-8")) for path in SOURCES)
    assert set().union(*cited) <= set(PAGES)


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_files_exist(page):
    def named(pattern):
        found = (match for command in commands(page) for match in re.findall(pattern, command))
        return {word for match in found for word in re.split("[ ,]", match) if word}

    makefile = (ROOT / "Makefile").read_text("utf-8")
    targets = " ".join(re.findall(r"^\.PHONY:(.*)", makefile, re.MULTILINE)).split()
    assert named(r"^make ([a-z][a-z0-9 -]*)") - set(targets) == set()

    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert named(r"\.\[([\w,]+)\]") - set(project["optional-dependencies"]) == set()

    modules = named(r"python -m ((?:benchmarks|tests)\.[a-z_.]*[a-z])(?![\w.])")
    files = named(r"[\w/]+\.(?:py|pyx|hpp|cpp)\b") | {f"{m.replace('.', '/')}.py" for m in modules}
    assert [name for name in files if not any(path.match(name) for path in SOURCES)] == []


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
