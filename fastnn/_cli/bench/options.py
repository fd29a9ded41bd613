"""The options of ``python -m fastnn bench``."""

from __future__ import annotations

import argparse
import re
from typing import NamedTuple

from fastnn._kernels import BACKENDS, PRECISIONS


class ShapeOption(NamedTuple):
    meaning: str
    default: tuple[int, int]
    least: tuple[int, int] = (1, 1)


SHAPES = {
    "cd_k": ShapeOption("visible x hidden", (784, 512)),
    "tied_backprop": ShapeOption("visible x hidden", (784, 512)),
    "cd_k_gradients": ShapeOption("visible x hidden", (784, 512)),
    "gibbs": ShapeOption("visible x hidden", (784, 512)),
    "predict": ShapeOption("inputs x hidden", (784, 512)),
    "psd_train": ShapeOption("features x atoms", (144, 256)),
    "sparse_code": ShapeOption("features x atoms", (144, 256)),
    "renyi_entropy": ShapeOption("rows x features", (10_000, 8)),
    "renyi_entropy_matrix": ShapeOption("features x neighbours", (8, 20), least=(1, 2)),
    "min_max_combine": ShapeOption("classes x parts", (26, 2), least=(2, 1)),
}
BLOCKS = ["cd_k", "tied_backprop"]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "kernels, and their default shapes:\n" + "\n".join(
        f"  {name:<22}{'{}x{}'.format(*shape.default):<9}{shape.meaning}"
        for name, shape in SHAPES.items()
    )
    add, blocks = parser.add_argument, " and ".join(BLOCKS)
    kernel_help = f"default: all, or with --shape, {blocks}"
    add("--kernel", nargs="+", action="extend", choices=SHAPES, metavar="NAME", help=kernel_help)
    add("--shape", type=_shape, metavar="AxB", help="two sizes, whose meaning is below")
    add("--batch-size", type=_count, default=128, metavar="N", help="default: 128")
    add("--k", type=_count, default=1, help="Gibbs sweeps in a step of CD; default: 1")
    add("--density", type=_share, help="share of non-zero visible units; default: MNIST's")
    add("--precision", choices=PRECISIONS, default="auto", help="of the kernels that offer it")
    add("--backend", choices=BACKENDS, default="auto")
    add("--threads", type=_count, metavar="N", help="for everyone; default: the usable cores")
    add("--no-peers", action="store_true", help="leave out the other libraries")
    add("--json", action="store_true", help="print one JSON object instead of a table")


def chosen_shapes(arguments: argparse.Namespace) -> dict[str, tuple[int, int]]:
    """The kernels to run, and the shape of each."""
    names = arguments.kernel or (BLOCKS if arguments.shape else SHAPES)
    shapes = {name: arguments.shape or SHAPES[name].default for name in names}
    for name, (first, second) in shapes.items():
        meaning, _, least = SHAPES[name]
        if first < least[0] or second < least[1]:
            raise ValueError(
                f"{name} needs a --shape ({meaning}) of {least[0]}x{least[1]} or more."
            )
    return shapes


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a positive integer, got {text!r}")
    return int(text)


def _shape(text: str) -> tuple[int, int]:
    if not (sizes := re.fullmatch(r"([1-9]\d*)[x×]([1-9]\d*)", text)):
        raise argparse.ArgumentTypeError(f"must be two positive sizes like 784x512, got {text!r}")
    return int(sizes[1]), int(sizes[2])


def _share(text: str) -> float:
    if not (re.fullmatch(r"\d*\.?\d+", text) and 0 < float(text) <= 1):
        raise argparse.ArgumentTypeError(f"must be above 0 and at most 1, got {text!r}")
    return float(text)
