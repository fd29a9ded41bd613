"""A learning rule on bare arrays, driven for whole epochs."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.feed import Feed
from fastnn._engine.resampling import Order, ResampledRun
from fastnn._engine.run import Run
from fastnn._kernels.arrays import clear_frames_on_memory_error, shares_memory
from fastnn._rules.settings import check_settings
from fastnn.kernels._arguments import Placement, seed_or_random
from fastnn.kernels._learner import Arrays, BoundRule, Learner, Momentum, row_weights


class Epochs(NamedTuple):
    learning_rate: float
    batch_size: int
    seed: int | None
    epochs: int
    shuffle: bool
    first_step: int


@clear_frames_on_memory_error()
def train(
    learner: Learner,
    X: Any,
    given: Arrays,
    plan: Epochs,
    sgd: Momentum,
    sample_weight: Any,
    out: Array | None,
    check_input: bool,
    placement: Placement,
) -> Array:
    plan = plan._replace(seed=(seed := seed_or_random(plan.seed)))
    check_settings(**plan._asdict())
    arrays = placement.parameters(given.keys() - learner.constants, **given)
    bound = BoundRule.of(learner, arrays, placement, check_input)
    result = placement.out(out, (plan.epochs,), np.float64)
    if out is not None and any(shares_memory(result.array, own) for own in arrays.values()):
        raise ValueError("out must not share memory with the weights.")
    table, descent = bound.accept(X, check_input), sgd.descent(learner, arrays, plan.learning_rate)
    batches = Feed.of(table).batches(plan.batch_size, seed, plan.shuffle, plan.first_step)
    course = bound.engine, bound.record(table, batches.largest, descent), batches, plan.epochs
    if (weights := row_weights(placement, sample_weight, table.shape[0])) is None:
        run = Run(*course, descent)
    else:
        run = ResampledRun(*course, descent, order=Order.by_weight(weights[:, 0]))
    run.finish()
    return result.deliver(np.array(run.losses))
