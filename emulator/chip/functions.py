"""ttnn's approximations of the elementary functions, step for step, on the vector unit.

Each takes the unit and the accumulator's value, and returns the value that its kernel stores. Most have a short
form for the bf16 accumulator and a long one for float32. The constants are the kernels' own.
"""

from ttport.emulator.chip.formats import (
    FRACTION,
    HIDDEN_BIT,
    INFINITY,
    MAGNITUDE,
    NAN,
    SIGN,
    bf16_nearest_even,
    exponent,
    is_nan,
)
from ttport.emulator.chip.lanes import Lanes, Mask, ffloor, maximum, minimum, to_float, where
from ttport.emulator.chip.sfpu import (
    ONE,
    VectorUnit,
    larger,
    rank,
    reciprocal_estimate,
    rounded_magnitude,
    smaller,
    with_exponent,
    with_sign,
)

LOG2_E = 1.44269502
FAST_EXP_SLOPE = 369.329926  # 256 / ln 2
_FAST_EXP_OFFSET = 32500.818359375


def relu(unit: VectorUnit, x: Lanes) -> Lanes:
    return larger(x, 0) if unit.arithmetic.wormhole else where(unit.add(x, -0.0) < 0, 0, x)


def neg(_: VectorUnit, x: Lanes) -> Lanes:
    return x ^ SIGN


def absolute(_: VectorUnit, x: Lanes) -> Lanes:
    return where(is_nan(x), x, x & MAGNITUDE)


def floor(_: VectorUnit, x: Lanes) -> Lanes:
    return where(is_nan(x), x, ffloor(x))


def clamp(_: VectorUnit, x: Lanes, lowest: Lanes, highest: Lanes) -> Lanes:
    return smaller(larger(x, lowest), highest)


def _power_of_two(unit: VectorUnit, biased: Lanes, at_zero: float = 1.0017248) -> Lanes:
    """``2 ** (biased - 127)`` for 0..255, with a parabola for the fraction."""
    places = exponent(biased) - 127
    fixed_point = (
        (biased & FRACTION | HIDDEN_BIT) << minimum(maximum(places, 0), 31) >> minimum(maximum(-places, 0), 31)
    )
    parabola = unit.polynomial(to_float(fixed_point & FRACTION), 4.79175009e-15, 7.83963543e-08, at_zero)
    return with_exponent(parabola, exponent(fixed_point))


def exp_inline(unit: VectorUnit, x: Lanes) -> Lanes:
    """The exponential that other functions are built on, before any rounding."""
    if not unit.fp32:
        return _power_of_two(unit, smaller(larger(unit.multiply_then_add(x, LOG2_E, 127.0), 0), 255.0))
    scaled = unit.multiply(x, LOG2_E)
    whole = where(scaled < 0, -rounded_magnitude(scaled, 32767), rounded_magnitude(scaled, 32767))
    rest = unit.mad(to_float(whole), -1.42860677e-06, unit.mad(to_float(whole), -0.693145752, x))
    slope = unit.polynomial(rest, 0.00137805939, 0.00837312452, 0.0416695364, 0.16666472, 0.499999851, 1.0)
    value = unit.mad(slope, rest, 1.0)
    scale = exponent(value) + whole
    if unit.arithmetic.wormhole:
        underflow = unit.multiply(slope - 1, 0.0)
        overflow = unit.add(underflow, INFINITY)
    else:
        underflow, overflow = x.filled(0), unit.multiply(slope, INFINITY)
    return where(scale >= 255, overflow, where(scale < 1, underflow, with_exponent(value, scale)))


def exp(unit: VectorUnit, x: Lanes) -> Lanes:
    if unit.fp32:
        return exp_inline(unit, x)
    return unit.round(_power_of_two(unit, smaller(larger(unit.mad(x, LOG2_E, 127.0), 0), 255.0), 1.001953125))


def polynomial_exp(unit: VectorUnit, x: Lanes) -> Lanes:
    """Attention's, when it is asked for no approximation."""
    scaled = unit.multiply(x, LOG2_E)
    whole = where(scaled < 0, -rounded_magnitude(scaled, 127), rounded_magnitude(scaled, 127))
    quartic = (4.195943986e-2, 0.16792157983, 0.49998365705, 0.99996228117, 1.00000015108)
    coefficients = quartic if unit.fp32 else (0.50628367057, 1.01508760099, 0.99984879292)
    value = unit.polynomial(unit.mad(to_float(whole), -0.69314718056, x), *coefficients)
    return where(whole == -127, 0, unit.multiply(value, whole + 127 << 23))


def fast_exp(unit: VectorUnit, x: Lanes) -> Lanes:
    """A straight line within each binade, made by writing an integer into the exponent field."""
    return rounded_magnitude(unit.mad(larger(x, -88.5), FAST_EXP_SLOPE, _FAST_EXP_OFFSET), 65535) << 15


