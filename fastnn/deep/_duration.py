"""How long a convolutional or Siamese network trains by default, and with what weight decay.

The trials that choose a dense network's penalty would judge these by what a plain classifier can
learn. Here the network itself is tried, for shorter and longer fits.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastnn._estimator.penalty import Problem
from fastnn._estimator.splitting import has_spare_rows, split_rows

EPOCHS, STEPS, WITH_DISTORTION = 16, 1500, 4
SHRINKAGE, MOST_DECAY = 2.0, 1.0  # the first is the sum over a fit of the decay times the rate
HELD_OUT, MOST_HELD_OUT, MANY_ROWS = 0.2, 2000, 10_000


def longest_fit(steps_per_epoch: int, distorts: bool) -> int:
    return max(EPOCHS, -(-STEPS // steps_per_epoch)) * (WITH_DISTORTION if distorts else 1)


def decay_for(n_steps: int, rate: float) -> float:
    """The rate falls to zero, so its mean is half of its first."""
    return min(2 * SHRINKAGE / (n_steps * (rate or 1)), MOST_DECAY)


def choose_epochs(
    problem: Problem,
    longest: int,
    loss_after: Callable[[Problem, Problem, int], float],
    rng: np.random.Generator,
) -> int:
    """The best on held-out rows among `longest`, a quarter of it, and so on."""
    n_rows, strata = problem.feed.n_rows, problem.targets.strata(problem.feed.rows)
    if not has_spare_rows(strata):
        return longest
    fraction = min(HELD_OUT, MOST_HELD_OUT / n_rows)
    kept, held = map(problem.only, split_rows(np.arange(n_rows), strata, fraction, rng))
    lengths = [longest]
    while lengths[-1] > 1:
        lengths.append(-(-lengths[-1] // 4))
    # Many rows that still teach more in the second longest fit are worth the longest.
    is_costly = n_rows >= MANY_ROWS and len(lengths) > 2
    losses = [loss_after(kept, held, epochs) for epochs in lengths[is_costly:]]
    best = int(np.argmin(np.nan_to_num(losses, nan=np.inf)))
    return lengths[best and best + is_costly]
