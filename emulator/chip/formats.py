"""The chip's number formats, and how values are rounded into them.

Every float format is held as float32. bfloat8_b and bfloat4_b share one exponent among 16 neighbours in a row.
"""

import enum

import numpy as np

from ttport.emulator.chip.lanes import (
    Lanes,
    Mask,
    fadd,
    fmul,
    halve_ties_up,
    maximum,
    minimum,
    shift_right,
    to_float,
    where,
)

TILE = 32
FACE = 16  # a tile is 2 by 2 faces
SHARED_EXPONENT_RUN = FACE

# The fields of a float32.
FRACTION_BITS = 23
SIGNIFICAND_BITS = FRACTION_BITS + 1
BIAS = 127
TOP_EXPONENT = 255  # of infinity and NaN
SIGN = 1 << 31
MAGNITUDE = SIGN - 1
HIDDEN_BIT = 1 << FRACTION_BITS
FRACTION = HIDDEN_BIT - 1
EXPONENT_FIELD = TOP_EXPONENT << FRACTION_BITS

ONE = BIAS << FRACTION_BITS
INFINITY = EXPONENT_FIELD
NAN = INFINITY | (HIDDEN_BIT >> 1)
JUST_UNDER_HALF = 0.5 - 2.0**-25  # adding this to a magnitude and truncating rounds it, ties away from zero


def last_place(precision: int) -> int:
    """The lowest bit of a float32 that has ``precision`` significant bits."""
    return 1 << (SIGNIFICAND_BITS - precision)


def precision_mask(precision: int) -> int:
    """Cuts a float32 to ``precision`` significant bits."""
    return (1 << 32) - last_place(precision)


BF16_PRECISION = 8
TF32_PRECISION = 11
BF16_BITS = precision_mask(BF16_PRECISION)
TF32_BITS = precision_mask(TF32_PRECISION)
_BFP8_PRECISION = 7
_BFP4_PRECISION = 3


class DataType(enum.Enum):
    BFLOAT16 = 0
    FLOAT32 = 1
    UINT32 = 2
    BFLOAT8_B = 3
    BFLOAT4_B = 4
    UINT8 = 5
    UINT16 = 6
    INT32 = 7

    __hash__ = object.__hash__  # Enum's own is written in Python, and every op looks formats up

    def __repr__(self) -> str:
        return f"DataType.{self.name}"

    @property
    def is_integer(self) -> bool:
        return self in _INTEGERS

    @property
    def is_block(self) -> bool:
        return self in _BLOCK_PRECISION

    @property
    def storage(self) -> np.dtype:
        return np.dtype(self.name.lower() if self.is_integer else "float32")


BF16, FP32 = DataType.BFLOAT16, DataType.FLOAT32
_INTEGERS = {DataType.UINT8, DataType.UINT16, DataType.UINT32, DataType.INT32}
_BLOCK_PRECISION = {DataType.BFLOAT8_B: _BFP8_PRECISION, DataType.BFLOAT4_B: _BFP4_PRECISION}

_TILE_VALUES = TILE * TILE
_TILE_EXPONENTS = _TILE_VALUES // SHARED_EXPONENT_RUN  # a byte each
TILE_BYTES = {
    FP32: 4 * _TILE_VALUES,
    BF16: 2 * _TILE_VALUES,
    DataType.BFLOAT8_B: _TILE_VALUES + _TILE_EXPONENTS,
    DataType.BFLOAT4_B: _TILE_VALUES // 2 + _TILE_EXPONENTS,
}


def exponent(x: Lanes) -> Lanes:
    """Biased: 0 for zero and subnormals, 255 for infinity and NaN."""
    without_sign = x << 1
    return without_sign.shift_in_zeros(FRACTION_BITS + 1)


def significand(x: Lanes) -> Lanes:
    """24 bits. The chip reads a subnormal as zero."""
    return where(exponent(x) == 0, 0, (x & FRACTION) | HIDDEN_BIT)


def is_nan(x: Lanes) -> Mask:
    return (x & MAGNITUDE) > INFINITY


def is_zero(x: Lanes) -> Mask:
    """Of either sign."""
    return (x << 1) == 0


def is_zero_or_subnormal(x: Lanes) -> Mask:
    return (x & EXPONENT_FIELD) == 0


def negated(x: Lanes) -> Lanes:
    """As a float: ``-x`` negates an integer."""
    return x ^ SIGN


def flush(x: Lanes) -> Lanes:
    """Subnormals become zero, and keep their sign."""
    return where(is_zero_or_subnormal(x), x & SIGN, x)


