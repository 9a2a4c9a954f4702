"""Exponentials, and the activations that are built on them. Polynomials have their highest power first."""

from ttport.emulator.chip import functions
from ttport.emulator.chip.formats import BIAS, FRACTION_BITS, INFINITY, ONE, TOP_EXPONENT, exponent, negated
from ttport.emulator.chip.lanes import Lanes, fdiv, negated_where, to_float, where
from ttport.emulator.chip.sfpu import VectorUnit, clamped, larger, rounded_magnitude, with_exponent
from ttport.emulator.kernels.steps import (
    LN_2,
    LOG2_E,
    ROUNDER,
    horner,
    is_above,
    is_below,
    kernel,
    magnitude,
    nearest_whole,
    subtract,
)

TAYLOR_EXP = (1 / 5040, 1 / 720, 1 / 120, 1 / 24, 1 / 6, 0.5, 1.0, 1.0)
_MINUS_LN_2_PARTS = (-0.693115234375, -3.19461832987e-05)
# (exp(r) - 1) / r
_FLOAT32_ELU_SLOPE = (1.394858351e-03, 8.3691505715e-03, 4.16662395e-02, 1.6666504741e-01, 0.5, 1.0)
_BF16_ELU_SLOPE = (8.3751315251e-03, 4.1875664145e-02, 1.6666433215e-01, 4.9999371171e-01, 1.0)
_ELU_LOWEST = -87.0
# log(1 + exp(-a)), up to the tail
_FLOAT32_SOFTPLUS_CURVE = (
    -4.8245715334e-07,
    2.1285692128e-05,
    -3.4358495031e-04,
    2.7290175203e-03,
    -1.0528374463e-02,
    5.6753782555e-03,
    1.2186349183e-01,
    -4.9926245213e-01,
    6.9310557842e-01,
)
_BF16_SOFTPLUS_CURVE = (
    -3.1273466851e-05,
    5.0152968088e-04,
    -1.8627923291e-03,
    -1.3000584069e-02,
    1.4279095486e-01,
    -5.0932420424e-01,
    6.9423984729e-01,
)
_SOFTPLUS_TAIL = 5.0
_LOG_SIGMOID_CURVE = (
    7.4961114649e-08,
    7.1853546615e-06,
    5.3185409342e-05,
    -2.8794066748e-04,
    -3.3080724534e-03,
    3.1102809589e-03,
    0.12142381817,
    0.49275708199,
    0.6924354434,
)
_XIELU_CURVE = (1.9958837947e-04, 1.4003907563e-03, 8.3331884816e-03, 4.1665088385e-02, 0.16666667163, 0.5000000596)
_MISH_IS_X_FROM = 8.0
_EXP2_START = (0.000153422356, 0.00133991241, 0.0096206665, 0.0555037707)
_EXP2_END = (0.24022603, 0.693147123, 1.0)


def _less_binades(unit: VectorUnit, x: Lanes, binades: Lanes, parts: tuple[float, ...]) -> Lanes:
    for part in parts:
        x = unit.mad(binades, part, x)
    return x


def split_binades(unit: VectorUnit, x: Lanes) -> tuple[Lanes, Lanes]:
    """What is left of ``x`` after the nearest multiple of ln 2, and that multiple as an integer."""
    binades, count = nearest_whole(unit, unit.multiply(x, LOG2_E))
    return _less_binades(unit, x, binades, _MINUS_LN_2_PARTS), count


def times_power_of_two(x: Lanes, count: Lanes) -> Lanes:
    scale = exponent(x) + count
    return where(scale > 0, with_exponent(x, scale), 0)


def _elu_curve(unit: VectorUnit, x: Lanes) -> Lanes:
    """``expm1_cw_clamped``."""
    rest, count = split_binades(unit, larger(x, _ELU_LOWEST))
    slope = horner(unit, rest, *(_FLOAT32_ELU_SLOPE if unit.fp32 else _BF16_ELU_SLOPE))
    power = with_exponent(x.filled(ONE), count + BIAS)
    return unit.mad(power, unit.multiply(rest, slope), unit.add(power, -1.0))


