"""The format's version, and the steps that bring an older file up to it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

FORMAT = 2

UPGRADES: dict[tuple[str, int], Callable[[Any], Any]] = {
    ("model", 1): lambda contents: {"origin": 1, **contents} if type(contents) is dict else contents
}
"""By kind of file and format n: turns the contents of format n into those of format n + 1.

A model's "origin" is the format from which each of its estimators must still upgrade itself.
"""


def upgrade(kind: str, version: int, contents: Any) -> Any:
    for older in range(version, FORMAT):
        if (kind, older) in UPGRADES:
            contents = UPGRADES[kind, older](contents)
    return contents
