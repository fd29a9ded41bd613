"""What the lengths of links are measured against."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.jit.compiler import entry_point
from fastnn._kernels.searches import Links

LAYERS = 12
LEAST_DEVIATION, MOST_DIMENSIONS = 0.02, 50
LONGEST = 1e25  # units, so that a product of `LAYERS` lengths is finite


class Scale(NamedTuple):
    unit: float
    spacing: Array
    """The log of each point's distance to its second neighbour."""
    deviation: float
    """How much that differs between neighbours: little on a grid or an evenly sampled curve."""
    reach: Array
    """The mean log of each point's distances to its first `LAYERS` neighbours."""
    dimension: float
    """That in which the distances would grow so from the third of those to the last."""

    @classmethod
    def of(cls, links: Links) -> Scale:
        """From links that are still in order of length."""
        nearest, count = links.lengths[:, :5], min(links.lengths.shape[1], LAYERS)
        unit = middle(np.einsum("ij->i", nearest)) / nearest.shape[1]
        unit = max(unit or middle(links.lengths[:, -1]), 1e-100)  # coarse distances may be 0
        spacing, reach, slope, deviation = _logs(*links, unit)
        slope = slope / np.log(count / 3) if count > 3 else 0.5
        dimension = 1 / max(slope, 1 / MOST_DIMENSIONS)
        return cls(unit, spacing, max(deviation, LEAST_DEVIATION), reach, float(dimension))


def middle(values: Array) -> float:
    """The median, in a fraction of `np.median`'s time."""
    half = len(values) // 2
    values = np.partition(values, half)
    return float(values[half] if len(values) % 2 else (values[half] + values[:half].max()) / 2)


@entry_point
def _logs(targets: Array, lengths: Array, unit: float) -> tuple[Array, Array, float, float]:
    n, count = len(targets), min(targets.shape[1], LAYERS)
    spacing, reach, slope, deviation = np.empty(n), np.empty(n), 0.0, 0.0
    for point in range(n):
        own, product = lengths[point], 1.0
        for layer in range(count):
            product *= min(own[layer] * (1 / unit) + 0.1, LONGEST)
        spacing[point] = np.log(own[min(count - 1, 1)] / unit + 0.1)
        reach[point] = np.log(product) / count
        slope += np.log((own[count - 1] + 0.1 * unit) / (own[min(count - 1, 2)] + 0.1 * unit))
    for point in range(n):
        for layer in range(min(count, 2)):
            deviation += abs(spacing[targets[point, layer]] - spacing[point])
    return spacing, reach, slope / n, deviation / (n * min(count, 2))
