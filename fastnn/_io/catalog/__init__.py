"""The fixed list of classes that a file may hold, under names that belong to the format.

docs/files.md says what to do when a class gains a setting or a fitted attribute.
"""

from fastnn._io.catalog import clustering, combiners, modular, networks, third_party
from fastnn._io.catalog.entry import Entry

CATALOG: dict[str, Entry] = {
    **networks.ENTRIES,
    **clustering.ENTRIES,
    **combiners.ENTRIES,
    **modular.ENTRIES,
    **third_party.ENTRIES,
}
