"""The SIMD steps of a matrix product. ``matrix_task`` holds the loops that call them.

A step works on a *block* of the output, 2 rows by 16 columns, with one lane for each value. The chip's MVMUL
instruction takes one phase of 16 values of the inner dimension: a *face*, which is two groups of 8 products.
``multiply_add_any_range`` is that instruction as ``fpu`` defines it. Three steps get its bits from the CPU's own
float32 multiply-add, several times faster:

1. ``find_anchors`` finds each group's largest exponent, and makes a float so large that its last place is the unit
   to which the chip rounds that group's products. This *anchor* serves all phases.
2. ``sum_groups`` adds one phase's products to the anchor. The CPU rounds each of them as the chip would, and the
   group's sum appears as an integer in the lowest bits.
3. ``add_groups`` adds both groups' sums to the accumulator.

The first two take a *strip* of blocks that lie one below the other, so that the columns which those share stay in
the CPU's registers. Operands are first split, one tile of the inner dimension at a time, into four *planes*: the high
slice, the low slice scaled up to the high one's size, the exponents, and the value.

The right operand of a depthwise convolution has *diagonal* faces. There each lane has one product and not 16, and
``find_diagonal_anchors`` and ``add_diagonal`` stand for the three steps.
"""

import functools

from ttport.emulator.chip import fpu
from ttport.emulator.chip.formats import (
    BIAS,
    FACE,
    FRACTION_BITS,
    HIDDEN_BIT,
    JUST_UNDER_HALF,
    SIGN,
    TILE,
    DataType,
    exponent,
    is_zero_or_subnormal,
    negated,
    pack,
    pack_and_add,
    precision_mask,
    unpack,
)
from ttport.emulator.chip.lanes import (
    WIDTH,
    Lanes,
    fadd,
    fma,
    fmul,
    maximum,
    maximum_of_halves,
    minimum_of_halves,
    to_int,
    unless_any,
    where,
)
from ttport.emulator.chip.tracing import Word

ROWS, COLUMNS = 2, 16  # of a block
GROUP = 8  # products that are rounded to one unit and summed, before they meet the accumulator
GROUPS_PER_FACE = FACE // GROUP

PLANES = 4
HIGH, LOW, EXPONENTS, VALUES = range(PLANES)
LEFT_PLANE = TILE  # values in one plane of a split row
RIGHT_PLANE = TILE * COLUMNS  # values in one plane of a split panel: the columns of one block
LEFT_ROW = PLANES * LEFT_PLANE
LEFT_BLOCK = ROWS * LEFT_ROW
BLOCK_SUMS = GROUPS_PER_FACE * WIDTH  # values in a block's anchors, or in its sums, for one face

# What is noted of a face of the right operand: the bits set in each column, and then those set off the diagonal.
SEEN_VALUES = 2 * WIDTH
EMPTY, DIAGONAL, DENSE = range(3)
_ROW_OF_DIAGONAL = [column - group * GROUP for group in range(GROUPS_PER_FACE) for column in range(COLUMNS)]

# A product of slices has 12 bits. This factor moves it outwards by less than the last of them, so that float32's
# ties-to-even rounds its ties away from zero.
_TIE_BREAKER = 1 + 2.0 ** -(fpu.LEFT_BITS + fpu.RIGHT_BITS + 1)

# An operand's exponent is coded in 16 bits, so that the sum of two codes tells three kinds of product apart:
# one with zero stays below _LIVE, a normal one has that bit set, and one with a huge operand exceeds them all.
_CODE_BITS = 16
_LOWER_CODE = (1 << _CODE_BITS) - 1
_NONZERO = 512  # added to the exponent of any operand but zero
_LIVE = 2 * _NONZERO
_HUGE_EXPONENT, _HUGE_CODE = 250, 4096  # an operand near the end of float32's range, or past it
_CODE_OFFSET = _LIVE + BIAS  # from a product's biased exponent to its sum of codes

