"""Lu and Ito's min-max combination."""

from __future__ import annotations

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.jit.compiler import entry_point


@entry_point
def min_max(outputs: Array, parts: Array, scores: Array) -> bool:
    real, finite = outputs.dtype.type, True
    scores.fill(np.inf)
    for row in range(len(outputs)):
        values, score, module = outputs[row], scores[row], 0
        for value in values:
            finite &= value - value == 0
        for i in range(len(parts)):
            for j in range(i + 1, len(parts)):
                best = real(-np.inf)
                for _ in range(parts[i]):
                    worst = real(np.inf)
                    for _ in range(parts[j]):
                        worst, module = min(worst, values[module]), module + 1
                    best = max(best, worst)
                score[i], score[j] = min(score[i], best), min(score[j], real(1) - best)
    return finite
