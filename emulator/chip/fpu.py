"""The matrix unit's arithmetic, spelled out in integers: products, their sum in the accumulator, and addition.

This is the definition, right for every input. ``matrix`` reaches the same bits faster on the usual range.
The unit has no infinity or NaN on input: it reads exponent 255 as one more binade.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from ttport.emulator.chip.formats import (
    BIAS,
    FRACTION,
    FRACTION_BITS,
    INFINITY,
    SIGN,
    SIGNIFICAND_BITS,
    TF32_PRECISION,
    TOP_EXPONENT,
    bf16_nearest_away,
    exponent,
    negated,
    significand,
    unpack,
)
from ttport.emulator.chip.lanes import (
    LONGEST_SHIFT,
    Lanes,
    fadd,
    fma,
    halve_ties_up,
    maximum,
    minimum_unsigned,
    negated_where,
    shift_right,
    to_float,
    to_int,
    where,
)

# A phase multiplies one slice of each operand's significand. The left operand (a matmul's first, "SrcB") is cut
# after 7 bits and the right one ("SrcA") after 5; the phases are high-high, high-low, low-high and low-low.
LEFT_BITS, RIGHT_BITS = 7, 5
PHASES = 4
LEFT_PRECISION = TF32_PRECISION  # of both slices together
RIGHT_PRECISION = 2 * RIGHT_BITS

TERM_FRACTION_BITS = (LEFT_BITS - 1) + (RIGHT_BITS - 1)  # of a product of two slices
FINER_BITS = FRACTION_BITS - TERM_FRACTION_BITS  # how far a float32's last place lies below a term's
_NO_EXPONENT = -256  # of a product with zero: below that of any other

_Phase = TypeVar("_Phase", int, Lanes)


@dataclass(frozen=True)
class Accumulator:
    """The destination register ("Dst"), which holds bfloat16 or float32."""

    fp32: bool
    # Wormhole misreads a sum of exactly minus one unit in the last place as -2**27 units.
    misreads_minus_one: bool = False

    @property
    def guard_bits(self) -> int:
        """Terms are rounded to this many bits below the largest one's leading bit before they are added."""
        return FRACTION_BITS if self.fp32 else TERM_FRACTION_BITS


class Term(NamedTuple):
    """``units * 2**(exponent - BIAS - TERM_FRACTION_BITS)``."""

    units: Lanes
    exponent: Lanes


def phase_shift(phase: _Phase) -> _Phase:
    """How far below the high-high product a phase's product lies, in bits."""
    right_slice = phase & 1  # 0 for the high one, 1 for the low one
    left_slice = phase >> 1
    return right_slice * RIGHT_BITS + left_slice * LEFT_BITS


def product(left: Lanes, right: Lanes, phase: Lanes) -> Term:
    """One multiplier in one phase: the exact product of a slice of each operand."""
    left_bits, right_bits = _operand_bits(left), _operand_bits(right)
    left_rest = TF32_PRECISION - LEFT_BITS
    left_high = left_bits >> left_rest
    left_low = _lowest(left_bits, left_rest) << (LEFT_BITS - left_rest)
    right_high = right_bits >> (TF32_PRECISION - RIGHT_BITS)
    right_low = _lowest(right_bits >> (TF32_PRECISION - RIGHT_PRECISION), RIGHT_BITS)

    left_slice = where(phase >= 2, left_low, left_high)
    right_slice = where((phase & 1) == 1, right_low, right_high)
    units = negated_where((left ^ right) < 0, left_slice * right_slice)
    scale = exponent(left) + exponent(right) - BIAS - phase_shift(phase)
    vanishes = (left_bits == 0) | (right_bits == 0)
    return Term(units, where(vanishes, _NO_EXPONENT, scale))


def group_sum(terms: Sequence[Term]) -> Term:
    """The adder behind the multipliers: it rounds each term to the largest one's unit, and then sums exactly."""
    top = functools.reduce(maximum, [term.exponent for term in terms])
    units = top.filled(0)
    for term in terms:
        units += _shift_ties_away(term.units, top - term.exponent)
    return Term(where(top > 0, units, 0), maximum(top, 0))


