"""Arithmetic with a scalar, remainders, angles, and the kernels of three tensors."""

import math

from ttport.emulator.chip import functions
from ttport.emulator.chip.formats import INFINITY, NAN, bf16_nearest_even, flush, is_nan, negated
from ttport.emulator.chip.lanes import Lanes, fdiv, maximum, minimum, where
from ttport.emulator.chip.sfpu import VectorUnit, rank, with_sign
from ttport.emulator.kernels.steps import is_above, is_below, kernel, magnitude, subtract, truncated

# (atan(a) - a) / a**3, in a**2
_FLOAT32_ATAN_CURVE = (
    0.00393295288,
    -0.0202484131,
    0.0491943359,
    -0.0802612305,
    0.108703613,
    -0.142578125,
    0.19998844,
    -0.333333373,
)
_BF16_ATAN_CURVE = (-0.0584106445, 0.175048828, -0.33203125)
_MOST_CORRECTIONS = 10


def _to_nearest_even(unit: VectorUnit, x: Lanes) -> Lanes:
    return x if unit.fp32 else bf16_nearest_even(x)


@kernel
def plus(unit: VectorUnit, x: Lanes, scalar: Lanes) -> Lanes:
    return unit.add(x, scalar)


@kernel
def times(unit: VectorUnit, x: Lanes, scalar: Lanes) -> Lanes:
    return unit.multiply(x, scalar)


@kernel
def scaled_and_shifted(unit: VectorUnit, x: Lanes, scale: Lanes, shift: Lanes) -> Lanes:
    return unit.mad(x, scale, shift)


@kernel
def taken_from(unit: VectorUnit, x: Lanes, scalar: Lanes) -> Lanes:
    return _to_nearest_even(unit, subtract(unit, scalar, x))


@kernel
def odds(unit: VectorUnit, x: Lanes) -> Lanes:
    """The start of ``logit``: ``x / (1 - x)``."""
    return functions.divide(unit, x, unit.store(taken_from(unit, x, x.filled(1.0))))


def _rest_of_magnitudes(unit: VectorUnit, x: Lanes, divisor: Lanes) -> Lanes:
    size = functions.absolute(unit, x)
    quotient = truncated(unit.multiply(size, magnitude(fdiv(1.0, divisor))))
    return unit.mad(negated(quotient), magnitude(divisor), size)


def _within_divisor(unit: VectorUnit, rest: Lanes, divisor: Lanes) -> Lanes:
    size = magnitude(divisor)
    rest = where(size == 0, NAN, rest)
    for _ in range(_MOST_CORRECTIONS):
        less = subtract(unit, rest, size)
        rest = where(less >= 0, less, rest)
    return where(magnitude(rest) == size, 0, rest)


@kernel
def scalar_remainder(unit: VectorUnit, x: Lanes, divisor: Lanes) -> Lanes:
    rest = _rest_of_magnitudes(unit, x, divisor)
    rest = where((x < 0) & (rest != 0), subtract(unit, magnitude(divisor), rest), rest)
    rest = where((divisor < 0) & (rest != 0), unit.add(rest, divisor), rest)
    return _within_divisor(unit, with_sign(rest, divisor), divisor)


@kernel
def scalar_fmod(unit: VectorUnit, x: Lanes, divisor: Lanes) -> Lanes:
    return _within_divisor(unit, with_sign(_rest_of_magnitudes(unit, x, divisor), x), divisor)


def _quotient(unit: VectorUnit, a: Lanes, b: Lanes) -> Lanes:
    return unit.multiply(a, functions.refined_reciprocal(unit, b, steps=2))


@kernel
def remainder(unit: VectorUnit, a: Lanes, b: Lanes) -> Lanes:
    quotient = _quotient(unit, a, b)
    whole = truncated(quotient)
    whole = where(rank(whole) > rank(quotient), unit.add(whole, -1.0), whole)
    rest = unit.mad(negated(whole), b, a)
    rest = where((rest != 0) & ((rest ^ b) < 0), unit.add(rest, b), rest)
    less = subtract(unit, rest, b)
    is_too_large = ((a > 0) & (b > 0) & (less >= 0)) | ((a < 0) & (b < 0) & (less <= 0))
    return unit.round(where(b == 0, NAN, where(is_too_large, less, rest)))


