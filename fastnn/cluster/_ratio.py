"""The `ratio` rule: merge the two clusters whose links are heaviest for their sizes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.jit.compiler import entry_point, spliced
from fastnn._kernels.searches import Links
from fastnn.cluster._bundles import BUNDLE, bundles_from, weight
from fastnn.cluster._forest import Merges, join, numbered
from fastnn.cluster._keys import key_of, number_in, value_in
from fastnn.cluster._scale import LAYERS, Scale

FEWEST = 3  # rows that can be a cluster
VISITS = 2**21  # to bundles in one call, so that Ctrl-C is heard
MADE = 1  # its place in `State.counts`


class State(NamedTuple):
    """A merge makes a new cluster, so a score holds for as long as both of its clusters last.

    Each score is found when the later of the two is made, and the heap bounds every cluster's.
    """

    bundles: Array
    spans: Array
    """Where each cluster's are."""
    parents: Array
    smallness: Array
    """One over each cluster's size."""
    seen: Array
    heap: Array
    counts: Array
    """Of the clusters that were scanned and made, the bundles in use, and the heap's keys."""
    links: Array
    scores: Array


def join_by_ratio(
    parents: Array, layers: Links, masses: Array, scale: Scale, n_threads: int | None
) -> tuple[Merges, Array]:
    """Merge all that the links reach. Each merge has a height."""
    state = _start(numbered(parents), layers, masses, scale, n_threads)
    while _merge(VISITS, *state):
        pass
    count = state.counts[MADE] - len(state.heap)
    sources, places = np.divmod(state.links[:count], LAYERS)
    pairs = np.column_stack([sources, layers.targets[sources, places]])
    join(parents, pairs)
    return Merges(pairs, layers.lengths[sources, places]), 1 / state.scores[:count]


def height_of_one_link(units: Array, sizes: Array) -> Array:
    """In the layer after the last."""
    return 1 / (weight(units, LAYERS + 1) * (1 / sizes).sum(axis=1) ** 1.5)


