"""ttnn's approximations of the elementary functions, step for step, on the vector unit.

Each takes the unit and the accumulator's value, and returns the value that its kernel stores. Most have a short
form for the bf16 accumulator and a long one for float32. The constants are the kernels' own, and polynomials have
their highest power first. A docstring names the kernel as it is called in ttnn's ``ckernel_sfpu_*.h``.
"""

from typing import NamedTuple

from ttport.emulator.chip.formats import (
    BF16_PRECISION,
    BIAS,
    EXPONENT_FIELD,
    FRACTION,
    FRACTION_BITS,
    HIDDEN_BIT,
    INFINITY,
    MAGNITUDE,
    NAN,
    ONE,
    SIGN,
    SIGNIFICAND_BITS,
    TOP_EXPONENT,
    bf16_nearest_even,
    exponent,
    is_nan,
    is_zero,
    last_place,
    negated,
)
from ttport.emulator.chip.lanes import (
    LONGEST_SHIFT,
    Lanes,
    Mask,
    ffloor,
    float_bits,
    maximum,
    minimum,
    negated_where,
    shift_right,
    to_float,
    where,
)
from ttport.emulator.chip.sfpu import (
    VectorUnit,
    clamped,
    is_not_finite,
    larger,
    rank,
    reciprocal_estimate,
    rounded_magnitude,
    smaller,
    with_exponent,
    with_sign,
)

_LOG2_E = 1.44269502
_LN_2 = 0.693147182
_SIGN_AND_EXPONENT = SIGN | EXPONENT_FIELD
_INT8_MAX, _UINT8_MAX, _INT16_MAX, _UINT16_MAX = 127, 255, 32767, 65535  # where a rounding to an integer saturates


def relu(unit: VectorUnit, x: Lanes) -> Lanes:
    """``relu_min`` at zero. Blackhole compares by subtracting, so there a NaN of either sign stays."""
    if unit.arithmetic.wormhole:
        return larger(x, 0)
    return where(unit.add(x, -0.0) < 0, 0, x)


def neg(_: VectorUnit, x: Lanes) -> Lanes:
    """``_calculate_negative_``: only the sign bit changes."""
    return negated(x)


def absolute(_: VectorUnit, x: Lanes) -> Lanes:
    """SFPABS, which leaves a NaN its sign."""
    return where(is_nan(x), x, x & MAGNITUDE)


def floor(_: VectorUnit, x: Lanes) -> Lanes:
    """``_calculate_floor_``, which is exact."""
    return where(is_nan(x), x, ffloor(x))


def clamp(_: VectorUnit, x: Lanes, lowest: Lanes, highest: Lanes) -> Lanes:
    """``calculate_clamp``."""
    return clamped(x, lowest, highest)


def multiply(unit: VectorUnit, a: Lanes, b: Lanes) -> Lanes:
    """``calculate_sfpu_binary_mul``. In bf16 it rounds ties to even, and +0 times anything is 0."""
    product = unit.multiply(a, b)
    if unit.fp32:
        return product
    return where((a == 0) | (b == 0), 0, bf16_nearest_even(product))


# Exponentials

_POWER_PARABOLA = (4.79175009e-15, 7.83963543e-08)  # 2**f in f * 2**23, but for the constant
_POWER_AT_ZERO = 1.0017248
_POWER_AT_ZERO_IN_16_BITS = 1.001953125
MINUS_LN_2_PARTS = (-0.693145752, -1.42860677e-06)
EXP_SLOPE = (0.00137805939, 0.00837312452, 0.0416695364, 0.16666472, 0.499999851, 1.0)  # (exp(r) - 1) / r
_EXP_QUARTIC = (4.195943986e-2, 0.16792157983, 0.49998365705, 0.99996228117, 1.00000015108)
_EXP_PARABOLA = (0.50628367057, 1.01508760099, 0.99984879292)

# The fast exponential is a line whose value has 8 bits of exponent above 8 bits of fraction.
FAST_EXP_SLOPE = 369.329926  # 256 / ln 2
_FAST_EXP_OFFSET = 32500.818359375  # a little under 256 * BIAS, which centres the error
_FAST_EXP_SHIFT = FRACTION_BITS - 8
_FAST_EXP_LOWEST = -88.5


