"""The tangent, the inverse functions of angles, and the snake activation."""

import math

from ttport.emulator.chip import functions
from ttport.emulator.chip.formats import BIAS, NAN, exponent, is_nan, negated
from ttport.emulator.chip.lanes import Lanes, to_float, where
from ttport.emulator.chip.sfpu import VectorUnit, reciprocal_estimate, rounded_magnitude, with_sign
from ttport.emulator.kernels.steps import (
    ROUNDER,
    horner,
    inverse_of_positive,
    is_above,
    kernel,
    magnitude,
    rough_root,
    subtract,
)

_QUARTER_TURN = math.pi / 2
# Polynomials in a square
_FLOAT32_TAN_CURVE = (0.00386522734, 0.00114155188, 0.00999543816, 0.0216090046, 0.0539966039, 0.133332148, 0.333333343)
_BF16_TAN_CURVE = (0.0818169639, 0.126330376, 0.333576918)
_FLOAT32_ATAN_CURVE = (
    0.00393295288,
    -0.0202484131,
    0.0491943359,
    -0.0802612305,
    0.108703613,
    -0.142578125,
    0.199988395,
    -0.333333284,
)
_BF16_ATAN_SLOPE = (-4.432674497e-2, 0.1555790007, -0.3258085847, 0.9997878671)
_BF16_ASIN_SLOPE = (0.08314884454, 0.06381262839, 0.1677122563, 0.9999786019)
_FLOAT32_ASIN_CURVE = (0.0505371094, 0.0189361572, 0.0466003418, 0.0748543292, 0.166670889)
_FLOAT32_ACOS_CURVE = (0.0472412109, 0.00698852539, 0.0338745117, 0.0442810059, 0.0750132725, 0.166666642)
_NO_INVERSE_FROM_BINADE = 26


@kernel
def tan(unit: VectorUnit, x: Lanes) -> Lanes:
    """Take off the nearest multiple of pi / 2. After an odd one, the result is minus the reciprocal."""
    lifted = unit.mad(x, 2 / math.pi, ROUNDER)
    turns = unit.add(lifted, -ROUNDER)
    first, *others = (part / 2 for part in functions.MINUS_PI_PARTS)
    rest = unit.multiply_then_add(turns, first, x)
    for part in others:
        rest = unit.mad(turns, part, rest)
    square = unit.multiply(rest, rest)
    curve = unit.multiply(unit.polynomial(square, *(_FLOAT32_TAN_CURVE if unit.fp32 else _BF16_TAN_CURVE)), square)
    tangent = unit.mad(curve, rest, rest)
    guess = reciprocal_estimate(tangent)
    inverse = unit.mad(negated(guess), unit.mad(negated(tangent), guess, 1.0), negated(guess))
    if unit.fp32:
        lost = unit.mad(curve, rest, subtract(unit, rest, tangent))
        error = unit.mad(lost, inverse, unit.mad(tangent, inverse, 1.0))
        inverse = unit.mad(error, inverse, inverse)
    return unit.round(where((lifted & 1) == 1, inverse, tangent))


def _float32_atan(unit: VectorUnit, x: Lanes) -> Lanes:
    size, binade = magnitude(x), exponent(x) - BIAS
    zero_or_nan = unit.multiply(size - 1, 0.0)
    inverse = where(binade < _NO_INVERSE_FROM_BINADE, inverse_of_positive(unit, size), zero_or_nan)
    ratio = where(binade >= 0, inverse, size)
    square = unit.multiply(ratio, ratio)
    angle = unit.mad(unit.polynomial(square, *_FLOAT32_ATAN_CURVE), unit.multiply(square, ratio), ratio)
    return with_sign(where(binade >= 0, unit.add(negated(angle), _QUARTER_TURN), angle), x)


