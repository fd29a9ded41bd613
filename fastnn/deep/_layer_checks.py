"""How the stored layers of a deep model must fit together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fastnn._estimator.fields import floats, list_of, need, need_shapes, part
from fastnn.blocks import PSD, RBM, AutoEncoder, CustomBlock, GaussianRBM

BLOCK = part(RBM, GaussianRBM, AutoEncoder, PSD, or_any=(CustomBlock,))
MATRICES, VECTORS = list_of(floats(None, None)), list_of(floats(None))


def need_stack(model: Any, shapes: Sequence[tuple[int, int]]) -> None:
    """For its first blocks, whose weights must have these (inputs, outputs)."""
    blocks = model.blocks_[: len(shapes)]
    need_shapes("blocks_", [block.components_.T for block in blocks], shapes)
    windows = [own for block in model.blocks_ for own in getattr(block, "_windows", ())]
    need(windows == model._windows, "blocks_ has other convolutional layers than the model.")


def need_layers(model: Any, shapes: Sequence[tuple[int, int]]) -> None:
    need(all(map(min, shapes)), "a layer has no units.")
    need_shapes("coefs_", model.coefs_, shapes)
    need_shapes("intercepts_", model.intercepts_, [[outputs] for _, outputs in shapes])
