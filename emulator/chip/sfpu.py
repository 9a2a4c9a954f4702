"""The vector unit's instructions. It works in float32 without subnormals, and its multiply-add is not quite fused."""

from dataclasses import dataclass

from ttport.emulator.chip.formats import (
    BF16_BITS,
    FRACTION,
    HIDDEN_BIT,
    INFINITY,
    MAGNITUDE,
    NAN,
    SIGN,
    bf16_nearest_away,
    exponent,
    flush,
    flush_to_plus_zero,
    is_nan,
    nan_to_infinity,
    significand,
)
from ttport.emulator.chip.lanes import (
    Lanes,
    Mask,
    Operand,
    fadd,
    fdiv,
    ffloor,
    fma,
    fmul,
    minimum,
    to_float,
    to_int,
    where,
)
from ttport.rules.platforms import Arithmetic

ONE = 0x3F800000


@dataclass(frozen=True)
class VectorUnit:
    arithmetic: Arithmetic
    fp32: bool  # whether results go to a float32 accumulator; a bf16 one cuts them short

    def store(self, x: Lanes) -> Lanes:
        return flush(x) if self.fp32 else flush(x) & BF16_BITS

    def round(self, x: Lanes) -> Lanes:
        """What most kernels do before they store to a bf16 accumulator."""
        return x if self.fp32 else bf16_nearest_away(flush_to_plus_zero(nan_to_infinity(x)))

    def add(self, a: Operand, b: Operand) -> Lanes:
        a, b = _flushed(a, b)
        return self._tidy(fadd(a, b), nan_sign=where(is_nan(b) & ~is_nan(a), b, a))

    def multiply(self, a: Operand, b: Operand) -> Lanes:
        a, b = _flushed(a, b)
        product = self._tidy(fmul(a, b), nan_sign=a ^ b)
        vanishes = (exponent(a) + exponent(b) < 127) | (a << 1 == 0) | (b << 1 == 0)
        return where(vanishes & ~is_nan(product), 0, product)

    def mad(self, a: Operand, b: Operand, c: Operand) -> Lanes:
        """``a * b + c``. The product keeps three bits more than a float32, the last of them sticky."""
        a, b, c = _flushed(a, b, c)
        x, y = a & FRACTION | ONE + (26 << 23), b & FRACTION | ONE
        high = fmul(x, y)
        low = fma(x, y, high ^ SIGN)
        product = to_int(high) + to_int(ffloor(low)) | where(ffloor(low) << 1 != low << 1, 1, 0)
        product_scale, addend_scale = exponent(a) + exponent(b) - 127, exponent(c)
        scale = where(product_scale > addend_scale, product_scale, addend_scale)
        product = _shift_sticky(product, scale - product_scale)
        addend = _shift_sticky(significand(c) << 3, scale - addend_scale)
        total = where(a ^ b ^ c < 0, product - addend, product + addend)
        magnitude = abs(total)
        if self.arithmetic.wormhole:  # after a carry of two places, it forgets one of the bits shifted out
            magnitude = where(magnitude >= 1 << 28, magnitude & ~2, magnitude)
        rounded = to_float(magnitude)
        scale += exponent(rounded) - (127 + 26)
        value = where(scale >= 255, INFINITY, where(scale <= 0, 0, scale << 23 | rounded & FRACTION))
        result = where(total == 0, 0, value | (a ^ b ^ total) & SIGN)

        plain = fadd(flush(fmul(a, b)), c)
        no_product = (exponent(a) == 0) | (exponent(b) == 0) | (product_scale < 0)
        special = (exponent(a) == 255) | (exponent(b) == 255) | (addend_scale == 255) | (product_scale >= 255)
        nan_sign = where(is_nan(c) & ~is_nan(fmul(a, b)), c, a ^ b)
        return self._tidy(where(special | no_product, plain, result), nan_sign)

    def multiply_then_add(self, x: Lanes, factor: Operand, addend: Operand) -> Lanes:
        """With a short constant, which some compilers fuse and others do not."""
        if self.arithmetic.kernels.fuse_constants:
            return self.mad(x, factor, addend)
        return self.add(self.multiply(x, factor), addend)

    def polynomial(self, x: Lanes, *coefficients: float) -> Lanes:
        """Horner's rule, highest power first."""
        total = x.filled(coefficients[0])
        for coefficient in coefficients[1:]:
            total = self.mad(total, x, coefficient)
        return total

    def _tidy(self, x: Lanes, nan_sign: Lanes) -> Lanes:
        if self.arithmetic.wormhole:
            return where(is_nan(x), nan_sign & SIGN | INFINITY | 1, flush_to_plus_zero(x))
        return where(is_nan(x), NAN, flush(x))


def _flushed(*operands: Operand) -> list[Lanes]:
    some = next(operand for operand in operands if isinstance(operand, Lanes))
    return [flush(operand) if isinstance(operand, Lanes) else some.filled(operand) for operand in operands]


def _shift_sticky(x: Lanes, distance: Lanes) -> Lanes:
    """Lost bits set the lowest one, unless nothing is left at all."""
    distance = minimum(distance, 31)
    kept = x >> distance
    return kept | where(kept << distance != x, minimum(kept, 1), 0)


def rank(x: Lanes) -> Lanes:
    """Integers in the unit's order of floats: -NaN, -inf, ... -0, +0, ... inf, NaN."""
    return x ^ (x >> 31 & MAGNITUDE)


def larger(a: Lanes, b: Operand) -> Lanes:
    return where(_below(a, b), b, a)


def smaller(a: Lanes, b: Operand) -> Lanes:
    return where(_below(a, b), a, b)


def _below(a: Lanes, b: Operand) -> Mask:
    return rank(a) < rank(b if isinstance(b, Lanes) else a.filled(b))


def with_sign(x: Lanes, signed: Lanes) -> Lanes:
    return x & MAGNITUDE | signed & SIGN


def with_exponent(x: Lanes, biased: Lanes | int) -> Lanes:
    return x & (SIGN | FRACTION) | (biased & 255) << 23


def rounded_magnitude(x: Lanes, largest: int) -> Lanes:
    """``|x|`` as an integer: nearest, ties away from zero, saturating. NaN saturates too."""
    return to_int(fadd(minimum(x & MAGNITUDE, x.filled(float(largest))), 0.49999997))


def reciprocal_estimate(x: Lanes) -> Lanes:
    """Blackhole's lookup: the reciprocal of the middle of one of 128 intervals, to 8 bits."""
    middle = x & 0x007F0000 | ONE | 0x8000
    fraction = bf16_nearest_away(fdiv(2.0, middle)) & FRACTION
    estimate = where(
        x & MAGNITUDE < HIDDEN_BIT, INFINITY, where(exponent(x) >= 253, 0, 253 - exponent(x) << 23 | fraction)
    )
    return estimate | x & SIGN
