"""The encoder's outputs, against the formulas of docs/algorithms.md."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fastnn import RBM, DeepRegressor, Encoder, Scaler

from .frames import mixed

RNG = np.random.default_rng(0)


def encoder_of(X, weights=None, **settings):
    model = DeepRegressor(**{"hidden_layer_sizes": 2, "max_iter": 1} | settings)
    return model.fit(X, np.zeros(X.shape[0]), weights).scaler_


def test_a_number_gets_a_soft_limit_and_ramps():
    x, later = 1e6 + RNG.normal(size=1001), 1e6 + np.linspace(-30, 30, 601)
    lower, median, upper = np.quantile(x, [0.25, 0.5, 0.75])
    z, edges = (
        (later - median) * 1.349 / (upper - lower),
        np.quantile(x, np.arange(34) / 33, method="inverted_cdf"),
    )
    ramps = [
        np.interp(later, ends, [0, 1]) - np.interp(median, ends, [0, 1]) for ends in pairwise(edges)
    ]
    encoder = encoder_of(x[:, None])
    found = encoder.transform(later[:, None])
    np.testing.assert_allclose(found[:, 0], z / np.sqrt(1 + z * z / 9), atol=1e-9)
    np.testing.assert_allclose(found[:, 1:], np.transpose(ramps) * 2 / 33**0.5, atol=1e-7)
    np.testing.assert_allclose(encoder.inverse_transform(found)[:, 0], later)


def test_levels_flags_and_gaps():
    frame = pd.DataFrame(
        {"a": ["y", "x", None, "y"], "b": [True, False, True, True], "c": [5, 5, 5, None]}
    )
    later = pd.DataFrame(
        {"a": ["x", "y", "z", None], "b": [False, True, None, True], "c": [9, 5, None, 0]}
    )
    encoder = encoder_of(frame)
    assert encoder.sources.tolist() == [0, 1, 2, 0, 0, 2]
    expected = [[1, 0, 0, 0, 0, 0], [0, 1, 0, 1, 0, 0], [0, 1, 0, 0, 0, 1], [0, 1, 0, 0, 1, 0]]
    np.testing.assert_array_equal(encoder.transform(later), expected)
    assert encoder.inverse_transform(expected)[:2, 0].tolist() == [0, 1]


def test_a_date_has_a_peak_for_its_hour_weekday_and_month():
    times = pd.Series(pd.date_range("2019-01-01 00:30", "2023-01-01", freq="7h"))
    peaks = encoder_of(times.to_frame("at")).transform(times.to_frame("at"))[:, -43:]
    hours, weekdays, months = np.split(peaks, [24, 31], axis=1)
    np.testing.assert_allclose(hours, np.eye(24)[times.dt.hour], atol=1e-6)
    is_morning, is_mid_month = times.dt.hour < 12, times.dt.day.between(5, 25)
    assert ((weekdays.argmax(axis=1) + 3) % 7 == times.dt.day_of_week)[is_morning].all()
    assert (months.argmax(axis=1) + 1 == times.dt.month)[is_mid_month].all()


def test_weights_count_as_copies():
    X, counts = RNG.lognormal(size=(6000, 2)), RNG.integers(1, 4, size=6000)
    weighted, copied = encoder_of(X, counts), encoder_of(X.repeat(counts, axis=0))
    np.testing.assert_allclose(weighted.transform(X), copied.transform(X), atol=1e-12)


@pytest.mark.parametrize(
    "settings", [{}, {"hidden_layer_sizes": ()}, {"pretrain": RBM(max_iter=1)}], ids=str
)
@pytest.mark.parametrize(
    "column", [RNG.normal(size=500), RNG.integers(5, size=500), RNG.random(500) < 0.03]
)
def test_a_wild_value_leaves_the_others_their_range(settings, column):
    X = column[:, None].astype(float)
    clean, spoiled = encoder_of(X, **settings), encoder_of(np.r_[X, [[99999]]], **settings)
    assert np.ptp(spoiled.transform(X)[:, 0]) == pytest.approx(
        np.ptp(clean.transform(X)[:, 0]), 0.1
    )
    assert np.abs(spoiled.transform([[1e300], [-1e300]])).max() < 6


def test_columns_can_be_picked():
    frame, _ = mixed()
    encoder, places = encoder_of(frame), [5, 1, 1, 0]
    whole, part = encoder.transform(frame), encoder.at(np.array(places))
    for new, old in enumerate(places):
        found = part.transform(frame.iloc[:, places])[:, part.sources == new]
        np.testing.assert_array_equal(found, whole[:, encoder.sources == old])


def test_what_keeps_a_plain_map(digits):
    X = RNG.normal(size=(50, 3))
    plain = [
        encoder_of(np.tile(digits[0] * (digits[0] > 0.5), 4)),
        encoder_of(sparse.csr_array(X)),
        encoder_of(X, standardize=True),
        encoder_of(X, standardize=False),
    ]
    assert {*map(type, plain)} == {Scaler}
    for settings in {"pretrain": RBM(max_iter=1)}, {"solver": "lm"}, {"hidden_layer_sizes": ()}:
        straight = encoder_of(X, **settings)
        assert (type(straight), straight.n_outputs) == (Encoder, 3)


def test_a_large_table_is_sampled_but_keeps_what_is_rare():
    X = np.zeros((200_000, 3))
    X[:, 0], X[7, 1], X[9, 2] = np.arange(200_000), 4, np.nan
    encoder = encoder_of(X)
    assert encoder.shift[0] == pytest.approx(100_000, 0.03)
    assert encoder.transform(X[7:8])[0, 1] == 1
    assert encoder.transform(X[9:10])[0, -1] == 1


def test_a_far_group_of_many_values_is_not_wild():
    x = np.r_[RNG.normal(size=960), RNG.uniform(100, 1000, 40)][:, None]
    encoder = encoder_of(x, hidden_layer_sizes=())
    np.testing.assert_allclose(encoder.transform(x), (x - x.mean()) / x.std(), atol=1e-12)


def test_counts_share_a_unit_unless_their_tails_would_drown_them():
    counts, skewed = RNG.poisson(0.5, (1000, 40)), RNG.poisson(RNG.lognormal(-1, 2, (3000, 40)))
    encoder = encoder_of(counts)
    np.testing.assert_allclose(encoder.transform(counts), counts / counts.max())
    assert encoder.transform(np.full((1, 40), 99999)).max() == 2
    assert encoder_of(skewed).n_outputs > 100


def test_a_rare_level_s_indicator_is_low():
    frame = pd.DataFrame({"a": ["x"] * 255 + ["y"]})
    np.testing.assert_allclose(encoder_of(frame).transform(frame[-2:]), [[1, 0], [0, 0.5]])
