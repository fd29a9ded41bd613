"""Learning curves."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from sklearn.utils.validation import check_is_fitted

from fastnn.plot._common import axes, legend, unsuitable

PARTS = {"blocks_": "block", "experts_": "expert", "estimators_": "member", "leaves_": "leaf"}
MOST_NAMED = 10  # more parts than this share a colour and a name


def learning_curves(model: Any, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the training loss by epoch, and dashed, any validation loss.

    A model that has no loss of its own gets a curve for each of its blocks or networks. A mixture
    of experts gets its penalised log-likelihood by iteration.

    Parameters
    ----------
    model : a fitted model
    label : str, optional
        Its name in the legend, to tell several models apart on the same axes.
    ax : Axes, optional
        By default those of a new figure.

    Returns
    -------
    Axes
    """
    check_is_fitted(model)
    is_em, learners = hasattr(model, "objective_curve_"), _learners(model)
    if not (is_em or learners):
        raise unsuitable(model, "a model that records its loss")
    ax, own = axes(ax), "" if label is None else str(label)
    if is_em:
        _draw(ax, model.objective_curve_, len(model.objective_curve_), label=own)
    elif len(learners) <= MOST_NAMED:
        for name, learner in learners.items():
            _draw_losses(ax, learner, ", ".join(filter(None, [own, name])))
    else:
        first, *others = learners.values()
        name = ", ".join(filter(None, [own, f"{len(learners)} networks"]))
        color = _draw_losses(ax, first, name, alpha=0.5).get_color()
        for learner in others:
            _draw_losses(ax, learner, None, alpha=0.5, color=color)
    ax.set_xlabel("iteration" if is_em else "epoch")
    ax.set_ylabel("penalised log-likelihood" if is_em else "loss")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5], min_n_ticks=1))
    # Lines of earlier calls stay in the legend. These patterns are matplotlib's for "no name".
    named = [x for x in ax.lines if not re.fullmatch(r"_child\d+|_nolegend_", str(x.get_label()))]
    if named:
        legend(ax, named)
    return ax


def _learners(model: Any) -> dict[str, Any]:
    """The model, or else those of its parts that have a loss curve, by name."""
    if len(getattr(model, "loss_curve_", ())):
        return {"": model}
    parts = {
        f"{noun} {i}": part
        for attribute, noun in PARTS.items()
        for i, part in enumerate(getattr(model, attribute, ()))
    }
    parts["gate"] = getattr(model, "gate_", None)
    return {name: part for name, part in parts.items() if len(getattr(part, "loss_curve_", ()))}


def _draw_losses(ax: Axes, learner: Any, name: str | None, **style: Any) -> Line2D:
    """A name of None keeps both curves out of the legend."""
    held_out, last = getattr(learner, "validation_loss_curve_", None), len(learner.loss_curve_)
    line = _draw(ax, learner.loss_curve_, last, label=name, **style)
    if held_out:
        if name == "":
            line.set_label("training")
        title = None if name is None else f"{name}, validation" if name else "validation"
        _draw(ax, held_out, last, label=title, ls="--", **style | {"color": line.get_color()})
    return line


def _draw(ax: Axes, values: Any, last: int, **style: Any) -> Line2D:
    # After a warm start the validation losses are those of the last epochs alone.
    epochs = np.arange(last - len(values), last) + 1
    return ax.plot(epochs, values, marker="o" if len(values) == 1 else "", **style)[0]
