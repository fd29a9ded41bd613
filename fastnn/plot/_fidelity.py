"""A Boltzmann machine's samples, set against the data."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.extmath import randomized_svd

from fastnn._base.cells import is_frame
from fastnn._base.checks import check, integer
from fastnn._base.types import Array
from fastnn._engine.resampling import resample
from fastnn._estimator.frames import NAMES
from fastnn._estimator.kept import with_state
from fastnn._estimator.weights import weighed
from fastnn.plot._common import PALETTE, axes, dot_area, legend, require

SETTLING = 20  # sweeps
MOST_ROWS, MOST_SAMPLES = 10_000, 2000
MOST_UNITS = 300  # for covariances: 45,000 points


def moments(
    model: Any,
    X: Any,
    samples: Any = None,
    *,
    order: int = 1,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the samples' means, or covariances, against the data's. A good model gives the diagonal.

    They are those of the visible units: of scaled columns, or of each state of a category.

    Parameters
    ----------
    model : a fitted Boltzmann machine
    X : array-like
        Whole rows of the data.
    samples : array-like, optional
        By default the model draws as many as X has, up to 2,000.
    order : {1, 2}, default=1
        Means, or covariances between different columns, of the 300 units that vary most.
    sample_weight : array-like of shape (n,), optional
        Those of X.
    ax : Axes, optional
        By default those of a new figure.

    Returns
    -------
    Axes
    """
    check("order", order, integer(1, 2))
    tables = _visible_states(model, X, samples, sample_weight)
    if order == 1:
        data, drawn = (table.mean(axis=0) for table in tables)
    else:
        units = np.argsort(-tables[0].var(axis=0))[:MOST_UNITS]
        columns = (
            np.searchsorted(model.edges_, units, "right") if hasattr(model, "edges_") else units
        )
        if not (pairs := columns[:, None] < columns).any():
            raise ValueError("Covariances need two columns or more.")
        data, drawn = (np.cov(table[:, units].T, bias=True)[pairs] for table in tables)
    ax, name = axes(ax), "mean" if order == 1 else "covariance"
    ax.axline((data[0], data[0]), slope=1, color="0.6", linewidth=0.8)
    ax.scatter(data, drawn, dot_area(len(data)), color=PALETTE[0], linewidths=0, rasterized=True)
    error = np.sqrt(np.square(data - drawn).mean())
    fit = f", r = {np.corrcoef(data, drawn)[0, 1]:.3f}" if np.ptp(data) and np.ptp(drawn) else ""
    ax.set(xlabel=f"{name} in the data", ylabel=f"{name} in the samples")
    ax.set_title(f"RMS error {error:.2g}{fit}")
    return ax


def principal_components(
    model: Any, X: Any, samples: Any = None, *, sample_weight: Any = None, ax: Axes | None = None
) -> Axes:
    """Draw the data and the samples along the data's first two principal components.

    A cluster that the model misses, or overfills, shows at once.

    Parameters
    ----------
    model, X, samples, sample_weight, ax
        As for `moments`.

    Returns
    -------
    Axes
    """
    tables = _visible_states(model, X, samples, sample_weight)
    if min(tables[0].shape) < 2:
        raise ValueError("Two principal components need two rows and two columns or more.")
    mean, ax = tables[0].mean(axis=0), axes(ax)
    directions = randomized_svd(tables[0] - mean, 2, random_state=0)[2]
    style: dict[str, Any] = {"s": dot_area(sum(map(len, tables))), "alpha": 0.6, "linewidths": 0}
    dots = [
        ax.scatter(*directions @ (table - mean).T, color=color, label=name, **style)
        for table, name, color in zip(tables, ("data", "samples"), PALETTE, strict=False)
    ]
    ax.set(xlabel="first principal component", ylabel="second principal component")
    legend(ax, dots, markerscale=2)
    return ax


def _visible_states(model: Any, X: Any, samples: Any, sample_weight: Any) -> list[Array]:
    """Of rows of X, drawn by weight and with their gaps drawn too, and of the samples."""
    require(model, ["mixture_means_"], "an RBM or a GaussianRBM, or a deep model built of them")
    # Samples are an array, which has none of the column names that the model may know.
    nameless = with_state(model, {k: v for k, v in vars(model).items() if k not in NAMES})
    if model._read_with_gaps(X).has_gaps:
        rows = nameless._read_whole_rows(model.impute(X, SETTLING, draw=True, random_state=0))
    else:
        rows = model._read_whole_rows(X)
    data, weights = weighed(rows, sample_weight)
    if weights is not None or data.n_rows > MOST_ROWS:
        rng = np.random.default_rng(0)
        order = rng.permutation(data.n_rows)
        shares = np.ones(data.n_rows) if weights is None else weights[order]
        data = data.only(order[resample(shares, min(data.n_rows, MOST_ROWS), rng)])
    if samples is None:
        samples = model.sample(min(data.n_rows, MOST_SAMPLES), random_state=0)
    drawn = (model if is_frame(samples) else nameless)._read_whole_rows(samples)
    return [model._fitted_engine().evaluate(model._inputs(feed)) for feed in (data, drawn)]
