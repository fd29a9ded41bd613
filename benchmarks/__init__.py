"""fastnn timed against its peers; README.md describes the method."""

N_THREADS = 2
NATIVE = {"backend": "native", "n_threads": N_THREADS}
