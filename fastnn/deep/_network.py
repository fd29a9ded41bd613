"""What the deep classifier and regressor share."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.forward import Forward
from fastnn._engine.optimizers import Descent
from fastnn._engine.step import ACTIVATIONS
from fastnn._estimator import encoding, scaling
from fastnn._estimator import fields as f
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.fields import need
from fastnn._estimator.first_weights import best_constant, first_layers, require_room_to_train
from fastnn._estimator.frames import pass_names
from fastnn._estimator.images import ImageReader
from fastnn._estimator.penalty import choose_penalty, share_for
from fastnn._estimator.splitting import split_rows
from fastnn._estimator.tables import TableReader
from fastnn._estimator.validation import has_validation, require_targets
from fastnn._estimator.weights import (
    first_biases,
    for_statistics,
    read_weights,
    require_some_weight,
)
from fastnn._kernels.ops import Activation, Buffer, Cost
from fastnn._rules.network import Network
from fastnn._rules.settings import LAYERS
from fastnn.blocks import Block
from fastnn.deep._affine import AffineDistortion
from fastnn.deep._examples import Examples
from fastnn.deep._layer_checks import BLOCK, MATRICES, VECTORS, need_layers, need_stack
from fastnn.deep._pretraining import fit_blocks, make_blocks, unroll, with_own_first
from fastnn.deep._tuning import FineTuner

MANY_ROWS = 20_000
UNLABELED_EPSILON = 1e-3
TUNED_RATE, TUNED_WIDTH = 0.01, 128  # a wider layer or table gets less
FEW_EPOCHS = 5  # too few to learn the noise
SMALL_TABLE, GLANCE_ROWS = 2**19, 2000


@declared
class DeepNetwork(FineTuner, ImageReader, TableReader):
    """A subclass says how `y` becomes targets, and what the outputs mean."""

    hidden_layer_sizes: Any = setting(
        default=(128,),
        kw_only=False,
        also=LAYERS,
        help="The units of each hidden layer, from the input up. The first may each be a `Conv`.",
    )
    pretrain: Any = setting(
        default=None,
        help="An `RBM`, `AutoEncoder` or `PSD` for every hidden layer, or one per layer, as in "
        "`StackedEncoder`.",
    )
    activation: str = setting(
        default="auto", help='"auto" is each block\'s own when pre-trained, and otherwise ReLU.'
    )
    standardize: bool | str = setting(
        default="auto",
        help='"auto" encodes each column robustly, with bins unless it pre-trains; see '
        "docs/algorithms.md. True z-scores the numbers, and False leaves them alone.",
    )
    validation_fraction: float = setting(
        default=0.1, help="The share of rows held out for early stopping when there is no `X_val`."
    )
    learning_rate: float | str = setting(
        default="auto",
        help='The first rate. "auto" is 0.003 for Adam, up to 0.01 for a narrow network with a '
        "`penalty_`, and up to 0.03 for sigmoid units on few rows.",
    )

    coefs_ = fitted(
        MATRICES,
        "Each layer's (inputs, outputs) weights. They act on scaled inputs. Those of a `Conv` "
        "reshape to (height, width, channels, filters).",
    )
    intercepts_ = fitted(VECTORS, "Each layer's biases.")
    n_outputs_ = fitted(f.size("outputs"))
    activations_ = fitted(f.list_of(f.ACTIVATION), "That of each hidden layer.")
    blocks_ = fitted(
        f.list_of(BLOCK),
        "The blocks, as pre-training left them. The first takes X, and each other the one below.",
    )
    n_unlabeled_ = fitted(f.TALLY, "The rows of `X_unlabeled`.")
    _is_abstract = True

    _learns: Any = (
        "coefs_",
        "intercepts_",
        "activations_",
        "target_scaler_",
        "validation_loss_curve_",
    )
    _predicts_from: Any = (
        "coefs_",
        "intercepts_",
        "activations_",
        "convolutions_",
        "image_shape_",
        "scaler_",
        "target_scaler_",
        "classes_",
        "multilabel_",
        "out_activation_",
        "never_negative_",
    )
    _auto_learning_rates: ClassVar[dict[str, float]] = {"sgd": 0.01, "adam": 0.003}

    def _read_targets(self, y: Any, reset: bool, classes: Any = None) -> Array:
        """A table with a row per example. With `reset` this defines `n_outputs_`."""
        raise NotImplementedError

    def _note_targets(self, targets: Array) -> None:
        """Those of rows whose weight matters."""

    def _as_learned(self, targets: Array) -> Array:
        return targets

    def _class_weights(self, targets: Array, partial: bool, weights: Array) -> Array | None:
        return None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        X_unlabeled: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Pre-train, if there is a block to do it, then train the whole network on `y`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)
        y : array-like of shape (n,) or (n, n_outputs)
        sample_weight : array-like of shape (n,), optional
            Only their ratios matter. Rows of no weight, or far out with almost none, are left out.
        X_unlabeled : array-like or sparse matrix of shape (m, n_features), optional
            More rows for scaling and pre-training. A fit that pre-trains nothing refuses them.
        X_val, y_val, sample_weight_val : optional
            Rows to stop early on, in place of a share of X.
        """
        validates = has_validation(X_val, y_val, sample_weight_val)
        resume = self._resumes(partial=False)
        given = X, y, sample_weight, X_unlabeled, X_val, y_val, sample_weight_val
        with self._fitting(resume, *given):
            pretrains = self.pretrain and self._layers_asked and not resume
            if X_unlabeled is not None and not pretrains:
                raise ValueError(
                    "X_unlabeled is for pre-training, and this fit does none. Give the network a "
                    "hidden layer and a block in pretrain, and do not continue it by warm_start."
                )
            require_targets(self, y)
            feed = self._read(X) if resume else self._read_first(X)
            train, validation = self._read_examples(feed, y, sample_weight, not resume), None
            self._check_tuning(self._layer_shapes(), partial=False)
            if not resume:
                rng = self._begin(self._count_weights())
            if validates:
                held = self._read_like(X_val, feed.schema, "X_val")
                validation = self._read_examples(held, y_val, sample_weight_val, False, "X_val")
                train = train._replace(
                    feed=replace(train.feed, has_gaps=feed.has_gaps or held.has_gaps)
                )
            elif self._must_stop_early:
                train, validation = self._hold_out(train)
            if resume:
                self._follow(train.feed)
            else:
                self._initialize(train, X_unlabeled, rng)
                self._choose_penalty(train, validation, rng)
            self._fine_tune(train, validation, partial=False)
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        if sample_weight is None and y is not None and self._is_unweighted_stream:
            targets = self._read_targets(y, False, classes)
            self.n_samples_seen_ += len(targets)
            if self._streams(X, self._as_learned(targets)):
                self._note_targets(targets)
                return self
            self.n_samples_seen_ -= len(targets)
        resume = self._resumes(partial=True)
        with self._fitting(resume, X, y, sample_weight, classes, partial=True):
            if self._must_stop_early:
                raise ValueError("partial_fit makes one epoch, and cannot use early_stopping=True.")
            require_targets(self, y)
            feed = self._read(X) if resume else self._read_first(X, is_stream=True)
            train = self._read_examples(
                feed, y, sample_weight, not resume, classes=classes, partial=True
            )
            self._check_tuning(self._layer_shapes(), partial=True)
            if not resume:
                rng = self._begin(self._count_weights())
                self._initialize(train, None, rng, is_stream=True)
            elif train.feed.n_rows:
                self._follow(train.feed)
            if train.feed.n_rows:
                self._fine_tune(train, None, partial=True)
        return self

    def _record_outputs(self, forward: Forward, feed: Feed) -> Buffer:
        feed = self._network().after(feed.scaled(self.scaler_))
        return forward.cast(forward.read(feed, self.coefs_[0].dtype))

    @property
    def _is_unweighted_stream(self) -> bool:
        state = vars(self)
        return state.get("mean_weight_") == 1 and state.get("class_weight") is None

    @property
    def _must_stop_early(self) -> bool:
        return self.early_stopping != "auto" and bool(self.early_stopping)

    def _parameters(self) -> Sequence[Array]:
        return *self.coefs_, *self.intercepts_

    def _layer_shapes(self) -> list[tuple[int, int]]:
        return self._weight_shapes(self._n_inputs, self.n_outputs_)

    def _count_weights(self) -> int:
        return sum(a * b for a, b in self._layer_shapes())

    def _network(self) -> Network:
        hidden = [ACTIVATIONS[name] for name in self.activations_]
        return Network(self.coefs_, self.intercepts_, [*hidden, Activation.IDENTITY], self._windows)

    # Examples

    def _read_examples(
        self,
        feed: Feed,
        y: Any,
        sample_weight: Any,
        reset: bool,
        name: str = "X",
        classes: Any = None,
        partial: bool = False,
    ) -> Examples:
        targets = self._read_targets(y, reset, classes)
        if len(targets) != feed.n_rows:
            raise ValueError(
                f"Inconsistent numbers of samples: {feed.n_rows} in {name}, {len(targets)} targets."
            )
        by_class = functools.partial(self._class_weights, targets, partial)
        weights = read_weights(sample_weight, [*feed.tables, targets], by_class)
        if reset or not partial:  # a later chunk of a stream may be idle
            require_some_weight(weights)
        examples = Examples(feed, targets, weights)
        if weights is not None and not weights.relative.all():
            examples = examples.at_rows(np.flatnonzero(weights.relative))
        self._note_targets(examples.own_targets)
        return examples

    def _strata(self, targets: Array) -> Array | None:
        return targets[:, 0] if self._cost == Cost.SOFTMAX else None

    def _hold_out(self, examples: Examples) -> tuple[Examples, Examples]:
        rows = (
            np.arange(len(examples.targets)) if examples.feed.rows is None else examples.feed.rows
        )
        strata = self._strata(examples.targets)
        rng = np.random.default_rng([self.seed_, 1])  # a warm start holds out the same rows
        train, validation = split_rows(rows, strata, self.validation_fraction, rng)
        return examples.at_rows(train), examples.at_rows(validation)

    # First weights

    def _initialize(
        self, train: Examples, X_unlabeled: Any, rng: np.random.Generator, is_stream: bool = False
    ) -> None:
        blocks = [] if self.pretrain is None else make_blocks(self, self.pretrain, rng)
        for block in blocks:
            block._prepare_for_fine_tuning()
        self.activations_ = self._choose_activations(blocks)
        feed = train.feed
        weights = for_statistics(train.unequal_weights, self._strata(train.own_targets))
        if X_unlabeled is not None:
            feed = feed.followed_by(self._read_like(X_unlabeled, feed.schema, "X_unlabeled"))
        self.n_unlabeled_ = feed.n_rows - train.feed.n_rows
        if weights is not None:
            weights = np.r_[weights, np.full(self.n_unlabeled_, weights.mean())]
        columns = Columns(self._engine(), feed, weights)
        self.scaler_ = self._fit_scaler(columns, blocks, is_stream)
        self.penalty_, self.auto_epochs_, self.weight_decay_ = None, None, 0.0
        self._check_tuning(self._layer_shapes(), is_stream)
        require_room_to_train(self._count_weights(), self.dtype)
        fit_blocks(blocks, feed.scaled(self.scaler_))
        self.blocks_ = blocks
        self._start_layers(train, rng)
        if blocks:
            blocks[0]._take_rows_of(self)
        if not self.convolutions_:
            self._silence_idle_inputs(feed, is_stream)

    def _start_layers(self, train: Examples, rng: np.random.Generator) -> None:
        trained, gain = unroll(self.blocks_)
        shapes = self._layer_shapes()[len(trained) :]
        n_filtering = 0 if trained else len(self.convolutions_)
        coefs, biases = first_layers(rng, shapes, self.dtype, self._cost, n_filtering)
        self.coefs_ = [np.array(W, self.dtype, order="C") for W, _ in trained] + coefs
        self.intercepts_ = [np.array(b, self.dtype) for _, b in trained] + biases
        if gain is not None:
            self.coefs_[-1] *= np.resize(gain, len(self.coefs_[-1]))[:, None]
        self._start_outputs(train)

    def _start_outputs(self, train: Examples) -> None:
        biases, weights = self.intercepts_[-1], train.unequal_weights
        biases += first_biases(self._cost, train.own_targets, weights, self.n_outputs_)
        if self.convolutions_ and self.max_iter == "auto":
            # The briefest trial is then the best constant.
            self.coefs_[-1][:] = 0
            biases[:] = best_constant(self._targets(train), train.feed.rows, self.n_outputs_)

    def _silence_idle_inputs(self, feed: Feed, is_stream: bool) -> None:
        """Should a constant column vary later, it starts with no influence.

        If all were to, the hidden units could never come to differ.
        """
        is_idle = np.zeros(self._n_inputs, bool)
        is_idle[: self.n_features_in_] = (
            False if self.scaler_.constant is None else self.scaler_.constant
        )
        if is_stream and feed.schema:  # a level may be declared, and not yet seen
            is_idle = Columns(self._engine(), feed.scaled(self.scaler_)).span == 0
        if not is_idle.all():
            self._silence(is_idle)

    def _silence(self, is_idle: Array) -> None:
        self.coefs_[0][is_idle] = 0

    def _choose_penalty(
        self, train: Examples, validation: Examples | None, rng: np.random.Generator
    ) -> None:
        if self._tries_durations:
            stops_early = validation and self.early_stopping
            if self.max_iter == "auto" and self.distort is None and not stops_early:
                self._choose_epochs(train, rng)
            return
        is_brief = self.max_iter != "auto" and int(self.max_iter) <= FEW_EPOCHS
        if self.weight_decay != "auto" or self.solver == "lm" or is_brief or self.n_unlabeled_:
            return
        if self.image_shape_:
            return
        feed, is_helped = train.feed, self.blocks_ or self.distort is not None
        if is_helped or feed.n_rows * feed.n_features > SMALL_TABLE:
            glance = feed.only(np.arange(0, feed.n_rows, -(-feed.n_rows // GLANCE_ROWS)))
            is_image = isinstance(self.distort, AffineDistortion)
            if is_image or encoding.are_pixels(Columns(self._engine(), glance)):
                return
        problem = self._problem(train)._replace(validation=validation and self._problem(validation))
        self.penalty_ = share_for(self.activations_) * choose_penalty(
            self._engine(), [problem], rng
        )
        self.intercepts_[-1][:] = best_constant(problem.targets, feed.rows, self.n_outputs_)

    def _can_take_rows_of(self, owner: Any) -> bool:
        """Whether the owner's map and its own make one."""
        if self.image_shape_:  # its owner's rows may have other columns
            return False
        are_plain = type(owner.scaler_) is type(self.scaler_) is Scaler
        return are_plain or (self.scaler_.is_identity and not self.blocks_)

    def _take_rows_of(self, owner: Any, columns: Any = slice(None)) -> None:
        """Having been fitted on these columns of a model's scaled rows, read the model's own."""
        scaler = owner.scaler_.at(columns)
        self.scaler_, self.n_features_in_ = scaler.then(self.scaler_), len(scaler.shift)
        pass_names(owner, self, columns)
        if self.blocks_:
            self.blocks_ = with_own_first(self.blocks_)
            self.blocks_[0]._take_rows_of(owner, columns)

    def _choose_activations(self, blocks: Sequence[Block]) -> list[str]:
        own = [block._activation for block in blocks]
        if self.activation != "auto" and any(name != self.activation for name in own):
            raise ValueError(
                f"activation={self.activation!r} conflicts with the pre-trained layers' {own}. "
                'Leave it at "auto".'
            )
        name = "relu" if self.activation == "auto" else self.activation
        return own or [name] * len(self._layers_asked)

    def _fit_scaler(self, columns: Columns, blocks: Sequence[Block], is_stream: bool) -> Scaler:
        if self.distort is not None and (columns.feed.schema or columns.feed.has_gaps):
            raise ValueError("distort needs a table of numbers, with no categories, dates or gaps.")
        is_binary = bool(blocks) and blocks[0]._is_binary
        if is_binary and self.standardize not in ("auto", False):
            raise ValueError(
                'standardize=True leaves the [0, 1] that a binary block needs. Use "auto".'
            )
        if self.convolutions_ and self.standardize:
            by_channel = scaling.channel_range if is_binary else scaling.channel_z_scores
            return by_channel(columns, self.image_shape_[2])
        is_image = self.image_shape_ or isinstance(self.distort, AffineDistortion)
        if is_image and self.standardize == "auto":
            return (scaling.unit_range if is_binary else scaling.for_images)(columns)
        has_bins = self._layers_asked and not blocks and self.solver != "lm"
        style = encoding.UNIT if is_binary else encoding.BINNED if has_bins else encoding.STRAIGHT
        return encoding.for_supervised(columns, self.standardize, style, is_stream)

    # Training

    @property
    def _follows_penalty(self) -> bool:
        """Pre-trained sigmoids learn slowly, and keep their long schedule."""
        return super()._follows_penalty and not self.blocks_

    def _auto_rate(self) -> float:
        """Sigmoids are flat, and need larger steps where the data gives them few."""
        boost = min(max(math.sqrt(MANY_ROWS / self.n_samples_seen_), 1), 10)
        if self.convolutions_:  # random filters would saturate, and those of an RBM are large
            boost = min(2 * boost, 10) if self.blocks_ else 1
        rate = super()._auto_rate() * (boost if "sigmoid" in self.activations_ else 1)
        if not self._follows_penalty:
            return rate
        width = max(*map(len, self.intercepts_), math.sqrt(TUNED_WIDTH * self.n_features_in_))
        return max(rate, TUNED_RATE * min(TUNED_WIDTH / width, 1))

    def _descent(self, partial: bool) -> Descent:
        """Plain Adam would rewrite, at full speed, what only the unlabelled rows could teach."""
        descent, share = super()._descent(partial), min(self.n_unlabeled_ / MANY_ROWS, 1)
        return replace(descent, epsilon=descent.epsilon + share * UNLABELED_EPSILON)

    def _fine_tune(self, train: Examples, validation: Examples | None, partial: bool) -> None:
        layers = [*self.convolutions_, *self._dense_widths[:-1]]
        self._require_unchanged("hidden_layer_sizes", layers, self._layers_asked)
        self._require_unchanged(
            "activation", self.activations_, self._choose_activations(self.blocks_)
        )
        if self.distort is not None:  # it may move any column
            self.scaler_ = replace(self.scaler_, constant=None)
        super()._fine_tune(train, validation, partial)

    def _upgrade_fitted_format_1(self) -> None:
        self.penalty_, self.auto_epochs_, self.weight_decay_ = None, None, float(self.weight_decay)
        self.mean_weight_ = self.__dict__.pop("weight_seen_") / self.n_samples_seen_
        if self.blocks_:
            self.blocks_ = with_own_first(self.blocks_)
            self.blocks_[0]._take_rows_of(self)

    def _check_fitted(self) -> None:
        self._check_layers()
        super()._check_fitted()

    def _check_layers(self) -> None:
        shapes = self._shapes(self._n_inputs, [*self._dense_widths[:-1], self.n_outputs_])
        need_layers(self, shapes)
        n_hidden = len(shapes) - 1
        need(len(self.activations_) == n_hidden, "activations_ must have one per hidden layer.")
        if self.blocks_:
            need(len(self.blocks_) == n_hidden, "blocks_ must have one per hidden layer.")
            need_stack(self, shapes[:-1])

    @property
    def _dense_widths(self) -> list[int]:
        return [len(bias) for bias in self.intercepts_[len(self._windows) :]]
