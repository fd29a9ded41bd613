"""The deep classifier."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import ClassifierMixin

from fastnn._base.types import Array
from fastnn._engine.distortion import Distort
from fastnn._estimator.labels import class_weights, encode_labels, read_labels
from fastnn._estimator.streaming import all_at_once, on_snapshot
from fastnn._kernels.ops import Cost
from fastnn.deep._network import DeepNetwork


class DeepClassifier(ClassifierMixin, DeepNetwork):
    """A multi-layer perceptron for classes or sets of labels, optionally pre-trained.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(128,)
    pretrain : block or sequence of blocks, optional
        An `RBM`, `AutoEncoder` or `PSD` for every hidden layer, or one per layer, as in
        `StackedEncoder`.
    activation : {"auto", "sigmoid", "tanh", "relu"}, default="auto"
        "auto" is each block's own when pre-trained, and otherwise ReLU.
    dropout : float, default=0.0
        The probability that a hidden unit is left out, in training.
    distort : callable, optional
        ``distort(X, rng)`` gets dense training rows in their own units and a seeded Generator, and
        returns the rows to learn from, afresh in every epoch. `AffineDistortion` is one for images.
    standardize : bool or "auto", default="auto"
        True z-scores each column. So does "auto", except that pixels, counts and columns that are
        mostly zeros keep their zeros, and that a binary block gets [0, 1]. See docs/estimators.md.
    early_stopping : bool or "auto", default="auto"
        Stop when the validation loss stalls, and go back to the best weights. "auto" does so when
        `fit` is given `X_val`.
    validation_fraction : float, default=0.1
        The share of rows held out for early stopping when there is no `X_val`.
    class_weight : dict or "balanced", optional
        For multilabel targets, a list with a dict per label, whose weights multiply; or "balanced",
        which gives a row the mean of its labels' weights.
    solver : {"adam", "sgd", "lm"}, default="adam"
        "lm" is Levenberg-Marquardt, for up to 5,000 weights and biases; see docs/fine-tuning.md.
    learning_rate, schedule, momentum, weight_decay, batch_size, max_iter, tol, \
n_iter_no_change, warm_start, callback, random_state, verbose, backend, n_threads, dtype, precision
        Common to all models; see docs/estimators.md. The "auto" rate is 0.003 for Adam, and up to
        ten times that for sigmoid units on few rows.

    Attributes
    ----------
    classes_ : ndarray
        The labels, or for multilabel targets the numbers of their columns.
    coefs_, intercepts_ : lists of ndarrays
        Each layer's (inputs, outputs) weights and its biases. They act on scaled inputs.
    scaler_ : Scaler
        The map from X to those inputs.
    blocks_ : list
        The blocks, as pre-training left them. The first takes X, and each other the one below.
    loss_curve_, validation_loss_curve_ : lists of float
        Each epoch's mean cross-entropy, without the weight penalty. The second covers the latest
        fit, and is None if that had no validation rows.
    n_iter_, n_steps_, seed_, optimizer_state_, n_features_in_, feature_names_in_
        Common to all models; see docs/estimators.md.
    """

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (128,),
        *,
        pretrain: Any = None,
        activation: str = "auto",
        dropout: float = 0.0,
        distort: Distort | None = None,
        standardize: bool | str = "auto",
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        class_weight: Any = None,
        solver: str = "adam",
        learning_rate: float | str = "auto",
        schedule: str = "linear",
        momentum: float = 0.9,
        weight_decay: float = 0.0,
        batch_size: int | str = "auto",
        max_iter: int = 100,
        tol: float | None = None,
        n_iter_no_change: int = 10,
        warm_start: bool = False,
        callback: Callable[[Any], bool | None] | None = None,
        random_state: Any = None,
        verbose: bool | int = False,
        backend: str = "auto",
        n_threads: int | None = None,
        dtype: Any = "float32",
        precision: str = "full",
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.pretrain = pretrain
        self.activation = activation
        self.dropout = dropout
        self.distort = distort
        self.standardize = standardize
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.class_weight = class_weight
        self.solver = solver
        self.learning_rate = learning_rate
        self.schedule = schedule
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.tol = tol
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.callback = callback
        self.random_state = random_state
        self.verbose = verbose
        self.backend = backend
        self.n_threads = n_threads
        self.dtype = dtype
        self.precision = precision

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @all_at_once
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train for one more epoch, on these rows.

        The first call needs all the `classes`, fixes the scaling and does any pre-training.
        """
        if classes is None and not self.__sklearn_is_fitted__() and read_labels(y).ndim == 1:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return self._partial_fit(X, y, sample_weight, classes)

    @on_snapshot
    def predict_proba(self, X: Any) -> Array:
        """Each class's probability, in the order of `classes_`; each label's, if multilabel."""
        logits = self._outputs(X)
        return expit(logits) if self.multilabel_ else softmax(logits, axis=1)

    def predict(self, X: Any) -> Array:
        """The likeliest class; if multilabel, an indicator of the labels likelier than not."""
        probabilities = self.predict_proba(X)
        if self.multilabel_:
            return (probabilities > 0.5).astype(self.label_dtype_)
        return self.classes_[probabilities.argmax(axis=1)]

    @property
    def _cost(self) -> Cost:
        return Cost.CROSS_ENTROPY if self.multilabel_ else Cost.SOFTMAX

    def _read_targets(self, y: Any, reset: bool, classes: Any = None) -> Array:
        labels = read_labels(y)
        multilabel = labels.ndim == 2
        named = None if classes is None or multilabel else np.unique(read_labels(list(classes)))
        if reset:
            self.multilabel_, self.label_dtype_ = multilabel, labels.dtype.name
            found = np.arange(labels.shape[1]) if multilabel else np.unique(labels)
            self.classes_ = found if named is None else named
            self.n_outputs_ = len(self.classes_)
        elif named is not None and not np.array_equal(named, self.classes_):
            raise ValueError(f"classes is {named}, but the model was started with {self.classes_}.")
        if labels.shape[1:] != ((self.n_outputs_,) if self.multilabel_ else ()):
            raise ValueError(f"y has shape {labels.shape}, unlike the targets of the model.")
        if multilabel:
            return labels.astype(np.uint8)
        return encode_labels(labels, self.classes_).astype(np.float32)[:, None]

    def _class_weights(self, targets: Array, partial: bool, weights: Array) -> Array | None:
        if self.class_weight is None:
            return None
        if partial and self.class_weight == "balanced":
            raise ValueError(
                'class_weight="balanced" needs all of y, which partial_fit never sees. Pass a dict.'
            )
        columns = targets.T.astype(np.intp)
        if not self.multilabel_:
            return class_weights(self.class_weight, self.classes_, columns[0], weights)
        specs = (
            ["balanced"] * len(columns) if self.class_weight == "balanced" else self.class_weight
        )
        if not isinstance(specs, list) or len(specs) != len(columns):
            raise ValueError(
                f"class_weight must have a dict for each of the {len(columns)} labels."
            )
        per_label = (
            class_weights(spec, np.arange(2), column, weights)
            for spec, column in zip(specs, columns, strict=True)
        )
        # A product of many balancing factors would leave all the weight to a handful of rows.
        return functools.reduce(
            np.add if self.class_weight == "balanced" else np.multiply, per_label
        )
