"""fastnn timed against its peers; README.md describes the method."""

N_THREADS = 2
