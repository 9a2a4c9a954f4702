"""The chip's number formats, and how values are rounded into them.

Every float format is held as float32. bfloat8_b and bfloat4_b share one exponent among 16 neighbours in a row.
"""

import enum

import numpy as np

from ttport.emulator.chip.lanes import WIDTH, Lanes, Mask, fadd, fmul, maximum, minimum, to_float, where

TILE = 32
SIGN = 0x80000000
MAGNITUDE = 0x7FFFFFFF
INFINITY = 0x7F800000
NAN = 0x7FC00000
FRACTION = 0x007FFFFF
HIDDEN_BIT = 0x00800000
BF16_BITS = 0xFFFF0000
TF32_BITS = 0xFFFFE000
SHARED_EXPONENT_RUN = 16


class DataType(enum.Enum):
    BFLOAT16 = 0
    FLOAT32 = 1
    UINT32 = 2
    BFLOAT8_B = 3
    BFLOAT4_B = 4
    UINT8 = 5
    UINT16 = 6
    INT32 = 7

    def __repr__(self) -> str:
        return f"DataType.{self.name}"

    @property
    def is_integer(self) -> bool:
        return "INT" in self.name

    @property
    def is_block(self) -> bool:
        return self in _BLOCK_MAGNITUDE_BITS

    @property
    def storage(self) -> np.dtype:
        return np.dtype(self.name.lower() if self.is_integer else "float32")


_BLOCK_MAGNITUDE_BITS = {DataType.BFLOAT8_B: 7, DataType.BFLOAT4_B: 3}
BF16, FP32 = DataType.BFLOAT16, DataType.FLOAT32
TILE_BYTES = {FP32: 4096, BF16: 2048, DataType.BFLOAT8_B: 1088, DataType.BFLOAT4_B: 576}


def exponent(x: Lanes) -> Lanes:
    """Biased: 0 for zero and subnormals, 255 for infinity and NaN."""
    return (x << 1).shift_in_zeros(24)


def significand(x: Lanes) -> Lanes:
    """24 bits. The chip reads a subnormal as zero."""
    return where(exponent(x) == 0, 0, x & FRACTION | HIDDEN_BIT)


def is_nan(x: Lanes) -> Mask:
    return x & MAGNITUDE > INFINITY


def flush(x: Lanes) -> Lanes:
    """Subnormals become zero, and keep their sign."""
    return where(x & INFINITY == 0, x & SIGN, x)


def flush_to_plus_zero(x: Lanes) -> Lanes:
    return where(x & INFINITY == 0, 0, x)


def nan_to_infinity(x: Lanes) -> Lanes:
    return x & SIGN | minimum(x & MAGNITUDE, INFINITY)


def bf16_nearest_even(x: Lanes) -> Lanes:
    return x + 0x7FFF + (x >> 16 & 1) & BF16_BITS


def bf16_nearest_away(x: Lanes) -> Lanes:
    return x + 0x8000 & BF16_BITS


def unpack(x: Lanes) -> Lanes:
    """A value as the matrix unit receives it: cut to 11 significant bits (TF32)."""
    return flush_to_plus_zero(x & TF32_BITS)


def pack(x: Lanes, dtype: DataType, precise: bool = False) -> Lanes:
    """A result as the packer writes it to memory.

    Only float32 keeps NaN and -0. A block format is rounded twice unless ``precise``: first to 7 significant bits,
    then to the shared exponent.
    """
    if dtype is FP32:
        return x
    x = nan_to_infinity(x)
    if dtype is BF16:
        return flush_to_plus_zero(bf16_nearest_away(x))
    x = flush_to_plus_zero(x & BF16_BITS if precise else x + 0x10000 & 0xFFFE0000)
    shared = _shared_exponent(x)
    steps = minimum((significand(x) >> minimum(shared - exponent(x) + 16, 31)) + 1 >> 1, 127)
    dropped = 7 - _BLOCK_MAGNITUDE_BITS[dtype]
    return _block_value(x, steps >> dropped << dropped, shared)


def relu(x: Lanes) -> Lanes:
    """The packer's: it looks at the sign bit only."""
    return maximum(x, 0)


def pack_and_add(stored: Lanes, x: Lanes, dtype: DataType) -> Lanes:
    """The packer adding a result to what memory holds (``packer_l1_acc``). Unlike the rest, it rounds ties to even."""
    total = flush(fadd(flush(stored), flush(pack(x, dtype))))
    return where(is_nan(total), NAN, total if dtype is FP32 else bf16_nearest_even(total))


def from_host(x: Lanes, dtype: DataType) -> Lanes:
    """A float32 as ttnn's host code converts it on upload: nearest, ties to even."""
    if dtype is BF16:
        return where(is_nan(x), NAN, bf16_nearest_even(x))
    bits, shared = _BLOCK_MAGNITUDE_BITS[dtype], _shared_exponent(x)
    aligned = significand(x) >> minimum(shared - exponent(x), 31)
    dropped = 24 - bits
    steps = aligned + ((1 << dropped - 1) - 1) + (aligned >> dropped & 1) >> dropped
    return _block_value(x, minimum(steps, (1 << bits) - 1) << 7 - bits, shared)


def _shared_exponent(x: Lanes) -> Lanes:
    largest = exponent(x)
    for distance in (1, 2, 4, SHARED_EXPONENT_RUN // 2):
        largest = maximum(largest, largest.shuffled([lane ^ distance for lane in range(WIDTH)]))
    return largest


def _block_value(signed: Lanes, steps: Lanes, shared: Lanes) -> Lanes:
    """``steps`` 64ths of the shared power of two."""
    magnitude = fmul(to_float(steps), 1 / 64) + (shared - 127 << 23)
    return where((steps == 0) | (magnitude < HIDDEN_BIT), 0, signed & SIGN | magnitude)
