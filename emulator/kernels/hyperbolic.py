"""Hyperbolic functions, and their inverses."""

from ttport.emulator.chip import functions
from ttport.emulator.chip.formats import BIAS, FRACTION_BITS, INFINITY, NAN, TOP_EXPONENT, exponent, negated
from ttport.emulator.chip.lanes import Lanes, to_float, where
from ttport.emulator.chip.sfpu import VectorUnit, rounded_magnitude, smaller, with_sign
from ttport.emulator.kernels.logarithms import unrounded_log1p
from ttport.emulator.kernels.steps import (
    LN_2,
    LOG2_E,
    horner,
    inverse_of_positive,
    is_above,
    is_below,
    kernel,
    magnitude,
    subtract,
)

_BF16_EXP_SLOPE = (0.038877178, 0.168174848, 0.500122011, 0.999963462)
# (exp(r) - 1 - r) / r**2
_FLOAT32_EXP_CURVE = (1.974105835e-04, 1.39310793e-3, 8.333439939e-3, 4.166680202e-2, 0.1666667163, 0.49999997)
_BF16_EXP_CURVE = (8.361816406e-03, 4.177856445e-02, 0.1666259766, 0.5)
_ROOT_SEED = 0x5F1110A0
_SQUARE_SWAMPS_ONE = 2.0**28
# Polynomials in x**2
_ASINH_SLOPE = (4.375355784e-3, -1.484858524e-2, 2.785361186e-2, -4.417778924e-2, 7.495806366e-2, -0.1666652262, 1.0)
_FLOAT32_SHRINK_CURVE = (
    4.207926977e-04,
    -2.5107525289e-03,
    8.2192532718e-03,
    -2.1660288796e-02,
    5.3934831172e-02,
    -1.3333128393e-01,
    3.3333331347e-01,
)
_BF16_SHRINK_CURVE = (-1.076292526e-02, 4.8076551408e-02, -1.3223160803e-01, 3.3329936862e-01)
_BF16_TANH_ABOVE_ONE = (5.3348409333e-02, -4.0859283753e-01, 1.0561303143, 6.1829000893e-02)  # in |x|


def _binades_and_rest(unit: VectorUnit, x: Lanes) -> tuple[Lanes, Lanes]:
    binades, rest = rounded_magnitude(unit.multiply(x, LOG2_E), TOP_EXPONENT), magnitude(x)
    for part in functions.MINUS_LN_2_PARTS if unit.fp32 else (-LN_2,):
        rest = unit.mad(to_float(binades), part, rest)
    return binades, rest


@kernel
def cosh(unit: VectorUnit, x: Lanes) -> Lanes:
    """From a quarter of ``exp(|x|)``, which does not overflow early."""
    binades, rest = _binades_and_rest(unit, x)
    power = unit.polynomial(rest, *(functions.EXP_SLOPE if unit.fp32 else _BF16_EXP_SLOPE), 1.0)
    scale = binades + (BIAS - 2)
    overflow = unit.multiply(magnitude(x), INFINITY)
    quarter = where(scale < TOP_EXPONENT, unit.multiply(power, scale << FRACTION_BITS), overflow)
    half = unit.add(quarter, quarter)
    both = unit.add(half, unit.multiply(inverse_of_positive(unit, quarter), 0.125))
    return unit.round(where(exponent(quarter) < BIAS + 24, both, half))


@kernel
def sinh(unit: VectorUnit, x: Lanes) -> Lanes:
    """From a quarter of ``exp(|x|) - 1``."""
    binades, rest = _binades_and_rest(unit, x)
    curve = unit.polynomial(rest, *(_FLOAT32_EXP_CURVE if unit.fp32 else _BF16_EXP_CURVE))
    near = unit.mad(curve, unit.multiply(rest, rest), rest)
    scale = (binades << FRACTION_BITS) + 0.25
    overflow = unit.multiply(magnitude(x), INFINITY)
    quarter = where(binades < BIAS + 3, unit.mad(near, scale, unit.add(scale, -0.25)), overflow)
    inverse = inverse_of_positive(unit, unit.multiply_then_add(quarter, 4.0, 1.0))
    half = unit.add(quarter, quarter)
    result = where(exponent(quarter) < BIAS + 23, unit.mad(half, inverse, half), half)
    return unit.round(with_sign(where(exponent(quarter) < BIAS - 27, x, result), x))


