"""Seeded stand-ins for the data sets, made from what scikit-learn bundles."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from sklearn.datasets import load_digits, load_sample_images

from ..datasets import PATCH_SHAPE, unit_patches

LETTER_FEATURES = 16


@cache
def grey_digits(n_rows: int, side: int = 28) -> np.ndarray:
    """Return float32 rows in [0, 1]: 8 x 8 digits, enlarged and placed at random in a frame.

    At a side of 28, 14% of the pixels are over a half, close to MNIST's 13%.
    """
    rng, small = np.random.default_rng(0), load_digits().images / 16
    inner = round(side * 5 / 7)
    enlarged = ndimage.zoom(small, (1, inner / 8, inner / 8), order=1)
    strokes = np.clip(2.5 * enlarged - 0.95, 0, 1).astype(np.float32)
    margin = side - inner
    framed = np.pad(strokes, [(0, 0), (margin, margin), (margin, margin)])
    frames = sliding_window_view(framed, (side, side), axis=(1, 2))
    down, across = rng.binomial(margin, 0.5, (2, n_rows))
    return frames[rng.integers(len(small), size=n_rows), down, across].reshape(n_rows, -1)


def binary_digits(n_rows: int, side: int = 28) -> np.ndarray:
    return (grey_digits(n_rows, side) > 0.5).astype(np.float32)


def letters(n_rows: int, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return z-scored float32 features and labels: classes of even size, three clusters each."""
    rng = np.random.default_rng(0)
    labels = rng.permutation(n_rows) % n_classes
    centres = rng.standard_normal((n_classes, 3, LETTER_FEATURES))
    X = centres[labels, rng.integers(3, size=n_rows)]
    X += rng.standard_normal(X.shape)
    return ((X - X.mean(axis=0)) / X.std(axis=0)).astype(np.float32), labels


def patches(n_rows: int) -> np.ndarray:
    """Return patches like ``datasets.image_patches``, of the two photographs and their mirrors."""
    greys = np.mean(load_sample_images().images, axis=3, dtype=np.float32)
    views = np.concatenate([greys, greys[:, ::-1], greys[:, :, ::-1]])
    windows = sliding_window_view(views, PATCH_SHAPE, axis=(1, 2))
    places = np.random.default_rng(0).permutation(np.prod(windows.shape[:3]))
    chosen = windows[np.unravel_index(places[: n_rows + n_rows // 10], windows.shape[:3])]
    textured = unit_patches(chosen.reshape(len(chosen), -1))  # a few are flat
    assert len(textured) >= n_rows
    return textured[:n_rows]
