"""Fits the map in front of a supervised model, by the rules in docs/algorithms.md."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastnn._base.schema import CODE, DATE, TEXT, Column
from fastnn._base.types import Array
from fastnn._engine.encoder import Encoder, Recipe
from fastnn._engine.feed import Feed, Scaler
from fastnn._estimator import scaling
from fastnn._estimator.columns import Columns, or_one
from fastnn._estimator.spread import Spread
from fastnn._kernels.ops import Curve

SOFT_LIMIT = 3.0  # robust units
MARGIN = 0.25  # of a column's range, through which a straight input goes on beyond its ends
MARGIN_ROWS = 4  # with so few it is a whole range more, since they show little of the column
FEWEST_BINS, MOST_BINS = 4, 48
NARROWEST_BIN = 1e-4  # in scaled units, since those may be float32
UNBOUNDED = 1e30
MOST_COUNT = 2.0  # pixels and counts are held to so many times their maximum
FEWEST_PLAIN = 256  # columns of them, at which an encoder's pass would be slow
STREAM_ROWS = 1000  # a first batch of so many has twice the limit, and a smaller one still more
FAINTEST = 0.02
COMMON_LEVEL = 1 / 64  # of the rows
FLAT_TOP = 0.01  # of a peak, and of its foot, so that a date on the dot gives exact ones and zeros
HOUR, DAY = 3600.0, 86400.0
# Each has a period, an origin and a number of parts: hours, weekdays and months.
CYCLES = (DAY, HOUR / 2, 24), (7 * DAY, 0.0, 7), (365.2425 * DAY, 15 * DAY, 12)


class Style(NamedTuple):
    """What becomes of a number."""

    scale: Callable[[Columns], Scaler] | None = None
    """None for robust units, a soft limit and bins."""
    margin: float | None = MARGIN
    """None to leave outliers as they are."""
    bins_in_all: int = 1024


BINNED, STRAIGHT, UNIT = Style(), Style(scaling.automatic), Style(scaling.unit_range, 0.0)


def for_supervised(
    columns: Columns, standardize: bool | str, style: Style, is_stream: bool = False
) -> Scaler:
    """The `style` is for "auto". A plain map serves where it can, since it costs nothing."""
    if standardize != "auto":
        style = Style(scaling.z_scores if standardize else scaling.identity, None)
    feed = columns.feed
    if feed.schema or feed.has_gaps or not (style.margin is None or are_pixels(columns)):
        return fit_encoder(columns, style, is_stream)
    plain = (style.scale or scaling.automatic)(columns)
    if not (style.margin and style.scale in (None, scaling.automatic)):
        return plain
    if not isinstance(feed.tables[0], np.ndarray) or feed.n_features >= FEWEST_PLAIN:
        largest = max(float(np.abs(plain.apply(np.stack(columns.extent[:2]))).max()), 1)
        room = 1 + is_stream * STREAM_ROWS / feed.n_rows
        return replace(plain, limit=MOST_COUNT * largest * room)
    recipe = Recipe(np.arange(feed.n_features), low=-MOST_COUNT, high=MOST_COUNT).as_array()
    return Encoder(plain.shift, plain.scale, False, plain.constant, recipe=recipe)


def are_pixels(columns: Columns) -> bool:
    """Or many counts, or any sparse matrix."""
    feed = columns.feed
    if not isinstance(feed.tables[0], np.ndarray):
        return True
    if feed.schema or feed.has_gaps or feed.n_features < scaling.FEWEST_PIXELS:
        return False
    return bool(_shared_units(columns)[columns.span > 0].all())


def _shared_units(columns: Columns) -> Array:
    """Zeros, if beside their maximum the usual count would be next to nothing."""
    units, glance = scaling.shared_units(columns), next(columns.unconverted_chunks())
    values = glance[(glance != 0) & (units > 0)]
    return units * (len(values) == 0 or np.median(values) >= FAINTEST * units.max())


def fit_encoder(columns: Columns, style: Style, is_stream: bool = False) -> Encoder:
    feed, (rows, weights) = columns.feed, columns.sample
    kinds = feed.schema or (Column(),) * feed.n_features
    low, high, _ = columns.extent
    spreads = {
        place: Spread(rows[:, place], weights, low[place], high[place], style.margin is not None)
        for place, column in enumerate(kinds)
        if column.kind not in (TEXT, CODE)
    }
    tame = np.zeros_like(rows, order="F")
    for place, spread in spreads.items():
        tame[:, place] = spread.tame(rows[:, place])
    scaler, is_binned = _scale(Columns(columns.engine, Feed.of(tame), weights), spreads, style)

    # Few rows for each column cannot tell a bend from noise, so they get few bins, and faint ones.
    root = math.sqrt(10 * feed.n_rows / max(is_binned.sum(), 1))
    n_bins = min(
        max(int(root / 3), FEWEST_BINS), MOST_BINS, style.bins_in_all // max(is_binned.sum(), 1)
    )
    length = min(max(root / 20, 0.5), 2)
    outputs = []
    for place, column in enumerate(kinds):
        shift, scale = scaler.shift[place], scaler.scale[place]
        if place in spreads:
            spread = spreads[place]
            own = [_number(place, spread, shift, scale, style, is_binned[place])]
            if is_binned[place] and n_bins >= FEWEST_BINS:
                own.append(_bins(place, spread, shift, scale, n_bins, length))
            if column.kind == DATE:
                own += _cycles(place, rows[:, place], shift, scale)
        else:
            counts = columns.level_counts(place)
            shares = (
                np.ones(len(counts)) / max(len(counts), 2) if is_stream else counts / feed.n_rows
            )
            own = [_levels(place, shares)]
        if columns.has_gaps[place] and low[place] <= high[place]:
            own.append(Recipe(place, fill=1.0).as_array())
        outputs.append(np.hstack(own))
    recipe = np.hstack([own[:, :1] for own in outputs] + [own[:, 1:] for own in outputs])
    return Encoder(
        scaler.shift, scaler.scale, False, scaler.constant, recipe=recipe, schema=feed.schema
    )


def _scale(tame: Columns, spreads: dict[int, Spread], style: Style) -> tuple[Scaler, Array]:
    """The map of the numbers, which leaves a category's codes alone, and the columns to bin."""
    count = tame.feed.n_features
    shift, unit = np.zeros(count), np.ones(count)
    is_constant, is_binned = np.zeros(count, bool), np.zeros(count, bool)
    plain = style.scale(tame) if style.scale else None
    shared = _shared_units(tame) if plain is None and count >= scaling.FEWEST_PIXELS else None
    for place, spread in spreads.items():
        if plain and (tame.span[place] or not spread.span or style.scale is scaling.identity):
            shift[place], unit[place] = plain.shift[place], 1 / plain.scale[place]
        elif not spread.span:
            shift[place], unit[place] = spread.low, abs(spread.low)
        elif shared is not None and shared[place]:
            unit[place] = shared[place]
        elif len(spread.distinct) <= 2:
            shift[place], unit[place] = spread.low, spread.span
        else:
            shift[place], unit[place], is_binned[place] = spread.median, spread.unit, True
        is_constant[place] = not spread.span and style.scale is not scaling.identity
    constant = is_constant if is_constant.any() else None
    return Scaler(shift, 1 / or_one(unit), False, constant), is_binned


