"""Layer-wise greedy learning (Chen, Algorithm 28.3)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from fastnn._estimator.base import Estimator, Transformer
from fastnn._estimator.validation import draw_seed, read_rows
from fastnn._kernels.ops import Array
from fastnn._steps.feed import Feed
from fastnn.blocks import AutoEncoder
from fastnn.blocks._block import Block


def layer_sizes(hidden_layer_sizes: Any) -> list[int]:
    return [int(size) for size in np.ravel(hidden_layer_sizes)]


def make_blocks(owner: Any, pretrain: Any, rng: np.random.Generator) -> list[Block]:
    """An unfitted block per layer, with the owner's settings wherever it has none of its own."""
    sizes = layer_sizes(owner.hidden_layer_sizes)
    templates = list(pretrain) if isinstance(pretrain, list | tuple) else [pretrain] * len(sizes)
    if len(templates) != len(sizes) or not all(isinstance(block, Block) for block in templates):
        raise ValueError(
            f"pretrain must be an RBM, GaussianRBM, AutoEncoder or PSD, or one for each of the "
            f"{len(sizes)} hidden layers, got {pretrain!r}."
        )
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
        if block.get_params().get("precision") == "full":
            block.set_params(precision=owner.precision)
        block._check_settings()
        if block._is_binary and blocks and blocks[-1]._activation != "sigmoid":
            block.set_params(input_range="scale")
        blocks.append(block)
    return blocks


def fit_blocks(blocks: Sequence[Block], feed: Feed) -> Feed:
    """Train each block on the output of those below, made a batch at a time. Return the top's."""
    for block in blocks:
        block._fit_feed(feed)
        feed = block._encode(feed)
    return feed


class StackedEncoder(Transformer, Estimator):
    """A deep encoder, trained without labels one layer at a time.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(256, 128)
    pretrain : block or sequence of blocks, optional
        An `RBM`, `GaussianRBM`, `AutoEncoder` or `PSD` for every layer, or one per layer. They
        are cloned, and take their sizes, their dtype and any unset seed, back end, thread count
        or precision from here.
        By default, denoising auto-encoders that each scale their input into [0, 1].
    random_state, verbose, backend, n_threads, dtype, precision
        Common to all models; see docs/estimators.md.

    Attributes
    ----------
    blocks_ : list
        The fitted blocks, from the input up.
    """

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (256, 128),
        *,
        pretrain: Any = None,
        random_state: Any = None,
        verbose: bool | int = False,
        backend: str = "auto",
        n_threads: int | None = None,
        dtype: Any = "float32",
        precision: str = "full",
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.pretrain = pretrain
        self.random_state = random_state
        self.verbose = verbose
        self.backend = backend
        self.n_threads = n_threads
        self.dtype = dtype
        self.precision = precision

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train the layers in turn on the rows of X. `y` is ignored."""
        with self._fitting(False, X):
            if not layer_sizes(self.hidden_layer_sizes):
                raise ValueError("hidden_layer_sizes must have at least one layer.")
            default = AutoEncoder(noise="masking", input_range="scale")
            rng = np.random.default_rng(draw_seed(self.random_state))
            blocks = make_blocks(self, default if self.pretrain is None else self.pretrain, rng)
            fit_blocks(blocks, Feed.of(read_rows(self, X, reset=True)))
            self.blocks_ = blocks
        return self

    def transform(self, X: Any) -> Array:
        """The top layer's output, of shape (n, hidden_layer_sizes[-1])."""
        feed = self._read(X)
        for block in self.blocks_:
            feed = block._encode(feed)
        return self._engine(self.blocks_[0].dtype).evaluate(feed)

    def inverse_transform(self, X: Any) -> Array:
        """Decode top-layer codes down through every block."""
        check_is_fitted(self)
        for block in reversed(self.blocks_):
            X = block.inverse_transform(X)
        return X

    @property
    def _n_features_out(self) -> int:
        return self.blocks_[-1]._n_features_out
