"""Where a team must wait: only before an operation that depends on other threads' work."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from fastnn._kernels.ops import (
    Accumulate,
    Affine,
    Backpropagate,
    Buffer,
    Corrupt,
    Cost,
    Cumulant,
    Descend,
    Gather,
    Loss,
    MultiplyAdd,
    Operation,
    Pick,
    Share,
    SumSquares,
)

# Each thread takes the same rows in all of these.
BY_ROWS = Gather, Corrupt, MultiplyAdd, Loss, Pick, Cumulant, Share
BY_TILES = Affine, Backpropagate, Accumulate, Descend, SumSquares
LOSSES = object()  # stands for the rows' losses

Portion = tuple[int, int] | None
"""The rows, and rows per example, of which each thread touches its own. None is any."""
Access = tuple[Any, bool, Portion]
"""What is touched, whether it is written, and how it is shared."""


def waits_after(operations: Sequence[Operation], in_place: Collection[Buffer]) -> list[bool]:
    """For each operation. Threads may read each other's scratch for weights that are `in_place`."""
    pending: list[Access] = [(LOSSES, True, None)]  # the first thread may still be collecting them
    waits, must_wait = [], False
    for op in operations:
        accesses = _accesses(op)
        is_known = isinstance(op, BY_ROWS + BY_TILES) and not any(
            a[0] in in_place for a in accesses
        )
        waits.append(must_wait or not is_known or _conflict(pending, accesses))
        # Nothing comes before the first but the barrier that ends a step.
        pending = accesses if waits[-1] and len(waits) > 1 else pending + accesses
        must_wait = not is_known
    return [*waits[1:], True]


def _accesses(op: Any) -> list[Access]:
    written, share = op.written(), None
    if isinstance(op, BY_ROWS) and getattr(op, "cost", None) != Cost.SOFTMAX:
        share = _rows(op.prediction if isinstance(op, Loss) else op.output)
    own = [(b, b in written, share if _rows(b) == share else None) for _, b in op.buffers()]
    if isinstance(op, Pick):
        own.append((op.input, False, None))
    return [*own, (LOSSES, True, share)] if isinstance(op, Loss) else own


def _rows(buffer: Buffer) -> Portion:
    return buffer.rows, buffer.per_example


def _conflict(earlier: list[Access], later: list[Access]) -> bool:
    return any(
        thing is other and (writes or other_writes) and (share is None or share != other_share)
        for thing, writes, share in later
        for other, other_writes, other_share in earlier
    )
