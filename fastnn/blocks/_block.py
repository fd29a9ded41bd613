"""What the building blocks share."""

from __future__ import annotations

from typing import Any, ClassVar, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastnn._base.tables import as_table, require_unit_range
from fastnn._base.types import Array
from fastnn._engine.dense import Dense
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.forward import Forward
from fastnn._engine.step import UNITS, Step
from fastnn._estimator import fields as f
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted
from fastnn._estimator.frames import pass_names
from fastnn._estimator.kept import Question
from fastnn._estimator.scaling import unit_range
from fastnn._kernels.arrays import finite_range
from fastnn._kernels.contract import Domain
from fastnn._kernels.ops import Activation, Buffer
from fastnn._rules.tied import reconstruction_scores
from fastnn.blocks._unsupervised import Extras, Unsupervised

RANGE_REMEDY = (
    'Fit with input_range="scale", or scale it first, as MinMaxScaler(clip=True) does. '
    "For codes of a few states, such as genotypes, there is CategoricalRBM."
)
FEWEST_PIXELS = 8  # whole numbers, to tell them from chance
DECODED = Question("_record_decoded", "_read_codes")


@declared
class Block(Unsupervised):
    """One with an encoder and a decoder."""

    _is_abstract = True

    @property
    def _is_binary(self) -> bool:
        """Whether the input must lie in [0, 1]."""
        return False

    def _encoder(self) -> Dense:
        raise NotImplementedError

    def _decoder(self) -> Dense:
        raise NotImplementedError

    def _scaled_decoder(self) -> Dense:
        """One that gives rows as the scaler does."""
        return self._decoder()

    def _row_scores(self, step: Step, x: Buffer) -> Buffer:
        """The column of minus each scaled row's cost: by default, half its squared error."""
        outputs = self._decoder()(step, self._encoder()(step, x))
        return reconstruction_scores(outputs, x, "squared_error")

    @property
    def _can_pretrain(self) -> bool:
        return True

    def _prepare_as_layer(self) -> None:
        """Settle any "auto" settings that suit a stack's clone of the block."""

    def _prepare_for_fine_tuning(self) -> None:
        """Likewise, where the stack is a supervised network."""

    def inverse_transform(self, X: Any) -> Array:
        """The decoder's output for these codes, in the units of the training data."""
        return self._unscale(self._answer(DECODED, X))

    def _read_codes(self, X: Any) -> Feed:
        check_is_fitted(self)
        codes = as_table(X)
        if codes.shape[1] != self._n_features_out:
            raise ValueError(
                f"X has {codes.shape[1]} columns, but codes have {self._n_features_out}."
            )
        finite_range(codes)
        return Feed.of(codes)

    def _record_decoded(self, forward: Forward, codes: Feed) -> Buffer:
        return forward.read(self._decoder().after(codes), self._parameters()[0].dtype)

    def _unscale(self, values: Array) -> Array:
        return values if self.scaler_ is None else self.scaler_.inverse_transform(values)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    @property
    def _width(self) -> int:
        return int(self.n_components)

    def _fit_layer(self, feed: Feed) -> None:
        self._fit_feed(feed, False, False, Extras(is_layer=True))

    @property
    def _n_visible(self) -> int:
        return self.n_features_in_

    @property
    def _n_weights(self) -> int:
        return self._width * self._n_visible

    def _require_same_shape(self) -> None:
        self._require_unchanged("n_components", len(self.components_), self._width)

    def _take_rows_of(self, owner: Any, columns: Any = slice(None)) -> bool:
        """Having been fitted on these columns of a model's scaled rows, read the model's own.

        Returns whether it can: a block reads neither categories nor gaps.
        """
        if scaler := owner.scaler_.at(columns).as_affine:
            self.scaler_ = scaler.then(self.scaler_)
            pass_names(owner, self, columns)
        return bool(scaler)

    def _encode(self, feed: Feed) -> Feed:
        return self._encoder().after(self._inputs(feed))

    def _upgrade(self, version: int) -> None:
        if version == 1 and hasattr(self, "components_"):
            self.validation_scores_ = None
        super()._upgrade(version)


@declared
class TiedBlock(Block):
    """A block whose decoder is its encoder transposed."""

    components_ = fitted(f.floats("hidden units", "features"))
    scaler_ = fitted(
        f.maybe(f.scaler("features")),
        "The map from X to the rows on which the weights act, if any.",
    )
    intercept_hidden_ = fitted(f.floats("hidden units"))
    intercept_visible_ = fitted(f.floats("features"))

    _activation = cast(Any, "sigmoid")
    _parameter_names: ClassVar[tuple[str, ...]] = (
        "components_",
        "intercept_hidden_",
        "intercept_visible_",
    )

    @property
    def _is_binary(self) -> bool:
        return True

    def _take_rows_of(self, owner: Any, columns: Any = slice(None)) -> bool:
        takes = super()._take_rows_of(owner, columns)
        if takes and "input_range" in vars(self):  # a clone must scale them too
            self.input_range = "scale"
        return takes

    def _fit_scaler(self, columns: Columns) -> Scaler | None:
        return unit_range(columns) if self.input_range == "scale" else None

    def _scale(self, feed: Feed) -> Feed:
        # Within a stack, a block with no scaler only ever follows sigmoid units.
        if self.scaler_ is None and not feed.stages:
            require_unit_range(*self._range(feed), RANGE_REMEDY)
        return super()._scale(feed)

    @property
    def _domain(self) -> Domain:
        return Domain.UNIT if self.scaler_ is None else Domain.FINITE

    def _refuse_raw_pixels(self, feed: Feed) -> None:
        """New rows may leave [0, 1], as they do behind any scaler, but not as unscaled ones do."""
        if self.scaler_ or feed.stages or not feed.bounds or feed.bounds[1] <= 1:
            return
        values = next(Columns(self._engine(), feed).unconverted_chunks())
        values = values[values != 0]
        if len(values) >= FEWEST_PIXELS and not (values % 1).any() and np.median(values) > 3:
            require_unit_range(*feed.bounds, RANGE_REMEDY)

    def _range(self, feed: Feed) -> tuple[float, float]:
        if feed.scaler is None and feed.bounds:
            return feed.bounds
        low, high, _ = Columns(self._engine(), feed).extent
        return low.min(), high.max()

    def _start_weights(self, weights: Array, scaled: Columns) -> None:
        """Biases at the data's log-odds leave the weights to model what the means cannot."""
        # A visible unit's weights lie together, so that a zero in the input skips them.
        self.components_ = weights.astype(self.dtype, order="F")
        self.intercept_hidden_ = np.zeros(len(weights), self.dtype)
        self.intercept_visible_ = np.zeros(self._n_visible, self.dtype)
        if self._is_binary:
            n = scaled.feed.n_rows
            on = (n * self._first_means(scaled)[: self.n_features_in_].clip(0, 1) + 1) / (n + 2)
            self.intercept_visible_[: len(on)] = np.log(on / (1 - on))

    def _first_means(self, scaled: Columns) -> Array:
        return scaled.mean

    def _encoder(self) -> Dense:
        return Dense(self.components_.T, self.intercept_hidden_, UNITS[self._activation])

    def _decoder(self) -> Dense:
        activation = Activation.SIGMOID if self._is_binary else Activation.IDENTITY
        return Dense(self.components_, self.intercept_visible_, activation)

    def _upgrade(self, version: int) -> None:
        super()._upgrade(version)
        if "components_" in vars(self):
            self.components_ = np.asfortranarray(self.components_)