def _root(unit: VectorUnit, x: Lanes, fuses_error: bool = False) -> Lanes:
    """``_sfpu_sqrt_ge0_``, which the compiler fuses differently in each of its callers."""
    half = functions.halved(x)
    guess = _ROOT_SEED - x.shift_in_zeros(1)
    for _ in range(3 if unit.fp32 else 2):
        guess = unit.multiply(guess, unit.multiply_then_add(negated(unit.multiply(half, guess)), guess, 1.5))
    root = unit.multiply(x, guess)
    error = unit.mad(negated(root), root, x) if fuses_error else subtract(unit, x, unit.multiply(root, root))
    half_error = unit.multiply(error, 0.5)
    return where(x == 0, 0, unit.add(root, unit.multiply(half_error, guess)))


def _log_of_stored(unit: VectorUnit, above_one: Lanes, size: Lanes) -> Lanes:
    """For a large size the root was left out, as it only doubles the sum."""
    result = unrounded_log1p(unit, unit.store(above_one))
    return where(is_below(unit, size, _SQUARE_SWAMPS_ONE), result, unit.add(result, LN_2))


@kernel
def acosh(unit: VectorUnit, x: Lanes) -> Lanes:
    above_one = unit.add(x, -1.0)
    with_root = unit.add(above_one, _root(unit, unit.multiply(unit.add(x, 1.0), above_one)))
    result = _log_of_stored(unit, where(is_below(unit, x, _SQUARE_SWAMPS_ONE), with_root, above_one), x)
    return unit.round(where(above_one == 0, 0, where(above_one < 0, NAN, result)))


@kernel
def asinh(unit: VectorUnit, x: Lanes) -> Lanes:
    size, square = functions.absolute(unit, x), unit.multiply(x, x)
    inverse = inverse_of_positive(unit, unit.add(_root(unit, unit.mad(x, x, 1.0), fuses_error=True), 1.0))
    is_moderate = is_below(unit, size, _SQUARE_SWAMPS_ONE)
    result = _log_of_stored(unit, where(is_moderate, unit.mad(square, inverse, size), unit.add(size, -1.0)), size)
    near_zero = unit.multiply(size, horner(unit, square, *_ASINH_SLOPE))
    return unit.round(with_sign(where(is_below(unit, size, 0.75), near_zero, result), x))


@kernel
def atanh(unit: VectorUnit, x: Lanes) -> Lanes:
    size = functions.absolute(unit, x)
    inverse = inverse_of_positive(unit, unit.add(negated(size), 1.0))
    doubled = unrounded_log1p(unit, unit.store(unit.multiply(unit.add(size, size), inverse)))
    result = with_sign(where(size == 1.0, INFINITY, unit.multiply(doubled, 0.5)), x)
    return unit.round(where(is_above(unit, size, 1.0), NAN, result))


@kernel
def tanhshrink(unit: VectorUnit, x: Lanes) -> Lanes:
    size, square = magnitude(x), unit.multiply(x, x)
    curve = unit.polynomial(square, *(_FLOAT32_SHRINK_CURVE if unit.fp32 else _BF16_SHRINK_CURVE))
    if unit.fp32:
        power = functions.exp_inline(unit, unit.multiply(smaller(size, 9.0), -2.0))
        sigmoid = functions.refined_reciprocal(unit, unit.add(power, 1.0), steps=2)
        far = with_sign(subtract(unit, size, unit.mad(sigmoid, 2.0, -1.0)), x)
    else:
        far = subtract(unit, x, with_sign(smaller(unit.polynomial(size, *_BF16_TANH_ABOVE_ONE), 1.0), x))
    return unit.round(where(is_above(unit, size, 1.0), far, unit.multiply(unit.multiply(x, square), curve)))
