"""Min-max combination of pairwise modules."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastnn._base.tables import dense
from fastnn._base.types import Array
from fastnn._kernels.arrays import clear_frames_on_memory_error, empty_beside, finite_range
from fastnn.kernels._arguments import Placement, float_dtype, takes_scalars


@clear_frames_on_memory_error()
@takes_scalars
def min_max_combine(
    outputs: Any,
    parts: Any,
    *,
    out: Array | None = None,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
) -> Array:
    """Combine the outputs of a min-max network's modules into a score per class.

    For classes i < j, module (i, j, k, l) separates subset k of i (output 1) from subset l of j
    (output 0). Then g_ij is the max over k of the min over l, g_ji = 1 - g_ij, and class i scores
    the min over j of g_ij.

    Parameters
    ----------
    outputs : array-like of shape (n, modules)
        Ordered by i, j, k, l, the last varying fastest.
    parts : integer array-like of shape (classes,)
        How many subsets each class is cut into.
    out : ndarray of shape (n, classes), optional
    check_input, backend, n_threads
        See `fastnn.kernels`.

    Returns
    -------
    ndarray of shape (n, classes)
    """
    placement = Placement(backend, n_threads, arrays=(outputs, out))
    table = dense(placement.table(outputs, "outputs"))
    counts = np.asarray(placement.take(parts, "parts"))
    if counts.ndim != 1 or len(counts) < 2 or counts.dtype.kind not in "iu" or counts.min() < 1:
        raise ValueError(
            f"parts must be a positive integer for each of 2 or more classes: {parts}."
        )
    modules = (sum(counts.tolist()) ** 2 - sum(count**2 for count in counts.tolist())) // 2
    if table.shape[1] != modules:
        raise ValueError(f"outputs has {table.shape[1]} columns, but parts make {modules} modules.")
    engine, shape = placement.engine(float_dtype(table)), (len(table), len(counts))
    result = placement.out(out, shape, engine.dtype)

    scores = empty_beside(table, shape, engine.dtype)
    finite = engine.backend.min_max(table, counts.astype(np.int64), scores, engine.n_threads)
    if check_input and not finite:
        finite_range(table, "outputs")  # finds the column, and raises
    return result.deliver(scores)
