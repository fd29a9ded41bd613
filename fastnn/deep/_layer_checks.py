"""How the stored layers of a deep model must fit together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fastnn._estimator.fields import floats, list_of, need, need_shapes, part
from fastnn.blocks import PSD, RBM, AutoEncoder, GaussianRBM

BLOCK = part(RBM, GaussianRBM, AutoEncoder, PSD)
MATRICES, VECTORS = list_of(floats(None, None)), list_of(floats(None))


def need_stack(blocks: Sequence[Any], shapes: Sequence[tuple[int, int]]) -> None:
    """For layers whose weights have these (inputs, outputs)."""
    need_shapes("blocks_", [block.components_.T for block in blocks], shapes)


def need_layers(model: Any, shapes: Sequence[tuple[int, int]]) -> None:
    need(all(map(min, shapes)), "a layer has no units.")
    need_shapes("coefs_", model.coefs_, shapes)
    need_shapes("intercepts_", model.intercepts_, [[outputs] for _, outputs in shapes])
