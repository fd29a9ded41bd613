"""The deep belief network."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from functools import cache
from itertools import zip_longest
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from fastnn._base.checks import FLAG, check, integer
from fastnn._base.types import Array
from fastnn._engine.columns import apply, softmax
from fastnn._engine.dense import Dense, Unpooled
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.forward import Forward, evaluate_formula
from fastnn._estimator import encoding
from fastnn._estimator import fields as f
from fastnn._estimator.base import Transformer
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.fields import need, need_shapes
from fastnn._estimator.frames import pass_names
from fastnn._estimator.images import ImageReader
from fastnn._estimator.kept import PREDICTION, TRANSFORM, kept_by
from fastnn._estimator.labels import distinct_labels, encode_labels, read_labels
from fastnn._estimator.scaling import channel_range, clipped, identity, shared_units, unit_range
from fastnn._estimator.seeds import draw_seed
from fastnn._estimator.tables import TableReader
from fastnn._estimator.targets import Classifier
from fastnn._estimator.training import MiniBatchEstimator
from fastnn._estimator.validation import require_targets
from fastnn._kernels.ops import Activation, Buffer, Function, Pooling, Source
from fastnn._rules.belief import Labels, WakeSleep
from fastnn._rules.boltzmann.classifier import class_scores
from fastnn._rules.boltzmann.gibbs import run_chains
from fastnn._rules.boltzmann.machine import Model
from fastnn._rules.boltzmann.mixture import Mixture, draw_states
from fastnn._rules.settings import LAYERS, check_settings
from fastnn.blocks import BINARY_CONTRAST, RBM, GaussianRBM
from fastnn.deep._layer_checks import MATRICES, VECTORS, need_layers, need_stack
from fastnn.deep._pretraining import fit_blocks, make_blocks, require_a_layer, with_own_first

# Left free, a Gaussian unit takes for noise any column that is independent of the rest, and the
# labels on top would never hear of it.
FOR_CLASSES: dict[str, Any] = {"learn_variance": False, "min_variance": 0.25, "max_variance": 0.25}


@declared
class LabelledRBM(RBM):
    """The top of a network with labels. Its last `n_classes_` visible units are one softmax."""

    n_classes_ = fitted(f.size("classes"))

    @property
    def _model(self) -> Model:
        edges = np.array([self.n_features_in_ - self.n_classes_, self.n_features_in_])
        return replace(super()._model, edges=edges)

    def _independent_units(self, base: Array) -> Mixture:
        mixture = super()._independent_units(base)
        labels = mixture.means[0, -self.n_classes_ :]
        labels[:] = (labels / labels.sum()).clip(1e-6, 1 - 1e-6)
        return mixture

    def _check_fitted(self) -> None:
        super()._check_fitted()
        need(self.n_classes_ < self.n_features_in_, "n_classes_ leaves no other visible unit.")


@declared
class DeepBeliefNetwork(Classifier, Transformer, ImageReader, MiniBatchEstimator, TableReader):
    """A generative stack: an RBM on top, and below it layers that pass its samples down.

    RBMs are trained one layer at a time, and then all together by the up-down form of wake-sleep.
    Given `y`, the top RBM models the labels too, and the network can classify or draw a class.
    """

    hidden_layer_sizes: Any = setting(
        default=(256, 256),
        kw_only=False,
        also=LAYERS,
        help="The units of each hidden layer, from the input up. The first may each be a `Conv`.",
    )
    pretrain: Any = setting(
        default=None,
        help="An `RBM` for every layer, or one per layer, as in `StackedEncoder`; the first of "
        'several may be a `GaussianRBM`. Every `RBM` gets ``binarize=True``, and an "auto" '
        "rate of 0.3 for SGD. The top one's sampling settings hold in wake-sleep too. By "
        "default the first is "
        "Gaussian unless X is nearly binary, or pixels or counts. Given `y`, that one keeps"
        " a quarter of each column's variance.",
    )
    solver: str = setting(default="sgd")
    learning_rate: float | str = setting(
        default="auto",
        help='The first rate. It is for wake-sleep. "auto" is 0.02 for SGD, or with Gaussian '
        "units at most 1 / the width of the layer above them.",
    )
    momentum: float = setting(default=0.0)
    max_iter: int = setting(
        default=10, allowed=integer(0), help="Epochs of wake-sleep; 0 for none."
    )

    classes_ = fitted(f.maybe(f.labels("classes")))
    blocks_ = fitted(
        f.list_of(f.part(RBM, GaussianRBM, LabelledRBM), "layers"),
        "As pre-training left them. The first takes X, unless it has label units.",
    )
    top_ = fitted(
        f.part(RBM, LabelledRBM),
        "The top block after wake-sleep. Any label units are its last visible ones.",
    )
    class_means_ = fitted(
        f.maybe(f.floats("classes", None)),
        "Each class's mean of those visible units, where `sample` starts its chains.",
    )
    coefs_ = fitted(MATRICES, "The (inputs, outputs) weights that lead up to it, from the data on.")
    intercepts_ = fitted(VECTORS, "Their biases.")
    generative_coefs_ = fitted(
        MATRICES, "Those that lead down through the same layers, in the same order."
    )
    generative_intercepts_ = fitted(VECTORS, "Their biases.")
    scaler_ = fitted(
        f.encoder("features", "inputs"),
        "The map from X to the lowest units: into [0, 1] unless it is nearly binary, or for"
        " Gaussian units to a variance of 1 given the layer above.",
    )
    loss_curve_ = fitted(
        f.curve, "Each wake-sleep epoch's mean reconstruction loss, summed over the layers."
    )

    _predicts_from = (
        "coefs_",
        "intercepts_",
        "scaler_",
        "top_",
        "classes_",
        "convolutions_",
        "image_shape_",
    )
    _auto_learning_rates: ClassVar[dict[str, float]] = {"sgd": 0.02, "adam": 0.001}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Model the rows of X, and with them their classes if `y` is given."""
        resume = self._resumes(partial=False)
        with self._fitting(resume, X, y):
            feed = self._read(X) if resume else self._read_first(X)
            codes = self._read_labels(y, feed.n_rows, resume)
            if resume:
                layers = [*self.convolutions_, *self._dense_widths]
                self._require_unchanged("hidden_layer_sizes", layers, self._layers_asked)
                self._follow(feed)
            else:
                self._pretrain(feed, codes)
            if self.max_iter:
                feed = feed.scaled(self.scaler_)
                top = self.top_._rule(feed)
                rule = WakeSleep(self._ups(), self._downs(), top, self._labels(codes))
                self._train(feed, rule, partial=False)
        return self

    def sample(
        self,
        n_samples: int = 1,
        n_steps: int = 1000,
        *,
        y: Any = None,
        means: bool = False,
        random_state: Any = None,
    ) -> Array:
        """Rows drawn by `n_steps` Gibbs sweeps in the top RBM, and one pass down.

        `y` is a class for them all, or one for each. With `means`, the last layer gives its
        means and not a draw. Each call draws anew, unless `random_state` is given.
        """
        engine = self._fitted_engine()
        check_settings(n_samples=n_samples, n_steps=n_steps)
        check("means", means, FLAG)
        top, width = self.top_, self._width_below_top
        rng = top._sampler(random_state)
        states = top._noise(n_samples, rng)
        if y is not None or self.classes_ is not None:
            # From noise, a chain may fall into another class's basin and never leave.
            classes = self._starting_classes(y, len(states), rng)
            states[...] = draw_states(self.class_means_[classes], None, rng)
        is_label = np.arange(states.shape[1]) >= width
        clamped = None if y is None else np.broadcast_to(is_label, states.shape)
        rows, seed = np.zeros_like(states), draw_seed(rng)
        run_chains(engine, top._model, states, int(n_steps), seed, clamped, rows, kept_by(self))

        rows, states = rows[:, :width], states[:, :width]
        for down in reversed(self._downs()):
            rows = _going_down(engine, down, states, rng)
            is_real = down.activation == Activation.IDENTITY
            states = rng.normal(rows) if is_real else draw_states(rows, None, rng).view(np.uint8)
        varies = ~self.blocks_[0].is_constant_ if self._is_real else True
        return self.scaler_.inverse_transform((rows if means else states) * varies)

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability in the top RBM, given the mean activities of the layer below."""
        return self._answer(PREDICTION, X)

    def predict(self, X: Any) -> Array:
        """The likeliest class."""
        probabilities = self.predict_proba(X)
        return self._classes()[probabilities.argmax(axis=1)]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy of `predict`."""
        check_is_fitted(self)
        self._classes()
        require_targets(self, y)
        return float(super().score(X, y, sample_weight))

    def transform(self, X: Any) -> Array:
        """The top layer's mean activities. Any label units are set to their probabilities."""
        return self._answer(TRANSFORM, X)

    def _record_prediction(self, forward: Forward, feed: Feed) -> Buffer:
        return self._record_posterior(self._record_top_inputs(forward, feed, np.float64))

    def _record_transform(self, forward: Forward, feed: Feed) -> Buffer:
        dtype = self.top_.components_.dtype
        inputs = self._record_top_inputs(
            forward, feed, dtype if self.classes_ is None else np.float64
        )
        if self.classes_ is not None:
            labels = Dense(self.top_.components_.T[self._width_below_top :])
            inputs += labels(inputs.step, self._record_posterior(inputs))
        return forward.cast(apply(Function.SIGMOID, inputs), dtype)

    def _record_top_inputs(self, forward: Forward, feed: Feed, dtype: Any) -> Buffer:
        """What the top layer gets from the mean activities below it, and from no label."""
        feed, top = feed.scaled(self.scaler_), self.top_
        for layer in self._ups():
            feed = layer.after(feed)
        weights = top.components_.T[: None if top.convolutions_ else feed.n_features]
        feed = replace(top._encoder(), weights=weights, activation=Activation.IDENTITY).after(feed)
        return forward.read(feed, dtype)

    def _record_posterior(self, inputs: Buffer) -> Buffer:
        """Classes differ by little beside the sums over the hidden units, so this needs float64."""
        top, labels = self.top_, slice(-len(self._classes()), None)
        weights, biases = top.components_.T[labels], top.intercept_visible_[labels]
        return softmax(class_scores(inputs, [*map(inputs.step.constant, weights)]) + biases)

    @property
    def _n_features_out(self) -> int:
        return self.top_._n_features_out

    # Layers

    def _parameters(self) -> Sequence[Array]:
        layers: Any = *self._ups(), *self._downs()
        below = (array for layer in layers for array in (layer.weights, layer.bias))
        return *self.top_._parameters(), *below

    def _auto_rate(self) -> float:
        """A linear layer's curvature grows with its inputs, and a larger step would overshoot."""
        rate = super()._auto_rate()
        return min(rate, 1 / len(self.intercepts_[0])) if self._is_real else rate

    def _ups(self) -> list[Dense]:
        layers = zip_longest(self.coefs_, self.intercepts_, self._windows[: len(self.coefs_)])
        return [Dense(W, b, Activation.SIGMOID, None, w, Pooling.SOFT) for W, b, w in layers]

    def _downs(self) -> list[Dense]:
        downs: list[Dense] = []
        layers = self._ups(), self.generative_coefs_, self.generative_intercepts_
        for up, W, b in zip(*layers, strict=True):
            activation = Activation.IDENTITY if self._is_real and not downs else Activation.SIGMOID
            downs.append((Unpooled if up.windows else Dense)(W, b, activation, None, up.windows))
        return downs

    def _pretrain(self, feed: Feed, codes: Array | None) -> None:
        require_a_layer(self.hidden_layer_sizes)
        rng = self._begin(2 * sum(a * b for a, b in self._weight_shapes(self._n_inputs)))
        if codes is not None and self.convolutions_ == self._layers_asked:
            raise ValueError(
                "Labels join the top layer, so hidden_layer_sizes must end with a number."
            )
        columns = Columns(self._engine(), feed)
        is_mixed = bool(feed.schema or feed.has_gaps)
        unit = encoding.fit_encoder(columns, encoding.UNIT) if is_mixed else None
        *below, top = self._make_blocks(
            Columns(self._engine(), feed.scaled(unit)) if unit else columns, rng
        )
        is_real = bool(below) and not below[0]._is_binary
        if self.convolutions_:
            self.scaler_ = (
                identity(columns) if is_real else channel_range(columns, self.image_shape_[2])
            )
        elif is_real and (is_mixed or codes is not None):
            self.scaler_ = encoding.for_supervised(columns, "auto", encoding.STRAIGHT)
        else:
            self.scaler_ = unit or (identity if is_real else _into_unit_range)(columns)
        if labels := self._labels(codes):
            top = LabelledRBM(**top.get_params())
            top.n_classes_ = labels.n_classes
        feed = fit_blocks(
            below, feed.scaled(None if is_real and self.scaler_.is_identity else self.scaler_)
        )
        self.class_means_ = None
        if labels:
            feed = labels.after(feed)
            groups = map(feed.only, labels.rows_by_class())
            self.class_means_ = np.array([Columns(self._engine(), rows).mean for rows in groups])
        fit_blocks([top], feed)

        self.blocks_, self.top_ = [*below, top], deepcopy(top)
        self.generative_coefs_ = [block.components_.copy() for block in below]
        self.generative_intercepts_ = [block.intercept_visible_.copy() for block in below]
        scaler = self.scaler_.then(self._divide_by_sigma(below[0]) if is_real else None)
        self.coefs_ = [W.T.copy() for W in self.generative_coefs_]
        self.intercepts_ = [block.intercept_hidden_.copy() for block in below]
        if is_real:
            below[0]._take_rows_of(self)
        self._give_rows_to_first_block()
        self.scaler_ = scaler

    def _give_rows_to_first_block(self) -> None:
        if self._is_real:  # it scales them itself
            if self.scaler_.as_affine:
                pass_names(self, self.blocks_[0])
        elif self.coefs_:
            self.blocks_[0]._take_rows_of(self)
        elif self.classes_ is None:
            self.blocks_[0]._take_rows_of(self)
            self.top_._take_rows_of(self)

    def _make_blocks(self, columns: Columns, rng: np.random.Generator) -> list[Any]:
        pretrain, depth = self.pretrain, len(self._layers_asked)
        if pretrain is None:
            pretrain = [RBM()] * depth
            if depth > 1 and not (_is_nearly_binary(columns) or _is_pixels(columns)):
                pretrain[0] = GaussianRBM(**{} if self.classes_ is None else FOR_CLASSES)
        blocks = make_blocks(self, pretrain, rng)
        for number, block in enumerate(blocks):
            if isinstance(block, RBM):
                block.set_params(input_range="check", binarize=True)._raise_default_rate()
            elif not (isinstance(block, GaussianRBM) and number == 0 and depth > 1):
                raise ValueError(
                    "pretrain must be an RBM, or a list of one per layer, of which the first may "
                    f"be a GaussianRBM if there are more. Got {self.pretrain!r}."
                )
        return blocks

    def _divide_by_sigma(self, block: GaussianRBM) -> Scaler:
        """Measure each real unit in its own σ, where the energy is that of (28.11)."""
        for array in self.generative_coefs_[0], self.generative_intercepts_[0]:
            array *= np.resize(np.exp(-block.log_variance_ / 2), array.shape[-1])
        return replace(block.scaler_, scale=1 / block.sigma_)

    @property
    def _is_real(self) -> bool:
        return not self.blocks_[0]._is_binary

    @property
    def _dense_widths(self) -> list[int]:
        return [len(block.components_) for block in self.blocks_[len(self._windows) :]]

    @property
    def _width_below_top(self) -> int:
        return self.blocks_[-2]._n_features_out if self.intercepts_ else self._n_inputs

    # Labels

    def _classes(self) -> Array:
        if self.classes_ is None:
            raise ValueError("This network has no label units. Pass y to fit.")
        return self.classes_

    def _read_labels(self, y: Any, n_rows: int, resume: bool) -> Array | None:
        given = None if y is None else read_labels(y)
        if given is not None and given.shape != (n_rows,):
            raise ValueError(f"y must have one class for each of {n_rows} rows, not {given.shape}.")
        if not resume:
            self.classes_ = None if given is None else distinct_labels(given)
        elif (given is None) != (self.classes_ is None):
            raise ValueError("With warm_start, pass y if and only if the first fit had it.")
        return None if given is None else encode_labels(given, self._classes())

    def _labels(self, codes: Array | None) -> Labels | None:
        if codes is None:
            return None
        width = self._weight_shapes(self._n_inputs)[-1][0]
        return Labels(sparse.eye_array(len(self._classes()), format="csr")[codes], width)

    def _starting_classes(self, y: Any, count: int, rng: np.random.Generator) -> Array:
        classes = self._classes()
        if y is None:
            shares = self.top_.offset_visible_[-len(classes) :].astype(np.float64)
            return rng.choice(len(classes), count, p=shares / shares.sum())
        if np.shape(y) not in ((), (count,)):
            raise ValueError(f"y must be one class, or one for each of {count} samples.")
        return np.broadcast_to(encode_labels(read_labels(y if np.ndim(y) else [y]), classes), count)

    def _upgrade_fitted_format_1(self) -> None:
        self.blocks_, self.top_ = with_own_first(self.blocks_), copy(self.top_)
        self._give_rows_to_first_block()

    def _check_fitted(self) -> None:
        super()._check_fitted()
        *shapes, top_shape = self._shapes(self._n_inputs, self._dense_widths)
        need(len(shapes) + 1 == len(self.blocks_), "blocks_ must have one for each layer.")
        need_layers(self, shapes)
        need_stack(self, shapes)
        *below, first_top = self.blocks_
        need_shapes("generative_coefs_", self.generative_coefs_, [W.T.shape for W in self.coefs_])
        widths = [block.intercept_visible_.shape for block in below]
        need_shapes("generative_intercepts_", self.generative_intercepts_, widths)
        is_stack = all(type(block) is RBM for block in below[1:])
        need(is_stack and LabelledRBM not in map(type, below), "blocks_ has a block out of place.")

        n_classes = 0 if self.classes_ is None else len(self.classes_)
        n_visible = top_shape[0] + n_classes
        for top in first_top, self.top_:
            need(type(top) is (LabelledRBM if n_classes else RBM), "top_ does not suit classes_.")
            need(
                getattr(top, "n_classes_", 0) == n_classes, "top_ has other classes than classes_."
            )
            need_shapes("top_", [top.components_], [(top_shape[1], n_visible)])
            need(top._windows == first_top._windows, "top_ has other filters than blocks_.")
        means = [] if self.class_means_ is None else [self.class_means_]
        need_shapes("class_means_", means, [(n_classes, n_visible)] if n_classes else [])


