"""A program as a few stages, because a small step's time goes on launches and barriers.

An operation joins the task before it if each thread then only meets values of its own. Tasks that
do not depend on each other share a stage.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from fastnn._kernels import ops
from fastnn._kernels.cuda.kernels import rows
from fastnn._kernels.ops import Buffer, Cost, Operation, Program

BLOCK = 256  # threads
TILES = (16, 32), (32, 64)
ENOUGH_TILES = 128  # to occupy a large card. A constant, so that the card does not change the sums
SHALLOW = 8  # the depth up to which a tile has nothing to share
LIBRARY_DEPTH = 4096
LIBRARY_WORK = {"full": 2**27, "tf32": 2**24}
"""The multiply-adds from which a product goes to cuBLAS, and its finish to a launch of its own."""


class Kind(Enum):
    QUADS = auto()
    ROWS = auto()
    CODES = auto()


class Shape(NamedTuple):
    rows: int
    columns: int
    per_example: int

    @classmethod
    def of(cls, buffer: Buffer) -> Shape:
        return cls(buffer.rows, buffer.columns, buffer.per_example)


class Factor(NamedTuple):
    buffer: Buffer
    along_depth: bool


@dataclass
class TaskProduct:
    left: Factor
    right: Factor
    depth: int
    weight: float = 1.0
    per_row: bool = False
    result: Buffer | None = None
    """Where cuBLAS leaves it, if that makes it."""


@dataclass(eq=False)
class Task:
    kind: Kind
    shape: Shape
    products: list[TaskProduct]
    operations: list[Operation]
    writes: set[Buffer]
    reads: set[Buffer]
    far_reads: set[Buffer]
    """The buffers of which a thread reads more than its own quads."""
    stage: int = 0
    tile: int = field(default=0, init=False)

    def can_take(self, other: Task) -> bool:
        alike = self.kind == other.kind == Kind.QUADS and self.shape == other.shape
        clash = self.writes & other.far_reads or other.writes & self.far_reads
        return alike and not other.products and not clash

    def take(self, other: Task) -> None:
        self.operations += other.operations
        self.writes |= other.writes
        self.reads |= other.reads
        self.far_reads |= other.far_reads

    def n_tiles(self, height: int, width: int) -> int:
        return -(-self.shape.rows // height) * -(-self.shape.columns // width)


def schedule(program: Program) -> list[list[Task]]:
    stages: dict[int, list[Task]] = defaultdict(list)
    writer: dict[Buffer, Task] = {}
    readers: dict[Buffer, set[Task]] = defaultdict(set)
    for operation in program.operations:
        new = task = _task_for(operation)
        earlier = {writer[b] for b in new.reads | new.writes if b in writer}
        earlier = earlier.union(*(readers[buffer] for buffer in new.writes))
        last = max((other.stage for other in earlier), default=-1)
        latest = [other for other in earlier if other.stage == last]
        if len(latest) == 1 and latest[0].can_take(new):
            task = latest[0]
            task.take(new)
        else:
            task.stage = last + 1
            stages[task.stage].append(task)
        for buffer in new.reads:
            readers[buffer].add(task)
        for buffer in new.writes:
            writer[buffer], readers[buffer] = task, set()
    return list(stages.values())


def place_products(stages: list[list[Task]], precision: str) -> list[Buffer]:
    """Give each task's products to tiles, to cuBLAS or to single threads.

    Returns the buffers for cuBLAS's results, which every stage uses again.
    """
    results: dict[tuple[Shape, int], Buffer] = {}
    for stage in stages:
        used: dict[Shape, int] = defaultdict(int)
        for task in stage:
            deep = [product for product in task.products if product.depth > SHALLOW]
            depth = max((product.depth for product in deep), default=0)
            height, width = TILES[0]
            work = task.n_tiles(height, width) * height * width * depth
            if work >= LIBRARY_WORK[precision] or depth > LIBRARY_DEPTH:
                for product in deep:
                    used[task.shape] += 1
                    key = task.shape, used[task.shape]
                    product.result = results.setdefault(key, Buffer(*task.shape))
            elif deep:
                task.tile = 2 if task.n_tiles(*TILES[1]) >= ENOUGH_TILES else 1
    return list(results.values())


def _task_for(operation: Operation) -> Task:
    buffers, written = [buffer for _, buffer in operation.buffers()], operation.written()
    products = _products(operation)
    factors = {factor.buffer for product in products for factor in (product.left, product.right)}
    shape, reads = Shape.of((written or buffers)[0]), set(buffers)
    if isinstance(operation, ops.Cumulant):
        shape = Shape.of(operation.input)
    far_reads = factors | {buffer for buffer in reads if Shape.of(buffer) != shape}
    if isinstance(operation, ops.Encode):
        far_reads |= {operation.input, operation.recipe}
    if isinstance(operation, ops.Pick):
        far_reads.add(operation.input)
    if isinstance(operation, ops.Copy) and operation.first != operation.place:
        far_reads.add(operation.input)
    if hasattr(operation, "windows"):
        far_reads |= reads - set(written)
    return Task(_kind(operation), shape, products, [operation], set(written), reads, far_reads)


def _kind(operation: Operation) -> Kind:
    if isinstance(operation, ops.Lasso):
        return Kind.CODES
    if isinstance(operation, ops.Loss):
        return Kind.ROWS if operation.cost == Cost.SOFTMAX else Kind.QUADS
    return Kind.ROWS if hasattr(rows, operation.kernel_name) else Kind.QUADS


def _products(operation: Operation) -> list[TaskProduct]:
    match operation:
        case ops.Affine(input=x) | ops.Backpropagate(delta=x):
            weights = Factor(operation.weights, operation.transposed)
            return [TaskProduct(Factor(x, True), weights, x.columns)]
        case ops.Accumulate(terms=terms) | ops.Descend(terms=terms):
            return [*map(_mean_of_products, terms)]
    return []


def _mean_of_products(term: ops.Term) -> TaskProduct:
    depth, per_example = term.right.rows, term.right.per_example
    factors = Factor(term.left, False), Factor(term.right, False)
    return TaskProduct(*factors, depth, term.weight / (per_example or depth), per_example > 0)
