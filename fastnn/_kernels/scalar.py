"""What the Numba and CUDA back ends compute one value at a time, in its own precision."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from fastnn._kernels import normal
from fastnn._kernels.ops import Activation, Cost, Curve, Function, Noise

f32, u32, u64 = np.float32, np.uint32, np.uint64
DRAW_ROWS = 4  # one counter's four words serve four rows of a column
COARSE_STEP, COARSE_COLUMNS = 2.0**-16, 2**31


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


def switch(kinds: Iterable[int], cases: dict[Any, Any], compile: Any = inlined) -> Any:
    """A function of (kind, arguments) that calls that kind's case. Every kind must have one.

    It goes by halves, since each nested call takes the compiler dozens of Python's 1,000 frames.
    """
    kinds = sorted(kinds)
    if not (half := len(kinds) // 2):
        case = cases[kinds[0]]
        return compile(lambda kind, arguments: case(*arguments))
    low, high = switch(kinds[:half], cases, compile), switch(kinds[half:], cases, compile)
    middle = int(kinds[half])
    return compile(
        lambda kind, arguments: low(kind, arguments) if kind < middle else high(kind, arguments)
    )


def _inline_all(cases: dict[Any, Callable[..., Any]]) -> dict[Any, Any]:
    return {kind: inlined(case) for kind, case in cases.items()}


@inlined
def relu(x: Any) -> Any:
    return type(x)(0) if x < type(x)(0) else x


@inlined
def _is_positive(x: Any) -> Any:
    return type(x)(1) if x > type(x)(0) else type(x)(0)


@inlined
def sign(x: Any) -> Any:
    return _is_positive(x) - _is_positive(-x)


@inlined
def softplus(x: Any) -> Any:
    return relu(x) + type(x)(math.log1p(exp(-abs(x))))


def _horner(terms: tuple[float, ...]) -> Any:
    """A function of x, and of what the higher terms give. It too goes by halves."""
    if not (half := len(terms) // 2):
        term = terms[0]
        return inlined(lambda x, higher: type(x)(term) + x * higher)
    low, high = _horner(terms[:half]), _horner(terms[half:])
    return inlined(lambda x, higher: low(x, high(x, higher)))


def _polynomial(terms: tuple[float, ...]) -> Any:
    lower, last = _horner(terms[:-1]), terms[-1]
    return inlined(lambda x: lower(x, type(x)(last)))


_numerator = _polynomial(normal.QUANTILE_NUMERATOR)
_denominator = _polynomial(normal.QUANTILE_DENOMINATOR)
ROOT_TAU, LOG_ROOT_TAU = math.sqrt(math.tau), math.log(math.tau) / 2


def _mills(w: Any) -> Any:
    raise NotImplementedError  # it is only ever compiled


@overload(_mills, jit_options={"error_model": "numpy", "fastmath": {"contract"}}, strict=False)
def _choose_mills(w: Any) -> Any:
    series = _polynomial(normal.SINGLE_TERMS if w == types.float32 else normal.DOUBLE_TERMS)

    def mills(w: Any) -> Any:
        inverse = type(w)(1) / (w + type(w)(normal.CENTRE))
        return inverse * series((w - type(w)(normal.CENTRE)) * inverse)

    return mills


def _log_mills(x: Any) -> Any:
    real, ratio = type(x), _mills(abs(x))
    if x <= real(0):
        return real(math.log(ratio))
    half_square = real(0.5) * x * x
    return half_square + real(math.log(real(ROOT_TAU) - ratio * exp(-half_square)))


@inlined
def _toward_quantile(w: Any, log_mass: Any) -> Any:
    """A step of Newton's method. `log_mass` leaves out the density's constant factor."""
    real, ratio = type(w), _mills(w)
    return w + (real(math.log(ratio)) - real(0.5) * w * w - log_mass) * ratio


def _cut_normal(x: Any, u: Any, level: Any, low: Any, high: Any) -> Any:
    """The t at which Φ(x - t) = u Φ(x). It is found from the nearer tail, to keep its digits."""
    real, ratio = type(x), _mills(abs(x))
    if x <= real(0):
        log_mass, is_upper = real(math.log(u * ratio)) - real(0.5) * x * x, False
    else:
        tail = u * ratio * exp(real(-0.5) * x * x)
        lower, upper = u * real(ROOT_TAU) - tail, (real(1) - u) * real(ROOT_TAU) + tail
        log_mass, is_upper = real(math.log(upper if upper < lower else lower)), upper < lower
    t = real(math.sqrt(real(2) * (real(LOG_ROOT_TAU) - log_mass)))
    w = _toward_quantile(t - _numerator(t) / _denominator(t), log_mass)
    w = _toward_quantile(w, log_mass)
    return relu(x - w if is_upper else x + w)


ACTIVATIONS = _inline_all(
    {
        Activation.IDENTITY: lambda x: x,
        Activation.SIGMOID: lambda x: sigmoid(x),
        Activation.TANH: lambda x: type(x)(math.tanh(x)),
        Activation.RELU: lambda x: relu(x),
    }
)
SLOPES = _inline_all(
    {
        Activation.IDENTITY: lambda y: type(y)(1),
        Activation.SIGMOID: lambda y: y * (type(y)(1) - y),
        Activation.TANH: lambda y: type(y)(1) - y * y,
        Activation.RELU: lambda y: _is_positive(y),
    }
)
"""An activation's derivative, from its value."""
FUNCTIONS = _inline_all(
    {
        Function.IDENTITY: lambda x: x,
        Function.SIGMOID: lambda x: sigmoid(x),
        Function.SOFTPLUS: lambda x: softplus(x),
        Function.EXP: lambda x: exp(x),
        Function.RECIPROCAL: lambda x: type(x)(1) / x,
        Function.INVERSE_SQRT: lambda x: type(x)(1) / type(x)(math.sqrt(x)),
        Function.LOG: lambda x: type(x)(math.log(x)),
        Function.STEP: lambda x: type(x)(1) - _is_positive(-x),
        Function.ABS: lambda x: abs(x),
        Function.LOG_MILLS: _log_mills,
    }
)
NOISES = _inline_all(
    {
        Noise.GAUSSIAN: lambda x, z, level, low, high: x + level * z,
        Noise.MASKING: lambda x, u, level, low, high: type(x)(0) if u < level else x,
        Noise.SALT_PEPPER: lambda x, u, level, low, high: (
            low if u + u < level else high if u < level else x
        ),
        Noise.DROPOUT: lambda x, u, level, low, high: (
            type(x)(0) if u < level else x * (type(x)(1) / (type(x)(1) - level))
        ),
        Noise.BERNOULLI: lambda x, u, level, low, high: _is_positive(x - u),
        Noise.CUT_NORMAL: _cut_normal,
        Noise.UNIFORM: lambda x, u, level, low, high: u,
    }
)
"""A value with noise, given a normal draw z or a uniform one u."""


