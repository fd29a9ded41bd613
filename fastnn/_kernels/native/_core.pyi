from fastnn._kernels.ops import Array

def instruction_sets() -> list[str]: ...

class Kernels:
    def __init__(self, instruction_set: str, is_double: bool) -> None: ...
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
        self, columns: Array, half_squares: Array, precision: float, begin: int, end: int
    ) -> float: ...
    def min_max(self, outputs: Array, parts: Array, scores: Array) -> bool: ...
