"""Lu and Ito's min-max combination."""

from itertools import combinations

import numpy as np


def combine(outputs, parts):
    g, start = np.full((len(outputs), len(parts), len(parts)), np.inf), 0
    for i, j in combinations(range(len(parts)), 2):
        modules = outputs[:, start : start + parts[i] * parts[j]].reshape(-1, parts[i], parts[j])
        g[:, i, j] = modules.min(axis=2).max(axis=1)
        g[:, j, i] = 1 - g[:, i, j]
        start += parts[i] * parts[j]
    return g.min(axis=2)
