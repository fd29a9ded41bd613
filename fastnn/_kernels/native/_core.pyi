from collections.abc import Iterable
from typing import Any

from fastnn._base.types import Array

def instruction_sets() -> list[str]: ...

class Kernels:
    def __init__(self, instruction_set: str, is_double: bool) -> None: ...
    @property
    def address(self) -> int: ...
    def scratch_bytes(self, job: int) -> int: ...
    def replay(self, job: int, n_threads: int) -> None: ...
    def neighbor_sums(
        self,
        X: Array,
        first: int,
        neighbors: Array,
        scale: float,
        within: bool,
        log_cross: Array,
        inner: Array,
    ) -> None: ...
    def pair_sum(
        self, panels: Array, half_squares: Array, precision: float, begin: int, end: int
    ) -> float: ...
    def min_max(self, outputs: Array, parts: Array, scores: Array) -> bool: ...

def build_tree(points: Array, rows: Array, nodes: Array, boxes: Array, spare: Array) -> None: ...

class Searcher:
    def __init__(self, kernels: Kernels, *tree: Any) -> None: ...
    def fill(
        self,
        targets: Array,
        lengths: Array,
        places: Array,
        outputs: Array,
        queries: tuple[Array, Array] | None,
        hiding: tuple[Array, Array, Array] | None,
    ) -> None: ...

class Scratch:
    def __init__(self, size: int) -> None: ...
    @property
    def address(self) -> int: ...

class Same:
    def __init__(self, value: Any) -> None: ...

class Alike(Same):
    def __init__(self, array: Array, number: int) -> None: ...

class Unedited(Same): ...

class Items(Same):
    def __init__(self, kind: type, items: Any) -> None: ...

class Entries(Same):
    def __init__(
        self, entries: dict[str, Same], absent: Iterable[str] = (), part: Any = None
    ) -> None: ...

class Csr:
    def __init__(self, matrix: Any) -> None: ...

class Room:
    def __init__(self, address: int, owner: Any) -> None: ...

class Prepared:
    def __init__(self, plan: Any, watch: Same, n_arrays: int) -> None: ...
    def holds(self, attributes: dict[str, Any]) -> bool: ...
    def predict(
        self,
        attributes: dict[str, Any],
        tables: tuple[Any, ...],
        seed: int = 0,
        is_checked: bool = False,
    ) -> Array | None: ...
    def train(
        self,
        attributes: dict[str, Any],
        tables: tuple[Any, ...],
        seed: int,
        start: int,
        rates: Array,
    ) -> tuple[dict[str, Any], float, float] | None: ...
    def derive(
        self, every: list[Array], n_checked: int, tables: tuple[Any, ...], seed: int, step: int
    ) -> float | None: ...