# The fast steps are right while every group's biased exponent is within these, which are 2**-79 and 2**93.
_SMALLEST_EXPONENT, _LARGEST_EXPONENT = 48, 220
# The same limits, as ``find_anchors`` records the extremes.
SMALLEST_SAFE = (_SMALLEST_EXPONENT + _CODE_OFFSET) ^ _LIVE
LARGEST_SAFE = _LARGEST_EXPONENT + _CODE_OFFSET
# For a group of zeros: the lowest exponent at which the accumulator's unit is a normal float32 in every phase.
_EMPTY_GROUP_EXPONENT = 1 + FRACTION_BITS + fpu.phase_shift(fpu.PHASES - 1)


def split_left(planes: Word, *groups: Word) -> None:
    """The unpacker filling SrcB: split one row's tile, whose four groups lie at four addresses."""
    x = unpack(planes.join([group.read(0, GROUP) for group in groups]))
    high, low = _slices(x, fpu.LEFT_BITS, fpu.LEFT_PRECISION)
    planes.store(HIGH * LEFT_PLANE, fmul(high, _TIE_BREAKER))
    planes.store(LOW * LEFT_PLANE, fmul(low, _TIE_BREAKER))
    planes.store(EXPONENTS * LEFT_PLANE, _paired_codes(x, GROUP))
    planes.store(VALUES * LEFT_PLANE, x)


def split_right(planes: Word, seen: Word, row: Word, first: Word, second: Word) -> None:
    """The unpacker filling SrcA: split 16 columns of one ``row`` of each of a face's two groups."""
    x = unpack(planes.join([first.read(0, COLUMNS), second.read(0, COLUMNS)]))
    is_on_diagonal = x.numbered(_ROW_OF_DIAGONAL) == row.number()
    seen.store(0, seen.load() | x)
    seen.store(WIDTH, seen.load(WIDTH) | where(is_on_diagonal, 0, x))
    high, low = _slices(x, fpu.RIGHT_BITS, fpu.RIGHT_PRECISION)
    for plane, part in ((HIGH, high), (LOW, low), (VALUES, x)):
        planes.store(plane * RIGHT_PLANE, part, first=0, count=COLUMNS)
        planes.store(plane * RIGHT_PLANE + GROUP * COLUMNS, part, first=COLUMNS, count=COLUMNS)
    planes.store(EXPONENTS * RIGHT_PLANE, _paired_codes(x, COLUMNS), first=0, count=COLUMNS)


def classify(kind: Word, seen: Word) -> None:
    """Note whether a face is EMPTY, DIAGONAL or DENSE."""
    everywhere, off_diagonal = seen.load(), seen.load(WIDTH)
    found = unless_any(everywhere != 0, everywhere.filled(EMPTY), lambda: everywhere.filled(DIAGONAL))
    kind.store(0, unless_any(off_diagonal != 0, found, lambda: everywhere.filled(DENSE)), count=1)


def split_diagonal(planes: Word, seen: Word) -> None:
    """Put a face's diagonal in place of its first row, in the planes that the fast steps read."""
    by_group = seen.load()
    x = by_group | by_group.swapped(COLUMNS)
    high, low = _slices(x, fpu.RIGHT_BITS, fpu.RIGHT_PRECISION)
    for plane, part in ((HIGH, high), (LOW, low), (EXPONENTS, _codes(x))):
        planes.store(plane * RIGHT_PLANE, part, count=COLUMNS)


def _slices(x: Lanes, high_bits: int, precision: int) -> tuple[Lanes, Lanes]:
    """The high slice, and the low one scaled up to its size."""
    high = x & precision_mask(high_bits)
    both = x & precision_mask(precision)
    low = fadd(both, negated(high))
    return high, fmul(low, 2.0**high_bits)


def _codes(x: Lanes) -> Lanes:
    codes = where(exponent(x) >= _HUGE_EXPONENT, _HUGE_CODE, exponent(x) + _NONZERO)
    return where(is_zero_or_subnormal(x), 0, codes)


def _paired_codes(x: Lanes, to_other_group: int) -> Lanes:
    """Each exponent's code, and above it that of the lane which has the same place in the face's other group."""
    codes = _codes(x)
    return codes | (codes.swapped(to_other_group) << _CODE_BITS)


