"""The fixed and linear combiners, on outputs of shape (n, members, columns)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastnn._io.onnx.graph import Tensor
from fastnn.combiners import Combiner, LinearWeights, MajorityVote, Max, Median, Min, Product, Sum
from fastnn.combiners._fixed import TIE_BREAK


def combine(combiner: Combiner, outputs: Tensor) -> Tensor:
    if type(combiner) not in RULES:
        raise TypeError(
            f"The combiner {type(combiner).__name__} cannot be exported to ONNX. "
            f"These can: {', '.join(kind.__name__ for kind in RULES)}."
        )
    merged = RULES[type(combiner)](combiner, outputs)
    if combiner.classes_ is None:
        return merged
    support = merged.apply("Relu")
    is_undecided = support.reduce("Max", 1, keepdims=True).compare("Equal", 0)
    return (support + is_undecided.astype(np.float64) * outputs.reduce("Mean", 1)).normalized()


def _product(_: Product, outputs: Tensor) -> Tensor:
    return outputs.apply("Max", np.finfo(np.float64).tiny).apply("Log").reduce("Sum", 1).softmax()


def _median(combiner: Median, outputs: Tensor) -> Tensor:
    count = combiner.outputs_shape_[0]
    ranked = outputs.apply("TopK", outputs.graph.integers([count]), n_outputs=2, axis=1)
    return ranked.take([(count - 1) // 2, count // 2], axis=1).reduce("Mean", 1)


def _vote(combiner: MajorityVote, outputs: Tensor) -> Tensor:
    votes = outputs.winners(2, combiner.outputs_shape_[1])
    return votes.reduce("Sum", 1) + outputs.reduce("Mean", 1) * TIE_BREAK


RULES: dict[type, Callable[[Any, Tensor], Tensor]] = {
    Sum: lambda _, outputs: outputs.reduce("Mean", 1),
    Product: _product,
    Min: lambda _, outputs: outputs.reduce("Min", 1),
    Max: lambda _, outputs: outputs.reduce("Max", 1),
    Median: _median,
    MajorityVote: _vote,
    LinearWeights: lambda linear, outputs: (outputs * linear.weights_[:, None]).reduce("Sum", 1),
}
