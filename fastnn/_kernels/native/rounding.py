"""What ``precision="auto"`` rounds in a program. docs/algorithms.md has the bounds."""

from __future__ import annotations

from collections import Counter

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.host import CACHE_LINE, aligned_zeros
from fastnn._kernels.ops import Accumulate, Affine, Buffer, Descend, Program

SQUARE, FEWEST_PAIRED = 64, 64  # as in src/rounded.hpp and src/pairs.hpp
FEWEST_UNITS = 17  # a narrower layer's states have no masks
# The rows that must meet some weights, in all products, before those change.
ROWS_TO_ROUND, ROWS_TO_ROUND_FEW, FEW_WEIGHTS = 48, 192, 2048


def _narrower_side(weights: Buffer) -> int:
    return min(weights.rows, weights.columns)


def may_pair(program: Program) -> bool:
    """Whether it trains weights that are large enough for dense products in 16 bits."""
    moved = (op.parameter for op in program.operations if isinstance(op, Descend))
    return any(_narrower_side(weights) >= FEWEST_PAIRED for weights in moved)


def rounded_copies(program: Program, is_prepared: bool) -> dict[Buffer, Array]:
    """Room for the fixed-point copies of the weights from which states are drawn."""
    operations = program.operations
    moved = {op.parameter for op in operations if isinstance(op, Descend)}
    if not moved and any(isinstance(op, Accumulate) for op in operations):
        return {}  # it hands out gradients
    layers = [op for op in operations if isinstance(op, Affine) and not op.exact]
    uses = Counter(op.weights for op in layers)
    # Only descent renews a copy.
    changed = {own for op in operations if not isinstance(op, Descend) for own in op.written()}
    copies = {}
    for weights in {op.weights for op in layers if op.sample} - changed:
        rows = ROWS_TO_ROUND if weights.rows * weights.columns >= FEW_WEIGHTS else ROWS_TO_ROUND_FEW
        fewest_rows = -(-rows // uses[weights]) if is_prepared or weights in moved else 1
        if _narrower_side(weights) >= FEWEST_UNITS:
            copies[weights] = _room(weights, fewest_rows)
    return copies


def _room(weights: Buffer, fewest_rows: int) -> Array:
    """A `RoundedState`, and for each square of the weights two blocks in each direction."""
    squares = -(-weights.rows // SQUARE) * -(-weights.columns // SQUARE)
    room = aligned_zeros(CACHE_LINE * (1 + 4 * squares * (SQUARE + 2)))
    room.view(np.int64)[0] = fewest_rows
    return room
