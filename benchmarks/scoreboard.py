"""The results of a run, and the table that shows them in the terminal."""

import math
from dataclasses import dataclass, field

from fastnn._cli.bench.peers import fastest_forms

HEADER = ("Work", "fastnn", "Peers", "Ratio", "Target", "")
CROSSOVER_HEADER = ("from NumPy arrays", "cuda", "CPU back end", "CPU", "faster", "by")


def rounded(rate: float) -> str:
    """Three digits, which is already more than a shared machine repeats."""
    return f"{float(f'{rate:.3g}'):,.0f}" if rate >= 100 else f"{rate:.3g}"


def _rounded_down(ratio: float) -> str:
    """So that a near miss never reads as its target."""
    return f"{math.floor(round(100 * ratio, 6)) / 100:.2f}"


@dataclass(frozen=True)
class Speed:
    """Rates for one piece of work, in rows per second or in `unit`, and the lead we aim for."""

    work: str
    rate: float
    peer_rates: dict[str, float]
    target: float
    unit: str = ""
    remarks: dict[str, str] = field(default_factory=dict)  # on each contender's quality
    full_rate: float | None = None  # ours with precision="full"

    @property
    def ratio(self) -> float:
        """Our rate over the fastest peer's."""
        return self.rate / max(self.peer_rates.values())

    @property
    def fastest_peer(self) -> str:
        rates = fastest_forms(self.peer_rates)
        return max(rates, key=rates.__getitem__)

    @property
    def shown_ratio(self) -> str:
        return _rounded_down(self.ratio)

    @property
    def verdict(self) -> str:
        faults = {"slower": self.ratio < 1, "missed": self.ratio < self.target}
        return ", ".join(fault for fault, applies in faults.items() if applies)

    def cells(self) -> tuple[str, ...]:
        rates, ratios = fastest_forms(self.peer_rates), self.shown_ratio
        if self.full_rate:
            ratios += f" (full: {_rounded_down(self.full_rate / max(rates.values()))})"
        return (
            self.work,
            f"{rounded(self.rate)} {self.unit}".strip(),
            "; ".join(f"{name} {rounded(rate)}" for name, rate in rates.items()),
            ratios,
            f"≥ {self.target:g}",
            self.verdict,
        )


@dataclass(frozen=True)
class Measurement:
    """A figure that is held to a fixed limit and has no peer."""

    work: str
    value: str
    target: str
    met: bool

    def cells(self) -> tuple[str, ...]:
        return (self.work, self.value, "", "", self.target, "" if self.met else "missed")


@dataclass(frozen=True)
class Skipped:
    """A benchmark that gave no figure."""

    work: str
    reason: str

    def cells(self) -> tuple[str, ...]:
        return (self.work, "", "", "", "", self.reason)


Figure = Speed | Measurement | Skipped


@dataclass(frozen=True)
class Crossover:
    """The seconds that fastnn takes for one piece of work on the card and on the CPU."""

    work: str
    cuda_seconds: float
    cpu_backend: str
    cpu_seconds: float

    def cells(self) -> tuple[str, ...]:
        ratio = self.cpu_seconds / self.cuda_seconds
        return (
            self.work,
            f"{1e3 * self.cuda_seconds:,.2f} ms",
            self.cpu_backend,
            f"{1e3 * self.cpu_seconds:,.2f} ms",
            "cuda" if ratio > 1 else "CPU",
            f"{max(ratio, 1 / ratio):.2f}x",
        )


@dataclass
class Scoreboard:
    """Everything measured so far."""

    by_benchmark: dict[str, list[Figure]] = field(default_factory=dict)
    footnotes: list[str] = field(default_factory=list)
    crossovers: list[Crossover] = field(default_factory=list)
    _posted: list[Figure] = field(default_factory=list)

    def post(self, *figures: Figure) -> None:
        self._posted += figures

    def credit(self, benchmark: str) -> None:
        """File what has been posted since the last call under this benchmark's name."""
        self.by_benchmark[benchmark], self._posted = self._posted, []

    def lines(self) -> list[str]:
        """Return the tables and their footnotes, or nothing if nothing was measured."""
        figures = [figure for posted in self.by_benchmark.values() for figure in posted]
        notes = [
            f"{speed.work}: " + "; ".join(map(" ".join, speed.remarks.items()))
            for speed in figures
            if isinstance(speed, Speed) and speed.remarks
        ]
        rows = [figure.cells() for figure in figures]
        blocks = [_align([HEADER, *rows]), notes + self.footnotes] if rows else []
        if self.crossovers:
            blocks.append(_align([CROSSOVER_HEADER, *(row.cells() for row in self.crossovers)]))
        return [line for block in blocks if block for line in ("", *block)][1:]


def _align(rows: list[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip("<><><<", widths, strict=True))
    return [layout.format(*row).rstrip() for row in rows]