def _for_both_groups(code: int) -> int:
    return code | (code << _CODE_BITS)


def _rows(left: Word, inner: int) -> Lanes:
    """The left operand of each value of a block, at one place of the inner dimension."""
    return left.join([left.read(row * LEFT_ROW + inner, 1) for row in range(ROWS)])


def _rows_by_column(left: Word) -> Lanes:
    """The left operand of each value of a block, at the place that a diagonal gives its column."""
    return left.join([left.read(row * LEFT_ROW, COLUMNS) for row in range(ROWS)])


def _columns(right: Word, places: int) -> list[Lanes]:
    """The right operand of each value of a block, at the first places of the inner dimension."""
    return [right.load(inner * COLUMNS, COLUMNS) for inner in range(places)]


def find_anchors(anchors: Word, extremes: Word, left: Word, right: Word, blocks: Word) -> None:
    """MVMUL's search for each group's largest exponent ``e``. The group's anchor is ``1.5 * 2**(e + 13)``.

    A float32 sum that starts there rounds each product to ``2**(e - 10)``, as the chip does. ``left`` and ``right``
    point into the exponent planes. ``extremes`` gathers the smallest exponents, and after them the largest.
    """
    columns = _columns(right, GROUP)
    for block in blocks.count_up():
        rows = left.advanced(block * LEFT_BLOCK)
        product_codes = [_rows(rows, inner) + columns[inner] for inner in range(GROUP)]
        top = _noted(functools.reduce(maximum_of_halves, product_codes), extremes)
        of_block = anchors.advanced(block * BLOCK_SUMS)
        of_block.store(0, _anchor(top))
        of_block.store(WIDTH, _anchor(top >> _CODE_BITS))


def find_diagonal_anchors(anchors: Word, extremes: Word, left: Word, right: Word, blocks: Word) -> None:
    diagonal = right.load(0, COLUMNS)
    for block in blocks.count_up():
        own_codes = _rows_by_column(left.advanced(block * LEFT_BLOCK)) & _LOWER_CODE
        top = _noted(own_codes + diagonal, extremes)
        anchors.advanced(block * BLOCK_SUMS).store(0, _anchor(top))


def _noted(top: Lanes, extremes: Word) -> Lanes:
    """Groups' largest codes, once they are among the extremes, with an exponent for the groups of zeros."""
    empty_groups_last = top ^ _for_both_groups(_LIVE)
    extremes.store(0, minimum_of_halves(extremes.load(0), empty_groups_last))
    extremes.store(WIDTH, maximum_of_halves(extremes.load(WIDTH), top))
    return maximum_of_halves(top, _for_both_groups(_EMPTY_GROUP_EXPONENT + _CODE_OFFSET))


def _anchor(codes: Lanes) -> Lanes:
    """For the lower of a lane's two codes: the upper one is shifted out."""
    to_exponent = (fpu.FINER_BITS - _CODE_OFFSET) << FRACTION_BITS
    and_a_half = HIDDEN_BIT >> 1  # so that a negative sum stays in the same binade
    return (codes << FRACTION_BITS) + (to_exponent + and_a_half)


def sum_groups(sums: Word, anchors: Word, left: Word, right: Word, blocks: Word) -> None:
    """MVMUL's multipliers and ``fpu.group_sum``, for both groups. ``left`` and ``right`` point into slice planes."""
    columns = _columns(right, FACE)
    for block in blocks.count_up():
        _sum_block(sums, anchors, left, columns, block)


def add_and_sum_groups(
    totals: Word,
    shift: Word,
    sums: Word,
    anchors: Word,
    left: Word,
    right: Word,
    blocks: Word,
    *,
    into: fpu.Accumulator,
) -> None:
    """``add_groups`` of one MVMUL and ``sum_groups`` of the next, which keep different units of the CPU busy."""
    columns = _columns(right, FACE)
    for block in blocks.count_up():
        add_groups(totals.advanced(block * WIDTH), sums.advanced(block * BLOCK_SUMS), shift, into=into)
        _sum_block(sums, anchors, left, columns, block)


