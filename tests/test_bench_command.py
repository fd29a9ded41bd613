"""``python -m fastnn bench``: its options, its checks, and its arithmetic on made-up times."""

import json
from dataclasses import replace

import numpy as np
import pytest

from fastnn import kernels
from fastnn.__main__ import main
from fastnn._cli.bench import ceilings, command, peers, timing, training, workloads
from fastnn._cli.bench.options import SHAPES
from fastnn._cli.bench.timing import Contender, Pace, verify

from .support import run_python

OPTIONS = {"backend": "native", "n_threads": 1}


@pytest.fixture
def brief(monkeypatch):
    """One round on little data, in which every turn seems to take a second."""
    monkeypatch.setattr(command, "PACE", Pace(rounds=1, pause_seconds=0))
    monkeypatch.setattr(timing, "seconds", lambda work: 1.0)
    monkeypatch.setattr(training, "MOST_ROWS", 2048)
    monkeypatch.setattr(ceilings, "MEMORY_BYTES", 2**16)
    monkeypatch.setitem(ceilings.PRODUCT_SIZES, "sgemm", (100, np.float32))
    monkeypatch.setattr(peers, "installed", lambda: ["sklearn"])


def test_json(brief, capsys):
    main(["bench", "--shape", "40x24", "--threads", "3", "--json"])
    report = json.loads(capsys.readouterr().out)
    assert (report["backend"], report["threads"]) == ("native", 3)
    cd_k, tied = report["kernels"]
    assert (cd_k["kernel"], tied["kernel"], cd_k["shape"]) == ("cd_k", "tied_backprop", [40, 24])
    assert cd_k["rows_per_second"] == 2048
    assert cd_k["peers"] == {"scikit-learn": {"rows_per_second": 2048, "ratio": 1}}
    assert (cd_k["spread"], report["processor"]) == ([2048, 2048], ceilings.processor())
    flops = 2 * 100**3 * 3 * command.CEILING_CALLS
    assert cd_k["ceiling"]["rate"] == pytest.approx(flops / 1e9)
    assert cd_k["ceiling"]["share"] == pytest.approx(2048 * 10 * 40 * 24 / flops)


def test_table(brief, capsys):
    main(["bench", "--kernel", "cd_k", "--shape", "200x8", "--density", "0.3", "--no-peers"])
    printed = capsys.readouterr().out
    assert "2,048 rows/s" in printed
    assert "can pass 100%" in printed
    assert "scikit-learn" not in printed
    assert any(f"{share}% non-zero" in printed for share in range(27, 34))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--kernel gemm", "invalid choice"),
        ("--backend tpu", "invalid choice"),
        ("--shape 784", "like 784x512"),
        ("--shape 0x5", "like 784x512"),
        ("--threads 0", "positive integer"),
        ("--batch-size 1.5", "positive integer"),
        ("--density nan", "above 0"),
        ("--density 2", "at most 1"),
        ("--kernel min_max_combine --shape 1x2", "(classes x parts) of 2x1 or more"),
        ("--precision bf16", "invalid choice"),
    ],
)
def test_bad_options(options, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["bench", *options.split()])
    assert message in capsys.readouterr().err


def test_a_wrong_kernel_is_not_timed(brief, monkeypatch, capsys):
    true = kernels.cd_k
    monkeypatch.setattr(kernels, "cd_k", lambda X, W, *b, **k: true(X, W.copy(), *b, **k))
    with pytest.raises(AssertionError, match="held-out error"):
        main(["bench", "--kernel", "cd_k", "--shape", "40x24", "--batch-size", "16", "--no-peers"])
    assert "rows/s" not in capsys.readouterr().out


@pytest.mark.parametrize("factor", [1.2, np.nan])
@pytest.mark.parametrize("kernel", SHAPES)
def test_checks_pass_the_kernel_and_refuse_a_spoilt_result(brief, kernel, factor):
    request = workloads.Request((13, 5), OPTIONS, batch_size=25, length=0.002)
    ours = workloads.build(kernel, request).ours
    result = ours.run()
    ours.check(result)
    spoilt = (factor * result[0], result[1]) if isinstance(result, tuple) else factor * result
    with pytest.raises(AssertionError, match="came from fastnn"):
        verify([replace(ours, run=lambda: spoilt)])


def test_a_longer_turn_counts_for_more(monkeypatch):
    monkeypatch.setattr(timing, "seconds", lambda work: work())
    longer = timing.lengthened(lambda n: Contender("a", lambda: n * 0.01, print, n), 0.2)
    assert longer.scale == 20
    assert timing.one_round([longer], 0) == pytest.approx({"a": 0.01})


def test_a_library_is_shown_at_its_fastest():
    rates = {"JAX": 1, "JAX without YNNPACK": 3, "one thread": 2}
    assert peers.fastest_forms(rates) == {"JAX": 3, "one thread": 2}


@pytest.mark.long
def test_with_the_installed_peers():
    arguments = "-m fastnn bench --kernel cd_k gibbs cd_k_gradients predict sparse_code --k 2 "
    arguments += "--shape 33x17 --batch-size 25 --threads 1"
    printed = run_python(None, *arguments.split())
    assert all(f"\n  {peers.NAMES[package]} " in printed for package in peers.installed())
