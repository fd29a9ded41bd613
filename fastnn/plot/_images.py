"""Filters, reconstructions and samples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastnn._base.checks import COUNT, NONE, check
from fastnn._base.tables import as_table, dense
from fastnn._base.types import Array
from fastnn.plot._common import require, unsuitable
from fastnn.plot._mosaic import count_columns, draw_mosaic, read_shape, to_unit_range

USUAL_SAMPLES = 36


def filters(
    model: Any,
    n_filters: int | None = 64,
    *,
    image_shape: Sequence[int] | None = None,
    n_columns: int | None = None,
    cmap: Any = "gray",
    ax: Axes | None = None,
) -> Axes:
    """Draw the weights of each unit in the first layer as an image.

    Each is scaled by its own largest weight, and zero is the middle of the colour map.

    Parameters
    ----------
    model : a fitted block, stack or deep network
    n_filters : int or None, default=64
        The first so many units, or all of them.
    image_shape : (height, width) or (height, width, 3), optional
        By default that of the model's filters or images, and otherwise square and grey. An image
        that has neither one nor three channels shows them side by side.
    n_columns : int, optional
        By default the grid is about square.
    cmap : str or Colormap, default="gray"
        For images of one channel.
    ax : Axes, optional
        By default those of a new figure.

    Returns
    -------
    Axes
    """
    weights = _first_layer(model)
    check("n_filters", n_filters, COUNT | NONE)
    own = getattr(model, "image_shape_", None)
    if w := next(iter(getattr(model, "_windows", ())), None):
        own = w.filter_height, w.filter_width, w.channels
    shown, shape = _drawable(weights[:n_filters], image_shape, own)
    peaks = np.abs(shown).max(axis=1, keepdims=True)
    shades = 0.5 + 0.5 * shown / np.where(peaks > 0, peaks, 1)
    ax = draw_mosaic(ax, shades, shape, count_columns(n_columns, len(shown)), cmap)
    is_all = len(shown) == len(weights)
    ax.set_title("Filters" if is_all else f"{len(shown)} of {len(weights):,} filters")
    return ax


def reconstructions(
    model: Any,
    X: Any,
    n_images: int = 10,
    *,
    image_shape: Sequence[int] | None = None,
    cmap: Any = "gray",
    ax: Axes | None = None,
) -> Axes:
    """Draw the first rows of X above what the model decodes from their codes.

    All share one scale, which is the range of the inputs shown.

    Parameters
    ----------
    model : a fitted block or stack, or a pipeline that has `inverse_transform`
    X : array-like or sparse matrix of shape (n, n_features)
    n_images : int, default=10
        How many of the rows to draw.
    image_shape, cmap, ax
        As in `filters`.

    Returns
    -------
    Axes
    """
    require(model, ["inverse_transform"], "a model that decodes, such as an AutoEncoder")
    check("n_images", n_images, COUNT)
    first = (X.tocsr() if hasattr(X, "tocsr") else getattr(X, "iloc", X))[:n_images]
    inputs = dense(as_table(np.reshape(first, (len(first), -1)) if np.ndim(first) > 2 else first))
    outputs = np.asarray(model.inverse_transform(model.transform(first)))
    own = getattr(model, "image_shape_", None)
    shown, shape = _drawable(np.r_[inputs, outputs], image_shape, own)
    ax = draw_mosaic(
        ax, to_unit_range(shown, inputs), shape, len(inputs), cmap, ["input", "output"]
    )
    ax.set_title("Reconstructions")
    return ax


def samples(
    model: Any,
    n_samples: int | None = None,
    *,
    image_shape: Sequence[int] | None = None,
    n_columns: int | None = None,
    cmap: Any = "gray",
    ax: Axes | None = None,
    **sampling: Any,
) -> Axes:
    """Draw new images from a generative model, all on one scale.

    Parameters
    ----------
    model : a fitted model that has `sample`
    n_samples : int, optional
        By default 36, or one for each label if `y` lists them.
    image_shape, n_columns, cmap, ax
        As in `filters`.
    **sampling
        For `model.sample`, such as `n_steps`, `random_state` or `y`. If each row or each column
        of the grid has one label in `y`, it is named.

    Returns
    -------
    Axes
    """
    require(model, ["sample"], "a generative model, such as an RBM")
    check("n_samples", n_samples, COUNT | NONE)
    labels = np.asarray(sampling.get("y"))
    count = n_samples or (len(labels) if labels.ndim else USUAL_SAMPLES)
    own, columns = getattr(model, "image_shape_", None), count_columns(n_columns, count)
    _drawable(np.empty((1, model.n_features_in_)), image_shape, own)  # fail before sampling
    rows = np.asarray(model.sample(count, **sampling))
    if rows.dtype.kind not in "biuf":
        raise TypeError("Samples of text make no images. Try moments or principal_components.")
    rows, shape = _drawable(rows, image_shape, own)

    row_names: Any = ()
    column_names: Any = ()
    if sampling.get("y") is not None:
        labels, places = np.broadcast_to(labels, count), np.arange(count)
        if (labels == labels[places - places % columns]).all():
            row_names = labels[::columns]
        elif (labels == labels[places % columns]).all():
            column_names = labels[:columns]
    ax = draw_mosaic(ax, to_unit_range(rows, rows), shape, columns, cmap, row_names, column_names)
    ax.set_title("Samples")
    return ax


def _drawable(
    rows: Array, given: Sequence[int] | None, own: Sequence[int] | None
) -> tuple[Array, tuple[int, ...]]:
    """The rows and the shape to draw them in, which is the caller's or else the model's own.

    Channels that are no colours go side by side, or for a sequence one below the other.
    """
    if given is not None or own is None:
        return rows, read_shape(given, rows.shape[1])
    height, width, channels = own
    if channels in (1, 3) and height > 1:
        return rows, read_shape(own, rows.shape[1])
    turned = rows.reshape(len(rows), *own).swapaxes(2, 3).reshape(len(rows), -1)
    return turned, (channels, width) if height == 1 else (height, channels * width)


def _first_layer(model: Any) -> Array:
    """A row for each unit."""
    needed = "a block, a stack or a single deep network"
    require(model, ["coefs_", "blocks_", "components_"], needed)
    if hasattr(model, "top_") and not model.coefs_:
        weights = model.top_.components_[:, : model.n_features_in_]
    elif hasattr(model, "coefs_"):  # before the blocks, which fine-tuning has left behind
        weights = np.transpose(model.coefs_[0])
    else:
        weights = getattr(model, "blocks_", [model])[0].components_
    if weights.ndim != 2 or hasattr(model, "views_"):
        raise unsuitable(model, needed)
    return weights