def _squared_error(output: Any, target: Any, _: Any) -> Any:
    real, error = type(output), output - target
    return real(0.5) * error * error, real(0), error


def _cross_entropy(logit: Any, target: Any, _: Any) -> Any:
    small, on = exp(-abs(logit)), _is_positive(logit)
    probability = (small if small > on else on) / (type(logit)(1) + small)
    return logit * (on - target), small, probability - target


def _poisson(log_mean: Any, count: Any, _: Any) -> Any:
    real, error = type(log_mean), exp(log_mean) - count
    log_count = real(math.log(count)) if count > real(0) else real(0)
    return error + count * (log_count - log_mean), real(0), error


def _huber(output: Any, target: Any, level: Any) -> Any:
    real, error = type(output), output - target
    slope = -level if error < -level else level if error > level else error
    return slope * (error - real(0.5) * slope), real(0), slope


def _quantile(output: Any, target: Any, level: Any) -> Any:
    real, error = type(output), output - target
    slope = (real(1) - level) * _is_positive(error) - level * _is_positive(-error)
    return slope * error, real(0), slope


UNIT_COSTS = _inline_all(
    {
        Cost.SQUARED_ERROR: _squared_error,
        Cost.CROSS_ENTROPY: _cross_entropy,
        Cost.POISSON: _poisson,
        Cost.HUBER: _huber,
        Cost.QUANTILE: _quantile,
        Cost.ITSELF: lambda output, target, level: (output, type(output)(0), type(output)(1)),
    }
)
"""Each gives (a, b, slope), where a unit's cost is a + log(1 + b) and b lies in [0, 1]."""

activate, slope = switch(Activation, ACTIVATIONS), switch(Activation, SLOPES)
evaluate, add_noise = switch(Function, FUNCTIONS), switch(Noise, NOISES)
unit_cost = switch([cost for cost in Cost if cost != Cost.SOFTMAX], UNIT_COSTS)


@inlined
def softmax_cost(logit: Any, top: Any, normalizer: Any) -> Any:
    """Of the true class's logit, given the largest and the sum of exp(each - that)."""
    return math.log(normalizer) + (top - logit)


@inlined
def softmax_slope(logit: Any, top: Any, normalizer: Any, is_true: bool) -> Any:
    return exp(logit - top) / normalizer - (type(logit)(1) if is_true else type(logit)(0))


@inlined
def adam(gradient: Any, velocity: Any, square: Any, pulls: Any, epsilon: Any) -> Any:
    """The direction to move against, and the two new moments."""
    velocity += pulls[0] * (gradient - velocity)
    square += pulls[1] * (gradient * gradient - square)
    return velocity / (math.sqrt(square) + epsilon), velocity, square


@inlined
def adam_decay(decay: Any, step: int, pulls: Any) -> Any:
    """Over the bias correction, which the step's rate holds and a decay must not have."""
    count = type(decay)(step + 1)
    warmth = -math.expm1(count * math.log1p(-pulls[0]))
    return type(decay)(decay * warmth / math.sqrt(-math.expm1(count * math.log1p(-pulls[1]))))


