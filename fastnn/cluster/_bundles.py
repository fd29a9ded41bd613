"""The weights of links, and their sums over the bundles that lead from one cluster to another."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastnn._base.threads import over_rows
from fastnn._base.types import Array
from fastnn._kernels.jit.compiler import entry_point
from fastnn._kernels.scalar import inlined
from fastnn._kernels.searches import Links
from fastnn.cluster._forest import grouped
from fastnn.cluster._keys import key_of
from fastnn.cluster._scale import LAYERS, Scale

DEVIATIONS = 4  # a link that is longer than usual by so many has 1 / e of its weight
MOST_POINTS = 2**32 // LAYERS  # a key holds a link's number

BUNDLE = np.dtype([("other", np.int64), ("strongest", np.int64), ("total", np.float64)])
"""The keys of a score with the cluster that it leads to and of its heaviest link, and the sum of
its links' typical weights."""


@inlined
def weight(units: Any, layer: int) -> Any:
    """Of a link of so many units."""
    return 1 / (layer * (units + 0.1) ** 2)


def bundles_from(
    clusters: Array, layers: Links, masses: Array, scale: Scale, n_threads: int | None
) -> tuple[Array, Array]:
    """Those of the links from each cluster in turn, and how many each has."""
    members, starts = grouped(clusters)
    counts = np.empty(len(starts) - 1, np.int64)
    sharpness = (DEVIATIONS * scale.deviation) ** -2
    figures = masses * np.sqrt(masses), scale.spacing, scale.unit, sharpness

    def bundle(some: slice) -> Array:
        bounds = starts[some.start : some.stop + 1]
        found = np.empty(LAYERS * (bounds[-1] - bounds[0]), BUNDLE)
        seen = np.zeros(len(counts), np.int32)
        _bundle(members, bounds, clusters, *layers, *figures, seen, found, counts[some])
        return found[: counts[some].sum()].copy()

    return np.concatenate(over_rows(bundle, len(counts), 16_000, n_threads)), counts


@entry_point
def _bundle(
    members: Array,
    bounds: Array,
    clusters: Array,
    targets: Array,
    lengths: Array,
    pulls: Array,
    spacing: Array,
    unit: float,
    sharpness: float,
    seen: Array,
    found: Array,
    counts: Array,
) -> None:
    """`seen` has one more than the place of the last bundle to each cluster."""
    end = 0
    for i in range(len(counts)):
        begin = end
        for member in range(bounds[i], bounds[i + 1]):
            point = members[member]
            for layer in range(min(targets.shape[1], LAYERS)):
                target = targets[point, layer]
                other = clusters[target]
                if other == clusters[point]:
                    continue
                units = lengths[point, layer] / unit
                whole = weight(units, layer + 1) * min(pulls[point], pulls[target])
                excess = max(np.log(units + 0.1) - (spacing[point] + spacing[target]) / 2, 0.0)
                if seen[other] <= begin:
                    new = found[end]
                    new.other, new.strongest, new.total = other, 0, 0.0
                    seen[other] = end = end + 1
                bundle = found[seen[other] - 1]
                bundle.strongest = max(bundle.strongest, key_of(whole, point * LAYERS + layer))
                bundle.total += whole * np.exp(-sharpness * excess * excess)
        counts[i] = end - begin
