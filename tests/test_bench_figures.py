"""How ``make bench`` keeps its figures and writes them into the docs."""

import pytest

publish = pytest.importorskip("benchmarks.publish", reason="only a clone has the benchmarks")
summary = pytest.importorskip("benchmarks.summary")

from benchmarks import figures  # noqa: E402
from benchmarks.scoreboard import Measurement, Skipped, Speed  # noqa: E402


def speed(work, rate):
    return Speed(work, rate, {"JAX": 50.0, "JAX vmap": 100.0, "PyTorch": 80.0}, target=1.5)


def test_a_rerun_replaces_only_its_own_figures(tmp_path):
    path = tmp_path / "figures.json"
    first = {"a": [speed("a", 1)], "b": [Measurement("b", "1", "2", True)], "c": [Skipped("c", "")]}
    figures.save(path, "here", first)
    figures.save(path, "here", {"a": [speed("a", 2)]})
    assert figures.load(path) == ("here", first | {"a": [speed("a", 2)]})
    figures.save(path, "here", {}, existing=["c", "new", "a"])
    assert list(figures.load(path)[1]) == ["c", "a"]
    figures.save(path, "elsewhere", {"b": first["b"]})
    assert figures.load(path) == ("elsewhere", {"b": first["b"]})


def test_losses_and_gaps_are_shown():
    rows = [speed("won", 200), speed("near", 120), speed("lost", 90), Skipped("x", "no AVX-512")]
    results = {
        "benchmarks/test_classifier.py::t": rows,
        "benchmarks/test_grid.py::t": [speed("8, batch 16", 90), speed("8, batch 2", 300)],
        "benchmarks/test_memory.py::t": [Measurement("peak", "3 MB", "≤ 2 MB", False)],
    }
    blocks = {name: "\n\n".join(own) for name, own in publish.blocks("here", results).items()}
    assert blocks["training"].splitlines()[2:] == [
        "| won | 200 | JAX 100; PyTorch 80 | 2.00 |  |",
        "| near | 120 | JAX 100; PyTorch 80 | 1.20 |  |",
        "| lost | 90 | JAX 100; PyTorch 80 | 0.90 | **slower** |",
        "",
        "No figure from `x`: no AVX-512.",
    ]
    assert "| 8 | 3.00 | **0.90, slower than JAX** |" in blocks["grid"]
    assert blocks["limits"].endswith("| peak | 3 MB |")
    assert not blocks["threads"]


def test_only_the_blocks_are_rewritten():
    page = "a\n<!-- bench:x -->\nold\n<!-- /bench -->\nb\n<!-- bench:y --><!-- /bench -->"
    filled = publish.fill(page, {"x": r"\1", "y": "new"})
    assert filled == page.replace("\nold\n", "\n\n\\1\n\n").replace("><", ">\n\nnew\n\n<")


def test_the_page_has_a_place_for_every_block():
    page = publish.PAGE.read_text("utf-8")
    names = {name for _, name, _ in publish.BLOCK.findall(page)}
    assert names == {*publish.page_blocks()}


def test_the_summary_counts_each_row_with_a_real_peer_once():
    repeat = Speed("won, against PyTorch", 800, {"PyTorch": 80.0}, target=1)
    results = {
        "benchmarks/test_wide_fits.py::t": [speed("won", 800), repeat, Skipped("x", "")],
        "benchmarks/test_wide_predictions.py::t": [speed("lost", 50)],
    }
    left_out = {f"benchmarks/test_{name}[x]": [speed("x", 1)] for name in summary.UNCOUNTED}
    assert summary.summary(results | left_out).splitlines()[2:5] == [
        "| Training | 1 | 8.00 | 0 |",
        "| Predictions | 1 | 0.50 | 1 |",
        "| All | 2 | 2.00 | 1 |",
    ]
    assert summary.summary(left_out) == "Not measured."
