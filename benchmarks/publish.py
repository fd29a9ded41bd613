"""Write the figures into the scoreboard and the chart: ``python -m benchmarks.publish``."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean

from .chart import draw
from .figures import CALLS, CLUSTERING, FIGURES, MODELS, WIDE, Figures, load
from .scoreboard import HEADER, Figure, Measurement, Skipped, Speed
from .tables import markdown

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "benchmarks" / "scoreboard.md"
CHART = ROOT / "docs" / "images" / "speed.png"
BLOCK = re.compile(r"(<!-- bench:(\S+) -->).*?(<!-- /bench -->)", re.DOTALL)

# Each block shows the benchmarks whose names, less "benchmarks/test_", start with one of these.
TABLES = {
    "training": ["blocks.py::test_against_peers", "classifier"],
    "avx2": ["avx2"],
    "dense": ["dense.py::test_dense"],
    "chains": ["chains"],
    "tempering": ["tempering"],
    "categorical": ["categorical"],
    "real": ["real"],
    "threads": ["threads"],
    "fit": ["estimators.py::test_fit"],
    "solvers": ["solvers"],
    "others": ["own_loop", "dictionaries", "encoders", "min_max", "correlation"],
    "numba": ["blocks.py::test_numba"],
    "limits": ["likelihood", "memory", "import", "hazards.py::test_subnormal"],
}
CHARTED = [
    "blocks.py::test_against_peers[cd_k]",
    "blocks.py::test_against_peers[tied_backprop]",
    "classifier",
    "dictionaries.py::test_sparse_code[native-256-0.1]",
    "legclust.py::test_legclust_fit[50000-8-blobs]",
    "legclust.py::test_legclust_fit[200000-2-blobs]",
]
# Not in the summary: fastnn against itself or a hardware ceiling, repeats, and `save` and `load`.
UNCOUNTED = [
    *("threads.py", "estimators.py", "encoders.py", "calls.py::test_fit_of_a_frame"),
    *("dense.py", "min_max.py", "avx2.py", "wide_files.py"),
]


def select(figures: Figures, starts: Sequence[str]) -> list[Figure]:
    return [
        figure
        for start in starts
        for name, own in figures.items()
        if name.startswith(f"benchmarks/test_{start}")
        for figure in own
    ]


def _of(kind: type, figures: Sequence[Figure]) -> list:
    return [figure for figure in figures if isinstance(figure, kind)]


def _bold(text: str) -> str:
    return text and f"**{text}**"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    return [markdown([header, *rows])] if rows else []


def _omissions(figures: Sequence[Figure]) -> list[str]:
    by_reason = defaultdict(list)
    for skipped in _of(Skipped, figures):
        by_reason[skipped.reason].append(f"`{skipped.work}`")
    return [f"No figure from {', '.join(names)}: {why}." for why, names in by_reason.items()]


def tables(figures: Sequence[Figure]) -> list[str]:
    speeds = [(*s.cells()[:4], _bold("slower" * (s.ratio < 1))) for s in _of(Speed, figures)]
    measures = [(m.work, m.value) for m in _of(Measurement, figures)]
    return [
        *_table((*HEADER[:4], ""), speeds),
        *_table(("Measure", "Result"), measures),
        *_omissions(figures),
    ]


def grid(figures: Sequence[Figure], subject: str = "Layer") -> list[str]:
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    for speed in _of(Speed, figures):
        layer, batch = speed.work.rsplit(", ", 1)
        lost = _bold(f"{speed.shown_ratio}, slower than {speed.fastest_peer}")
        cells[layer][batch] = lost if speed.ratio < 1 else speed.shown_ratio
    batches = sorted({b for row in cells.values() for b in row}, key=lambda b: int(b.split()[1]))
    rows = [(layer, *(row.get(batch, "") for batch in batches)) for layer, row in cells.items()]
    return _table((subject, *batches), rows) + _omissions(figures)


def quality(figures: Sequence[Figure]) -> list[str]:
    rows = [
        (speed.work, "; ".join(f"{name}: {remark}" for name, remark in speed.remarks.items()))
        for speed in _of(Speed, figures)
        if speed.remarks
    ]
    return _table(("Work", "What the checks found"), rows)


def blocks(machine: str, figures: Figures) -> dict[str, str]:
    """The Markdown of every block."""
    paragraphs = {name: tables(select(figures, starts)) for name, starts in TABLES.items()} | {
        "machine": [f"Measured on {machine}."],
        "grid": grid(select(figures, ["grid"])),
        "quality": quality(select(figures, [""])),
    }
    return {name: "\n\n".join(own) or "Not measured." for name, own in paragraphs.items()}


def call_blocks(machine: str, figures: Figures) -> dict[str, str]:
    """Those of test_calls.py, whose figures have a file and so a machine of their own."""

    def of(*names: str) -> list[Figure]:
        return select(figures, [f"calls.py::test_{name}" for name in names])

    others = [(s.work, s.shown_ratio, s.fastest_peer) for s in _of(Speed, of("streams", "fit"))]
    paragraphs = {
        "calls-machine": [f"These were measured on {machine}."],
        "calls-networks": grid(of("networks", "transform", "modular"), "Model"),
        "calls-few": grid(of("few_rows"), "Call"),
        "calls-sparse": grid(of("sparse"), "Model"),
        "calls-training": _table(("Call", "Ratio", "Against"), others),
    }
    return {name: "\n\n".join(own) or "Not measured." for name, own in paragraphs.items()}


def clustering_blocks(machine: str, figures: Figures) -> dict[str, str]:
    """These too have a file of their own."""
    own = tables(select(figures, ["legclust", "neighbors", "entropy"]))
    return {"clustering": "\n\n".join([f"These were measured on {machine}.", *own])}


def model_blocks(machine: str, figures: Figures) -> dict[str, str]:
    """And so have these."""
    fits = _of(Speed, select(figures, ["convolution.py::test_fit", "models"]))
    rows = [(s.work, f"{s.rate:,.0f}", s.shown_ratio, s.fastest_peer) for s in fits]
    paragraphs = {
        "models": [
            f"These were measured on {machine}.",
            *_table(("Work", "Rows a second", "Ratio", "Against"), rows),
        ],
        "models-predictions": grid(select(figures, ["convolution.py::test_predict"]), "Network"),
    }
    return {name: "\n\n".join(own) for name, own in paragraphs.items()}


def wide_blocks(machine: str, figures: Figures) -> dict[str, str]:
    """And those of test_wide_*.py."""

    def of(*names: str) -> list[Figure]:
        return select(figures, [f"wide_{name}" for name in names])

    paragraphs = {
        "wide-machine": [f"These were measured on {machine}."] if figures else [],
        "wide-fits": tables(of("fits")) + quality(of("fits")),
        "wide-streams": tables(of("streams")),
        "wide-predictions": grid(of("predictions"), "Call"),
        "wide-scores": grid(of("densities.py::test_scores"), "Call"),
        "wide-samples": tables(of("densities.py::test_gibbs", "densities.py::test_samples")),
        "wide-files": tables(of("files", "first_calls")),
    }
    return {name: "\n\n".join(own) or "Not measured." for name, own in paragraphs.items()}


def summary(figures: Figures) -> str:
    uncounted = tuple(f"benchmarks/test_{start}" for start in UNCOUNTED)
    counted = {name: own for name, own in figures.items() if not name.startswith(uncounted)}
    ratios = [
        speed.ratio
        for speed in _of(Speed, select(counted, [""]))
        if not speed.work.endswith(f", against {next(iter(speed.peer_rates))}")
    ]
    if not ratios:
        return "Not measured."
    return (
        f"**{len(ratios)} rows have a real peer. The geometric mean of their ratios is "
        f"{geometric_mean(ratios):.2f}, with {sum(ratio < 1 for ratio in ratios)} under 1.**\n"
        "That leaves out fastnn against itself or a hardware ceiling, the rows that repeat "
        'another "against" one peer or held to AVX2, and `save` and `load`.'
    )


def page_blocks() -> dict[str, str]:
    contents, everything = {}, {}
    for path, write in {
        FIGURES: blocks,
        CALLS: call_blocks,
        CLUSTERING: clustering_blocks,
        MODELS: model_blocks,
        WIDE: wide_blocks,
    }.items():
        machine, figures = load(path)
        contents |= write(machine, figures)
        everything |= figures
    return contents | {"summary": summary(everything)}


def fill(page: str, contents: Mapping[str, str]) -> str:
    return BLOCK.sub(lambda block: f"{block[1]}\n\n{contents[block[2]]}\n\n{block[3]}", page)


def main() -> None:
    PAGE.write_text(fill(PAGE.read_text("utf-8"), page_blocks()), "utf-8")
    if speeds := _of(Speed, select(load(FIGURES)[1] | load(CLUSTERING)[1], CHARTED)):
        draw(speeds, CHART)


if __name__ == "__main__":
    main()
