"""The checks that a step makes of its buffers as it records. Compiled code trusts them."""

from __future__ import annotations

from typing import Any

from fastnn._kernels.ops import Buffer, Term

MOST_TERMS = 16  # of one sum, as in native/src/updates.hpp


def require(holds: Any, message: str) -> None:
    if not holds:
        raise ValueError(message)


def require_rows(buffer: Buffer, *others: Buffer | None) -> None:
    for other in filter(None, others):
        if (buffer.rows, buffer.per_example) != (other.rows, other.per_example):
            rows = (f"a batch of {b.rows}" if b.per_example else b.rows for b in (buffer, other))
            raise ValueError("Shapes do not match: {} rows meet {}.".format(*rows))


def require_spread(buffer: Buffer | None, over: Buffer) -> None:
    """One row for them all, or one for each."""
    if buffer and buffer.rows not in (1, over.rows):
        require_rows(buffer, over)


def require_width(buffer: Buffer, columns: int) -> None:
    if buffer.columns != columns:
        raise ValueError(f"Shapes do not match: {buffer.columns} columns meet {columns}.")


def require_column(column: Buffer, of: Buffer) -> None:
    require_width(column, 1)
    require_spread(column, of)


def require_shape(buffer: Buffer, rows: int, columns: int) -> None:
    if buffer.rows != rows:
        raise ValueError(f"Shapes do not match: {buffer.rows} rows meet {rows}.")
    require_width(buffer, columns)


def require_terms(target: Buffer, terms: tuple[Term, ...]) -> None:
    require(0 < len(terms) <= MOST_TERMS, f"A sum has from 1 to {MOST_TERMS} terms.")
    for term in terms:
        require(isinstance(term, Term), "A gradient is made of Term(a, b) and step.mean(a).")
        require(term.weight != 0, "A term's weight cannot be 0: leave the term out.")
        require_rows(term.left, term.right)
        require_width(term.left, target.rows)
        require_width(term.right, target.columns)
