"""Our side of a race, once by default and once in exact float32."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fastnn._cli.bench.timing import Contender


def in_both(run: Callable[[str], Any], check: Callable[[Any], Any]) -> tuple[Contender, Contender]:
    """`run` takes the precision."""
    auto = Contender("fastnn", partial(run, "auto"), check)
    return auto, Contender("full", partial(run, "full"), check)
