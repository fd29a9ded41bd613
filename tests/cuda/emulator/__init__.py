"""An emulated card: the real CUDA bindings and real PTX run on the CPU, under strict checks."""

import functools


@functools.cache
def install():
    """Stand in for libcuda and libcublas in this process. Call it before any use of the driver.

    The card that it returns has `total_memory`, `allocated` and `peak` in bytes, `calls` (a
    count for each entry point), `faults` (the messages) and the switch `check_global_races`.
    """
    from .card import Card
    from .cublas import Cublas
    from .driver import Driver

    card = Card()
    Cublas(Driver(card))
    return card
