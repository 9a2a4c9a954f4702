"""The list of kernels, and the steps that several of them share."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from ttport.emulator.chip import functions
from ttport.emulator.chip.formats import BF16_BITS, BIAS, FRACTION_BITS, MAGNITUDE, SIGN, exponent, negated
from ttport.emulator.chip.lanes import Lanes, Mask, Operand, float_bits, maximum, minimum, where
from ttport.emulator.chip.sfpu import VectorUnit, reciprocal_estimate

Kernel = Callable[..., Lanes]  # of the unit, the operands and the parameters; it returns what is stored
_Function = TypeVar("_Function", bound=Kernel)

KERNELS: dict[str, Kernel] = {}

LOG2_E = 1.44269502
LN_2 = 0.693147182
ROUNDER = 1.5 * 2**FRACTION_BITS  # adding it leaves the nearest whole number in the lowest bits
_ROUGH_ROOT_SEED = 0x5F370000


class Ratio(NamedTuple):
    """Of two polynomials, from ``start`` on."""

    start: float
    above: tuple[float, ...]
    below: tuple[float, ...]


def kernel(function: _Function) -> _Function:
    KERNELS[function.__name__] = function
    return function


def subtract(unit: VectorUnit, a: Lanes, b: Operand) -> Lanes:
    return unit.add(a, negated(b if isinstance(b, Lanes) else a.filled(b)))


def is_below(unit: VectorUnit, a: Lanes, b: Operand) -> Mask:
    """Floats are compared by the sign of their difference, in which a NaN is positive."""
    return subtract(unit, a, b) < 0


def is_above(unit: VectorUnit, a: Lanes, b: Operand) -> Mask:
    return subtract(unit, a, b) > 0


def horner(unit: VectorUnit, x: Lanes, *coefficients: float) -> Lanes:
    """A polynomial as the compiler makes it: it adds a coefficient that fits bf16 apart, unless that is 1 or -1."""
    total = x.filled(coefficients[0])
    for coefficient in coefficients[1:]:
        is_short = float_bits(coefficient) == float_bits(coefficient) & BF16_BITS and abs(coefficient) != 1
        total = unit.multiply_then_add(total, x, coefficient) if is_short else unit.mad(total, x, coefficient)
    return total


def inverse_of_positive(unit: VectorUnit, x: Lanes) -> Lanes:
    """``_sfpu_reciprocal_gt0_``."""
    guess = reciprocal_estimate(x)
    for _ in range(2 if unit.fp32 else 1):
        guess = unit.mad(guess, unit.mad(negated(x), guess, 1.0), guess)
    return guess


def piecewise_ratio(unit: VectorUnit, x: Lanes, pieces: Sequence[Ratio], newton_steps: int) -> Lanes:
    """``piecewise_rational_eval``. The first piece has no start."""
    above, below = horner(unit, x, *pieces[0].above), horner(unit, x, *pieces[0].below)
    for piece in pieces[1:]:
        is_before = is_below(unit, x, piece.start)
        above = where(is_before, above, horner(unit, x, *piece.above))
        below = where(is_before, below, horner(unit, x, *piece.below))
    return unit.multiply(above, functions.refined_reciprocal(unit, below, newton_steps))


def rough_root(unit: VectorUnit, x: Lanes) -> Lanes:
    """``sfpu_sqrt_custom``: two of Newton's steps towards the inverse root."""
    guess = _ROUGH_ROOT_SEED - x.shift_in_zeros(1)
    minus_half = unit.multiply(x, -0.5)
    for _ in range(2):
        guess = unit.multiply(unit.multiply_then_add(unit.multiply(guess, guess), minus_half, 1.5), guess)
    return where(x == 0, x, unit.multiply(guess, x))


def nearest_whole(unit: VectorUnit, x: Lanes) -> tuple[Lanes, Lanes]:
    """As a float and as an integer."""
    lifted = unit.add(x, ROUNDER)
    return unit.add(lifted, -ROUNDER), lifted - ROUNDER


def truncated(x: Lanes) -> Lanes:
    places = exponent(x) - BIAS
    dropped = minimum(maximum(FRACTION_BITS - places, 0), FRACTION_BITS)
    return where(places < 0, x & SIGN, (x >> dropped) << dropped)


def magnitude(x: Lanes) -> Lanes:
    return x & MAGNITUDE
