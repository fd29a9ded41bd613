"""Networks that are described here, and made and trained wherever the crew works."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from fastnn.modular._crew import Crew, Site
from fastnn.modular._lesson import Lesson
from fastnn.modular._members import Member, Recipe, train_together


class Order(NamedTuple):
    lesson: Lesson
    recipe: Recipe
    seed: int
    result: Callable[[Member], Any]
    """What is wanted of the trained member, which cannot itself leave its process."""


class Trainer(NamedTuple):
    crew: Crew
    site: Site
    title: str | None

    def train(self, orders: Sequence[Order]) -> list[Any]:
        """Each order's result. No member's bits depend on its company."""
        work = partial(_fill, self.site, None if self.crew.spreads(orders) else self.title)
        tables = (order.lesson.table.whole for order in orders)
        return self.crew.map(work, orders, tables, self.title)


def _fill(
    site: Site, title: str | None, orders: Sequence[Order], n_threads: int | None
) -> list[Any]:
    engine = site.engine(n_threads)
    members = [Member(engine, order.lesson, order.recipe, order.seed) for order in orders]
    train_together(members, title)
    return [order.result(member) for order, member in zip(orders, members, strict=True)]