def fast_exp_scaled(unit: VectorUnit, x: Lanes, slope: Lanes) -> Lanes:
    """As attention uses it: negative where it underflows, and the packer's ReLU makes that zero."""
    line = unit.mad(slope, x, _FAST_EXP_OFFSET)
    return where(line < 0, 0, rounded_magnitude(line, 32767) << 15)


def refined_reciprocal(unit: VectorUnit, x: Lanes, steps: int) -> Lanes:
    """A first guess and up to two of Newton's steps, before any rounding."""
    if unit.arithmetic.wormhole:
        return _apply_scale(unit, _wormhole_reciprocal(unit, x, max(steps, 1), 0.323232502, 1.45454597, 2.12121248), x)
    guess = reciprocal_estimate(x)
    if not steps:
        return guess
    error = unit.mad(x, guess, -2.0)
    refined = unit.mad(error ^ SIGN, guess, -0.0)
    if steps == 2:
        refined = unit.mad(refined, unit.mad(x ^ SIGN, refined, 2.0), -0.0)
    return where(error < 0, refined, guess)


def _wormhole_reciprocal(unit: VectorUnit, x: Lanes, steps: int, *parabola: float) -> Lanes:
    negated = x & FRACTION | ONE | SIGN
    guess = unit.polynomial(negated, *parabola)
    for _ in range(steps):
        guess = unit.mad(guess, unit.mad(negated, guess, 1.0), guess)
    return guess


def _apply_scale(unit: VectorUnit, of_significand: Lanes, x: Lanes) -> Lanes:
    return with_sign(unit.multiply(of_significand, unit.multiply((x ^ -1) & (SIGN | INFINITY), 0.5)), x)


def reciprocal(unit: VectorUnit, x: Lanes, approximate: bool = False) -> Lanes:
    if unit.arithmetic.wormhole:
        if approximate or unit.fp32:
            return refined_reciprocal(unit, x, 0 if approximate else 2)
        if unit.arithmetic.kernels.hardware_reciprocal:
            return _apply_scale(
                unit, unit.round(_wormhole_reciprocal(unit, x, 1, 0.321334004, 1.45141482, 2.12008834)), x
            )
        return unit.round(refined_reciprocal(unit, x, 1))
    guess = reciprocal_estimate(x)
    if approximate:
        return guess
    if not unit.fp32:  # the sign of the guess's error decides its last bit
        guess |= 0x8000
        return guess + unit.mad(unit.add(x, 0.0), guess, -1.0).shift_in_zeros(16)
    error = unit.mad(x ^ SIGN, guess, 1.0)
    return unit.mad(smaller(unit.mad(unit.mad(error, error, error), error, error), 1.0), guess, guess)


def portable_reciprocal(unit: VectorUnit, x: Lanes, approximate: bool) -> Lanes:
    """Newton's steps from a constant: two leave an error of up to 4%, three of 0.15%."""
    negated, guess = with_exponent(x | SIGN, 126), x.filled(LOG2_E)
    for _ in range(2 if approximate else 3):
        guess = unit.multiply(guess, unit.multiply_then_add(negated, guess, 2.0))
    scale = exponent(guess) - exponent(x) + 126
    result = where(scale < 0, 0, with_exponent(guess, scale)) ^ x & SIGN
    return result if approximate else unit.round(result)


def _scaled_divide(unit: VectorUnit, a: Lanes, b: Lanes) -> Lanes:
    top, bottom = with_exponent(a, 127), with_exponent(b, 127)
    if unit.arithmetic.wormhole:
        inverse = refined_reciprocal(unit, bottom, 1)
    else:
        guess = reciprocal_estimate(bottom)
        inverse = unit.mad(guess, unit.mad(bottom ^ SIGN, guess, 2.0), -0.0)
    quotient = unit.multiply(top, inverse)
    quotient = unit.mad(unit.mad(quotient ^ SIGN, bottom, top), inverse, quotient)
    scale = exponent(a) - exponent(b) + 127 + exponent(quotient)
    half = scale.shift_in_zeros(1)
    result = unit.multiply(with_exponent(quotient, half), with_exponent(a.filled(1.0), scale - half))
    normal = (exponent(a) >= 1) & (exponent(a) < 255) & (exponent(b) >= 1) & (exponent(b) < 255)
    return where(normal, result, where(is_nan(b), NAN, unit.multiply(a, b & (SIGN | INFINITY) ^ INFINITY)))


