"""The fixed list of classes that a file may hold, under names that belong to the format.

docs/format.md says what to do when a class gains a setting or a fitted attribute.
"""

from collections.abc import Iterable
from typing import Any

from fastnn import blocks, cluster, combiners, deep, modular
from fastnn._io.catalog import third_party
from fastnn._io.catalog.entry import Entry

CATALOG: dict[str, Entry] = {
    name: Entry.declared_by(kind)
    for family in (blocks, deep, cluster, combiners, modular)
    for name in family.__all__
    if isinstance(kind := getattr(family, name), type) and "_is_abstract" not in vars(kind)
} | third_party.ENTRIES


CUSTOM = "custom."  # before the name of a user's block, whose module may be another when it is read


def with_custom(classes: Iterable[Any]) -> dict[str, Entry]:
    entries = dict(CATALOG)
    for kind in classes:
        if not (isinstance(kind, type) and issubclass(kind, blocks.CustomBlock)):
            raise TypeError(f"classes must be subclasses of fastnn.rules.Block, not {kind!r}.")
        if entries.setdefault(CUSTOM + kind.__name__, Entry.declared_by(kind)).kind is not kind:
            raise ValueError(f"two classes are named {kind.__name__}.")
    return entries