def _start(
    clusters: Array, layers: Links, masses: Array, scale: Scale, n_threads: int | None
) -> State:
    one_way, counts = bundles_from(clusters, layers, masses, scale, n_threads)
    n, filled = len(counts), 2 * len(one_way)
    # A new cluster has at most 2n, and more room spares most of the compactions.
    bundles, spans = np.empty(filled * 5 // 4 + 2 * n, BUNDLE), np.zeros((2 * n, 2), np.int64)
    _both_ways(one_way, counts, bundles, spans)
    smallness, numbers = np.empty(2 * n), np.empty((2, n), np.int64)
    smallness[:n] = 1 / np.bincount(clusters, masses)
    parents, seen = np.arange(2 * n, dtype=np.int32), np.full(2 * n, -1, np.int32)
    counts = np.array([0, n, filled, 0])
    return State(
        bundles, spans, parents, smallness, seen, numbers[0], counts, numbers[1], np.empty(n)
    )


@entry_point
def _both_ways(one_way: Array, counts: Array, bundles: Array, spans: Array) -> None:
    sizes, end = counts.copy(), 0
    for i in range(len(one_way)):
        sizes[one_way[i].other] += 1
    for cluster in range(len(sizes)):
        spans[cluster, 0] = spans[cluster, 1] = end
        end += sizes[cluster]
    i = 0
    for cluster in range(len(sizes)):
        for _ in range(counts[cluster]):
            for near, far in (cluster, one_way[i].other), (one_way[i].other, cluster):
                bundles[spans[near, 1]] = one_way[i]
                bundles[spans[near, 1]].other = key_of(0.0, far)
                spans[near, 1] += 1
            i += 1


@spliced
def _gather(state: State, cluster: int, first: int, second: int, begin: int) -> int:
    """Puts the bundles of its parts at `begin`, one to each cluster. Returns the best key."""
    bundles, parents, seen, count = state.bundles, state.parents, state.seen, 0
    for part in range(2 if second != first else 1):
        span = state.spans[second if part else first]
        for place in range(span[0], span[1]):
            old = bundles[place]
            other, strongest, total = number_in(old.other), old.strongest, old.total
            while parents[other] != other:
                parents[other] = parents[parents[other]]
                other = parents[other]
            if other == cluster:
                continue
            if seen[other] < 0:
                new, seen[other], count = bundles[begin + count], count, count + 1
                new.other, new.strongest, new.total = other, strongest, total
            else:
                new = bundles[begin + seen[other]]
                new.strongest, new.total = max(new.strongest, strongest), new.total + total
    best = 0
    for place in range(begin, begin + count):
        new = bundles[place]
        seen[new.other], both = -1, state.smallness[cluster] + state.smallness[new.other]
        new.other = key_of((new.total + value_in(new.strongest)) * both * np.sqrt(both), new.other)
        best = max(best, new.other)
    state.spans[cluster, 0], state.spans[cluster, 1] = begin, begin + count
    return best


@spliced
def _best_lasting(state: State, cluster: int) -> tuple[int, int]:
    """Its best key among those to clusters that are still there, or 0, and that bundle's link."""
    best = strongest = 0
    for place in range(state.spans[cluster, 0], state.spans[cluster, 1]):
        key = state.bundles[place].other
        if key > best and state.parents[number_in(key)] == number_in(key):
            best, strongest = key, state.bundles[place].strongest
    return best, number_in(strongest)


@spliced
def _compact(state: State, made: int) -> int:
    end = 0
    for cluster in range(made):
        if state.parents[cluster] == cluster:
            begin, count = (
                state.spans[cluster, 0],
                state.spans[cluster, 1] - state.spans[cluster, 0],
            )
            for i in range(count):
                state.bundles[end + i] = state.bundles[begin + i]
            state.spans[cluster, 0], state.spans[cluster, 1], end = end, end + count, end + count
    return end


@spliced
def _raise(heap: Array, place: int, key: int) -> None:
    while place and heap[place - 1 >> 1] < key:
        heap[place], place = heap[place - 1 >> 1], place - 1 >> 1
    heap[place] = key


@spliced
def _replace_top(heap: Array, size: int, key: int) -> None:
    """The gap sinks to the bottom with no branch to guess, and the key rises from there."""
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += heap[min(child + 1, size - 1)] > heap[child]
        heap[place], place = heap[child], child
    _raise(heap, place, key)


@entry_point
def _merge(most_visits: int, *fields: Array) -> bool:
    """Goes on for a while, and returns whether there is more to do."""
    state = State(*fields)
    heap, parents, spans, smallness = state.heap, state.parents, state.spans, state.smallness
    (scanned, made, filled, queued), n, visits = state.counts, len(heap), 0
    while visits < most_visits and (queued or scanned < n):
        cluster = scanned if scanned < n else number_in(heap[0])
        visits += spans[cluster, 1] - spans[cluster, 0] + 1
        if scanned < n:
            best = _gather(state, cluster, cluster, cluster, spans[cluster, 0])
            if best:
                _raise(heap, queued, key_of(value_in(best), cluster))
                queued += 1
            scanned += 1
            continue
        best, link = _best_lasting(state, cluster)
        if best and value_in(best) == value_in(heap[0]):
            other = number_in(best)
            if filled + 2 * n > len(state.bundles):
                filled = _compact(state, made)
            state.links[made - n], state.scores[made - n] = link, value_in(best)
            parents[cluster] = parents[other] = made
            smallness[made] = 1 / (1 / smallness[cluster] + 1 / smallness[other])
            best = _gather(state, made, cluster, other, filled)
            spans[cluster, 1], spans[other, 1] = spans[cluster, 0], spans[other, 0]
            cluster, filled, made = made, spans[made, 1], made + 1
        key = key_of(value_in(best), cluster)
        if not best:
            queued, key = queued - 1, heap[queued - 1]
        _replace_top(heap, queued, key)
    state.counts[:] = scanned, made, filled, queued
    return queued > 0 or scanned < n
