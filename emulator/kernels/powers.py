"""Powers: two to the product of the exponent and the base's logarithm."""

from ttport.emulator.chip import functions
from ttport.emulator.chip.formats import (
    BIAS,
    FRACTION,
    FRACTION_BITS,
    INFINITY,
    MAGNITUDE,
    NAN,
    ONE,
    TOP_EXPONENT,
    exponent,
    negated,
)
from ttport.emulator.chip.lanes import LONGEST_SHIFT, Lanes, Mask, minimum, to_float, to_int, where
from ttport.emulator.chip.sfpu import VectorUnit, is_not_finite, larger, rounded_magnitude, with_exponent, with_sign
from ttport.emulator.kernels.exponentials import TAYLOR_EXP
from ttport.emulator.kernels.steps import LN_2, LOG2_E, horner, is_below, kernel, magnitude, nearest_whole, subtract

_LOG_CUBIC = (0.141711473, -0.868914247, 2.30986834, -1.58266556)  # on 1..2
_ATANH_SLOPE = (1 / 11, 1 / 9, 1 / 7, 0.2, 1 / 3, 1.0)  # in a square
_HALVING_FACTOR = 2.0**12 + 1  # splits a float32 into two halves, whose products with an exponent are exact
_LOWEST_BINADE = -float(BIAS)


def _whole_magnitude(x: Lanes) -> Lanes:
    """``_float_to_int32_positive_``."""
    too_large = 2.0**31
    return where(magnitude(x) >= too_large, MAGNITUDE, to_int(minimum(magnitude(x), too_large - 128)))


def _short_power(unit: VectorUnit, base: Lanes, power: Lanes) -> Lanes:
    """The bf16 form: a cubic for the logarithm, and a parabola for the exponential."""
    log_of_rest = unit.polynomial(with_exponent(magnitude(base), BIAS), *_LOG_CUBIC)
    logarithm = unit.mad(log_of_rest, LOG2_E, to_float(exponent(base) - BIAS))
    binades = unit.multiply(power, logarithm)
    binades = where(is_below(unit, binades, _LOWEST_BINADE), _LOWEST_BINADE, binades)
    shifted = where(is_not_finite(binades), binades, with_exponent(binades, exponent(binades) + FRACTION_BITS))
    bits = _whole_magnitude(unit.add(shifted, float(ONE)))
    fraction = bits & FRACTION
    first_factor = unit.multiply(to_float(fraction + 0xF94EE7), 0.40196114e-7)
    parabola = unit.multiply(first_factor, to_float(fraction + 0x560E))
    return with_exponent(_whole_magnitude(parabola), exponent(bits))


def _long_binades(unit: VectorUnit, base: Lanes, power: Lanes, guess: tuple[float, float]) -> tuple[Lanes, Lanes]:
    """``power * log2|base|``, and what rounding it lost. ``guess`` is the line that a reciprocal starts from."""
    rest = with_exponent(functions.absolute(unit, base), BIAS)
    is_high = ~is_below(unit, rest, 2**0.5)
    rest = where(is_high, with_exponent(rest, BIAS - 1), rest)
    binade = to_float(exponent(base) - BIAS + where(is_high, 1, 0))

    above = unit.add(rest, 1.0)
    inverse = unit.polynomial(above, *guess)
    for _ in range(3):
        inverse = unit.multiply(inverse, unit.multiply_then_add(negated(above), inverse, 2.0))
    ratio = unit.mad(rest, inverse, negated(inverse))
    slope = unit.polynomial(unit.multiply(ratio, ratio), *_ATANH_SLOPE)
    log_of_rest = unit.multiply(unit.multiply(ratio, slope), 2.0)

    spread = unit.multiply(power, _HALVING_FACTOR)
    high = subtract(unit, spread, subtract(unit, spread, power))
    low = subtract(unit, power, high)
    large = unit.multiply(high, binade)
    small = unit.mad(low, binade, unit.multiply(power, unit.multiply(log_of_rest, LOG2_E)))
    total = unit.add(large, small)
    return total, subtract(unit, small, subtract(unit, total, large))


def _signed(unit: VectorUnit, size: Lanes, base: Lanes, power: Lanes, is_zero: Mask) -> Lanes:
    """A negative base needs a whole power. Zero to a negative power is NaN too."""
    size = where(is_zero & (power < 0), NAN, size)
    whole = rounded_magnitude(power, 2**15 - 1)
    is_whole = subtract(unit, with_sign(to_float(whole), power), power) == 0
    of_negative = where(is_whole, with_sign(size, whole << LONGEST_SHIFT), NAN)
    return unit.round(where(base < 0, of_negative, size))


@kernel
def power(unit: VectorUnit, base: Lanes, scalar: Lanes) -> Lanes:
    """``calculate_unary_power``."""
    if not unit.fp32:
        return _signed(unit, _short_power(unit, base, scalar), base, scalar, magnitude(base) == 0)
    total, lost = _long_binades(unit, base, scalar, (-0.244, 1.003))
    total = larger(total, -126.999992)
    binades, count = nearest_whole(unit, total)
    fraction = unit.add(subtract(unit, total, binades), lost)
    rest = unit.mad(fraction, 0.693359375, unit.multiply(fraction, -2.1219444e-4))
    value = horner(unit, rest, *TAYLOR_EXP)
    size = where(is_below(unit, total, 128.0), with_exponent(value, exponent(value) + count), INFINITY)
    return _signed(unit, size, base, scalar, magnitude(base) == 0)


@kernel
def binary_power(unit: VectorUnit, base: Lanes, powers: Lanes) -> Lanes:
    """``calculate_sfpu_binary_pow``."""
    if not unit.fp32:
        return _signed(unit, _short_power(unit, base, powers), base, powers, magnitude(base) == 0)
    total, lost = _long_binades(unit, base, powers, (-0.2426406871192851, 1.0))
    vanishes = is_below(unit, total, _LOWEST_BINADE)
    total, lost = where(vanishes, _LOWEST_BINADE, total), where(vanishes, 0, lost)
    binades, count = nearest_whole(unit, total)
    fraction = unit.add(subtract(unit, total, binades), lost)
    value = functions.exp(unit, unit.multiply(fraction, LN_2))
    scale = exponent(value) + count
    size = where(scale >= TOP_EXPONENT, INFINITY, with_exponent(value, scale))
    return _signed(unit, size, base, powers, base == 0)


@kernel
def small_power(unit: VectorUnit, x: Lanes, count: Lanes) -> Lanes:
    """``calculate_unary_power_iterative``, for 0 to 3. It is stored without rounding."""
    square = unit.multiply(x, x)
    result = where(count == 3.0, unit.multiply(x, square), square)
    return where(count == 0, 1.0, where(count == 1.0, x, result))


@kernel
def fast_sqrt(unit: VectorUnit, x: Lanes) -> Lanes:
    """It only leaves out the test for a negative number."""
    inverse, root, error = functions.guess_roots(unit, x)
    return unit.round(where(x - INFINITY < 0, unit.mad(error, unit.multiply(root, 0.5), root), inverse))


@kernel
def fast_rsqrt(unit: VectorUnit, x: Lanes) -> Lanes:
    inverse, _, error = functions.guess_roots(unit, x)
    refined = unit.mad(error, functions.halved(inverse), inverse)
    return unit.round(where((x == 0) | (x == INFINITY), INFINITY - x, refined))


@kernel
def power_of_scalar(unit: VectorUnit, x: Lanes, base: Lanes) -> Lanes:
    return binary_power(unit, base, x)
