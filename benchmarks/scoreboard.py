"""The results of a run, and the table that shows them."""

from dataclasses import dataclass, field

HEADER = ("work", "fastnn", "peers", "ratio", "target", "")
CROSSOVER_HEADER = ("from NumPy arrays", "cuda", "CPU back end", "CPU", "faster", "by")


@dataclass(frozen=True)
class Speed:
    """Rows per second for one piece of work, and the lead that we aim for."""

    work: str
    rate: float
    peer_rates: dict[str, float]
    target: float

    @property
    def ratio(self) -> float:
        """Our rate over the fastest peer's."""
        return self.rate / max(self.peer_rates.values())

    def cells(self) -> tuple[str, ...]:
        return (
            self.work,
            f"{self.rate:,.0f}/s",
            ", ".join(f"{name} {rate:,.0f}/s" for name, rate in self.peer_rates.items()),
            f"{self.ratio:.2f}x",
            f">= {self.target:g}x",
            _verdict(self.ratio >= self.target),
        )


@dataclass(frozen=True)
class Measurement:
    """A figure that is held to a fixed limit and has no peer."""

    work: str
    value: str
    target: str
    met: bool

    def cells(self) -> tuple[str, ...]:
        return (self.work, self.value, "", "", self.target, _verdict(self.met))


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

    speeds: list[Speed] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)
    footnotes: list[str] = field(default_factory=list)
    crossovers: list[Crossover] = field(default_factory=list)

    def lines(self) -> list[str]:
        """Return the tables and their footnotes, or nothing if nothing was measured."""
        rows = [speed.cells() for speed in self.speeds]
        rows += [measurement.cells() for measurement in self.measurements]
        blocks = [_align([HEADER, *rows]), self.footnotes] if rows else []
        if self.crossovers:
            blocks.append(_align([CROSSOVER_HEADER, *(row.cells() for row in self.crossovers)]))
        return [line for block in blocks if block for line in ("", *block)][1:]


def _verdict(met: bool) -> str:
    return "ok" if met else "MISSED"


def _align(rows: list[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip("<><><<", widths, strict=True))
    return [layout.format(*row).rstrip() for row in rows]