def power_of_two(unit: VectorUnit, biased: Lanes, at_zero: float = _POWER_AT_ZERO) -> Lanes:
    """The core of ``_sfpu_exp_21f_bf16_``: ``2 ** (biased - 127)`` for 0..255, with a parabola for the fraction."""
    places = exponent(biased) - BIAS
    # As a fixed-point number, ``biased`` has its whole part in a float32's exponent field.
    fixed_point = (biased & FRACTION) | HIDDEN_BIT
    fixed_point <<= minimum(maximum(places, 0), LONGEST_SHIFT)
    fixed_point = shift_right(fixed_point, maximum(-places, 0))
    parabola = unit.polynomial(to_float(fixed_point & FRACTION), *_POWER_PARABOLA, at_zero)
    return with_exponent(parabola, exponent(fixed_point))


def _within_exponents(biased: Lanes) -> Lanes:
    return clamped(biased, 0, float(TOP_EXPONENT))


def _nearest_binade(unit: VectorUnit, x: Lanes, largest: int) -> Lanes:
    """``x / ln 2`` as an integer."""
    binades = unit.multiply(x, _LOG2_E)
    return negated_where(binades < 0, rounded_magnitude(binades, largest))


def exp_inline(unit: VectorUnit, x: Lanes) -> Lanes:
    """``_sfpu_exp_accurate_``: the exponential that other functions are built on, before any rounding."""
    if unit.fp32:
        return _float32_exp(unit, x)
    biased = unit.multiply_then_add(x, _LOG2_E, float(BIAS))
    return power_of_two(unit, _within_exponents(biased))


def _float32_exp(unit: VectorUnit, x: Lanes) -> Lanes:
    """``_sfpu_exp_fp32_accurate_``: a power of two times a polynomial in the rest."""
    binade = _nearest_binade(unit, x, _INT16_MAX)
    rest = x
    for part in MINUS_LN_2_PARTS:
        rest = unit.mad(to_float(binade), part, rest)
    slope = unit.polynomial(rest, *EXP_SLOPE)
    value = unit.mad(slope, rest, 1.0)
    scale = exponent(value) + binade

    # The limits are computed from ``slope``, so that a NaN gets through.
    if unit.arithmetic.wormhole:
        underflow = unit.multiply(slope - 1, 0.0)
        overflow = unit.add(underflow, INFINITY)
    else:
        underflow = x.filled(0)
        overflow = unit.multiply(slope, INFINITY)
    result = where(scale < 1, underflow, with_exponent(value, scale))
    return where(scale >= TOP_EXPONENT, overflow, result)


def exp(unit: VectorUnit, x: Lanes) -> Lanes:
    """``calculate_exponential``. Its bf16 form is written in instructions, with an SFPMAD and a shorter constant."""
    if unit.fp32:
        return _float32_exp(unit, x)
    biased = unit.mad(x, _LOG2_E, float(BIAS))
    power = power_of_two(unit, _within_exponents(biased), _POWER_AT_ZERO_IN_16_BITS)
    return unit.round(power)


def polynomial_exp(unit: VectorUnit, x: Lanes) -> Lanes:
    """``calculate_exponential_polynomial``: attention's, when it is asked for no approximation."""
    binade = _nearest_binade(unit, x, _INT8_MAX)
    rest = unit.mad(to_float(binade), -_LN_2, x)
    coefficients = _EXP_QUARTIC if unit.fp32 else _EXP_PARABOLA
    value = unit.polynomial(rest, *coefficients)
    power = (binade + BIAS) << FRACTION_BITS
    return where(binade == -BIAS, 0, unit.multiply(value, power))


def fast_exp(unit: VectorUnit, x: Lanes) -> Lanes:
    """``calculate_exponential`` in approximate mode: a line in each binade, from an integer read as a float."""
    line = unit.mad(larger(x, _FAST_EXP_LOWEST), FAST_EXP_SLOPE, _FAST_EXP_OFFSET)
    return rounded_magnitude(line, _UINT16_MAX) << _FAST_EXP_SHIFT