@kernel
def fmod(unit: VectorUnit, a: Lanes, b: Lanes) -> Lanes:
    size = functions.absolute(unit, b)
    rest = unit.mad(negated(truncated(_quotient(unit, a, b))), b, a)
    nearer_zero = unit.add(rest, where(rest < 0, size, negated(size)))
    rest = where(is_below(unit, functions.absolute(unit, rest), size), rest, nearer_zero)
    has_wrong_sign = ((a >= 0) & (rest < 0)) | ((a < 0) & (rest > 0))
    rest = where(has_wrong_sign, unit.add(rest, where(a < 0, negated(size), size)), rest)
    rest = where(subtract(unit, a, b) == 0, 0, rest)
    return unit.round(where(flush(b) == 0, NAN, rest))


@kernel
def integer_divide(unit: VectorUnit, a: Lanes, b: Lanes) -> Lanes:
    """``calculate_div_int32``, after its casts to float32."""
    inverse = functions.refined_reciprocal(unit, b, steps=2)
    quotient = unit.multiply(a, inverse)
    corrected = unit.mad(unit.mad(negated(quotient), b, a), inverse, quotient)
    return where(b == 0, quotient, corrected)


@kernel
def atan2(unit: VectorUnit, y: Lanes, x: Lanes) -> Lanes:
    """The angle within the first octant, and then its reflections."""
    small, large = minimum(magnitude(x), magnitude(y)), maximum(magnitude(x), magnitude(y))
    ratio = unit.multiply(small, functions.refined_reciprocal(unit, large, steps=2 if unit.fp32 else 0))
    square = unit.multiply(ratio, ratio)
    curve = unit.polynomial(square, *(_FLOAT32_ATAN_CURVE if unit.fp32 else _BF16_ATAN_CURVE))
    angle = unit.mad(unit.multiply(curve, square), ratio, ratio)
    angle = where(small >= magnitude(x), unit.add(negated(angle), math.pi / 2), angle)
    angle = where(small == large, where(small == 0, 0, math.pi / 4), angle)
    angle = where(x < 0, unit.add(negated(angle), math.pi), angle)
    return where(large > INFINITY, NAN, with_sign(unit.round(angle), y))


@kernel
def isclose(unit: VectorUnit, a: Lanes, b: Lanes, rtol: Lanes, atol: Lanes, equal_nan: Lanes) -> Lanes:
    is_far = is_above(unit, magnitude(subtract(unit, a, b)), unit.mad(rtol, magnitude(b), atol))
    are_finite = maximum(magnitude(a), magnitude(b)) < INFINITY
    same_infinity = (magnitude(a) == INFINITY) & (a == b)
    return where((are_finite & ~is_far) | same_infinity | (is_nan(a) & is_nan(b) & (equal_nan != 0)), 1.0, 0)


def _onto(unit: VectorUnit, a: Lanes, b: Lanes, addend: Lanes) -> Lanes:
    """SFPMAD where the addend may be infinite: a product of finite numbers never cancels it, however large."""
    are_finite = maximum(magnitude(a), magnitude(b)) < INFINITY
    return where(are_finite & (magnitude(addend) == INFINITY), addend, unit.mad(a, b, addend))


@kernel
def addcmul(unit: VectorUnit, a: Lanes, b: Lanes, c: Lanes, value: Lanes) -> Lanes:
    return unit.round(_onto(unit, unit.multiply(value, b), c, a))


@kernel
def addcdiv(unit: VectorUnit, a: Lanes, b: Lanes, c: Lanes, value: Lanes) -> Lanes:
    inverse = functions.refined_reciprocal(unit, c, steps=2)
    return _to_nearest_even(unit, _onto(unit, unit.multiply(b, value), inverse, a))


@kernel
def lerp(unit: VectorUnit, start: Lanes, end: Lanes, weight: Lanes) -> Lanes:
    return _to_nearest_even(unit, unit.mad(weight, subtract(unit, end, start), start))
