"""The SIMD steps of a matrix product. ``matrix`` holds the loops that call them.

A step works on a block of 2 rows by 16 columns. Operands are first split, one tile of the inner dimension at a
time, into four planes: the high slice, the low slice scaled up to the high one's size, the exponents, and the value.
"""

from ttport.emulator.chip import fpu
from ttport.emulator.chip.formats import (
    INFINITY,
    SIGN,
    TILE,
    DataType,
    exponent,
    pack,
    pack_and_add,
    unpack,
)
from ttport.emulator.chip.lanes import (
    WIDTH,
    Lanes,
    Word,
    fadd,
    fma,
    fmul,
    maximum,
    maximum_of_halves,
    minimum_of_halves,
    to_int,
    where,
)

ROWS, COLUMNS = 2, 16
GROUP = 8  # products that share an exponent; a step takes two groups
HIGH, LOW, EXPONENTS, VALUES = range(4)
LEFT_PLANE, RIGHT_PLANE = TILE, TILE * COLUMNS  # values in one plane of a split row, and of a split panel
LEFT_ROW = 4 * LEFT_PLANE

# Exponents are coded so that the sum of two codes tells a zero product, a normal one and an overflow apart.
_NONZERO, _HUGE = 512, 4096
_CODE_OFFSET = 2 * _NONZERO + 127  # from a sum of codes to the product's biased exponent
_LIVE = 2 * _NONZERO
_ZERO_GROUP_EXPONENT = 36
# The float32 tricks below hold while every group's exponent is within 48..220, which is 2**-79 to 2**93.
SMALLEST_SAFE, LARGEST_SAFE = 48 + _CODE_OFFSET - _LIVE, 220 + _CODE_OFFSET


def _exponent_codes(x: Lanes) -> Lanes:
    return where(x & INFINITY == 0, 0, where(exponent(x) >= 250, _HUGE, exponent(x) + _NONZERO))


def _slices(x: Lanes, high_bits: int, all_bits: int) -> tuple[Lanes, Lanes]:
    high = x & (-1 << 24 - high_bits)
    return high, fmul(fadd(x & (-1 << 24 - all_bits), high ^ SIGN), float(1 << high_bits))


def split_left(planes: Word, *groups: Word) -> None:
    """Split one row's tile, which lies at four addresses."""
    x = unpack(planes.join([group.read(0, GROUP) for group in groups]))
    for plane, part in zip((HIGH, LOW), _slices(x, fpu.LEFT_BITS, 11), strict=True):
        # Just above 1, so that float32's ties-to-even rounds each product's ties away from zero.
        planes.store(plane * LEFT_PLANE, fmul(part, 1 + 2.0**-13))
    codes = _exponent_codes(x)
    planes.store(EXPONENTS * LEFT_PLANE, codes | codes.shuffled([lane ^ GROUP for lane in range(WIDTH)]) << 16)
    planes.store(VALUES * LEFT_PLANE, x)


def split_right(planes: Word, seen: Word, first: Word, second: Word) -> None:
    """Split 16 columns of two rows that hold the same place in their groups. ``seen`` gathers their set bits."""
    x = unpack(planes.join([first.read(0, COLUMNS), second.read(0, COLUMNS)]))
    seen.store(0, seen.load() | x)
    high, low = _slices(x, fpu.RIGHT_BITS, 10)
    for plane, part in ((HIGH, high), (LOW, low), (VALUES, x)):
        planes.store(plane * RIGHT_PLANE, part, 0, COLUMNS)
        planes.store(plane * RIGHT_PLANE + GROUP * COLUMNS, part, COLUMNS, COLUMNS)
    codes = _exponent_codes(x)
    paired = codes | codes.shuffled([lane ^ COLUMNS for lane in range(WIDTH)]) << 16
    planes.store(EXPONENTS * RIGHT_PLANE, paired, 0, COLUMNS)


