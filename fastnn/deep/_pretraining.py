"""Layer-wise greedy learning (Chen, Algorithm 28.3)."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import clone

from fastnn._engine.feed import Feed
from fastnn._estimator.validation import layer_sizes
from fastnn.blocks import Block


def require_a_layer(hidden_layer_sizes: Any) -> None:
    if not layer_sizes(hidden_layer_sizes):
        raise ValueError("hidden_layer_sizes must have at least one layer.")


def make_blocks(owner: Any, pretrain: Any, rng: np.random.Generator) -> list[Block]:
    """An unfitted block per layer, with the owner's settings wherever it has none of its own."""
    sizes = layer_sizes(owner.hidden_layer_sizes)
    templates = list(pretrain) if isinstance(pretrain, list | tuple) else [pretrain] * len(sizes)
    if len(templates) != len(sizes) or not all(isinstance(block, Block) for block in templates):
        raise ValueError(
            f"pretrain must be an RBM, GaussianRBM, AutoEncoder or PSD, or one for each of the "
            f"{len(sizes)} hidden layers, got {pretrain!r}."
        )
    if others := [block for block in templates if not block._can_pretrain]:
        raise ValueError(f"{others[0]!r} is not one layer of sigmoid units, and cannot pre-train.")
    blocks: list[Block] = []
    for template, size in zip(templates, sizes, strict=True):
        seed = int(rng.integers(2**32))
        block = clone(template).set_params(
            n_components=size,
            random_state=seed if template.random_state is None else template.random_state,
            backend=owner.backend if template.backend == "auto" else template.backend,
            n_threads=template.n_threads or owner.n_threads,
            verbose=template.verbose or owner.verbose,
            dtype=owner.dtype,
        )
        owner._lend_precision(block)
        block._check_for_training()
        block._prepare_as_layer()
        if block._is_binary and blocks and blocks[-1]._activation != "sigmoid":
            block.set_params(input_range="scale")
        blocks.append(block)
    return blocks


def fit_blocks(blocks: Sequence[Block], feed: Feed) -> Feed:
    """Train each block on the output of those below, made a batch at a time. Return the top's."""
    for block in blocks:
        block._fit_layer(feed)
        feed = block._encode(feed)
    return feed


def with_own_first(blocks: list[Any]) -> list[Any]:
    """A list whose first block can be changed, though another model holds it too."""
    return [copy.copy(blocks[0]), *blocks[1:]]
