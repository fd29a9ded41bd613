"""What is asked of a benchmark, and what it gives to be timed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from fastnn._cli.bench.timing import Contender

MNIST_DENSITY = {"cd_k": 0.13, "tied_backprop": 0.19}


@dataclass(frozen=True)
class Request:
    """How to run a kernel. `length` multiplies the rows, and 1 takes about a tenth of a second."""

    shape: tuple[int, int]
    options: Mapping[str, Any]  # the kernel's own: backend, n_threads, precision
    batch_size: int = 128
    density: float | None = None
    length: float = 1
    k: int = 1

    def without_precision(self) -> Request:
        """For the kernels that have no such option."""
        options = {name: value for name, value in self.options.items() if name != "precision"}
        return replace(self, options=options)

    def rows(self, work_per_row: float, budget: float, most: int = 50_000) -> int:
        return max(int(self.length * min(budget / work_per_row, most)), 1)


@dataclass(frozen=True)
class Workload:
    """`work_per_row` is the flops or bytes that are set against `ceiling`, as `counted` says."""

    description: str
    rows: int
    ours: Contender
    ceiling: str
    work_per_row: int
    counted: str
    peers: Mapping[str, Callable[[], list[Contender]]] = field(default_factory=dict)  # by package