@cache
def _dense_layer(activation: Activation) -> Callable[[Feed, Array, Array], Feed]:
    return lambda feed, weights, bias: Dense(weights, bias, activation).after(feed)


def _going_down(engine: Engine, layer: Any, states: Array, rng: np.random.Generator) -> Array:
    """For filters, the unit that is on in a block is any of them."""
    if not layer.windows:
        arrays = layer.weights, layer.bias
        return evaluate_formula(engine, _dense_layer(layer.activation), states, arrays)
    winners = Source(rng.integers(layer.windows.block_size, size=states.shape).astype(np.float32))
    return engine.evaluate(
        Feed.of(states).through(lambda s, h: layer(s, h, s.batch(winners)), len(layer.bias))
    )


def _is_nearly_binary(columns: Columns) -> bool:
    """In [0, 1], with most of the variance that its means allow. Small units alone are not that.

    Nor are indicators with a share or a rate beside them.
    """
    (low, high, _), (mean, deviation) = columns.extent, columns.moments
    if low.min() < 0 or high.max() > 1:
        return False
    n_grey, n_varying = np.sum(~columns.has_two_values), np.count_nonzero(columns.span)
    if 0 < 2 * n_grey <= n_varying:
        return False
    return bool(deviation @ deviation >= BINARY_CONTRAST * mean @ (1 - mean))


def _is_pixels(columns: Columns) -> bool:
    """Or counts, with no other column among them."""
    return bool(shared_units(columns)[columns.span > 0].all())


def _into_unit_range(columns: Columns) -> Scaler:
    return clipped(columns) if _is_nearly_binary(columns) else unit_range(columns)