def _number(
    place: int, spread: Spread, shift: float, scale: float, style: Style, is_soft: bool
) -> Array:
    if is_soft:
        limit = SOFT_LIMIT
        return Recipe(place, Curve.SOFT, 1 / limit, 0, limit, 0, -limit, limit).as_array()
    bounds: Any = -UNBOUNDED, UNBOUNDED
    if style is UNIT:
        bounds = 0, 1
    elif style.margin is not None and len(spread.distinct) <= 2 and spread.is_whole:
        bounds = -SOFT_LIMIT, SOFT_LIMIT  # a stream may have shown little of it yet
    elif style.margin is not None:
        margin = (style.margin + MARGIN_ROWS / spread.count) * spread.span
        bounds = (np.array([spread.low - margin, spread.high + margin]) - shift) * scale
    fill = (spread.median - shift) * scale
    return Recipe(place, low=bounds[0], high=bounds[1], fill=fill).as_array()


def _bins(
    place: int, spread: Spread, shift: float, scale: float, count: int, length: float
) -> Array:
    """Ramps between quantiles (Gorishniy et al., 2022). Those between x and the median are on."""
    edges = (spread.edges(count) - shift) * scale
    edges = edges[np.diff(edges, prepend=-np.inf) > NARROWEST_BIN * (1 + np.abs(edges))]
    if len(edges) < 3:
        return np.empty((len(Recipe._fields), 0))
    slope, gain = 1 / np.diff(edges), length / math.sqrt(len(edges) - 1)
    at_median = np.clip(-edges[:-1] * slope, 0, 1)
    offset = -edges[:-1] * slope - at_median
    low, high = -gain * at_median, gain * (1 - at_median)
    return Recipe(place, Curve.LINE, slope, offset, gain, 0, low, high).as_array()


def _cycles(place: int, seconds: Array, shift: float, scale: float) -> list[Array]:
    """For each part of a cycle that the dates go round twice, a peak that falls to the next."""
    seconds, found = seconds[~np.isnan(seconds)], []
    for period, origin, count in CYCLES:
        parts = np.unique(np.round((seconds - origin) % period / period * count) % count)
        if len(parts) > 1 and np.ptp(seconds) >= 2 * period:
            slope, offset = 1 / (scale * period), ((shift - origin) / period - parts / count) % 1
            gain = -count * (1 + 2 * FLAT_TOP)
            found.append(
                Recipe(place, Curve.CYCLE, slope, offset, gain, 1 + FLAT_TOP, 0, 1).as_array()
            )
    return found


def _levels(place: int, shares: Array) -> Array:
    """An indicator for each. An unseen level has none, and nor has the only one.

    Adam would learn a rare level's noise as fast as a common one's effect, so its indicator is low.
    """
    codes = np.flatnonzero(shares)
    if len(codes) == 0 or shares.max() == 1:
        return Recipe(place, Curve.DISTANCE, gain=-1).as_array()
    height = np.sqrt(np.minimum(shares[codes] / COMMON_LEVEL, 1))
    return Recipe(place, Curve.DISTANCE, 1, -codes, -height, height, 0, height).as_array()