def fast_exp_scaled(unit: VectorUnit, x: Lanes, slope: Lanes) -> Lanes:
    """``fast_exp`` as attention uses it: negative where it underflows, and the packer's ReLU makes that zero."""
    line = unit.mad(slope, x, _FAST_EXP_OFFSET)
    return where(line < 0, 0, rounded_magnitude(line, _INT16_MAX) << _FAST_EXP_SHIFT)


# Reciprocals and division

# Wormhole has no lookup. Its first guess is a parabola in minus the significand.
_RECIPROCAL_PARABOLA = (0.323232502, 1.45454597, 2.12121248)
_BF16_RECIPROCAL_PARABOLA = (0.321334004, 1.45141482, 2.12008834)


def refined_reciprocal(unit: VectorUnit, x: Lanes, steps: int) -> Lanes:
    """``sfpu_reciprocal_iter``: a first guess and up to two of Newton's steps, before any rounding."""
    if unit.arithmetic.wormhole:
        inverse = _inverse_significand(unit, x, max(steps, 1), _RECIPROCAL_PARABOLA)
        return _with_inverse_scale(unit, inverse, x)
    guess = reciprocal_estimate(x)
    if not steps:
        return guess
    minus_factor = unit.mad(x, guess, -2.0)  # NaN for zero and infinity, whose guess is already right
    refined = unit.mad(negated(minus_factor), guess, -0.0)
    if steps == 2:
        refined = _newton_by_factor(unit, x, refined)
    return where(minus_factor < 0, refined, guess)


def _newton_by_factor(unit: VectorUnit, x: Lanes, guess: Lanes) -> Lanes:
    """``guess * (2 - x * guess)``."""
    factor = unit.mad(negated(x), guess, 2.0)
    return unit.mad(guess, factor, -0.0)


def _newton_by_error(unit: VectorUnit, minus_x: Lanes, guess: Lanes) -> Lanes:
    """``guess + guess * (1 - x * guess)``: the same step, rounded in other places."""
    error = unit.mad(minus_x, guess, 1.0)
    return unit.mad(guess, error, guess)


def _inverse_significand(unit: VectorUnit, x: Lanes, steps: int, parabola: tuple[float, float, float]) -> Lanes:
    minus_significand = (x & FRACTION) | ONE | SIGN
    guess = unit.polynomial(minus_significand, *parabola)
    for _ in range(steps):
        guess = _newton_by_error(unit, minus_significand, guess)
    return guess


def _with_inverse_scale(unit: VectorUnit, inverse_significand: Lanes, x: Lanes) -> Lanes:
    doubled_scale = (x ^ -1) & _SIGN_AND_EXPONENT  # flipping the bits turns an exponent e into 255 - e
    scale = unit.multiply(doubled_scale, 0.5)
    return with_sign(unit.multiply(inverse_significand, scale), x)


def reciprocal(unit: VectorUnit, x: Lanes, approximate: bool = False) -> Lanes:
    """``calculate_reciprocal``: the best that the chip has for this accumulator."""
    if approximate:
        return refined_reciprocal(unit, x, steps=0)
    if unit.arithmetic.wormhole:
        return _wormhole_reciprocal(unit, x)
    return _blackhole_reciprocal(unit, x)


def _wormhole_reciprocal(unit: VectorUnit, x: Lanes) -> Lanes:
    if unit.fp32:
        return refined_reciprocal(unit, x, steps=2)
    if unit.arithmetic.kernels.hardware_reciprocal:
        inverse = _inverse_significand(unit, x, 1, _BF16_RECIPROCAL_PARABOLA)
        return _with_inverse_scale(unit, unit.round(inverse), x)
    return unit.round(refined_reciprocal(unit, x, steps=1))