@inlined
def _held(x: Any, low: Any, high: Any) -> Any:
    return low if x < low else high if x > high else x


@inlined
def picked(place: Any, last: int) -> int:
    return int(np.int64(_held(place, type(place)(0), type(place)(last)))) if place == place else 0


def _soft(t: Any) -> Any:
    t = _held(t, type(t)(-1e6), type(t)(1e6))
    return t / type(t)(math.sqrt(t * t + type(t)(1)))


def _cycle(t: Any) -> Any:
    t = _held(t, type(t)(-1e6), type(t)(1e6))
    return abs(t - type(t)(math.floor(t + type(t)(0.5)))) if t == t else t


_CURVES = {
    Curve.LINE: lambda t: t,
    Curve.SOFT: _soft,
    Curve.DISTANCE: lambda t: abs(t),
    Curve.CYCLE: _cycle,
}
_bend = switch(Curve, _inline_all(_CURVES))


@inlined
def encoded(x: Any, formula: Any) -> Any:
    """By a column of `Encode`'s recipe, less its first entry."""
    curve, slope, offset, gain, bias, low, high, fill = formula
    y = _bend(curve, (x * slope + offset,)) * gain + bias
    return _held(y, low, high) if y == y else fill


@inlined
def _philox_round(counter: Any, key0: Any, key1: Any, number: int) -> Any:
    c0, c1, c2, c3 = counter
    first, second = u64(c0) * u64(0xD2511F53), u64(c2) * u64(0xCD9E8D57)
    key0, key1 = u32(key0 + u64(number * 0x9E3779B9)), u32(key1 + u64(number * 0xBB67AE85))
    high0, high1 = u32(first >> u64(32)), u32(second >> u64(32))
    return u32(high1 ^ c1 ^ key0), u32(second), u32(high0 ^ c3 ^ key1), u32(first)


@inlined
def _five_rounds(counter: Any, key0: Any, key1: Any, first: int) -> Any:
    """With a loop, NVVM 13.0 starts a second generator from some of the first one's results."""
    counter = _philox_round(counter, key0, key1, first)
    counter = _philox_round(counter, key0, key1, first + 1)
    counter = _philox_round(counter, key0, key1, first + 2)
    counter = _philox_round(counter, key0, key1, first + 3)
    return _philox_round(counter, key0, key1, first + 4)


@inlined
def random_words(seed: int, step: int, stream: int, row: int, column: int) -> Any:
    """Philox4x32-10 at the counter that docs/algorithms.md defines."""
    key0, key1 = u32(seed), u32((seed ^ step) >> 32)
    counter = u32(column), u32(row // DRAW_ROWS), u32(stream), u32(step)
    return _five_rounds(_five_rounds(counter, key0, key1, 0), key0, key1, 5)


@inlined
def uniform(word: Any) -> Any:
    """A float32 in (0, 1)."""
    return (f32(np.int32(word >> u32(9))) + f32(0.5)) * f32(2.0**-23)


@inlined
def uniform_of_row(words: Any, row: int) -> Any:
    even, odd = (words[2], words[3]) if row & 2 else (words[0], words[1])
    return uniform(odd if row & 1 else even)


@inlined
def coarse_words(seed: int, step: int, stream: int, row: int, column: int) -> Any:
    """Each holds the first 16 bits of two draws: an even column's, and then the next one's."""
    return random_words(seed, step, stream, row, COARSE_COLUMNS + (column >> 1))


@inlined
def coarse(word: Any, is_odd: Any) -> Any:
    return f32(np.int32(word >> u32(16) if is_odd else word & u32(0xFFFF))) * f32(COARSE_STEP)


@inlined
def is_unsettled(noise: int, x: Any, u: Any, level: Any) -> Any:
    """Whether the rest of a coarse draw could change what that noise does to x."""
    half = type(u)(0.5) * level
    is_pepper = (noise == Noise.SALT_PEPPER) & (u <= half)
    gap = (x if noise == Noise.BERNOULLI else half if is_pepper else level) - u
    return (gap >= type(u)(0)) & (gap < type(u)(COARSE_STEP))


@inlined
def settled(u: Any, words: Any, row: int) -> Any:
    """A coarse draw with the rest, from the `random_words` of its own place."""
    return u + type(u)(uniform_of_row(words, row)) * type(u)(COARSE_STEP)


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


@inlined
def next_alpha(alpha: Any, gap: Any, slope: Any, low: Any, high: Any) -> Any:
    """For a sparse code whose squared error is `gap` over its bound, between two that bracket it.

    While the code keeps its atoms, that error is a constant plus slope * alpha². Where this leads
    far, the bracket is halved.
    """
    zero, half = type(alpha)(0), type(alpha)(0.5)
    found = math.sqrt(max(alpha * alpha - gap / slope, zero)) if slope > zero else zero
    return found if max(low, half * alpha) < found < high else half * (low + high)
