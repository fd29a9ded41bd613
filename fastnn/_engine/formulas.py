"""Arithmetic on buffers, in as few operations as one would write by hand.

A product is recorded at once. A sum or product that can absorb it is recorded from its factors, and
it is dropped in the end unless something else has read it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from fastnn._kernels.ops import Buffer, Operation


class Monomial(NamedTuple):
    scale: float
    factors: tuple[Buffer, ...]


class Formulas:
    def __init__(self) -> None:
        self._monomials: dict[Buffer, Monomial] = {}  # those whose factors are still as they were
        self._made: set[Buffer] = set()

    def note(self, operation: Any) -> None:
        for buffer in operation.written() if self._made else ():
            self._made.discard(buffer)
            self._monomials = {
                result: own
                for result, own in self._monomials.items()
                if buffer is not result and buffer not in own.factors
            }

    def times(self, step: Any, x: Buffer, y: Buffer | float) -> Buffer:
        left = self._of(x)
        right = self._of(y) if isinstance(y, Buffer) else Monomial(float(y), ())
        if len(left.factors + right.factors) > 2:
            left = left if len(left.factors) == 1 else Monomial(1.0, (x,))
            right = right if len(right.factors) == 1 else Monomial(1.0, (y,))  # type: ignore[arg-type]
        product = Monomial(left.scale * right.scale, left.factors + right.factors)
        result = step.multiply_add(*product.factors, scale=product.scale)
        self._monomials[result] = product
        self._made.add(result)
        return result

    def plus(self, step: Any, x: Buffer, y: Buffer) -> Buffer:
        if y in self._monomials and x not in self._monomials:
            x, y = y, x
        scale, factors = self._of(x)
        self._monomials.pop(x, None)  # so that there are never many to look through
        return step.multiply_add(*factors, z=y, scale=scale)

    def _of(self, x: Buffer) -> Monomial:
        return self._monomials.get(x) or Monomial(1.0, (x,))

    def without_unused(
        self, operations: Sequence[Operation]
    ) -> tuple[tuple[Operation, ...], set[Buffer]]:
        """The operations that matter, and the buffers of the others."""
        unread, kept = set(self._made), []
        for operation in reversed(operations):
            if not unread or not unread.intersection(operation.written()):
                unread -= {buffer for _, buffer in operation.buffers()} if unread else set()
                kept.append(operation)
        return tuple(reversed(kept)), unread
