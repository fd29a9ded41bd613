"""The scalers that models put in front of their weights, each made from the training columns."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.encoder import Encoder
from fastnn._engine.feed import Scaler
from fastnn._estimator.columns import Columns, is_beyond_rounding, or_one

# What counts as a table of pixels or counts, by its columns' maxima beside the median one.
MOST_ABOVE, MOST_BELOW = 10, 4
RARE, MOST_BELOW_IF_RARE = 0.05, 256  # a pixel that is seldom on may never have been bright
FEWEST_PIXELS = 32  # columns
FEWEST_FLAGS = 5  # rows that are 1, to tell an indicator from such a pixel
LEAST_ALIKE = 0.75  # the share of the columns that vary

NORMAL_IQR = 1.349
WIDEST_BULK = 6  # units, for the middle 90% of the targets, which a network must be able to reach
STRAY = 10  # times the range of 99% of a channel's values
LEAST_FLAG_UNIT = 0.15  # of its range: the deviation of a flag that is on in 2.3% of the rows


def z_scores(columns: Columns) -> Scaler:
    return _scaler(columns, *columns.moments)


def for_gaussian_units(columns: Columns) -> Scaler:
    """Z-scores, within reason for rare flags: those of many categories would drown all else."""
    mean, deviation = columns.moments
    least = columns.has_two_values * LEAST_FLAG_UNIT * columns.span
    return _scaler(columns, mean, np.maximum(deviation, least))


def target_z_scores(columns: Columns) -> Scaler:
    """A target that has been constant so far must still be learned, if a stream changes it."""
    return replace(z_scores(columns), constant=None)


def target_ratios(columns: Columns) -> Scaler:
    """Over their means, for a model of their logarithms."""
    return Scaler(np.zeros_like(columns.mean), 1 / or_one(columns.mean))


def target_quartiles(y: Array, weights: Array | None, share: float) -> Scaler:
    """From this quantile, in units that are the deviation of normal data but ignore outliers."""
    y, shares = y.astype(np.float64), [share, 0.05, 0.25, 0.75, 0.95]
    shift, lowest, low, high, highest = np.quantile(
        y, shares, axis=0, method="inverted_cdf", weights=weights
    )
    spread = np.maximum((high - low) / NORMAL_IQR, (highest - lowest) / WIDEST_BULK)
    # Where nearly all the targets are equal, the others give the unit.
    gaps = np.ma.masked_equal(np.abs(y - shift), 0)
    unit = np.where(spread > 0, spread, np.ma.median(gaps, axis=0).filled(0))
    return Scaler(shift, 1 / or_one(np.where(unit > 0, unit, np.abs(shift))))


def identity(columns: Columns) -> Scaler:
    return Scaler.identity(columns.feed.n_features)


def automatic(columns: Columns) -> Scaler:
    """Z-scores, except that pixels, counts and mostly empty columns keep their zeros, for speed.

    The values in such an empty column get a mean square of 1, so indicators stay as they are.
    """
    (low, _, density), shared = columns.extent, shared_units(columns)
    if shared[columns.span > 0].all():
        return _scaler(columns, low, shared)
    (mean, deviation), is_sparse = columns.moments, density <= 0.5
    # A flag that is nearly always on would have huge z-scores where it is off.
    deviation = np.where(columns.has_two_values, columns.span, deviation)
    own = np.where(is_sparse, _size_of_nonzeros(columns), deviation)
    return _scaler(
        columns, np.where(is_sparse | (shared > 0), 0, mean), np.where(shared, shared, own)
    )


def unit_range(columns: Columns) -> Scaler:
    """Into [0, 1], for binary units."""
    shared = shared_units(columns)
    scaler = _scaler(columns, columns.extent.low, np.where(shared, shared, columns.span))
    return replace(scaler, clip=True)


def common_scale(columns: Columns, spread: float) -> Scaler:
    """Centred, with a mean variance of spread². One factor keeps a squared error's meaning."""
    mean, deviation = columns.moments
    unit = np.hypot.reduce(deviation) / np.sqrt(len(mean))
    return _scaler(columns, mean, np.full(len(mean), (unit or 1) / spread))


def unit_length(columns: Columns) -> Scaler:
    """Not centred, with a mean squared row length of 1."""
    unit = np.hypot.reduce(np.hypot(*columns.moments))
    return Scaler(
        np.zeros(columns.feed.n_features), np.full(columns.feed.n_features, 1 / (unit or 1))
    )


def clipped(columns: Columns) -> Scaler:
    """For columns that are already in [0, 1]."""
    low = columns.extent.low
    return replace(_scaler(columns, np.where(columns.span, 0, low), np.ones_like(low)), clip=True)


def following(scaler: Scaler, columns: Columns) -> Scaler:
    """For more training rows, in which some constant columns may have begun to vary."""
    if scaler.constant is None:
        return scaler
    (low, high, _), shift = columns.extent, scaler.shift
    constant = scaler.constant & ~is_beyond_rounding(
        np.minimum(low, shift), np.maximum(high, shift)
    )
    new = replace(scaler, constant=constant if constant.any() else None)
    if not isinstance(scaler, Encoder):
        return new
    # A bounded input must have a unit that suits it, and until now it has moved nothing.
    is_new = scaler.constant & ~constant & is_beyond_rounding(low, high)
    scale = 1 / or_one(np.where(is_new, high - low, 1))
    return replace(
        new, shift=np.where(is_new, low, shift), scale=np.where(is_new, scale, scaler.scale)
    )


