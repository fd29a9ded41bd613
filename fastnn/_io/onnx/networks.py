"""Blocks, stacks and deep networks, from the stages that they themselves evaluate."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from fastnn._engine.dense import Dense
from fastnn._io.onnx.graph import Tensor, concatenate
from fastnn._io.onnx.steps import blank_feed, evaluate, unscale
from fastnn._kernels.ops import Activation
from fastnn._rules.belief import class_scores
from fastnn.deep import (
    DeepBeliefNetwork,
    DeepClassifier,
    DeepNetwork,
    DeepRegressor,
    StackedEncoder,
)


def encoder(model: Any, rows: Tensor) -> Tensor:
    """The codes of a block, or of a stack of them."""
    blocks = model.blocks_ if isinstance(model, StackedEncoder) else [model]
    feed = blank_feed(model.n_features_in_)
    for block in blocks:
        feed = block._encode(feed)
    return evaluate(feed, rows, blocks[0].components_.dtype)


def classifier(model: DeepClassifier, rows: Tensor) -> Tensor:
    logits = _outputs(model, rows)
    return logits.expit() if model.multilabel_ else logits.softmax()


def regressor(model: DeepRegressor, rows: Tensor) -> Tensor:
    return unscale(_outputs(model, rows), model.target_scaler_)


def _outputs(model: DeepNetwork, rows: Tensor) -> Tensor:
    feed = blank_feed(model.n_features_in_).scaled(model.scaler_)
    feed = model._network().after(feed)
    return evaluate(feed, rows, model.coefs_[0].dtype).astype(np.float64)


def belief_posterior(model: DeepBeliefNetwork, rows: Tensor) -> Tensor:
    return belief(model, rows)[1]


def belief(model: DeepBeliefNetwork, rows: Tensor) -> list[Tensor]:
    """The top layer's mean activities and then, if there are classes, their probabilities."""
    feed, top = blank_feed(model.n_features_in_).scaled(model.scaler_), model.top_
    for layer in model._ups():
        feed = Dense(*layer, Activation.SIGMOID).after(feed)
    dtype = top.components_.dtype
    if model.classes_ is None:
        return [evaluate(top._encoder().after(feed), rows, dtype)]

    below, count = evaluate(feed, rows, np.float64), len(model.classes_)
    scores = blank_feed(feed.n_features).through(partial(class_scores, top._units, count), count)
    posterior = evaluate(scores, below, np.float64).softmax()
    codes = top._encoder().after(blank_feed(feed.n_features + count))
    return [evaluate(codes, concatenate([below, posterior], axis=1), dtype), posterior]
