"""How the stored layers of a deep model must fit together."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from fastnn._estimator.fields import floats, list_of, need, need_shapes, part
from fastnn.blocks import PSD, RBM, AutoEncoder, GaussianRBM

BLOCK = part(RBM, GaussianRBM, AutoEncoder, PSD)
MATRICES, VECTORS = list_of(floats(None, None)), list_of(floats(None))


def need_stack(blocks: Sequence[Any], widths: Sequence[int]) -> None:
    shapes = [(hidden, visible) for visible, hidden in pairwise(widths)]
    need_shapes("blocks_", [block.components_ for block in blocks], shapes)


def need_layers(model: Any, widths: Sequence[int]) -> None:
    need(min(widths) > 0, "a layer has no units.")
    need_shapes("coefs_", model.coefs_, list(pairwise(widths)))
    need_shapes("intercepts_", model.intercepts_, [[width] for width in widths[1:]])
