"""The relative speeds recorded for each processor or card, which later runs must keep."""

import json
from collections.abc import Mapping
from pathlib import Path

RECORDS = Path(__file__).with_name("recorded.json")
# Halfway, as a factor, between unchanged code and code that has become twice as slow.
LOWEST_SHARE = 0.7


def _load() -> dict[str, dict[str, float]]:
    return json.loads(RECORDS.read_text("utf-8")) if RECORDS.exists() else {}


def recorded(hardware: str) -> dict[str, float]:
    return _load().get(hardware, {})


def record(hardware: str, ratios: Mapping[str, float]) -> None:
    """Store these ratios and keep every other record."""
    records = _load()
    records.setdefault(hardware, {}).update({w: float(f"{r:.3g}") for w, r in ratios.items()})
    RECORDS.write_text(json.dumps(records, indent=2, sort_keys=True) + "\n", "utf-8")