def accumulate(total: Lanes, terms: Sequence[Term], accumulator: Accumulator) -> Lanes:
    """The last stage of MVMUL, ELWMUL and ELWADD: add one or two terms to the accumulator's value, and normalise."""
    top = functools.reduce(maximum, [term.exponent for term in terms], exponent(total))
    held = negated_where(total < 0, significand(total))
    below_guard = FRACTION_BITS - accumulator.guard_bits
    units = _shift_ties_away(held, top - exponent(total) + below_guard)
    for term in terms:
        units += align(term.units, top - term.exponent, accumulator)
    rounded = round_units(units, accumulator)
    scale = exponent(rounded) + top - (BIAS + accumulator.guard_bits)
    finite = (scale << FRACTION_BITS) | (rounded & FRACTION)
    magnitude = where(scale >= TOP_EXPONENT, INFINITY, finite)
    vanishes = (units == 0) | (scale <= 0) | (top <= 0)
    return where(vanishes, 0, magnitude | (rounded & SIGN))


def align(units: Lanes, distance: Lanes, accumulator: Accumulator) -> Lanes:
    """Bring a term ``distance`` binades below the largest to the accumulator's unit, ties upwards.

    Only the lowest 18 bits of ``units`` count. The bf16 accumulator rounds to the fp32 one's unit first, and from
    there to its own.
    """
    fp32_halves = units << (FINER_BITS + 1)
    fp32_halves >>= minimum_unsigned(distance, LONGEST_SHIFT)
    if accumulator.fp32:
        return halve_ties_up(fp32_halves)
    half_an_fp32_unit, half_a_bf16_unit = 1, 1 << FINER_BITS
    return (fp32_halves + (half_an_fp32_unit + half_a_bf16_unit)) >> (FINER_BITS + 1)


def round_units(units: Lanes, accumulator: Accumulator) -> Lanes:
    """An integer as a float of the accumulator's precision, ties away from zero."""
    if not accumulator.fp32:
        return bf16_nearest_away(to_float(units))
    if accumulator.misreads_minus_one:
        units = where(units == -1, -(1 << 27), units)
    nearest = to_float(units)
    remainder = to_float(units - to_int(nearest))
    # Adding back the remainder, nudged outwards by less than a unit, changes only a tie that was rounded inwards.
    nudged = fma(nearest, 2.0**-30, remainder)
    return fadd(nearest, nudged)


def dot(pairs: Sequence[tuple[Lanes, Lanes]], phases: int, accumulator: Accumulator) -> Lanes:
    """One group of left and right operands, multiplied and summed phase by phase into an empty accumulator."""
    total = pairs[0][0].filled(0)
    for phase in range(phases):
        products = [product(left, right, total.filled(phase)) for left, right in pairs]
        total = accumulate(total, [group_sum(products)], accumulator)
    return total


def multiply(right: Lanes, left: Lanes, phases: int, accumulator: Accumulator) -> Lanes:
    """ELWMUL, once for each phase. The first operand is the one that is cut after 5 bits."""
    return dot([(left, right)], phases, accumulator)


def add(a: Lanes, b: Lanes, accumulator: Accumulator) -> Lanes:
    """ELWADD. The smaller operand is rounded to the 11 bits of the larger, also with an fp32 accumulator."""
    total = group_sum([_as_term(unpack(a)), _as_term(unpack(b))])
    return accumulate(a.filled(0), [total], accumulator)


def subtract(a: Lanes, b: Lanes, accumulator: Accumulator) -> Lanes:
    """ELWSUB."""
    return add(a, negated(b), accumulator)


def _operand_bits(x: Lanes) -> Lanes:
    """The 11 bits of the significand that a source register holds."""
    return significand(x) >> (SIGNIFICAND_BITS - TF32_PRECISION)


def _as_term(x: Lanes) -> Term:
    return Term(negated_where(x < 0, _operand_bits(x)), exponent(x))


def _lowest(bits: Lanes, count: int) -> Lanes:
    return bits & ((1 << count) - 1)


def _shift_ties_away(units: Lanes, distance: Lanes) -> Lanes:
    halves = shift_right(abs(units) << 1, distance)
    return negated_where(units < 0, halve_ties_up(halves))