@kernel
def elu(unit: VectorUnit, x: Lanes, alpha: Lanes) -> Lanes:
    return unit.round(where(x < 0, unit.multiply(alpha, _elu_curve(unit, x)), x))


@kernel
def celu(unit: VectorUnit, x: Lanes, alpha: Lanes) -> Lanes:
    curve = _elu_curve(unit, unit.multiply(fdiv(1.0, alpha), x))
    return unit.round(where(x < 0, unit.multiply(alpha, curve), x))


@kernel
def selu(unit: VectorUnit, x: Lanes, scale: Lanes, alpha: Lanes) -> Lanes:
    below_zero = unit.multiply(unit.multiply(scale, alpha), _elu_curve(unit, x))
    return unit.round(where(x < 0, below_zero, unit.multiply(scale, x)))


def _softplus_tail(unit: VectorUnit, x: Lanes) -> Lanes:
    """Three terms of ``log(1 + e)``, with ``e = exp(x)``."""
    rest, count = split_binades(unit, x)
    power = times_power_of_two(horner(unit, rest, *TAYLOR_EXP), count)
    series = unit.mad(power, unit.multiply_then_add(power, 1 / 3, -0.5), 1.0)
    return unit.multiply(power, series)


@kernel
def softplus(unit: VectorUnit, x: Lanes, beta: Lanes, threshold: Lanes) -> Lanes:
    """``max(t, 0)`` and a bump in ``|t|``, with ``t = beta * x``. In bf16 the bump has no tail."""
    scaled = unit.multiply(beta, x)
    size = magnitude(scaled)
    bump = unit.polynomial(size, *(_FLOAT32_SOFTPLUS_CURVE if unit.fp32 else _BF16_SOFTPLUS_CURVE))
    tail = _softplus_tail(unit, negated(size)) if unit.fp32 else 0
    bump = where(is_above(unit, size, _SOFTPLUS_TAIL), tail, bump)
    curve = unit.multiply(fdiv(1.0, beta), unit.add(larger(scaled, 0), bump))
    return where(is_below(unit, scaled, threshold), unit.round(curve), x)


@kernel
def log_sigmoid(unit: VectorUnit, x: Lanes) -> Lanes:
    """``x`` itself, then a polynomial, and then ``-exp(-x)`` by the fast exponential."""
    minus_x = negated(x)
    middle = where(is_below(unit, minus_x, 4.0), negated(unit.polynomial(minus_x, *_LOG_SIGMOID_CURVE)), x)
    return where(is_below(unit, minus_x, -4.0), negated(unit.store(functions.fast_exp(unit, minus_x))), middle)


@kernel
def xielu(unit: VectorUnit, x: Lanes, above_zero: Lanes, below_zero: Lanes) -> Lanes:
    """``x / 2``, plus a square above zero, and ``exp(x) - 1 - x`` below."""
    half = unit.multiply(x, 0.5)
    binades, count = nearest_whole(unit, larger(unit.multiply(x, LOG2_E), -126.5))
    value = horner(unit, _less_binades(unit, x, binades, _MINUS_LN_2_PARTS), *TAYLOR_EXP)
    far = subtract(unit, unit.add(with_exponent(value, exponent(value) + count), -1.0), x)
    near = unit.multiply(unit.multiply(x, x), unit.polynomial(x, *_XIELU_CURVE))
    curve = where(is_above(unit, x, -0.5), near, far)
    curve = where(is_below(unit, x, -1e-6), curve, unit.add(negated(x), -9.999995427e-7))
    rising = unit.mad(unit.multiply(above_zero, x), x, half)
    return unit.round(where(x > 0, rising, unit.mad(below_zero, curve, half)))


