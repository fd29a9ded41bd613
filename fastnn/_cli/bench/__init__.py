"""What ``python -m fastnn bench`` runs, which the benchmarks in a clone build on."""