def shared_units(columns: Columns) -> Array:
    """For each column of pixels or counts their common maximum, and for any other column 0."""
    (low, high, density), varies = columns.extent, columns.span > 0
    has_zeros = (low == 0) & varies
    if not has_zeros.any() or density[low == 0].mean() > 0.5:
        return np.zeros_like(high)
    usual = np.quantile(high[has_zeros], 0.5, method="lower")
    is_flag = (high == 1) & (density * columns.feed.n_rows >= FEWEST_FLAGS)
    may_be_dim = (density < RARE) & ~is_flag & (varies.sum() >= FEWEST_PIXELS)
    least = usual / np.where(may_be_dim, MOST_BELOW_IF_RARE, MOST_BELOW)
    is_alike = has_zeros & (least <= high) & (high / MOST_ABOVE <= usual)
    if (indicators := _indicators(columns, has_zeros & (high == usual), usual)).any():
        is_alike = indicators
    if is_alike.sum() < LEAST_ALIKE * varies.sum():
        return np.zeros_like(high)
    return np.where(is_alike | ((low == 0) & ~varies), high[is_alike].max(), 0.0)


def _indicators(columns: Columns, is_chosen: Array, value: float) -> Array:
    """The chosen columns that hold only 0 and this value in the first rows, if they are most."""
    if 2 * is_chosen.sum() <= np.count_nonzero(columns.span):
        return np.zeros_like(is_chosen)
    values = next(columns.unconverted_chunks())
    is_on, is_plain = (values == value).any(axis=0), np.isin(values, (0, value)).all(axis=0)
    return is_chosen & is_plain & (np.sum(is_on & is_plain) > np.sum(is_chosen & ~is_plain))


def _size_of_nonzeros(columns: Columns) -> Array:
    low, high, density = columns.extent
    return np.minimum(np.hypot(*columns.moments) / np.sqrt(or_one(density)), np.maximum(-low, high))


def for_images(columns: Columns) -> Scaler:
    """One unit, since a distortion moves values from one pixel to another."""
    low, high, _ = columns.extent
    has_zeros = (low <= 0) & (high >= 0)
    shift = np.zeros_like(low) if has_zeros.all() else np.where(has_zeros, 0, columns.moments[0])
    return _scaler(columns, shift, np.full_like(low, high.max() - low.min()))


def channel_z_scores(columns: Columns, n_channels: int) -> Scaler:
    """A filter is the same everywhere, so each channel has one map for all its pixels."""
    return _by_channel(columns, *_channel_summary(columns, n_channels)[:2])


def channel_range(columns: Columns, n_channels: int) -> Scaler:
    """Likewise into [0, 1]."""
    *_, low, high = _channel_summary(columns, n_channels)
    return replace(_by_channel(columns, low, high - low), clip=True)


def _channel_summary(columns: Columns, n_channels: int) -> Array:
    """Means, deviations, minima and maxima, less any stray values that would swamp them."""
    means, deviations = (own.reshape(-1, n_channels) for own in columns.moments)
    mean, (low, high) = means.mean(axis=0), _channel_ends(columns, n_channels)
    deviation = np.hypot.reduce(np.hypot(deviations, means - mean)) / np.sqrt(len(means))
    summary = np.array([mean, deviation, low, high])
    if (suspects := np.flatnonzero(high - low > STRAY * deviation)).size:
        values = columns.some_rows(2**18).reshape(-1, n_channels)
        for channel in suspects:
            own = values[:, channel].astype(np.float64)
            first, last = np.quantile(own, [0.005, 0.995])
            if high[channel] - low[channel] > (reach := STRAY * (last - first)) > 0:
                own = own[(first - reach <= own) & (own <= last + reach)]
                summary[:, channel] = own.mean(), own.std(), own.min(), own.max()
    return summary


def _channel_ends(columns: Columns, n_channels: int) -> tuple[Array, Array]:
    low, high, _ = (own.reshape(-1, n_channels) for own in columns.extent)
    return low.min(axis=0), high.max(axis=0)


def _by_channel(columns: Columns, shift: Array, unit: Array) -> Scaler:
    low, high = _channel_ends(columns, len(shift))
    constant, count = ~is_beyond_rounding(low, high), columns.feed.n_features // len(shift)
    shift, unit = np.where(constant, low, shift), np.where(constant, np.abs(low), unit)
    marks = np.tile(constant, count) if constant.any() else None
    return Scaler(np.tile(shift, count), np.tile(1 / or_one(unit), count), False, marks)


def _scaler(columns: Columns, shift: Array, unit: Array) -> Scaler:
    """A constant with no unit, such as the first row of a stream, has its own size for one."""
    constant, low = columns.span == 0, columns.extent.low
    unit = np.where(constant & (unit == 0), np.abs(low), unit)
    return Scaler(
        np.where(constant, low, shift),
        1 / or_one(unit),
        False,
        constant if constant.any() else None,
    )