def _mish(unit: VectorUnit, x: Lanes, power: Lanes, newton_steps: int) -> Lanes:
    """``x * (1 - 2 / d)``, with ``d = (1 + exp(x))**2 + 1``, in a form without cancellation below zero."""
    above_one = unit.add(power, 1.0)
    inverse = functions.refined_reciprocal(unit, unit.mad(above_one, above_one, 1.0), newton_steps)
    numerator = unit.multiply(power, unit.add(power, 2.0))
    gate = where(x < 0, unit.multiply(numerator, inverse), unit.mad(inverse, -2.0, 1.0))
    return unit.round(where(is_below(unit, x, _MISH_IS_X_FROM), unit.multiply(x, gate), x))


def _short_exp(unit: VectorUnit, x: Lanes) -> Lanes:
    return unit.round(functions.exp_inline(VectorUnit(unit.arithmetic, fp32=False), x))


@kernel
def mish(unit: VectorUnit, x: Lanes) -> Lanes:
    if unit.fp32:
        return _mish(unit, x, functions.exp_inline(unit, x), newton_steps=2)
    return _mish(unit, x, _short_exp(unit, x), newton_steps=1)


@kernel
def fast_mish(unit: VectorUnit, x: Lanes) -> Lanes:
    return _mish(unit, x, _short_exp(unit, x), newton_steps=0)


@kernel
def exp2(unit: VectorUnit, x: Lanes) -> Lanes:
    if not unit.fp32:
        biased = clamped(unit.add(x, float(BIAS)), 0, float(TOP_EXPONENT))
        return unit.round(functions.power_of_two(unit, biased))
    count = negated_where(x < 0, rounded_magnitude(x, 2**15 - 1))
    rest = subtract(unit, x, to_float(count))
    value = start = unit.polynomial(rest, *_EXP2_START)
    for coefficient in _EXP2_END:
        value = unit.mad(value, rest, coefficient)
    scale = exponent(value) + count
    result = where(scale < 1, 0, with_exponent(value, scale))
    is_too_large = (scale >= TOP_EXPONENT) | (magnitude(x) > INFINITY)
    return where(is_too_large, unit.multiply(start, INFINITY), result)


@kernel
def expm1(unit: VectorUnit, x: Lanes) -> Lanes:
    """Beyond the first binade it works on half the result, which cannot overflow early."""
    lifted = unit.mad(x, LOG2_E, ROUNDER)
    binades = unit.add(lifted, -ROUNDER)
    half_power = (lifted << FRACTION_BITS) + 0.5
    offset = unit.add(half_power, -0.5)
    if unit.fp32:
        rest = _less_binades(unit, x, binades, (-0.693145752, -1.42860677e-06))
        curve = unit.multiply_then_add(rest, 1.974105835e-04, 1.39310793e-3)
        for coefficient in (8.333439939e-3, 4.166680202e-2, 0.1666667163, 0.49999997):
            curve = unit.mad(curve, rest, coefficient)
        is_second = binades == 1.0
        near = unit.mad(curve, unit.multiply(rest, rest), where(is_second, unit.add(rest, 0.5), rest))
        lost = unit.add(subtract(unit, half_power, offset), -0.5)
        half = where(is_second, near, unit.add(unit.mad(near, half_power, lost), offset))
    else:
        rest = unit.mad(binades, -LN_2, x)
        curve = unit.polynomial(rest, 8.361816406e-03, 4.177856445e-02, 0.1666259766, 0.5)
        near = unit.mad(curve, unit.multiply(rest, rest), rest)
        half = unit.mad(half_power, near, offset)
    from_middle = unit.add(binades, -2.0)
    limit = where(from_middle < 0, -0.5, unit.multiply(from_middle, INFINITY))
    half = where(rounded_magnitude(from_middle, BIAS) >= BIAS, limit, half)
    return unit.round(where(binades == 0, near, unit.multiply(half, 2.0)))
