"""What it takes to write a learning rule and its estimator. docs/kernels.md has an example.

A rule is called once for a fit, to record what a step does with its batch. Its values are
of the class `Buffer`, with shapes and no contents. Every back end can replay the record.
"""

from fastnn._base.checks import (
    COUNT,
    FLAG,
    FRACTION,
    NON_NEGATIVE,
    POSITIVE,
    Allowed,
    integer,
    one_of,
)
from fastnn._engine.columns import apply, clip, softmax
from fastnn._engine.dense import Dense
from fastnn._engine.step import Layer, Step
from fastnn._estimator.declarations import setting
from fastnn._kernels.ops import Activation, Buffer, Cost, Function, Noise, Term
from fastnn.blocks import CustomBlock as Block
from fastnn.blocks import weights

__all__ = [
    "COUNT",
    "FLAG",
    "FRACTION",
    "NON_NEGATIVE",
    "POSITIVE",
    "Activation",
    "Allowed",
    "Block",
    "Buffer",
    "Cost",
    "Dense",
    "Function",
    "Layer",
    "Noise",
    "Step",
    "Term",
    "apply",
    "clip",
    "integer",
    "one_of",
    "setting",
    "softmax",
    "weights",
]
