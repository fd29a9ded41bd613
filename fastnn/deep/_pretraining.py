"""Layer-wise greedy learning (Chen, Algorithm 28.3)."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from sklearn.base import clone

from fastnn._base.types import Array
from fastnn._engine.conv import in_pairs
from fastnn._engine.feed import Feed
from fastnn._estimator.images import layers_of
from fastnn.blocks import Block


def require_a_layer(hidden_layer_sizes: Any) -> None:
    if not layers_of(hidden_layer_sizes):
        raise ValueError("hidden_layer_sizes must have at least one layer.")


def make_blocks(owner: Any, pretrain: Any, rng: np.random.Generator) -> list[Block]:
    """An unfitted block per layer, with the owner's settings wherever it has none of its own."""
    sizes = owner._layers_asked
    templates = list(pretrain) if isinstance(pretrain, list | tuple) else [pretrain] * len(sizes)
    if len(templates) != len(sizes) or not all(isinstance(block, Block) for block in templates):
        raise ValueError(
            f"pretrain must be an RBM, GaussianRBM, AutoEncoder, PSD or rules.Block, or one for "
            f"each of the {len(sizes)} hidden layers, got {pretrain!r}."
        )
    if others := [block for block in templates if not block._can_pretrain]:
        raise ValueError(f"{others[0]!r} is not a layer that a network has, and cannot pre-train.")
    blocks: list[Block] = []
    for template, size, windows in zip_longest(templates, sizes, owner._windows):
        seed = int(rng.integers(2**32))
        is_flattened = windows and owner.image_shape_[0] > 1 == windows.height
        block = clone(template).set_params(
            n_components=in_pairs(size) if is_flattened else size,
            random_state=seed if template.random_state is None else template.random_state,
            backend=owner.backend if template.backend == "auto" else template.backend,
            n_threads=template.n_threads or owner.n_threads,
            verbose=template.verbose or owner.verbose,
            dtype=owner.dtype,
        )
        if "image_shape" in block._settings:
            block.image_shape = windows and (windows.height, windows.width, windows.channels)
        elif windows:
            raise ValueError(f"{type(block).__name__} cannot pre-train a convolutional layer.")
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


def unroll(blocks: Sequence[Block]) -> tuple[list[tuple[Array, Array]], Array | None]:
    """The encoders as plain layers, with each scaler and gain folded into the weights after it.

    Also returns the top encoder's gain, if it has one.
    """
    layers, gain = [], None
    for block in blocks:
        encoder = block._encoder()
        W, b = encoder.weights.astype(np.float64), np.asarray(encoder.bias)
        if block.scaler_:
            # Filters meet a map that repeats with the channels.
            W = np.resize(block.scaler_.gain, len(W))[:, None] * W
            b = b - np.einsum("i,ij->j", np.resize(block.scaler_.shift, len(W)), W)
        layers.append((W if gain is None else np.resize(gain, len(W))[:, None] * W, b))
        gain = encoder.gain
    return layers, gain


def unroll_decoders(blocks: Sequence[Block]) -> list[tuple[Array, Array]]:
    """The decoders likewise, from the top down. The first block may scale only a linear output."""
    layers, above = [], None
    for block in blocks[::-1]:
        decoder = block._scaled_decoder()
        W = decoder.weights.astype(np.float64)
        b = np.zeros(W.shape[1]) if decoder.bias is None else decoder.bias
        if above:
            W, b = above.unit[:, None] * W, b + above.shift @ W
        layers.append((W, b))
        above = block.scaler_
    if above:
        layers[-1] = W * above.unit, b * above.unit + above.shift
    return layers


def with_own_first(blocks: list[Any]) -> list[Any]:
    """A list whose first block can be changed, though another model holds it too."""
    return [copy.copy(blocks[0]), *blocks[1:]]