def flush_to_plus_zero(x: Lanes) -> Lanes:
    return where(is_zero_or_subnormal(x), 0, x)


def nan_to_infinity(x: Lanes) -> Lanes:
    return (x & SIGN) | minimum(x & MAGNITUDE, INFINITY)


def bf16_nearest_even(x: Lanes) -> Lanes:
    return _plus_half_ties_even(x, BF16_PRECISION) & BF16_BITS


def bf16_nearest_away(x: Lanes) -> Lanes:
    return _nearest_away(x, BF16_PRECISION)


def _nearest_away(x: Lanes, precision: int) -> Lanes:
    half = last_place(precision) // 2
    return (x + half) & precision_mask(precision)


def unpack(x: Lanes) -> Lanes:
    """A value as the unpacker (UNPACR) hands it to the matrix unit: cut to 11 significant bits (TF32)."""
    return flush_to_plus_zero(x & TF32_BITS)


def pack(x: Lanes, dtype: DataType, precise: bool = False) -> Lanes:
    """A result as the packer (PACR) writes it to memory.

    Only float32 keeps NaN and -0. A block format is rounded twice unless ``precise``: first to 7 significant bits,
    then to the shared exponent. bfloat4_b is bfloat8_b cut short.
    """
    if dtype is FP32:
        return x
    x = nan_to_infinity(x)
    if dtype is BF16:
        return flush_to_plus_zero(bf16_nearest_away(x))
    narrowed = (x & BF16_BITS) if precise else _nearest_away(x, _BFP8_PRECISION)
    x = flush_to_plus_zero(narrowed)
    shared = _shared_exponent(x)
    below_half_a_step = SIGNIFICAND_BITS - _BFP8_PRECISION - 1
    half_steps = shift_right(significand(x), shared - exponent(x) + below_half_a_step)
    steps = _saturated(halve_ties_up(half_steps), _BFP8_PRECISION)
    dropped = _BFP8_PRECISION - _BLOCK_PRECISION[dtype]
    return _block_value(x, (steps >> dropped) << dropped, shared)


def relu(x: Lanes) -> Lanes:
    """The packer's: it looks at the sign bit only."""
    return maximum(x, 0)


def pack_and_add(stored: Lanes, x: Lanes, dtype: DataType) -> Lanes:
    """The packer adding a result to what memory holds (``packer_l1_acc``). Unlike the rest, it rounds ties to even."""
    packed = flush(pack(x, dtype))
    total = flush(fadd(flush(stored), packed))
    rounded = total if dtype is FP32 else bf16_nearest_even(total)
    return where(is_nan(total), NAN, rounded)


def from_host(x: Lanes, dtype: DataType) -> Lanes:
    """A float32 as ttnn's host code converts it on upload: nearest, ties to even."""
    if dtype is BF16:
        return where(is_nan(x), NAN, bf16_nearest_even(x))
    precision = _BLOCK_PRECISION[dtype]
    shared = _shared_exponent(x)
    aligned = shift_right(significand(x), shared - exponent(x))
    dropped = SIGNIFICAND_BITS - precision
    steps = _saturated(_plus_half_ties_even(aligned, precision) >> dropped, precision)
    return _block_value(x, steps << (_BFP8_PRECISION - precision), shared)


def _plus_half_ties_even(x: Lanes, precision: int) -> Lanes:
    """Cutting the result to ``precision`` bits gives ``x`` rounded to nearest, ties to even."""
    just_under_half = last_place(precision) // 2 - 1
    last_bit = (x >> (SIGNIFICAND_BITS - precision)) & 1
    return x + just_under_half + last_bit


def _saturated(steps: Lanes, precision: int) -> Lanes:
    return minimum(steps, (1 << precision) - 1)


def _shared_exponent(x: Lanes) -> Lanes:
    """The largest in each run of neighbours, in all of that run's lanes."""
    largest = exponent(x)
    distance = 1
    while distance < SHARED_EXPONENT_RUN:
        largest = maximum(largest, largest.swapped(distance))
        distance *= 2
    return largest


def _block_value(signed: Lanes, steps: Lanes, shared: Lanes) -> Lanes:
    """The float32 that is ``steps`` of bfloat8_b's, each a 64th of the shared power of two."""
    unscaled = fmul(to_float(steps), 2.0 ** (1 - _BFP8_PRECISION))
    magnitude = unscaled + ((shared - BIAS) << FRACTION_BITS)
    vanishes = (steps == 0) | (magnitude < HIDDEN_BIT)
    return where(vanishes, 0, (signed & SIGN) | magnitude)
