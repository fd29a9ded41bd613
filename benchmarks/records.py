"""The ratios recorded for each instruction set or card, which later runs must keep up with."""

import json
from pathlib import Path

import pytest

from .scoreboard import Speed

RECORDS = Path(__file__).with_name("recorded.json")
LOWEST_SHARE = 0.75  # of the recorded ratio; the rest allows for a noisy machine


def _load() -> dict[str, dict[str, float]]:
    return json.loads(RECORDS.read_text()) if RECORDS.exists() else {}


def record(speed: Speed, hardware: str) -> None:
    """Store this ratio and keep every other record."""
    records = _load()
    records.setdefault(hardware, {})[speed.work] = round(speed.ratio, 2)
    RECORDS.write_text(json.dumps(records, indent=2, sort_keys=True) + "\n")


def check(speed: Speed, hardware: str) -> None:
    """Fail if this ratio is clearly below its record, or has none to be compared with."""
    recorded = _load().get(hardware, {}).get(speed.work)
    if recorded is None:
        pytest.fail(
            f"{RECORDS.name} has no ratio for {speed.work} on {hardware}. "
            "Record one by running this benchmark with --record.",
            pytrace=False,
        )
    if speed.ratio < LOWEST_SHARE * recorded:
        pytest.fail(
            f"{speed.work} ran at {speed.ratio:.2f}x its fastest peer, under {LOWEST_SHARE:.0%} "
            f"of the {recorded:.2f}x recorded on {hardware}.",
            pytrace=False,
        )
