"""The fixed list of classes that a file may hold, under names that belong to the format.

docs/files.md says what to do when a class gains a setting or a fitted attribute.
"""

from fastnn._files.catalog import borrowed, clustering, combiners, modular, networks
from fastnn._files.catalog.entry import Entry

CATALOG: dict[str, Entry] = {
    **networks.ENTRIES,
    **clustering.ENTRIES,
    **combiners.ENTRIES,
    **modular.ENTRIES,
    **borrowed.ENTRIES,
}
