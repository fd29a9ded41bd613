"""The Siamese network."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from fastnn._base.checks import BELOW_ONE, POSITIVE, one_of
from fastnn._base.types import Array
from fastnn._engine.conv import Conv
from fastnn._engine.engine import Rule
from fastnn._engine.feed import Feed
from fastnn._engine.forward import Forward
from fastnn._engine.optimizers import SOLVERS
from fastnn._engine.resampling import Order
from fastnn._estimator import fields as f
from fastnn._estimator.base import Transformer
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.first_weights import glorot_uniform
from fastnn._estimator.images import layers_of
from fastnn._estimator.kept import TRANSFORM
from fastnn._estimator.labels import distinct_labels, encode_labels, read_labels
from fastnn._estimator.streaming import all_at_once
from fastnn._kernels.ops import Activation, Buffer, Cost, Source
from fastnn._rules.network import Network, Targets
from fastnn._rules.siamese import Contrast, Regularised, SegmentContrast
from fastnn.deep._examples import Examples
from fastnn.deep._layer_checks import MATRICES, VECTORS
from fastnn.deep._network import DeepNetwork
from fastnn.deep._pairing import Segments, order_of_rows, unlike_distances

MOST_ROWS = 4096  # of a batch, which has a matrix over its pairs
SEGMENT_STEPS = 1500


class Grouped(NamedTuple):
    y: Any
    groups: Any


@declared
class SiameseNetwork(Transformer, DeepNetwork):
    """Embeds rows so that those of one class lie close together, and others apart."""

    hidden_layer_sizes: Any = setting(
        default=(128, 128, 32),
        kw_only=False,
        help="The units of each layer, from the input up. The first may each be a `Conv`, and the "
        "last is the embedding, which is linear.",
    )
    margin: float = setting(
        default=1.0,
        allowed=POSITIVE,
        help="Unlike rows are pushed this far apart. So half of it tells like pairs from unlike.",
    )
    reconstruction: float = setting(
        default=0.0,
        allowed=BELOW_ONE,
        help="The share of the loss that is a decoder's squared error. The last layer then has as "
        "many units again, which only the decoder reads.",
    )
    solver: str = setting(default="adam", allowed=one_of(*SOLVERS), help="The optimiser.")
    batch_size: int | str = setting(
        default="auto",
        help=f'At most {MOST_ROWS:,} rows, all of whose pairs count. "auto" is the rows over 64, '
        "held between 32 and 128, or with `groups` 16 segments.",
    )
    max_iter: int | str = setting(default="auto", help='Epochs. "auto" is `auto_epochs_`.')
    weight_decay: float | str = setting(
        default="auto", help='As in AdamW. "auto" follows the length of the fit.'
    )

    n_components_ = fitted(f.size("components"), "The width of the embedding.")
    decoder_coefs_ = fitted(MATRICES, "With `reconstruction`, the decoder's weights.")
    decoder_intercepts_ = fitted(VECTORS, "Their biases.")
    segment_scales_ = fitted(
        f.maybe(f.list_of(f.POSITIVE, 2, tuple)),
        "With `groups`, the first squared distances of unlike segments' means and covariances.",
    )

    _predicts_from = *DeepNetwork._predicts_from, "n_components_"
    _learns = *DeepNetwork._learns, "decoder_coefs_", "decoder_intercepts_"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        sample_weight: Any = None,
        X_unlabeled: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Learn from all the pairs of each batch, which are alike if their labels in `y` are.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)
        y : array-like of shape (n,)
        groups : array-like of shape (n,), optional
            Marks the frames of each segment, such as a recording. Segments are then compared, by
            the means and covariances of their frames' embeddings.
        sample_weight : array-like of shape (n,), optional
            A pair's weight is the product of its rows'.
        X_unlabeled, X_val, y_val : optional
            As in `DeepClassifier`. The classes in `y_val` may be new ones.
        """
        if groups is not None and (X_val is not None or self._must_stop_early or self.distort):
            raise ValueError("groups cannot be combined with X_val, early_stopping or distort.")
        labels = y if y is None or groups is None else Grouped(y, groups)
        return super().fit(X, labels, sample_weight, X_unlabeled, X_val=X_val, y_val=y_val)

    @all_at_once
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one more epoch, on the pairs among these rows. It compares no segments."""
        return self._partial_fit(X, y, sample_weight)

    def transform(self, X: Any) -> Array:
        """The embeddings, of shape (n, hidden_layer_sizes[-1]). A segment's is its frames' mean."""
        return self._answer(TRANSFORM, X)

    def _record_transform(self, forward: Forward, feed: Feed) -> Buffer:
        feed = self._network().after(feed.scaled(self.scaler_))
        outputs = forward.read(feed, self.coefs_[0].dtype)
        return outputs.step.resize(outputs, self.n_components_)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    @property
    def _layers_asked(self) -> list[int | Conv]:
        return layers_of(self.hidden_layer_sizes)[:-1]

    @property
    def _cost(self) -> Cost:
        """For splits, which keep the classes in proportion."""
        return Cost.SOFTMAX

    @property
    def _tries_durations(self) -> bool:
        return True

    def _read_targets(self, y: Any, reset: bool, classes: Any = None) -> Array:
        """The numbers of each row's class, and of any segment, among those of this call."""
        width = next(reversed(layers_of(self.hidden_layer_sizes)), None)
        if not isinstance(width, int):
            raise ValueError("hidden_layer_sizes must end with a number, the embedding's width.")
        if reset:
            self.n_components_, self.n_outputs_ = width, width * (2 if self.reconstruction else 1)
        self._require_unchanged("hidden_layer_sizes' last", self.n_components_, width)
        has_decoder = self.n_outputs_ > width
        self._require_unchanged("reconstruction > 0", has_decoder, self.reconstruction > 0)
        columns = [
            _numbered(*own)
            for own in zip(y if isinstance(y, Grouped) else [y], Grouped._fields, strict=False)
        ]
        if len(columns[-1]) != len(columns[0]):
            raise ValueError(f"y has {len(columns[0])} labels, but groups has {len(columns[-1])}.")
        return np.column_stack(columns).astype(np.float32)

    def _read_examples(self, *arguments: Any, **options: Any) -> Examples:
        examples = super()._read_examples(*arguments, **options)
        if examples.targets.shape[1] == 1:
            return examples
        return examples._replace(segments=Segments(*examples.own_targets.T))

    def _target_source(self, targets: Array) -> Source:
        return Source(targets[:, :1])

    def _targets(self, examples: Examples, mean_weight: float = 1.0) -> Targets:
        settings: dict[str, Any] = vars(super()._targets(examples, mean_weight)) | {
            "level": float(self.margin),
            "width": self.n_components_,
            "share": 1 - float(self.reconstruction),
        }
        if not (segments := examples.segments):
            return Contrast(**settings)
        self.segment_scales_ = self.segment_scales_ or self._first_distances(examples, segments)
        return SegmentContrast(**settings, length=segments.length, scales=self.segment_scales_)

    def _first_distances(self, train: Examples, segments: Segments) -> tuple[float, float]:
        """Were the scales far from these, the push would vanish, and the embedding collapse."""
        order = segments.order(None).draw(np.random.default_rng(self.seed_))
        places = order[: 64 * segments.length]
        feed = self._network().after(train.feed.only(places).scaled(self.scaler_))
        codes = self._engine().evaluate(feed)[:, : self.n_components_].astype(np.float64)
        classes = train.own_targets[places[:: segments.length], 0]
        return unlike_distances(codes.reshape(-1, segments.length, self.n_components_), classes)

    @property
    def _decoder_widths(self) -> list[int]:
        return [*self._dense_widths[::-1], self._n_inputs]

    def _start_layers(self, train: Examples, rng: np.random.Generator) -> None:
        super()._start_layers(train, rng)
        widths = self._decoder_widths if self.reconstruction else []
        self.decoder_coefs_ = [glorot_uniform(rng, *own, self.dtype) for own in pairwise(widths)]
        self.decoder_intercepts_ = [np.zeros(width, self.dtype) for width in widths[1:]]
        self.segment_scales_ = None

    def _start_outputs(self, train: Examples) -> None:
        """Zeros would be a fixed point."""

    def _choose_epochs(self, train: Examples, rng: np.random.Generator) -> None:
        if not (train.segments or self._has_scarce_pairs(train)):  # held-out rows need pairs
            super()._choose_epochs(train, rng)

    def _fine_tune(self, train: Examples, validation: Examples | None, partial: bool) -> None:
        if segments := train.segments:
            _, n_rows, batch_size = segments.order(self._given_batch_size)
            self.auto_epochs_ = -(-SEGMENT_STEPS * (batch_size or 1) // n_rows)
        elif not partial:
            self.segment_scales_ = None
        super()._fine_tune(train, validation, partial)

    def _epochs(self, n_rows: int) -> int:
        """An epoch draws only some frames of each segment, so the rows set no limit."""
        if self._compares_segments and self.max_iter == "auto":
            return self.auto_epochs_
        return super()._epochs(n_rows)

    @property
    def _compares_segments(self) -> bool:
        """Whether the latest `fit` had `groups`."""
        return self.segment_scales_ is not None

    @property
    def _given_batch_size(self) -> int | None:
        return None if self.batch_size == "auto" else min(int(self.batch_size), MOST_ROWS)

    def _batch_size(self, n_rows: int) -> int:
        return self._given_batch_size or min(max(n_rows // 64, 32), 128)

    def _has_scarce_pairs(self, train: Examples) -> bool:
        """Whether a row would seldom meet one of its class in a random batch."""
        _, counts = np.unique(train.own_targets[:, 0], return_counts=True)
        n_rows = train.feed.n_rows
        return bool(counts @ (counts - 1) * self._batch_size(n_rows) < 0.5 * n_rows**2)

    def _order(self, train: Examples) -> Order | None:
        if segments := train.segments:
            return segments.order(self._given_batch_size)
        if self.distort is not None or not self._has_scarce_pairs(train):
            return None
        return order_of_rows(train.own_targets[:, 0], self._batch_size(train.feed.n_rows))

    def _parameters(self) -> Sequence[Array]:
        return *super()._parameters(), *self.decoder_coefs_, *self.decoder_intercepts_

    def _rule(self, targets: Any) -> Rule:
        if not self.decoder_coefs_:
            return super()._rule(targets)
        network = self._network()
        hidden = network.activations[len(network.windows) : -1][::-1]
        decoder = Network(
            self.decoder_coefs_, self.decoder_intercepts_, [*hidden, Activation.IDENTITY]
        )
        return Regularised(network, targets, decoder, float(self.reconstruction), self.dropout)

    def _can_take_rows_of(self, owner: Any) -> bool:
        return False

    def _check_fitted(self) -> None:
        super()._check_fitted()
        widths = self._decoder_widths if self.decoder_coefs_ else []
        f.need_shapes("decoder_coefs_", self.decoder_coefs_, [*pairwise(widths)])
        f.need_shapes("decoder_intercepts_", self.decoder_intercepts_, [[w] for w in widths[1:]])
        f.need(
            self.n_outputs_ == self.n_components_ * (2 if widths else 1), "n_components_ is wrong."
        )


def _numbered(values: Any, name: str) -> Array:
    try:
        labels = read_labels(values)
    except ValueError as error:
        raise error if name == "y" else ValueError(f"groups is read as y is. {error}") from None
    if labels.ndim != 1:
        raise ValueError(f"{name} must have one label for each row, not shape {labels.shape}.")
    return encode_labels(labels, distinct_labels(labels))
