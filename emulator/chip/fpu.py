"""The matrix unit's arithmetic, spelled out in integers: products, their sum in the accumulator, and addition.

This is the definition, right for every input. ``matrix`` reaches the same bits faster on the usual range.
The unit has no infinity or NaN on input: it reads exponent 255 as one more binade.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ttport.emulator.chip.formats import (
    FRACTION,
    INFINITY,
    SIGN,
    bf16_nearest_away,
    exponent,
    significand,
    unpack,
)
from ttport.emulator.chip.lanes import Lanes, fadd, fma, maximum, minimum, minimum_unsigned, to_float, to_int, where

# A phase multiplies one slice of each operand's significand. The left operand (a matmul's first, "SrcB") is cut
# after 7 bits and the right one ("SrcA") after 5; the phases are high-high, high-low, low-high and low-low.
LEFT_BITS, RIGHT_BITS = 7, 5
PHASES = 4


@dataclass(frozen=True)
class Accumulator:
    fp32: bool
    # Wormhole misreads a sum of exactly minus one unit in the last place as -2**27 units.
    misreads_minus_one: bool = False

    @property
    def guard_bits(self) -> int:
        """Terms are rounded to this many bits below the largest one's leading bit before they are added."""
        return 23 if self.fp32 else 10


class Term(NamedTuple):
    """``units * 2**(exponent - 127 - 10)``."""

    units: Lanes
    exponent: Lanes


def phase_shift(phase: Lanes) -> Lanes:
    """How far below the high-high product a phase's product lies, in bits."""
    return (phase & 1) * RIGHT_BITS + (phase >> 1) * LEFT_BITS


def product(left: Lanes, right: Lanes, phase: Lanes) -> Term:
    left_bits, right_bits = significand(left) >> 13, significand(right) >> 13
    left_slice = where(phase >= 2, (left_bits & 15) << 3, left_bits >> 4)
    right_slice = where(phase & 1 == 1, right_bits >> 1 & 31, right_bits >> 6)
    units = left_slice * right_slice
    scale = exponent(left) + exponent(right) - 127 - phase_shift(phase)
    vanishes = (left_bits == 0) | (right_bits == 0)
    return Term(where(left ^ right < 0, -units, units), where(vanishes, -256, scale))


def group_sum(terms: Sequence[Term]) -> Term:
    """Each term is rounded to the largest one's unit, ties away from zero, and then the sum is exact."""
    top = terms[0].exponent
    for term in terms[1:]:
        top = maximum(top, term.exponent)
    units = top.filled(0)
    for term in terms:
        units += _shift_ties_away(term.units, top - term.exponent)
    return Term(where(top > 0, units, 0), maximum(top, 0))


def accumulate(total: Lanes, terms: Sequence[Term], accumulator: Accumulator) -> Lanes:
    """Add one or two terms to the accumulator's value."""
    top = exponent(total)
    for term in terms:
        top = maximum(top, term.exponent)
    held = where(total < 0, -significand(total), significand(total))
    units = _shift_ties_away(held, top - exponent(total) + (23 - accumulator.guard_bits))
    for term in terms:
        units += align(term.units << 14, top - term.exponent, accumulator)
    rounded = round_units(units, accumulator)
    scale = exponent(rounded) + top - (127 + accumulator.guard_bits)
    value = where(scale >= 255, INFINITY, scale << 23 | rounded & FRACTION) | rounded & SIGN
    return where((units == 0) | (scale <= 0) | (top <= 0), 0, value)


def align(half_units: Lanes, distance: Lanes, accumulator: Accumulator) -> Lanes:
    """Bring a term ``distance`` binades below the largest to the accumulator's unit, ties upwards.

    The bf16 accumulator rounds to the fp32 one's unit first, and from there to its own.
    """
    shifted = half_units >> minimum_unsigned(distance, 31)
    return shifted + 1 >> 1 if accumulator.fp32 else shifted + (1 + (1 << 13)) >> 14


def round_units(units: Lanes, accumulator: Accumulator) -> Lanes:
    """An integer as a float of the accumulator's precision, ties away from zero."""
    if not accumulator.fp32:
        return bf16_nearest_away(to_float(units))
    if accumulator.misreads_minus_one:
        units = where(units == -1, -(1 << 27), units)
    nearest = to_float(units)
    # Adding back the remainder, nudged outwards by less than a unit, changes only a tie that was rounded inwards.
    return fadd(nearest, fma(nearest, 2.0**-30, to_float(units - to_int(nearest))))


def multiply(right: Lanes, left: Lanes, phases: int, accumulator: Accumulator) -> Lanes:
    """Elementwise. The first operand is the one that is cut after 5 bits."""
    total = left.filled(0)
    for phase in range(phases):
        total = accumulate(total, [group_sum([product(left, right, left.filled(phase))])], accumulator)
    return total


def add(a: Lanes, b: Lanes, accumulator: Accumulator) -> Lanes:
    """Elementwise. The smaller operand is rounded to the 11 bits of the larger, also with an fp32 accumulator."""
    terms = [
        Term(where(x < 0, -(significand(x) >> 13), significand(x) >> 13), exponent(x)) for x in (unpack(a), unpack(b))
    ]
    return accumulate(a.filled(0), [group_sum(terms)], accumulator)


def subtract(a: Lanes, b: Lanes, accumulator: Accumulator) -> Lanes:
    return add(a, b ^ SIGN, accumulator)


def _shift_ties_away(units: Lanes, distance: Lanes) -> Lanes:
    magnitude = (abs(units) << 1 >> minimum(distance, 31)) + 1 >> 1
    return where(units < 0, -magnitude, magnitude)
