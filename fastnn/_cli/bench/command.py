"""``python -m fastnn bench``: the kernels beside this machine's ceilings and installed peers."""

from __future__ import annotations

import argparse
import json
import warnings
from functools import cache
from typing import Any

from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

import fastnn
from fastnn._base.threads import default_threads
from fastnn._cli.bench import ceilings, peers, workloads
from fastnn._cli.bench.options import chosen_shapes
from fastnn._cli.bench.timing import Contender, Pace, medians, one_round, verify
from fastnn._kernels import get_backend

PACE = Pace(rounds=5, pause_seconds=0.1)
CEILING_CALLS = 2

Report = dict[str, Any]


def bench(arguments: argparse.Namespace) -> None:
    shapes, backend = chosen_shapes(arguments), get_backend(arguments.backend)
    n_threads = arguments.threads or default_threads()
    options = {"backend": backend.name, "n_threads": n_threads, "precision": arguments.precision}
    packages = [] if arguments.no_peers else peers.installed()
    peers.put_on_cpu(packages, n_threads)
    report: Report = {
        **fastnn.configuration(),
        "processor": ceilings.processor(),
        "backend": backend.name,
        "instruction_set": backend.instruction_set,
        "threads": n_threads,
        "precision": arguments.precision,
        "peers": peers.versions(packages),
        "kernels": [],
    }
    if not arguments.json:
        print(_heading(report), flush=True)

    ceiling = cache(lambda name: ceilings.ceiling(name, n_threads, CEILING_CALLS))
    for kernel, shape in shapes.items():
        request = workloads.Request(
            shape, options, arguments.batch_size, arguments.density, k=arguments.k
        )
        quiet = warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
        with threadpool_limits(n_threads), quiet:  # the checks judge a peer's convergence
            workload = workloads.build(kernel, request)
            limit = ceiling(workload.ceiling) if backend.on_host else None
            result = {"kernel": kernel, "shape": shape, **measure(workload, limit, packages)}
        report["kernels"].append(result)
        if not arguments.json:
            print(_paragraph(result), flush=True)
    if arguments.json:
        print(json.dumps(report, indent=2))


def measure(workload: workloads.Workload, ceiling: Contender | None, packages: list[str]) -> Report:
    """Check everyone's result, then time them in turns."""
    makers = [make for package, make in workload.peers.items() if package in packages]
    rivals = [form for make in makers for form in make()]
    contenders = [workload.ours, *rivals, *([ceiling] if ceiling else [])]
    verify(contenders)
    rounds = [one_round(contenders, PACE.pause_seconds) for _ in range(PACE.rounds)]
    seconds, ours = medians(rounds), [own[workload.ours.name] for own in rounds]
    rate = workload.rows / seconds[workload.ours.name]
    peer_rates = peers.fastest_forms({r.name: workload.rows / seconds[r.name] for r in rivals})
    return {
        "work": workload.description,
        "rows_per_second": rate,
        "spread": [workload.rows / max(ours), workload.rows / min(ours)],
        "ceiling": ceiling
        and {
            "name": ceiling.name,
            "rate": 1e-9 / seconds[ceiling.name],
            "unit": "GB/s" if ceiling.name == "memory" else "GFLOP/s",
            "share": rate * workload.work_per_row * seconds[ceiling.name],
            "counts": workload.counted,
        },
        "peers": {
            name: {"rows_per_second": theirs, "ratio": rate / theirs}
            for name, theirs in sorted(peer_rates.items(), key=lambda peer: -peer[1])
        },
    }


def _heading(report: Report) -> str:
    rivals = ", ".join(f"{name} {version}" for name, version in report["peers"].items())
    return (
        "fastnn {fastnn}: {backend} back end, {instruction_set}, {precision}, "
        "threads: {threads}\nProcessor: {processor}\n".format(**report)
        + f"Peers, on the CPU: {rivals or 'none'}\n"
        + f"Synthetic data. Results are checked, and rates are medians of {PACE.rounds} rounds."
    )


def _paragraph(result: Report) -> str:
    lines = [
        f"\n{result['kernel']}: {result['work']}",
        f"  {'fastnn':<13}{result['rows_per_second']:>13,.0f} rows/s   "
        + "from {:,.0f} to {:,.0f}".format(*result["spread"]),
    ]
    for name, peer in result["peers"].items():
        rate, ratio = peer["rows_per_second"], peer["ratio"]
        lines.append(f"  {name:<13}{rate:>13,.0f} rows/s   fastnn is {ratio:.2f}x as fast")
    if ceiling := result["ceiling"]:
        lines += [
            "  {name:<13}{rate:>13,.1f} {unit:<8} fastnn reaches {share:.0%}".format(**ceiling),
            f"    counting {ceiling['counts']}",
        ]
    return "\n".join(lines)