def clear(block: Word) -> None:
    block.store(0, block.number().filled(0))


def _pair(left: Word, right: Word, k: int) -> tuple[Lanes, Lanes]:
    return left.join([left.read(row * LEFT_ROW + k, 1) for row in range(ROWS)]), right.load(k * COLUMNS, COLUMNS)


def find_anchors(anchors: Word, extremes: Word, left: Word, right: Word) -> None:
    """Find both groups' exponents ``e``, side by side in 16 bits each, and store ``1.5 * 2**(e + 13)`` for each.

    A float32 sum that starts at that anchor rounds each product to ``2**(e - 10)``, as the chip does.
    """
    sums = [a + b for a, b in (_pair(left, right, k) for k in range(GROUP))]
    top = sums[0]
    for codes in sums[1:]:
        top = maximum_of_halves(top, codes)
    # Flipping the live bit moves the groups without any product above all others.
    extremes.store(0, minimum_of_halves(extremes.load(0), top ^ (_LIVE << 16 | _LIVE)))
    extremes.store(WIDTH, maximum_of_halves(extremes.load(WIDTH), top))
    top = maximum_of_halves(top, (_CODE_OFFSET + _ZERO_GROUP_EXPONENT) * 0x10001)
    for group, codes in enumerate((top, top >> 16)):
        anchors.store(group * WIDTH, (codes << 23) + ((13 - _CODE_OFFSET << 23) + (1 << 22)))


def sum_groups(sums: Word, anchors: Word, left: Word, right: Word) -> None:
    """One phase of two groups of products. ``left`` and ``right`` point into that phase's planes."""
    running = [anchors.load(0), anchors.load(WIDTH)]
    for k in range(GROUP):
        running = [fma(*_pair(left, right, group * GROUP + k), running[group]) for group in (0, 1)]
    sums.store(0, running[0])
    sums.store(WIDTH, running[1])


def add_groups(total: Word, sums: Word, shift: Word, *, into: fpu.Accumulator) -> None:
    """``fpu.accumulate`` for anchored sums, in float32 where that is shorter."""
    anchored, held = [sums.load(0), sums.load(WIDTH)], total.load()
    offset = shift.number() + 13  # from true exponents to the anchors'
    exponents = [s >> 23 for s in anchored]
    top = maximum(maximum(*exponents), exponent(held) + offset)
    to_units = (offset + (2 * 127 + into.guard_bits) - top) << 23
    units = to_int(fma(held, to_units, held & SIGN | 0.49999997))
    for s, e in zip(anchored, exponents, strict=True):
        units += fpu.align(s << 14, top - e, into)  # the anchor's own bits fall off the top
    total.store(0, fmul(fpu.round_units(units, into), (2 * 127 << 23) - to_units))


def multiply_add_anywhere(total: Word, phase: Word, left: Word, right: Word, *, into: fpu.Accumulator) -> None:
    """Both steps on any range of values, several times slower. ``left`` and ``right`` point into the value planes."""
    products = [fpu.product(*_pair(left, right, k), phase.number()) for k in range(2 * GROUP)]
    groups = [fpu.group_sum(products[:GROUP]), fpu.group_sum(products[GROUP:])]
    total.store(0, fpu.accumulate(total.load(), groups, into))


def spill(total: Word, stored: Word, *, dtype: DataType) -> None:
    """Add the accumulator to the stored sum, which is zero unless the packer accumulates."""
    stored.store(0, pack(total.load(), dtype) if dtype.is_block else pack_and_add(stored.load(), total.load(), dtype))
    clear(total)


def reload(total: Word, stored: Word, kept_bits: Word) -> None:
    total.store(0, stored.load() & kept_bits.number())
    clear(stored)


def write(total: Word, first_row: Word, second_row: Word) -> None:
    block = total.load()
    first_row.store(0, block, 0, COLUMNS)
    second_row.store(0, block, COLUMNS, COLUMNS)
