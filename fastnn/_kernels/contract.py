"""What a back end provides, and what it is handed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Protocol

from fastnn._base.types import Array, Table
from fastnn._kernels.ops import Program

if TYPE_CHECKING:
    from fastnn._kernels.native._core import Prepared
    from fastnn._kernels.searches import Search, Ties

LONGEST_FACTORISED = 170  # the largest ‖y‖² at which the entropy's factorised forms cannot overflow
LONGEST_PRECISE = 1e5  # and at which its dot products have digits enough


@dataclass(frozen=True, eq=False, repr=False)
class Batches:
    """Which rows each step sees: `per_epoch` batches whose sizes differ by at most one.

    Epochs begin at `first_step`. An epoch's order depends on the seed and the number of its first
    step alone, so any step can be replayed without those before it.
    """

    n_rows: int
    per_epoch: int
    seed: int = 0
    shuffle: bool = False
    first_step: int = 0
    rows: Array | None = None
    """The int64 numbers of the `n_rows` rows to use, when that is not all of them."""

    @property
    def largest(self) -> int:
        return -(-self.n_rows // self.per_epoch)

    def position(self, batch: int) -> int:
        """How far into its epoch a batch begins."""
        smaller, n_larger = divmod(self.n_rows, self.per_epoch)
        return batch * smaller + min(batch, n_larger)


class Machine(Protocol):
    """A program with its buffers laid out by one back end. Machines share no state."""

    def load(self) -> None:
        """Read every buffer that has a home from it."""

    def store(self) -> None:
        """Write the state back to its homes."""

    def is_finite(self) -> bool:
        """Whether the state is free of NaN and infinity."""


@dataclass(frozen=True, eq=False, repr=False)
class Job:
    """Consecutive steps of one machine, beginning with step number `start`."""

    machine: Machine
    batches: Batches
    start: int
    rates: Array
    """The float64 learning rate of each step."""
    losses: Array
    """Receives each step's float64 loss, summed over its rows. After Ctrl-C, the entries of steps
    that were not made are untouched."""

    def part(self, begin: int, end: int | None) -> Job:
        """Some of its steps, counted from the first."""
        rates, losses = self.rates[begin:end], self.losses[begin:end]
        return Job(self.machine, self.batches, self.start + begin, rates, losses)


class Domain(IntEnum):
    FINITE = 0
    UNIT = 1  # from 0 to 1
    GAPS = 2  # finite or NaN


@dataclass(frozen=True, eq=False, repr=False)
class Routine:
    """Programs that run in turn on each batch. Tables with no rows stand for the real ones."""

    programs: Sequence[Program]
    tables: Sequence[Table]
    """Those of a call: the input, any others with its rows and, unless it trains, the result."""
    between: Sequence[Array] = ()
    """Those in which one program hands a batch to a later one."""
    domain: Domain = Domain.FINITE
    """An input that leaves it needs checks that only Python makes."""
    gives_gradients: bool = False
    """Then even the arrays that it does not change are read afresh."""


class KeptStep(Protocol):
    """One that gives gradients, and runs on any arrays like those that it was recorded on."""

    def derive(
        self,
        arrays: list[Array],
        n_checked: int,
        tables: tuple[Array, ...],
        seed: int,
        step: int,
        /,
    ) -> float | None:
        """The mean loss, or NaN unless all is finite.

        It returns None, and changes nothing, if it cannot take the tables, if one of those leaves
        its domain, or if one of the first `n_checked` arrays is not finite.
        """


@dataclass(frozen=True, eq=False, repr=False)
class Watched:
    """The attributes of a model, or of a `part` of one, that a routine was recorded from."""

    values: dict[str, Any]
    """Arrays, lists and dicts of those, more of these, and anything else that cannot change."""
    fixed: dict[str, Any]
    """Those of which only a replacement matters."""
    absent: Sequence[str]
    part: Any = None


class Backend(Protocol):
    """Runs programs and the stand-alone kernels. Arguments are already checked.

    No result may depend on `n_threads`, which is an upper limit (None: the machine's default).
    """

    name: str
    instruction_set: str
    precision: str
    on_host: bool
    card: int | None

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """An array where this back end's steps read it fastest, and afresh in every run."""

    def evaluation_rows(self, width: int) -> int:
        """How many rows of that width to take at a time, when the result is the same."""

    def prepare(self, routine: Routine, watched: Watched, n_threads: int | None) -> Prepared | None:
        """The routine, kept assembled while a model stays the same, if that can be done."""

    def keep(self, routine: Routine, arrays: list[Array], n_threads: int | None) -> KeptStep | None:
        """Likewise for a routine that gives gradients, whose buffers have their homes in these."""

    def assemble(self, program: Program, n_threads: int | None = 1) -> Machine:
        """Lay the program out and load its buffers. The threads are for copying large ones."""

    def run(self, jobs: Sequence[Job], n_threads: int | None) -> None:
        """Run jobs of different machines: one is split up, and many are dealt out whole."""

    def entropy_matrix(
        self,
        X: Array,
        neighbors: Array,
        scale: float,
        normalizer: float | None,
        entropies: Array,
        n_threads: int | None,
    ) -> None:
        """Fill `entropies` with normalizer - log(S + 2C + 1), or with no normalizer -log C.

        `scale` is 1 / 2h, and a point has at least two neighbours.
        """

    def pair_sum(self, X: Array, scale: float, n_threads: int | None) -> float:
        """The sum of exp(-‖scale (x_i - x_j)‖²) over the pairs j < i."""

    def search(self, points: Array, ties: Ties, n_threads: int | None) -> Search:
        """A Euclidean search among float64 points on the host, with no coordinate beyond 1."""

    def min_max(self, outputs: Array, parts: Array, scores: Array, n_threads: int | None) -> bool:
        """Fill `scores` from the modules' outputs; return whether all of those were finite."""
