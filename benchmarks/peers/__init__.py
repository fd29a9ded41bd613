"""The peers that ``python -m fastnn bench`` does not need. The rest are in ``fastnn._bench``."""