def divide(unit: VectorUnit, a: Lanes, b: Lanes) -> Lanes:
    if unit.fp32 and unit.arithmetic.kernels.scaled_divide:
        return _scaled_divide(unit, a, b)
    inverse = refined_reciprocal(unit, b, 2)
    quotient = unit.multiply(a, inverse)
    if unit.fp32:
        corrected = unit.add(quotient, unit.multiply(unit.mad(quotient ^ SIGN, b, a), inverse))
        quotient = where(exponent(quotient) == 255, quotient, corrected)
    quotient = where(b == 0, where(a == 0, NAN, a & SIGN | INFINITY), quotient)
    return quotient if unit.fp32 else bf16_nearest_even(quotient)


def multiply(unit: VectorUnit, a: Lanes, b: Lanes) -> Lanes:
    product = unit.multiply(a, b)
    return product if unit.fp32 else where((a == 0) | (b == 0), 0, bf16_nearest_even(product))


def _inverse_root_guess(unit: VectorUnit, x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """A guess ``y`` at ``1 / sqrt(x)``, ``x * y``, and ``1 - x * y * y``."""
    guess = 0x5F1110A0 - x.shift_in_zeros(1)
    square = unit.multiply(guess ^ SIGN, unit.multiply(x, guess))
    guess = unit.multiply(guess, unit.mad(square, unit.add(2.2533049, square), 2.2825186))
    root = unit.multiply(x, guess)
    return guess, root, unit.mad(guess ^ SIGN, root, 1.0)


def sqrt(unit: VectorUnit, x: Lanes) -> Lanes:
    guess, root, error = _inverse_root_guess(unit, x)
    result = where(x < INFINITY, unit.mad(error, unit.multiply(root, 0.5), root), guess)
    return unit.round(where(_is_negative(unit, x), NAN, result))


def _is_negative(unit: VectorUnit, x: Lanes) -> Mask:
    return (x < 0) & (x != SIGN) if unit.arithmetic.kernels.minus_zero_is_zero else x < 0


def rsqrt(unit: VectorUnit, x: Lanes, approximate: bool = False) -> Lanes:
    if approximate:
        guess = 0x5F0B3892 - x.shift_in_zeros(1)
        result = unit.multiply(guess, unit.mad(guess ^ SIGN, unit.multiply(x, guess), 1.89099014875))
    else:
        guess, _, error = _inverse_root_guess(unit, x)
        result = unit.mad(error, _halved(guess), guess)
    return unit.round(where(_is_negative(unit, x), NAN, where((x << 1 == 0) | (x == INFINITY), INFINITY - x, result)))


def _halved(x: Lanes) -> Lanes:
    return where(exponent(x) == 255, x, with_exponent(x, exponent(x) - 1))


def _logistic(unit: VectorUnit, x: Lanes) -> Lanes:
    return refined_reciprocal(unit, unit.add(exp_inline(unit, x ^ SIGN), 1.0), 2 if unit.fp32 else 1)


def sigmoid(unit: VectorUnit, x: Lanes) -> Lanes:
    return unit.round(_logistic(unit, x))


def silu(unit: VectorUnit, x: Lanes) -> Lanes:
    return unit.round(unit.multiply(x, _logistic(unit, x)))


def log(unit: VectorUnit, x: Lanes) -> Lanes:
    """Split off a power of two so that the rest is within 0.75..1.5."""
    given, x = x, unit.add(x, 0.0)
    power = (x if unit.arithmetic.kernels.minus_zero_is_zero else given) - 0x3F400000 & (SIGN | INFINITY)
    rest = unit.add(x - power, -1.0)
    if unit.fp32:
        tail = (0.10748291, -0.130981445, 0.144165039, -0.166503906, 0.199951172, -0.250000387, 0.33333376, -0.5)
        curve = unit.polynomial(rest, -0.0491638184, *tail)
    else:
        curve = unit.mad(unit.multiply_then_add(rest, -0.25, 0.363525391), rest, -0.500976562)
    result = unit.mad(to_float(power), 8.26295832e-08, unit.mad(curve, unit.multiply(rest, rest), rest))
    result = where(exponent(_halved(x)) == 255, unit.multiply(result, _halved(x)), result)
    return unit.round(where(x < 0, NAN, result))


def tanh(unit: VectorUnit, x: Lanes) -> Lanes:
    if not unit.fp32:
        coefficients = (0.00587673392, -0.0666490197, 0.281917632, -0.489065975, 0.0308974385, 0.999004364, 0.0)
        return unit.round(with_sign(smaller(unit.polynomial(absolute(unit, x), *coefficients), 1.0), x))
    # With m = (exp(2|x|) - 1) / 2, tanh is m / (m + 1).
    whole = rounded_magnitude(unit.multiply(x, 2.88539004), 255)
    doubled = unit.add(x, x) & MAGNITUDE
    rest = unit.mad(to_float(whole), -0.693147182, doubled)
    curve = unit.multiply_then_add(rest, 0.000197410583, 0.00139331818)
    for coefficient in (0.00833129883, 0.041666802, 0.166666716, 0.5):
        curve = unit.mad(curve, rest, coefficient)
    power = with_exponent(x.filled(0), whole + 126)
    m = unit.mad(unit.mad(curve, unit.multiply(rest, rest), rest), power, unit.add(power, -0.5))
    denominator = unit.add(m, 1.0)
    inverse = reciprocal_estimate(denominator)
    inverse = unit.mad(inverse, unit.mad(denominator ^ SIGN, inverse, 1.0), inverse)
    quotient = unit.multiply(m, inverse)
    quotient = unit.mad(unit.mad(denominator ^ SIGN, quotient, m), inverse, quotient)
    return with_sign(where(whole >= 61, unit.mad(doubled - 1, 0.0, 1.0), where(exponent(x) < 115, x, quotient)), x)


_GELU_ZERO_BELOW = -5.54259443


def gelu(unit: VectorUnit, x: Lanes) -> Lanes:
    cumulative = _normal_distribution(unit, x) if unit.fp32 else _normal_distribution_short(unit, x)
    result = unit.multiply(x, cumulative)
    if not unit.fp32:
        result = where(rank(x) >= rank(x.filled(2.78125)), x, result)
    return unit.round(where(rank(x) > rank(x.filled(_GELU_ZERO_BELOW)), result, 0))


def _normal_distribution_short(unit: VectorUnit, x: Lanes) -> Lanes:
    square = unit.multiply(x, x)
    bell = _power_of_two(unit, unit.multiply_then_add(square, -0.721347511, 127.0))
    ratio = unit.polynomial(x, 0.000759504794, 0.0138099836, 0.0954133868, 0.303699911)
    tail = unit.add(unit.multiply_then_add(bell, ratio, 0.375), -0.375)  # rounded as 1 + erf rounds in torch
    odd = (7.98214117e-08, -3.80820575e-06, 8.18121625e-05, -0.00107178069, 0.00977200549, -0.0663610399, 0.398942292)
    middle = unit.multiply_then_add(x, unit.polynomial(square, *odd), 0.5)
    return where(rank(x) >= rank(x.filled(-3.125)), middle, tail)


def _normal_distribution(unit: VectorUnit, x: Lanes) -> Lanes:
    """Through a rational approximation of erf."""
    z = smaller(unit.multiply(x, 0.707106769), 10.0)
    square = unit.multiply(z, z)
    above = (-2.86320634e-10, 2.73846474e-08, 1.76783215e-05, 6.13070442e-4, 5.62304351e-3, 0.0621334352, 0.214774325)
    below = (-6.73507257e-12, -3.51538887e-09, 1.31563445e-06, 1.3179057e-4, 1.95455551e-3, 0.019642571, 0.129617065)
    numerator = unit.multiply(unit.polynomial(square, *above, 1.12837911), z)
    erf = unit.multiply(numerator, refined_reciprocal(unit, unit.polynomial(square, *below, 0.52367276, 1.0), 2))
    cumulative = unit.multiply_then_add(smaller(larger(erf, -1.0), 1.0), 0.5, 0.5)
    return where(cumulative == 0, 2.0**-25, cumulative)


_WHOLE = 1.5 * 2**23  # adding it leaves the nearest whole number in the lowest bits
_MINUS_PI = (-3.140625, -0.000967025757, -6.27711415e-07, -1.21542013e-10)  # in parts whose multiples are exact


def _sine_of_rest(unit: VectorUnit, x: Lanes, count: Lanes, of_pi: float, parity: Lanes) -> Lanes:
    """The sine of ``x - count * of_pi * pi``, negated where ``parity`` is odd."""
    first, *others = (part * of_pi for part in _MINUS_PI)
    x = unit.multiply_then_add(count, first, x)
    for part in others:
        x = unit.mad(count, part, x)
    square, x = unit.multiply(x, x), x ^ parity << 31
    long = (2.60610341e-06, -0.000198097783, 0.00833306927, -0.166666597)
    curve = unit.polynomial(square, *(long if unit.fp32 else (-0.000188381673, 0.00832398329, -0.166665345)))
    return unit.round(unit.mad(curve, unit.multiply(x, square), x))


def sin(unit: VectorUnit, x: Lanes) -> Lanes:
    turns = unit.mad(x, 0.318309873, _WHOLE)
    return _sine_of_rest(unit, x, unit.add(turns, -_WHOLE), 1.0, turns)


def cos(unit: VectorUnit, x: Lanes) -> Lanes:
    turns = unit.add(unit.mad(x, 0.318309873, 0.5), _WHOLE)
    return _sine_of_rest(unit, x, unit.mad(unit.add(turns, -_WHOLE), 2.0, -1.0), 0.5, turns)
