"""The fixed list of classes that a file may hold, under names that belong to the format.

docs/files.md says what to do when a class gains a setting or a fitted attribute.
"""

from fastnn import blocks, cluster, combiners, deep, modular
from fastnn._io.catalog import third_party
from fastnn._io.catalog.entry import Entry

CATALOG: dict[str, Entry] = {
    name: Entry.declared_by(kind)
    for family in (blocks, deep, cluster, combiners, modular)
    for name in family.__all__
    if isinstance(kind := getattr(family, name), type) and "_is_abstract" not in vars(kind)
} | third_party.ENTRIES