def _blackhole_reciprocal(unit: VectorUnit, x: Lanes) -> Lanes:
    """``_calculate_reciprocal_fast_24b_5c_`` for float32, and ``_calculate_reciprocal_fast_8b_3c_`` for bf16."""
    guess = reciprocal_estimate(x)
    if unit.fp32:
        error = unit.mad(negated(x), guess, 1.0)
        two_powers = unit.mad(error, error, error)
        three_powers = unit.mad(two_powers, error, error)
        return unit.mad(smaller(three_powers, 1.0), guess, guess)
    # Halfway between two bf16 values, the sign of the error picks one: it is added just below the last place.
    halfway = guess | (last_place(BF16_PRECISION) // 2)
    error = unit.mad(unit.add(x, 0.0), halfway, -1.0)
    return halfway + error.shift_in_zeros(SIGNIFICAND_BITS - BF16_PRECISION)


def portable_reciprocal(unit: VectorUnit, x: Lanes, approximate: bool) -> Lanes:
    """``_reciprocal_compat_``: Newton's steps from a constant. Two leave an error of up to 4%, three of 0.15%."""
    exponent_of_half = BIAS - 1
    minus_significand = with_exponent(x | SIGN, exponent_of_half)
    guess = x.filled(_LOG2_E)
    for _ in range(2 if approximate else 3):
        factor = unit.multiply_then_add(minus_significand, guess, 2.0)
        guess = unit.multiply(guess, factor)
    scale = exponent(guess) - exponent(x) + exponent_of_half
    magnitude = where(scale < 0, 0, with_exponent(guess, scale))
    result = magnitude ^ (x & SIGN)
    return result if approximate else unit.round(result)


def divide(unit: VectorUnit, a: Lanes, b: Lanes) -> Lanes:
    """``calculate_sfpu_binary_div``: ``a`` times the reciprocal, corrected once in float32."""
    if unit.fp32 and unit.arithmetic.kernels.scaled_divide:
        return _scaled_divide(unit, a, b)
    inverse = refined_reciprocal(unit, b, steps=2)
    quotient = unit.multiply(a, inverse)
    if unit.fp32:
        remainder = unit.mad(negated(quotient), b, a)
        corrected = unit.add(quotient, unit.multiply(remainder, inverse))
        quotient = where(is_not_finite(quotient), quotient, corrected)
    by_zero = where(a == 0, NAN, (a & SIGN) | INFINITY)
    quotient = where(b == 0, by_zero, quotient)
    return quotient if unit.fp32 else bf16_nearest_even(quotient)


def _scaled_divide(unit: VectorUnit, a: Lanes, b: Lanes) -> Lanes:
    """Divide the significands, and apply the exponents last, in two halves that cannot overflow."""
    numerator, denominator = with_exponent(a, BIAS), with_exponent(b, BIAS)
    if unit.arithmetic.wormhole:
        inverse = refined_reciprocal(unit, denominator, steps=1)
    else:
        inverse = _newton_by_factor(unit, denominator, reciprocal_estimate(denominator))
    quotient = unit.multiply(numerator, inverse)
    remainder = unit.mad(negated(quotient), denominator, numerator)
    quotient = unit.mad(remainder, inverse, quotient)

    both_exponents = exponent(a) - exponent(b) + BIAS + exponent(quotient)
    half = both_exponents.shift_in_zeros(1)
    other_half = with_exponent(a.filled(1.0), both_exponents - half)
    usual = unit.multiply(with_exponent(quotient, half), other_half)

    zero_for_infinity = (b & _SIGN_AND_EXPONENT) ^ EXPONENT_FIELD  # and infinity for zero
    special = where(is_nan(b), NAN, unit.multiply(a, zero_for_infinity))
    return where(_is_normal(a) & _is_normal(b), usual, special)


def _is_normal(x: Lanes) -> Mask:
    return (exponent(x) >= 1) & (exponent(x) < TOP_EXPONENT)


# Roots

# Taking half of a float's bits from one of these gives a first guess at its inverse root.
_INVERSE_ROOT_SEED = 0x5F1110A0
_FAST_INVERSE_ROOT_SEED = 0x5F0B3892


class _Roots(NamedTuple):
    """Close guesses, and what a last Newton's step needs."""

    inverse: Lanes
    root: Lanes
    error: Lanes  # 1 - root * inverse


def guess_roots(unit: VectorUnit, x: Lanes) -> _Roots:
    """The start of ``_calculate_sqrt_body_``: the seed's guess, times a parabola in ``-x * guess**2``."""
    guess = _INVERSE_ROOT_SEED - x.shift_in_zeros(1)
    minus_square = unit.multiply(negated(guess), unit.multiply(x, guess))
    factor = unit.mad(minus_square, unit.add(2.2533049, minus_square), 2.2825186)
    inverse = unit.multiply(guess, factor)
    root = unit.multiply(x, inverse)
    return _Roots(inverse, root, error=unit.mad(negated(inverse), root, 1.0))


def sqrt(unit: VectorUnit, x: Lanes) -> Lanes:
    """``calculate_sqrt``."""
    inverse, root, error = guess_roots(unit, x)
    refined = unit.mad(error, unit.multiply(root, 0.5), root)
    result = where(x < INFINITY, refined, inverse)
    return unit.round(where(_is_negative(unit, x), NAN, result))


def rsqrt(unit: VectorUnit, x: Lanes, approximate: bool = False) -> Lanes:
    """``calculate_rsqrt``."""
    if approximate:
        guess = _FAST_INVERSE_ROOT_SEED - x.shift_in_zeros(1)
        factor = unit.mad(negated(guess), unit.multiply(x, guess), 1.89099014875)
        result = unit.multiply(guess, factor)
    else:
        inverse, _, error = guess_roots(unit, x)
        result = unit.mad(error, halved(inverse), inverse)
    result = where(is_zero(x) | (x == INFINITY), INFINITY - x, result)  # these two change places
    return unit.round(where(_is_negative(unit, x), NAN, result))


def _is_negative(unit: VectorUnit, x: Lanes) -> Mask:
    if unit.arithmetic.kernels.minus_zero_is_zero:
        return (x < 0) & (x != SIGN)
    return x < 0


def halved(x: Lanes) -> Lanes:
    """SFPDIVP2. The exponent of a zero wraps round, and makes it infinity."""
    return where(is_not_finite(x), x, with_exponent(x, exponent(x) - 1))


# The logarithm

# (log(1 + r) - r) / r**2
LOG_CURVE = (
    -0.0491638184,
    0.10748291,
    -0.130981445,
    0.144165039,
    -0.166503906,
    0.199951172,
    -0.250000387,
    0.33333376,
    -0.5,
)


def log(unit: VectorUnit, x: Lanes) -> Lanes:
    """``calculate_log_body``: split off a power of two so that the rest is within 0.75..1.5."""
    given = x
    x = unit.add(given, 0.0)  # -0 and subnormals become +0
    to_split = x if unit.arithmetic.kernels.minus_zero_is_zero else given
    binade = (to_split - float_bits(0.75)) & _SIGN_AND_EXPONENT  # an integer, shifted to the exponent's place
    rest = unit.add(x - binade, -1.0)
    if unit.fp32:
        curve = unit.polynomial(rest, *LOG_CURVE)
    else:
        curve = unit.multiply_then_add(rest, -0.25, 0.363525391)
        curve = unit.mad(curve, rest, -0.500976562)
    log_of_rest = unit.mad(curve, unit.multiply(rest, rest), rest)
    result = unit.mad(to_float(binade), _LN_2 / 2**FRACTION_BITS, log_of_rest)

    half = halved(x)  # not finite for zero either
    result = where(is_not_finite(half), unit.multiply(result, half), result)
    return unit.round(where(x < 0, NAN, result))


# Sigmoids

_TANH_POLYNOMIAL = (0.00587673392, -0.0666490197, 0.281917632, -0.489065975, 0.0308974385, 0.999004364, 0.0)
_TANH_IS_ONE_FROM_BINADE = 61  # of exp(2|x|)
_TANH_IS_X_BELOW_EXPONENT = BIAS - 12


def _logistic(unit: VectorUnit, x: Lanes) -> Lanes:
    """``_sfpu_sigmoid_``: ``1 / (1 + exp(-x))``, before any rounding."""
    denominator = unit.add(exp_inline(unit, negated(x)), 1.0)
    return refined_reciprocal(unit, denominator, steps=2 if unit.fp32 else 1)


def sigmoid(unit: VectorUnit, x: Lanes) -> Lanes:
    """``calculate_sigmoid``."""
    return unit.round(_logistic(unit, x))


def silu(unit: VectorUnit, x: Lanes) -> Lanes:
    """``calculate_silu``."""
    return unit.round(unit.multiply(x, _logistic(unit, x)))


def tanh(unit: VectorUnit, x: Lanes) -> Lanes:
    """``calculate_tanh``. Its bf16 form is a polynomial in ``|x|``, cut off at 1."""
    if unit.fp32:
        return _float32_tanh(unit, x)
    curve = unit.polynomial(absolute(unit, x), *_TANH_POLYNOMIAL)
    return unit.round(with_sign(smaller(curve, 1.0), x))


def _float32_tanh(unit: VectorUnit, x: Lanes) -> Lanes:
    """``_sfpu_tanh_fp32_accurate_``: ``m / (m + 1)``, with ``m = (exp(2|x|) - 1) / 2``."""
    binade = rounded_magnitude(unit.multiply(x, 2 * _LOG2_E), _UINT8_MAX)
    doubled = unit.add(x, x) & MAGNITUDE
    rest = unit.mad(to_float(binade), -_LN_2, doubled)
    curve = unit.multiply_then_add(rest, 0.000197410583, 0.00139331818)
    for coefficient in (0.00833129883, 0.041666802, 0.166666716, 0.5):
        curve = unit.mad(curve, rest, coefficient)
    expm1_of_rest = unit.mad(curve, unit.multiply(rest, rest), rest)
    half_power = with_exponent(x.filled(0), binade + (BIAS - 1))
    numerator = unit.mad(expm1_of_rest, half_power, unit.add(half_power, -0.5))
    denominator = unit.add(numerator, 1.0)

    inverse = _newton_by_error(unit, negated(denominator), reciprocal_estimate(denominator))
    quotient = unit.multiply(numerator, inverse)
    remainder = unit.mad(negated(denominator), quotient, numerator)
    quotient = unit.mad(remainder, inverse, quotient)

    one_or_nan = unit.mad(doubled - 1, 0.0, 1.0)  # one step down, infinity is finite and a NaN is not
    result = where(exponent(x) < _TANH_IS_X_BELOW_EXPONENT, x, quotient)
    result = where(binade >= _TANH_IS_ONE_FROM_BINADE, one_or_nan, result)
    return with_sign(result, x)


# GELU

_GELU_IS_ZERO_UP_TO = -5.54259443
_GELU_TAIL_BELOW = -3.125
_GELU_IS_X_FROM = 2.78125
_TAIL_RATIO = (0.000759504794, 0.0138099836, 0.0954133868, 0.303699911)  # of the distribution to exp(-x**2 / 2)
# The other three are polynomials in a square.
_MIDDLE_SLOPE = (
    7.98214117e-08,
    -3.80820575e-06,
    8.18121625e-05,
    -0.00107178069,
    0.00977200549,
    -0.0663610399,
    0.398942292,
)
ERF_NUMERATOR = (
    -2.86320634e-10,
    2.73846474e-08,
    1.76783215e-05,
    6.13070442e-4,
    5.62304351e-3,
    0.0621334352,
    0.214774325,
    1.12837911,
)
ERF_DENOMINATOR = (
    -6.73507257e-12,
    -3.51538887e-09,
    1.31563445e-06,
    1.3179057e-4,
    1.95455551e-3,
    0.019642571,
    0.129617065,
    0.52367276,
    1.0,
)


def gelu(unit: VectorUnit, x: Lanes) -> Lanes:
    """``calculate_gelu``: ``x`` times the normal distribution."""
    if unit.fp32:
        result = unit.multiply(x, _float32_normal_distribution(unit, x))
    else:
        result = unit.multiply(x, _bf16_normal_distribution(unit, x))
        result = where(rank(x) >= rank(x.filled(_GELU_IS_X_FROM)), x, result)
    result = where(rank(x) > rank(x.filled(_GELU_IS_ZERO_UP_TO)), result, 0)
    return unit.round(result)


def _bf16_normal_distribution(unit: VectorUnit, x: Lanes) -> Lanes:
    """``calculate_gelu_piecewise``: an odd polynomial in the middle, and the bell curve times a cubic in the tail."""
    square = unit.multiply(x, x)
    bell = power_of_two(unit, unit.multiply_then_add(square, -_LOG2_E / 2, float(BIAS)))
    ratio = unit.polynomial(x, *_TAIL_RATIO)
    lifted = unit.multiply_then_add(bell, ratio, 0.375)  # which rounds it as 1 + erf rounds in torch
    tail = unit.add(lifted, -0.375)
    middle = unit.multiply_then_add(x, unit.polynomial(square, *_MIDDLE_SLOPE), 0.5)
    return where(rank(x) >= rank(x.filled(_GELU_TAIL_BELOW)), middle, tail)


def _float32_normal_distribution(unit: VectorUnit, x: Lanes) -> Lanes:
    """``(1 + erf(x / sqrt(2))) / 2``, with a ratio of two polynomials for erf."""
    z = smaller(unit.multiply(x, 0.5**0.5), 10.0)
    square = unit.multiply(z, z)
    numerator = unit.multiply(unit.polynomial(square, *ERF_NUMERATOR), z)
    denominator = unit.polynomial(square, *ERF_DENOMINATOR)
    erf = unit.multiply(numerator, refined_reciprocal(unit, denominator, steps=2))
    cumulative = unit.multiply_then_add(clamped(erf, -1.0, 1.0), 0.5, 0.5)
    return where(cumulative == 0, 2.0**-25, cumulative)


# Sine and cosine

_ROUNDER = 1.5 * 2**FRACTION_BITS  # adding it leaves the nearest whole number in the lowest bits
_INVERSE_PI = 0.318309873
MINUS_PI_PARTS = (-3.140625, -0.000967025757, -6.27711415e-07, -1.21542013e-10)  # whose multiples are exact
# (sin(r) - r) / r**3, in r**2
FLOAT32_SINE_CURVE = (2.60610341e-06, -0.000198097783, 0.00833306927, -0.166666597)
BF16_SINE_CURVE = (-0.000188381673, 0.00832398329, -0.166665345)


def _sine_of_rest(unit: VectorUnit, x: Lanes, count: Lanes, of_pi: float, parity: Lanes) -> Lanes:
    """The sine of ``x - count * of_pi * pi``, negated where ``parity`` is odd."""
    first, *others = (part * of_pi for part in MINUS_PI_PARTS)
    rest = unit.multiply_then_add(count, first, x)
    for part in others:
        rest = unit.mad(count, part, rest)
    square = unit.multiply(rest, rest)
    sign_if_odd = parity << LONGEST_SHIFT
    rest ^= sign_if_odd
    coefficients = FLOAT32_SINE_CURVE if unit.fp32 else BF16_SINE_CURVE
    curve = unit.polynomial(square, *coefficients)
    cube = unit.multiply(rest, square)
    return unit.round(unit.mad(curve, cube, rest))


def sin(unit: VectorUnit, x: Lanes) -> Lanes:
    """``calculate_sine``: take off the nearest multiple of pi."""
    lifted = unit.mad(x, _INVERSE_PI, _ROUNDER)
    half_turns = unit.add(lifted, -_ROUNDER)
    return _sine_of_rest(unit, x, half_turns, of_pi=1.0, parity=lifted)


def cos(unit: VectorUnit, x: Lanes) -> Lanes:
    """``calculate_cosine``: take off the nearest odd multiple of pi / 2."""
    lifted = unit.add(unit.mad(x, _INVERSE_PI, 0.5), _ROUNDER)
    half_turns = unit.add(lifted, -_ROUNDER)
    quarter_turns = unit.mad(half_turns, 2.0, -1.0)
    return _sine_of_rest(unit, x, quarter_turns, of_pi=0.5, parity=lifted)
