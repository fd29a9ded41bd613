"""The deep classifier."""

from __future__ import annotations

import functools
import re
from typing import Any, Self

import numpy as np

from fastnn._base.checks import Allowed
from fastnn._base.types import Array
from fastnn._engine.columns import apply, softmax
from fastnn._engine.feed import Feed
from fastnn._engine.forward import Forward
from fastnn._estimator import fields as f
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.fields import need
from fastnn._estimator.kept import PREDICTION
from fastnn._estimator.labels import class_weights, distinct_labels, encode_labels, read_labels
from fastnn._estimator.streaming import all_at_once
from fastnn._estimator.targets import Classifier
from fastnn._kernels.ops import Buffer, Cost, Function
from fastnn.deep._network import DeepNetwork


@declared
class DeepClassifier(Classifier, DeepNetwork):
    """A multi-layer perceptron for classes or sets of labels, optionally pre-trained."""

    class_weight: Any = setting(
        default=None,
        help="For multilabel targets, a list with a dict per label, whose weights multiply; or "
        '"balanced", which gives a row the mean of its labels\' weights.',
    )

    classes_ = fitted(
        f.labels("outputs"), "The labels, or for multilabel targets the numbers of their columns."
    )
    multilabel_ = fitted(f.FLAG, "Whether y had a column for each label.")
    label_dtype_ = fitted(
        f.scalar(Allowed(lambda name: isinstance(name, str), "text")), "The dtype of y."
    )
    loss_curve_ = fitted(f.curve, "Each epoch's mean cross-entropy, without the weight penalty.")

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

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability, in the order of `classes_`; each label's, if multilabel."""
        return self._answer(PREDICTION, X)

    def predict(self, X: Any) -> Array:
        """The likeliest class; if multilabel, an indicator of the labels likelier than not."""
        probabilities = self.predict_proba(X)
        if self.multilabel_:
            return (probabilities > 0.5).astype(self.label_dtype_)
        return self.classes_[probabilities.argmax(axis=1)]

    def _record_prediction(self, forward: Forward, feed: Feed) -> Buffer:
        logits = self._record_outputs(forward, feed)
        return apply(Function.SIGMOID, logits) if self.multilabel_ else softmax(logits)

    @property
    def _cost(self) -> Cost:
        return Cost.CROSS_ENTROPY if self.multilabel_ else Cost.SOFTMAX

    def _read_targets(self, y: Any, reset: bool, classes: Any = None) -> Array:
        labels = read_labels(y)
        multilabel = labels.ndim == 2
        if (
            not reset
            and type(classes) in (list, range, np.ndarray)
            and _as_list(classes) == self.classes_.tolist()
        ):
            classes = None
        named = None if classes is None or multilabel else np.unique(read_labels(list(classes)))
        if reset:
            self.multilabel_, self.label_dtype_ = multilabel, labels.dtype.name
            found = np.arange(labels.shape[1]) if multilabel else distinct_labels(labels)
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

    def _check_fitted(self) -> None:
        super()._check_fitted()
        is_number = re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64|128)", self.label_dtype_)
        need(is_number or not self.multilabel_, "label_dtype_ must name a type of numbers.")


def _as_list(values: Any) -> list[Any]:
    return values.tolist() if isinstance(values, np.ndarray) else list(values)
