"""The vector unit's instructions. It works in float32 without subnormals, and its multiply-add is not quite fused."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from ttport.emulator.chip.formats import (
    BF16_BITS,
    BF16_PRECISION,
    BIAS,
    EXPONENT_FIELD,
    FRACTION,
    FRACTION_BITS,
    HIDDEN_BIT,
    INFINITY,
    JUST_UNDER_HALF,
    MAGNITUDE,
    NAN,
    ONE,
    SIGN,
    TOP_EXPONENT,
    bf16_nearest_away,
    exponent,
    flush,
    flush_to_plus_zero,
    is_nan,
    is_zero,
    last_place,
    nan_to_infinity,
    negated,
    significand,
)
from ttport.emulator.chip.lanes import (
    LONGEST_SHIFT,
    Lanes,
    Mask,
    Operand,
    call_shared,
    fadd,
    fdiv,
    ffloor,
    first_lanes,
    floats_differ,
    fma,
    fmul,
    maximum,
    minimum,
    negated_where,
    to_float,
    to_int,
    unless_any,
    where,
)
from ttport.rules.platforms import Arithmetic

_EXTRA_BITS = 3  # that a multiply-add keeps below a float32's last place; the lowest is sticky
_WIDE_FRACTION_BITS = FRACTION_BITS + _EXTRA_BITS
_LEAST_MODERATE = 2.0**-50  # from here up to its inverse, the last place of any product is a normal float32


@dataclass(frozen=True)
class VectorUnit:
    """The instructions whose bits depend on the chip, on the release's compiler or on the accumulator."""

    arithmetic: Arithmetic
    fp32: bool  # whether results go to a float32 accumulator; a bf16 one cuts them short

    def store(self, x: Lanes) -> Lanes:
        """SFPSTORE, to the accumulator."""
        flushed = flush(x)
        return flushed if self.fp32 else flushed & BF16_BITS

    def round(self, x: Lanes) -> Lanes:
        """SFP_STOCH_RND set to nearest, which most kernels use before they store to a bf16 accumulator."""
        if self.fp32:
            return x
        x = flush_to_plus_zero(nan_to_infinity(x))
        return bf16_nearest_away(x)

    def add(self, a: Operand, b: Operand) -> Lanes:
        """SFPADD: a multiply-add with a factor of one, which rounds as IEEE 754 does."""
        a, b = _flushed(a, b)
        nan_sign = where(is_nan(b) & ~is_nan(a), b, a)
        return self._as_result(fadd(a, b), nan_sign)

    def multiply(self, a: Operand, b: Operand) -> Lanes:
        """SFPMUL: a multiply-add onto +0."""
        a, b = _flushed(a, b)
        product = self._as_result(fmul(a, b), nan_sign=a ^ b)
        underflows = exponent(a) + exponent(b) < BIAS
        vanishes = underflows | is_zero(a) | is_zero(b)
        return where(vanishes & ~is_nan(product), 0, product)

    def mad(self, a: Operand, b: Operand, c: Operand) -> Lanes:
        """SFPMAD: ``a * b + c``. The product keeps three bits more than a float32, the last of them sticky."""
        operands = _as_lanes(a, b, c)
        is_extreme = _has_extreme_value(operands)
        name = f"mad_any_range_{'wormhole' if self.arithmetic.wormhole else 'blackhole'}"
        any_range = functools.partial(call_shared, name, self.mad_any_range, *operands)
        return unless_any(is_extreme, self._moderate_mad(*operands), any_range)

    def _moderate_mad(self, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
        """Where nothing can overflow or underflow, float32 arithmetic does the aligning, in half the steps."""
        product_scale = (a & EXPONENT_FIELD) + (b & EXPONENT_FIELD) - ONE
        scale = maximum(maximum(product_scale, c & EXPONENT_FIELD), _LEAST_MODERATE**2)
        unit = scale - (_WIDE_FRACTION_BITS << FRACTION_BITS)
        per_unit = 2 * ONE - unit

        rounded_product = fmul(a, b)
        whole_units = ffloor(fmul(rounded_product, per_unit))
        rest = fma(a, b, negated(fmul(whole_units, unit)))
        product = _floor_sticky(fmul(rest, per_unit), plus=to_int(whole_units))
        addend = _floor_sticky(fmul(c, per_unit))
        total = product + where((c & MAGNITUDE) < unit, 0, addend)

        if self.arithmetic.wormhole:
            return fmul(to_float(negated_where(total < 0, _as_carried_on_wormhole(abs(total)))), unit)
        both_negative = rounded_product & c & SIGN  # which only a sum of two zeros would lose
        return fmul(to_float(total), unit) | both_negative

    def mad_any_range(self, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
        """The definition of ``mad``."""
        a, b, c = _flushed(a, b, c)
        product_scale = exponent(a) + exponent(b) - BIAS
        usual = self._finite_mad(a, b, c, product_scale)

        # Without a product, or with an infinity or a NaN, the CPU's own arithmetic is right.
        product = fmul(a, b)
        plain = fadd(flush(product), c)
        no_product = (exponent(a) == 0) | (exponent(b) == 0) | (product_scale < 0)
        not_finite = is_not_finite(a) | is_not_finite(b) | is_not_finite(c) | (product_scale >= TOP_EXPONENT)
        nan_sign = where(is_nan(c) & ~is_nan(product), c, a ^ b)
        return self._as_result(where(not_finite | no_product, plain, usual), nan_sign)

    def _finite_mad(self, a: Lanes, b: Lanes, c: Lanes, product_scale: Lanes) -> Lanes:
        """Align the magnitudes of the product and the addend as integers, add them, and normalise."""
        addend_scale = exponent(c)
        scale = where(product_scale > addend_scale, product_scale, addend_scale)
        product = _shift_sticky(_wide_product(a, b), scale - product_scale)
        addend = _shift_sticky(significand(c) << _EXTRA_BITS, scale - addend_scale)
        signs_differ = (a ^ b ^ c) < 0
        total = where(signs_differ, product - addend, product + addend)
        sign = (a ^ b ^ total) & SIGN

        units = abs(total)
        if self.arithmetic.wormhole:
            units = _as_carried_on_wormhole(units)
        rounded = to_float(units)
        scale += exponent(rounded) - (BIAS + _WIDE_FRACTION_BITS)
        magnitude = (scale << FRACTION_BITS) | (rounded & FRACTION)
        magnitude = where(scale <= 0, 0, magnitude)
        magnitude = where(scale >= TOP_EXPONENT, INFINITY, magnitude)
        return where(total == 0, 0, magnitude | sign)

    def multiply_then_add(self, x: Lanes, factor: Operand, addend: Operand) -> Lanes:
        """With a short constant, which some compilers fuse into one SFPMAD and others do not."""
        if self.arithmetic.kernels.fuse_constants:
            return self.mad(x, factor, addend)
        return self.add(self.multiply(x, factor), addend)

    def polynomial(self, x: Lanes, *coefficients: float) -> Lanes:
        """Horner's rule, highest power first: one SFPMAD a power."""
        total = x.filled(coefficients[0])
        for coefficient in coefficients[1:]:
            total = self.mad(total, x, coefficient)
        return total

    def _as_result(self, x: Lanes, nan_sign: Lanes) -> Lanes:
        """With this chip's NaN, and without subnormals. Wormhole has no -0 either."""
        if self.arithmetic.wormhole:
            nan = (nan_sign & SIGN) | INFINITY | 1
            return where(is_nan(x), nan, flush_to_plus_zero(x))
        return where(is_nan(x), NAN, flush(x))


def _as_lanes(*operands: Operand) -> list[Lanes]:
    lanes = first_lanes(operands)
    return [operand if isinstance(operand, Lanes) else lanes.filled(operand) for operand in operands]


def _has_extreme_value(operands: Sequence[Lanes]) -> Mask:
    """Whether any is neither zero nor moderate."""
    magnitudes = [x & MAGNITUDE for x in operands]
    largest = functools.reduce(maximum, magnitudes)
    zeros_last = [(magnitude - 1) & MAGNITUDE for magnitude in magnitudes]
    smallest = functools.reduce(minimum, zeros_last)
    return (smallest < _LEAST_MODERATE) | (largest > 1 / _LEAST_MODERATE)


def _floor_sticky(x: Lanes, plus: Operand = 0) -> Lanes:
    """A float as an integer, added to another. A lost fraction sets the lowest bit."""
    whole = ffloor(x)
    return (to_int(whole) + plus) | where(floats_differ(whole, x), 1, 0)


def _as_carried_on_wormhole(units: Lanes) -> Lanes:
    """After a carry of two places, it forgets one of the bits shifted out."""
    carried_twice = units >= (1 << (_WIDE_FRACTION_BITS + 2))
    return where(carried_twice, units & ~0b10, units)


def _flushed(*operands: Operand) -> list[Lanes]:
    return [flush(operand) for operand in _as_lanes(*operands)]


def _wide_product(a: Lanes, b: Lanes) -> Lanes:
    """The product of the significands, as an integer with 26 bits of fraction. Lost bits set the lowest one."""
    scaled_a = (a & FRACTION) | ((BIAS + _WIDE_FRACTION_BITS) << FRACTION_BITS)
    scaled_b = (b & FRACTION) | ONE
    rounded = fmul(scaled_a, scaled_b)
    error = fma(scaled_a, scaled_b, negated(rounded))  # exact
    whole_error = ffloor(error)
    has_fraction = (whole_error << 1) != (error << 1)  # the shift drops the sign of a zero
    truncated = to_int(rounded) + to_int(whole_error)
    return truncated | where(has_fraction, 1, 0)


def _shift_sticky(x: Lanes, distance: Lanes) -> Lanes:
    """Lost bits set the lowest one, unless nothing is left at all."""
    distance = minimum(distance, LONGEST_SHIFT)
    kept = x >> distance
    lost_bits = (kept << distance) != x
    return kept | where(lost_bits, minimum(kept, 1), 0)


def is_not_finite(x: Lanes) -> Mask:
    return exponent(x) == TOP_EXPONENT


def rank(x: Lanes) -> Lanes:
    """Integers in the unit's order of floats: -NaN, -inf, ... -0, +0, ... inf, NaN."""
    ones_if_negative = x >> LONGEST_SHIFT
    return x ^ (ones_if_negative & MAGNITUDE)


def larger(a: Lanes, b: Operand) -> Lanes:
    """One result of SFPSWAP, which sorts two registers."""
    return where(_below(a, b), b, a)


def smaller(a: Lanes, b: Operand) -> Lanes:
    """The other result of SFPSWAP."""
    return where(_below(a, b), a, b)


def clamped(x: Lanes, lowest: Operand, highest: Operand) -> Lanes:
    return smaller(larger(x, lowest), highest)


def _below(a: Lanes, b: Operand) -> Mask:
    if not isinstance(b, Lanes):
        b = a.filled(b)
    return rank(a) < rank(b)


def with_sign(x: Lanes, signed: Lanes) -> Lanes:
    """SFPSETSGN."""
    return (x & MAGNITUDE) | (signed & SIGN)


def with_exponent(x: Lanes, biased: Lanes | int) -> Lanes:
    """SFPSETEXP, which takes the lowest 8 bits of ``biased``."""
    field = (biased & TOP_EXPONENT) << FRACTION_BITS
    return (x & (SIGN | FRACTION)) | field


def rounded_magnitude(x: Lanes, largest: int) -> Lanes:
    """SFP_STOCH_RND to an integer: ``|x|`` to nearest, ties away from zero, saturating. NaN saturates too."""
    saturated = minimum(x & MAGNITUDE, float(largest))
    return to_int(fadd(saturated, JUST_UNDER_HALF))


def reciprocal_estimate(x: Lanes) -> Lanes:
    """SFPARECIP, Blackhole's lookup: the reciprocal of the middle of one of 128 intervals, to 8 bits."""
    interval_start = (x & (FRACTION & BF16_BITS)) | ONE
    middle = interval_start | (last_place(BF16_PRECISION) // 2)
    fraction = bf16_nearest_away(fdiv(2.0, middle)) & FRACTION
    exponent_sum = 2 * BIAS - 1  # of a number that is no power of two and its reciprocal
    estimate = ((exponent_sum - exponent(x)) << FRACTION_BITS) | fraction
    estimate = where(exponent(x) >= exponent_sum, 0, estimate)
    estimate = where((x & MAGNITUDE) < HIDDEN_BIT, INFINITY, estimate)
    return estimate | (x & SIGN)