@kernel
def atan(unit: VectorUnit, x: Lanes) -> Lanes:
    if unit.fp32:
        return _float32_atan(unit, x)
    size = magnitude(x)
    is_steep = unit.add(size, -1.0) >= 0
    ratio = where(is_steep, functions.refined_reciprocal(unit, size, steps=2), size)
    angle = unit.multiply(unit.polynomial(unit.multiply(ratio, ratio), *_BF16_ATAN_SLOPE), ratio)
    angle = where(is_steep, unit.add(negated(angle), _QUARTER_TURN), angle)
    return unit.round(where(is_nan(x), NAN, with_sign(angle, x)))


def _half_of_gap(unit: VectorUnit, x: Lanes) -> Lanes:
    """Near one, the angle comes from the root of ``(1 - |x|) / 2``."""
    return unit.multiply(unit.add(negated(functions.absolute(unit, x)), 1.0), 0.5)


def _bf16_asin(unit: VectorUnit, x: Lanes) -> Lanes:
    size = magnitude(x)
    is_near_one = unit.add(size, -0.625) >= 0
    sine = where(is_near_one, rough_root(unit, _half_of_gap(unit, x)), size)
    angle = unit.multiply(sine, unit.polynomial(unit.multiply(sine, sine), *_BF16_ASIN_SLOPE))
    angle = where(is_near_one, unit.mad(angle, -2.0, _QUARTER_TURN), angle)
    return where(is_above(unit, size, 1.0), NAN, with_sign(angle, x))


def _float32_sine(unit: VectorUnit, x: Lanes) -> tuple[Lanes, Lanes]:
    """The sine that the polynomial takes, and a float that is negative where that is ``|x|`` itself."""
    size = functions.absolute(unit, x)
    _, root, error = functions.guess_roots(unit, _half_of_gap(unit, x))
    beyond = unit.add(size, -0.5625)
    return where(beyond < 0, size, unit.mad(error, unit.multiply(root, 0.5), root)), beyond


def _float32_angle(unit: VectorUnit, sine: Lanes, curve: tuple[float, ...]) -> Lanes:
    square = unit.multiply(sine, sine)
    return unit.mad(unit.multiply(unit.polynomial(square, *curve), square), sine, sine)


@kernel
def asin(unit: VectorUnit, x: Lanes) -> Lanes:
    if not unit.fp32:
        return unit.round(_bf16_asin(unit, x))
    sine, beyond = _float32_sine(unit, x)
    angle = _float32_angle(unit, sine, _FLOAT32_ASIN_CURVE)
    angle = where(beyond >= 0, unit.mad(angle, -2.0, _QUARTER_TURN), angle)
    return where(_half_of_gap(unit, x) < 0, NAN, with_sign(angle, x))


@kernel
def acos(unit: VectorUnit, x: Lanes) -> Lanes:
    if not unit.fp32:
        return unit.round(unit.add(negated(_bf16_asin(unit, x)), _QUARTER_TURN))
    sine, beyond = _float32_sine(unit, x)
    sine = with_sign(sine, x ^ beyond)
    angle = _float32_angle(unit, sine, _FLOAT32_ACOS_CURVE)
    angle = where((sine | beyond) < 0, unit.add(angle, _QUARTER_TURN), angle)
    angle = where(beyond >= 0, unit.add(angle, angle), angle)
    return where(_half_of_gap(unit, x) < 0, NAN, angle)


@kernel
def snake_beta(unit: VectorUnit, x: Lanes, alpha: Lanes, beta: Lanes) -> Lanes:
    """``x + sin(alpha * x)**2 / beta``."""
    half_turns = unit.multiply(unit.multiply(alpha, x), 1 / math.pi)
    whole = with_sign(to_float(rounded_magnitude(half_turns, 2**15 - 1)), half_turns)
    rest = unit.multiply(subtract(unit, half_turns, whole), math.pi)
    square = unit.multiply(rest, rest)
    curve = horner(unit, square, *(functions.FLOAT32_SINE_CURVE if unit.fp32 else functions.BF16_SINE_CURVE))
    sine = unit.mad(unit.multiply(rest, square), curve, rest)
    inverse = functions.refined_reciprocal(unit, beta, steps=2 if unit.fp32 else 1)
    return unit.round(unit.mad(unit.multiply(sine, sine), inverse, x))
