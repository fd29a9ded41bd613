"""The decision of ``make bench-check``, on made-up times."""

import numpy as np
import pytest

guard = pytest.importorskip("benchmarks.guard", reason="only a clone has the benchmarks")

RECORDED = {"a": 2.0, "b": 0.5}


def machine(slowdowns, busy_share, seed=0, busy_until=0):
    """Busy spells cost a kernel 60% and its yardstick 10%, which alone would fail the check."""
    rng, asked = np.random.default_rng(seed), []

    def turn(name):
        busy = len(asked) <= busy_until or rng.random() < busy_share
        kernel = slowdowns.get(name, 1) / RECORDED[name] * (1.6 if busy else 1)
        return kernel * rng.uniform(1, 1.1), (1.1 if busy else 1) * rng.uniform(1, 1.1)

    def measure(names, is_retry):
        asked.append(names)
        return {name: [turn(name) for _ in range(guard.ROUNDS)] for name in names}

    return measure, asked


def failures(measure):
    return guard.too_slow(guard.settled_speeds(measure, RECORDED), RECORDED)


@pytest.mark.parametrize("busy_share", [0, 0.5, 0.8])
def test_only_slower_code_fails(busy_share):
    for seed in range(20):
        assert failures(machine({}, busy_share, seed)[0]) == []
        assert failures(machine({"b": 2}, busy_share, seed)[0]) == ["b"]


def test_a_long_busy_spell_is_waited_out():
    measure, asked = machine({"a": 1.1}, 0, busy_until=2)
    assert failures(measure) == []
    assert len(asked) == 3


def test_only_suspects_are_measured_again():
    measure, asked = machine({"a": 2, "b": 0.5}, 0)
    assert failures(measure) == ["a"]
    assert asked == [["a", "b"]] + guard.RETRIES * [["a"]]


def test_a_slow_yardstick_in_a_retry_excuses_nothing():
    def measure(names, is_retry):
        return {name: [(2 / RECORDED[name], 1.6 if is_retry else 1)] for name in names}

    assert failures(measure) == ["a", "b"]


@pytest.mark.parametrize(("usual", "expected"), [(0.9, 0.9), (0.5, 0.8)])
def test_one_lucky_set_is_no_record(usual, expected):
    turns = [(1.0, 1.0)] + [(1 / usual, 1.0)] * (2 * guard.ROUNDS - 1)
    assert guard.speed_to_record("a, threads=2", turns) == pytest.approx(expected)
    assert guard.speed_to_record("a, threads=1", turns) == 1
    assert guard.too_slow({"a": 0.5}, {"a": guard.speed_to_record("a, threads=2", turns)})


def test_records_are_kept_by_instruction_set(monkeypatch, tmp_path):
    monkeypatch.setattr(guard.records, "RECORDS", tmp_path / "recorded.json")
    guard.records.record("avx512", RECORDED)
    guard.records.record("avx2", {"b": 0.12345})
    assert guard.records.recorded("avx512") == RECORDED
    assert guard.records.recorded("avx2") == {"b": 0.123}
    with pytest.raises(SystemExit, match="No record of a on avx2"):
        guard.check(dict.fromkeys(RECORDED), "avx2")
