"""Write the figures into the scoreboard and the chart: ``python -m benchmarks.publish``."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from .chart import draw
from .figures import CALLS, CLUSTERING, FIGURES, MODELS, WIDE, Figures, load
from .scoreboard import HEADER, Figure, Measurement, Skipped, Speed
from .summary import NOTHING, ratios_by_kind, summary
from .tables import markdown

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "benchmarks" / "scoreboard.md"
CHART = ROOT / "docs" / "images" / "speed.png"
BLOCK = re.compile(r"(<!-- bench:(\S+) -->).*?(<!-- /bench -->)", re.DOTALL)
Blocks = dict[str, list[str]]  # the paragraphs of each, by its name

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


def blocks(machine: str, figures: Figures) -> Blocks:
    """Those of every benchmark that has no file of its own."""
    return {name: tables(select(figures, starts)) for name, starts in TABLES.items()} | {
        "machine": [f"Measured on {machine}."],
        "grid": grid(select(figures, ["grid"])),
        "quality": quality(select(figures, [""])),
    }


def call_blocks(machine: str, figures: Figures) -> Blocks:
    """Those of test_calls.py, whose figures have a file and so a machine of their own."""

    def of(*names: str) -> list[Figure]:
        return select(figures, [f"calls.py::test_{name}" for name in names])

    others = [(s.work, s.shown_ratio, s.fastest_peer) for s in _of(Speed, of("streams", "fit"))]
    return {
        "calls-machine": [f"These were measured on {machine}."],
        "calls-networks": grid(of("networks", "transform", "modular"), "Model"),
        "calls-few": grid(of("few_rows"), "Call"),
        "calls-sparse": grid(of("sparse"), "Model"),
        "calls-training": _table(("Call", "Ratio", "Against"), others),
    }


def clustering_blocks(machine: str, figures: Figures) -> Blocks:
    """These too have a file of their own."""
    own = tables(select(figures, ["legclust", "neighbors", "entropy"]))
    return {"clustering": [f"These were measured on {machine}.", *own]}


def model_blocks(machine: str, figures: Figures) -> Blocks:
    """And so have these."""
    fits = _of(Speed, select(figures, ["convolution.py::test_fit", "models"]))
    rows = [(s.work, f"{s.rate:,.0f}", s.shown_ratio, s.fastest_peer) for s in fits]
    return {
        "models": [
            f"These were measured on {machine}.",
            *_table(("Work", "Rows a second", "Ratio", "Against"), rows),
        ],
        "models-predictions": grid(select(figures, ["convolution.py::test_predict"]), "Network"),
    }


def wide_blocks(machine: str, figures: Figures) -> Blocks:
    """And those of test_wide_*.py."""

    def of(*names: str) -> list[Figure]:
        return select(figures, [f"wide_{name}" for name in names])

    return {
        "wide-machine": [f"These were measured on {machine}."] if figures else [],
        "wide-fits": tables(of("fits")) + quality(of("fits")),
        "wide-streams": tables(of("streams")),
        "wide-predictions": grid(of("predictions"), "Call"),
        "wide-answers": grid(of("answers.py::test_predict"), "Call")
        + tables(of("answers.py::test_impute", "answers.py::test_couplings")),
        "wide-scores": grid(of("densities.py::test_scores"), "Call"),
        "wide-samples": tables(of("densities.py::test_gibbs", "densities.py::test_samples")),
        "wide-files": tables(of("files", "first_calls")),
    }


WRITERS = {
    FIGURES: blocks,
    CALLS: call_blocks,
    CLUSTERING: clustering_blocks,
    MODELS: model_blocks,
    WIDE: wide_blocks,
}


def all_figures() -> Figures:
    return {name: own for path in WRITERS for name, own in load(path)[1].items()}


def page_blocks() -> dict[str, str]:
    contents = {"summary": summary(all_figures())}
    for path, write in WRITERS.items():
        contents |= {name: "\n\n".join(own) or NOTHING for name, own in write(*load(path)).items()}
    return contents


def fill(page: str, contents: Mapping[str, str]) -> str:
    return BLOCK.sub(lambda block: f"{block[1]}\n\n{contents[block[2]]}\n\n{block[3]}", page)


def main() -> None:
    PAGE.write_text(fill(PAGE.read_text("utf-8"), page_blocks()), "utf-8")
    draw(ratios_by_kind(all_figures()), CHART)


if __name__ == "__main__":
    main()
