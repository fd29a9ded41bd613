"""The plane on which rows of any width are drawn."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from fastnn._base.checks import integer
from fastnn._base.types import Array
from fastnn._estimator.frames import is_number, numbers_are_labels
from fastnn.plot._common import VERBATIM


class Plane(NamedTuple):
    """The rows' places on it, and the map back: a place stands for origin + place @ directions."""

    places: Array
    origin: Array
    directions: Array
    names: Sequence[str]

    def name_axes(self, ax: Axes) -> None:
        ax.set_xlabel(self.names[0], **VERBATIM)
        ax.set_ylabel(self.names[1], **VERBATIM)


def choose_plane(
    rows: Array, names: Any, features: Sequence[int | str] | None, standardize: bool
) -> Plane:
    """That of two features, through the others' medians, or of two principal components."""
    width = rows.shape[1]
    if features is None and width > 2:
        return _principal_plane(rows, standardize)
    names = [f"feature {i}" for i in range(width)] if names is None else [*map(str, names)]
    columns = [0, 1] if features is None else _read_features(features, names)
    origin, directions = np.median(rows, axis=0), np.zeros((2, width))
    origin[columns], directions[[0, 1], columns] = 0, 1
    return Plane(rows[:, columns], origin, directions, [names[i] for i in columns])


def _principal_plane(rows: Array, standardize: bool) -> Plane:
    if not np.ptp(rows, axis=0).any():
        raise ValueError("The rows of X are all equal, and span no plane. Pass features.")
    scaler, pca = StandardScaler(with_std=standardize), PCA(2, random_state=0)
    places = np.asarray(pca.fit_transform(scaler.fit_transform(rows)))  # even under set_config
    directions = pca.components_ * (scaler.scale_ if standardize else 1)
    names = ["first principal component", "second principal component"]
    return Plane(places, scaler.mean_, directions, names)


def _read_features(features: Any, names: list[str]) -> list[int]:
    given, place = list(features) if np.ndim(features) == 1 else [], integer(0, len(names) - 1)
    if numbers_are_labels(given, np.array(names, object), "features"):
        given = [str(key) if is_number(key) else key for key in given]
    columns = [names.index(f) if isinstance(f, str) and f in names else f for f in given]
    if len(columns) != 2 or not all(map(place.accepts, columns)) or columns[0] == columns[1]:
        raise ValueError(
            f"features must be two different columns, each a name or {place.description}, "
            f"got {features!r}."
        )
    return columns
