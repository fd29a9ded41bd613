"""The peers that ``python -m fastnn bench`` does not need. It has the rest."""
