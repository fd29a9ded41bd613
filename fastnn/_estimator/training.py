"""The base of the estimators that learn by mini-batch descent: their settings and history."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastnn._base.cells import is_frame
from fastnn._base.checks import AUTO, NONE
from fastnn._base.types import Array
from fastnn._engine.distortion import Distort, DistortedRun
from fastnn._engine.engine import Engine, Rule
from fastnn._engine.feed import Feed
from fastnn._engine.optimizers import Descent
from fastnn._engine.resampling import Order, ResampledRun
from fastnn._engine.run import Run
from fastnn._estimator import fields as f
from fastnn._estimator.base import PRECISION, Seeded
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.fields import need
from fastnn._estimator.first_weights import require_room_to_train
from fastnn._estimator.kept import kept_by
from fastnn._estimator.learners import Learner, train
from fastnn._estimator.scaling import following
from fastnn._estimator.seeds import draw_seed
from fastnn._estimator.stopping import Judge, StoppingRules
from fastnn._estimator.streaming import Stream
from fastnn._estimator.validation import is_clean
from fastnn._rules.settings import SETTINGS

ROWS_TO_LEARN, MOST_WORK = 100_000, 2**36  # the second is those times the weights


@f.described("dict")
def _moments(value: Any, sizes: f.Sizes) -> None:
    need(type(value) is dict and all(type(key) is str for key in value), "must be a dict by name")
    for name, moment in value.items():
        (f.floats() if name == "damping" else f.floats(None, None))(moment, sizes)


@declared
class MiniBatchEstimator(Seeded):
    solver: str = setting(default="adam", help="The optimiser.")
    learning_rate: float | str = setting(default="auto", also=AUTO, help="The first rate.")
    schedule: str = setting(
        default="linear",
        help='"linear" falls to zero over the fit, and "inverse_sqrt" is rate / √(1 + step / '
        "1000). `partial_fit` reads the first as the second.",
    )
    momentum: float = setting(default=0.9, help="SGD's momentum, or Adam's β₁.")
    weight_decay: Any = setting(
        default=0.0,
        help="Each step shrinks the weights by this times the rate. Under Adam that is apart from "
        "the gradient, as in AdamW. Biases are free.",
    )
    batch_size: int | str = setting(
        default="auto", also=AUTO, help='"auto" is the rows over 128, held between 16 and 128.'
    )
    max_iter: Any = setting(default=20, help="Epochs.")
    tol: float | None = setting(
        default=None,
        also=NONE,
        help="Stop after `n_iter_no_change` epochs in a row fail to beat the best loss by this. "
        "With early stopping None means 0, and otherwise it runs all the epochs.",
    )
    n_iter_no_change: int = setting(default=10, help="See `tol`.")
    warm_start: bool = setting(
        default=False,
        help="Let `fit` go on from the fitted weights, optimiser state and step count.",
    )
    callback: Callable[[Any], bool | None] | None = setting(
        default=None,
        help="It is given the model after each epoch, and ends the fit by returning True.",
    )
    precision: str = PRECISION

    scaler_ = fitted(f.scaler("features"), "The map from X to the rows on which the weights act.")
    loss_curve_ = fitted(f.curve, "Each epoch's mean loss.")
    n_iter_ = fitted(f.TALLY, "All epochs so far.")
    n_steps_ = fitted(f.TALLY, "All updates so far.")
    seed_ = fitted(
        f.scalar(SETTINGS["seed"]),
        "With the next, it lets training go on as if it had never stopped.",
    )
    optimizer_state_ = fitted(_moments, "The optimiser's moments.")

    _learns = cast(Any, ())
    """The attributes that its training step reads or changes, for `partial_fit` to keep it."""

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_steps_")

    def __getstate__(self) -> dict[str, Any]:
        """With a curve of its own, since `partial_fit` adds to this one in place."""
        state = super().__getstate__()
        if "loss_curve_" in state:
            state["loss_curve_"] = state["loss_curve_"][: state["n_iter_"]]
        return state

    def _parameters(self) -> Sequence[Array]:
        """The fitted arrays that training moves."""
        raise NotImplementedError

    def _fitted_engine(self) -> Engine:
        if not self.__sklearn_is_fitted__():  # its check takes a tenth of a prediction for one row
            check_is_fitted(self)
        return self._engine(self._parameters()[0].dtype)

    def _resumes(self, partial: bool) -> bool:
        return (partial or self.warm_start) and self.__sklearn_is_fitted__()

    def _begin(self, n_weights: int) -> np.random.Generator:
        """Start a model's history, and return the generator of its first weights."""
        require_room_to_train(n_weights, self.dtype)
        self.seed_ = draw_seed(self.random_state)
        self.n_steps_ = self.n_iter_ = 0
        self.loss_curve_ = []
        self.optimizer_state_ = {}
        return np.random.default_rng(self.seed_)

    def _follow(self, feed: Feed) -> None:
        """Before training goes on with these rows, let in the columns that they make vary."""
        if self.scaler_:
            self.scaler_ = following(self.scaler_, Columns(self._engine(), feed))

    def _batch_size(self, n_rows: int) -> int:
        # Small sets need many steps per epoch, and large ones the speed of large batches.
        return (
            min(max(n_rows // 128, 16), 128) if self.batch_size == "auto" else int(self.batch_size)
        )

    def _epochs(self, n_rows: int) -> int:
        if self.max_iter != "auto":
            return int(self.max_iter)
        rows = min(ROWS_TO_LEARN, MOST_WORK // self._parameters()[0].size)
        return min(max(rows // n_rows, 20), 1000)

    @property
    def _solver(self) -> str:
        return self.solver

    def _auto_rate(self) -> float:
        return self._auto_learning_rates[self._solver]

    def _rate(self) -> float:
        return self._auto_rate() if self.learning_rate == "auto" else float(self.learning_rate)

    def _decay(self) -> float:
        return float(self.weight_decay)

    def _descent(self, partial: bool) -> Descent:
        # A stream has no horizon for a linear schedule to aim at.
        schedule = "inverse_sqrt" if partial and self.schedule == "linear" else self.schedule
        settings = self._solver, self.momentum, self._decay(), schedule
        return Descent(self._rate(), *settings, self.optimizer_state_)

    def _training_engine(self) -> Engine:
        engine = self._engine()
        self._require_unchanged("dtype", self._parameters()[0].dtype, engine.dtype)
        return engine

    def _train(
        self,
        feed: Feed,
        rule: Rule,
        partial: bool,
        judge: Judge | None = None,
        distort: Distort | None = None,
        least_epsilon: float = 0.0,
        order: Order | None = None,
    ) -> None:
        """Run `max_iter` epochs, or one if `partial`. Each draws its rows by any `order`."""
        engine, descent = self._training_engine(), self._descent(partial)
        descent.epsilon = max(descent.epsilon, least_epsilon)
        batches = feed.batches(self._batch_size(feed.n_rows), self.seed_, True, self.n_steps_)
        if order and order.batch_size:
            per_epoch = order.n_rows // order.batch_size
            batches = replace(batches, n_rows=order.n_rows, per_epoch=per_epoch, shuffle=False)
        program = engine.record(feed, rule, batches.largest, descent)
        plan = engine, program, batches, 1 if partial else self._epochs(feed.n_rows), descent
        if order:
            run: Run = ResampledRun(*plan, order=order)
        else:
            run = Run(*plan) if distort is None else DistortedRun(*plan, distort)
        stopping = StoppingRules.of(self, judge)
        train([Learner(run, self._parameters(), stopping, self._record_history)], self._title)
        is_plain = feed.rows is None and isinstance(feed.tables[0], np.ndarray)
        needs_python = distort or self.callback or self.verbose or (order and order.batch_size)
        if partial and is_plain and not needs_python:
            kept_by(self)[Stream] = Stream(self, engine, program, descent)

    def _streams(self, X: Any, *others: Array) -> bool:
        """Train for an epoch on the step that the last `partial_fit` kept, if that can be done."""
        if not self.__sklearn_is_fitted__() or (stream := self._kept.get(Stream)) is None:
            return False
        if is_clean(self, X) and not self._schema:
            return stream.go_on(self, X, *others)
        return bool(self._schema or is_frame(X)) and stream.go_on(
            self, *self._read(X).tables, *others
        )

    def _record_history(self, run: Run) -> None:
        recorded = (self.n_steps_ - run.steps.start) // run.batches.per_epoch
        self.loss_curve_ += run.losses[recorded:]
        self.n_steps_, self.n_iter_ = run.steps.start + run.done, len(self.loss_curve_)

    def _state_shapes(self) -> dict[str, tuple[int, ...]]:
        """Of whatever its rule keeps beside the optimiser's moments."""
        return {}

    def _check_fitted(self) -> None:
        super()._check_fitted()
        # The optimiser may hold a matrix either way round, and holds a vector as a row.
        shapes = {tuple(sorted(np.atleast_2d(array).shape)) for array in self._parameters()}
        others = self._state_shapes()
        for name, moment in self.optimizer_state_.items():
            fits = name == "damping" or tuple(sorted(moment.shape)) in shapes
            fits = moment.shape == others[name] if name in others else fits
            need(fits, f"optimizer_state_[{name!r:.60}] has the shape of no parameter.")
