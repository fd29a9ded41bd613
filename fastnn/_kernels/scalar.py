"""What the Numba and CUDA back ends compute one value at a time, in its own precision."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from fastnn._kernels.ops import Activation, Function

f32, u32, u64 = np.float32, np.uint32, np.uint64
DRAW_ROWS = 4  # one counter's four words serve four rows of a column


def inlined(function: Callable[..., Any]) -> Any:
    """A function for either target, fit for the body of a loop that should vectorise."""
    return register_jitable(forceinline=True, error_model="numpy", fastmath={"contract"})(function)


def exp(x: Any) -> Any:
    return np.exp(x)


def _exp_float32(x: Any) -> Any:
    """2^n times the Taylor series of the rest. Unlike a call to libm, this vectorises."""
    x = f32(-88) if x < f32(-88) else f32(88) if x > f32(88) else x
    shifted = x * f32(1.4426950408889634) + f32(1.5 * 2**23 + 127)  # n + 127 in the low bits
    n = shifted - f32(1.5 * 2**23 + 127)
    r = x - n * f32(0.693145751953125) - n * f32(1.4286068203094172e-6)
    tail = f32(1 / 6) + r * (f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720)))
    power = u32(f32(shifted).view(u32) << u32(23)).view(f32)
    return power * (f32(1) + r * (f32(1) + r * (f32(0.5) + r * tail)))


@overload(exp, jit_options={"forceinline": True, "fastmath": {"contract"}}, strict=False)
def _choose_exp(x: Any) -> Any:
    return _exp_float32 if x == types.float32 else lambda x: math.exp(x)


@inlined
def sigmoid(x: Any) -> Any:
    one = type(x)(1)
    return one / (one + exp(-x))


@inlined
def evaluate(function: int, x: Any) -> Any:
    real = type(x)
    if function == Function.SIGMOID:
        return sigmoid(x)
    if function == Function.SOFTPLUS:
        return (real(0) if x < real(0) else x) + real(math.log1p(exp(-abs(x))))
    if function == Function.EXP:
        return exp(x)
    if function == Function.RECIPROCAL:
        return real(1) / x
    return real(1) / real(math.sqrt(x)) if function == Function.INVERSE_SQRT else x


@inlined
def slope(activation: int, value: Any) -> Any:
    """An activation's derivative, from its value."""
    one = type(value)(1)
    if activation == Activation.SIGMOID:
        return value * (one - value)
    if activation == Activation.TANH:
        return one - value * value
    return type(value)(0) if activation == Activation.RELU and value <= 0 else one


@inlined
def adam(gradient: Any, velocity: Any, square: Any, pulls: Any, epsilon: Any) -> Any:
    """The direction to move against, and the two new moments."""
    velocity += pulls[0] * (gradient - velocity)
    square += pulls[1] * (gradient * gradient - square)
    return velocity / (math.sqrt(square) + epsilon), velocity, square


@inlined
def _philox_round(counter: Any, key0: Any, key1: Any, number: int) -> Any:
    c0, c1, c2, c3 = counter
    first, second = u64(c0) * u64(0xD2511F53), u64(c2) * u64(0xCD9E8D57)
    key0, key1 = u32(key0 + u64(number * 0x9E3779B9)), u32(key1 + u64(number * 0xBB67AE85))
    high0, high1 = u32(first >> u64(32)), u32(second >> u64(32))
    return u32(high1 ^ c1 ^ key0), u32(second), u32(high0 ^ c3 ^ key1), u32(first)


@inlined
def random_words(seed: int, step: int, stream: int, row: int, column: int) -> Any:
    """Philox4x32-10 at the counter that docs/engine.md defines."""
    key0, key1 = u32(seed), u32((seed ^ step) >> 32)
    counter = u32(column), u32(row // DRAW_ROWS), u32(stream), u32(step)
    for number in range(10):
        counter = _philox_round(counter, key0, key1, number)
    return counter


@inlined
def uniform(word: Any) -> Any:
    """A float32 in (0, 1)."""
    return (f32(np.int32(word >> u32(9))) + f32(0.5)) * f32(2.0**-23)


@inlined
def choose_one(logits: Any, output: Any, first: int, stop: int, row: int, words: Any) -> None:
    """A one-hot draw from a softmax, by the row's word. `output` first holds the running totals."""
    top, total, c = logits[first], type(logits[first])(0), first
    while c < stop:
        top, c = logits[c] if logits[c] > top else top, c + 1
    c = first
    while c < stop:
        total += exp(logits[c] - top)
        output[c], c = total, c + 1
    even, odd = (words[2], words[3]) if row & 2 else (words[0], words[1])
    threshold, found, c = uniform(odd if row & 1 else even) * total, False, first
    while c < stop:
        is_past = output[c] > threshold or c + 1 == stop
        output[c], found, c = type(total)(is_past and not found), found or is_past, c + 1


@inlined
def _mix(value: int, other: int, key: Any, modulus: int) -> int:
    mixed = u32(u32(u32(other) ^ key) * u32(0xD2511F53))
    mixed = u32(u32(mixed ^ (mixed >> u32(16))) * u32(0xCD9E8D57))
    value += int(np.int64(mixed)) * modulus >> 32
    return value - modulus if value >= modulus else value


@inlined
def shuffled(position: int, size: int, keys: Any) -> int:
    """A permutation of range(size): a Feistel network on a grid, repeated if it lands outside."""
    height = int(math.sqrt(size)) + 1
    width = (size + height - 1) // height
    y, x = position // width, position % width
    while True:
        y = _mix(y, x, keys[0], height)
        x = _mix(x, y, keys[1], width)
        y = _mix(y, x, keys[2], height)
        x = _mix(x, y, keys[3], width)
        if y * width + x < size:
            return y * width + x
