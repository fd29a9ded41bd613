"""How much noise real targets can have at most, from the nearest rows (the Gamma test)."""

from __future__ import annotations

import numpy as np

from fastnn._base.tables import distinct_rows
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed
from fastnn._rules.network import Targets

MOST_ROWS, FEWEST_ROWS = 1000, 10


def noise_bound(engine: Engine, feed: Feed, targets: Targets) -> float | None:
    """Half the mean squared difference between the targets of nearest rows, if there are enough.

    That is the noise's variance, and whatever the function changes by between them.
    """
    feed = feed.only(np.arange(0, feed.n_rows, -(-feed.n_rows // MOST_ROWS)))
    wanted = feed.through(lambda step, _: targets.batch(step)[0], targets.values.table.shape[1])
    rows = np.hstack([engine.evaluate(feed), engine.evaluate(wanted)], dtype=np.float64)
    if len(rows := rows[distinct_rows(rows)[0]]) < FEWEST_ROWS:  # a copy would show no noise
        return None
    X, y = np.split(rows, [feed.n_features], axis=1)
    X = X - X.mean(axis=0)
    closeness = X @ X.T - np.square(X).sum(axis=1) / 2
    np.fill_diagonal(closeness, -np.inf)
    return float(np.square(y - y[closeness.argmax(axis=1)]).mean() / 2) or None