def _sum_block(sums: Word, anchors: Word, left: Word, columns: list[Lanes], block: Word) -> None:
    rows = left.advanced(block * LEFT_BLOCK)
    for group in range(GROUPS_PER_FACE):
        anchored = anchors.advanced(block * BLOCK_SUMS).load(group * WIDTH)
        for inner in range(group * GROUP, (group + 1) * GROUP):
            anchored = fma(_rows(rows, inner), columns[inner], anchored)
        sums.advanced(block * BLOCK_SUMS).store(group * WIDTH, anchored)


def add_diagonal(
    totals: Word, shift: Word, anchors: Word, left: Word, right: Word, blocks: Word, *, into: fpu.Accumulator
) -> None:
    """A whole MVMUL with a diagonal face."""
    diagonal = right.load(0, COLUMNS)
    for block in blocks.count_up():
        rows = _rows_by_column(left.advanced(block * LEFT_BLOCK))
        anchored = fma(rows, diagonal, anchors.advanced(block * BLOCK_SUMS).load())
        _accumulate(totals.advanced(block * WIDTH), [anchored], shift, into)


def add_groups(total: Word, sums: Word, phase_shift: Word, *, into: fpu.Accumulator) -> None:
    _accumulate(total, [sums.load(0), sums.load(WIDTH)], phase_shift, into)


def _accumulate(total: Word, anchored_sums: list[Lanes], phase_shift: Word, into: fpu.Accumulator) -> None:
    """MVMUL's last stage: ``fpu.accumulate`` for anchored sums, in float32 where that is shorter."""
    held = total.load()

    # Exponents are compared on the anchors' scale, which lies this far above the true one.
    offset = phase_shift.number() + fpu.FINER_BITS
    exponents = [anchored >> FRACTION_BITS for anchored in anchored_sums]
    top = maximum(functools.reduce(maximum, exponents), exponent(held) + offset)

    # Two powers of two: the accumulator's unit and its inverse, whose biased exponents add up to twice the bias.
    per_unit = (offset + (2 * BIAS + into.guard_bits) - top) << FRACTION_BITS
    unit = ((2 * BIAS) << FRACTION_BITS) - per_unit

    away_from_zero = (held & SIGN) | JUST_UNDER_HALF
    units = to_int(fma(held, per_unit, away_from_zero))
    for anchored, group_exponent in zip(anchored_sums, exponents, strict=True):
        units += fpu.align(anchored, top - group_exponent, into)  # which drops the anchor's own bits
    total.store(0, fmul(fpu.round_units(units, into), unit))


def multiply_add_any_range(total: Word, phase: Word, left: Word, right: Word, *, into: fpu.Accumulator) -> None:
    """A whole MVMUL, in integers. ``left`` and ``right`` point into the value planes."""
    columns = _columns(right, FACE)
    products = [fpu.product(_rows(left, inner), columns[inner], phase.number()) for inner in range(FACE)]
    groups = [fpu.group_sum(products[:GROUP]), fpu.group_sum(products[GROUP:])]
    total.store(0, fpu.accumulate(total.load(), groups, into))


def spill(total: Word, stored: Word, *, dtype: DataType) -> None:
    """The packer emptying the accumulator onto the stored sum, which is zero unless the packer accumulates."""
    if dtype.is_block:
        stored.store(0, pack(total.load(), dtype))
    else:
        stored.store(0, pack_and_add(stored.load(), total.load(), dtype))
    clear(total)


def reload(total: Word, stored: Word, kept_bits: Word) -> None:
    """The unpacker bringing the stored sum back to the accumulator."""
    total.store(0, stored.load() & kept_bits.number())
    clear(stored)


def clear(block: Word) -> None:
    block.store(0, block.number().filled(0))


def write(total: Word, first_row: Word, second_row: Word) -> None:
    """Copy a finished block to its two rows of the output."""
    block = total.load()
    first_row.store(0, block, first=0, count=COLUMNS)
    second_row.store(0, block, first=COLUMNS, count=COLUMNS)
