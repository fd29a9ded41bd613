"""What the plots share: the check of a model, axes, colours and legends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from fastnn._base.types import Array

# For the user's words, which matplotlib would otherwise read as mathematics or TeX.
VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False}

# Strong colours first, then their pale twins. Grey is kept for what belongs to no one group.
PALETTE = np.delete(colormaps["tab20"](np.r_[0:20:2, 1:20:2]), [7, 17], axis=0)
MIXED = to_rgba_array("0.35")[0]


def require(model: Any, attributes: Sequence[str], needed: str) -> None:
    """Refuse a model that is not fitted, or that has none of the attributes."""
    check_is_fitted(model)
    if not any(hasattr(model, name) for name in attributes):
        raise unsuitable(model, needed)


def unsuitable(model: Any, needed: str) -> TypeError:
    hint = " Pass its last step, model[-1]." if isinstance(model, Pipeline) else ""
    return TypeError(f"This plot needs {needed}, and this {type(model).__name__} is not one.{hint}")


def axes(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # late, so that a server with its own figures never loads it

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def group_colors(groups: Any) -> Array:
    """RGBA for each group's number. -1 stands for several groups."""
    numbers = np.asarray(groups)
    return np.where(numbers[..., None] < 0, MIXED, PALETTE[numbers % len(PALETTE)])


def dot_area(n_points: int) -> float:
    return float(np.clip(6000 / n_points, 2, 24))


def legend(ax: Axes, handles: Sequence[Artist], **placement: Any) -> None:
    # Labels that are given outright are kept even if they start with an underscore.
    labels = [str(handle.get_label()) for handle in handles]
    for text in ax.legend(handles, labels, fontsize="small", **placement).get_texts():
        text.set(**VERBATIM)
