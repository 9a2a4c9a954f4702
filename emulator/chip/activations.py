"""Activations that are pieced together from lines, or from the functions in ``functions``."""

import numpy as np

from ttport.emulator.chip import fpu, functions
from ttport.emulator.chip.formats import MAGNITUDE
from ttport.emulator.chip.lanes import Lanes, float_bits, where
from ttport.emulator.chip.sfpu import VectorUnit, larger, rank, smaller

APPROXIMATED = ("elu", "softplus", "mish")  # these follow the formula, not the kernel's own polynomial
# Where each piece of the table starts, and its slope and intercept as float16 bits.
_GELU_PIECES = (
    (0.0, 0x322B, 0x86D8),
    (0.5, 0x37E7, 0xB122),
    (1.0, 0x38F3, 0xB479),
    (1.5, 0x38E1, 0xB437),
    (2.0, 0x3852, 0xAFA4),
    (3.0, 0x3800, 0x0000),
)


def square(unit: VectorUnit, x: Lanes) -> Lanes:
    return functions.multiply(unit, x, x) if unit.arithmetic.kernels.rounded_square else unit.multiply(x, x)


def relu6(_: VectorUnit, x: Lanes) -> Lanes:
    return smaller(larger(x, 0), 6.0)


def leaky_relu(unit: VectorUnit, x: Lanes, slope: Lanes) -> Lanes:
    return where(x < 0, unit.multiply(x, slope), x)


def hardsigmoid(unit: VectorUnit, x: Lanes) -> Lanes:
    return smaller(larger(unit.mad(x, 1 / 6, 0.5), 0), 1.0)


def hardswish(unit: VectorUnit, x: Lanes) -> Lanes:
    gate = unit.store(hardsigmoid(unit, x))
    return unit.multiply(x, gate) if unit.fp32 else fpu.multiply(gate, x, fpu.PHASES, fpu.Accumulator(False))


def fast_gelu(unit: VectorUnit, x: Lanes) -> Lanes:
    slope = intercept = x.filled(0)
    for start, *line in _GELU_PIECES:
        reached, (a, b) = x & MAGNITUDE >= float_bits(start), np.array(line, np.uint16).view(np.float16).tolist()
        slope, intercept = where(reached, a, slope), where(reached, b, intercept)
    return unit.mad(x, 0.5, unit.mad(slope, x & MAGNITUDE, intercept))


def _wide(unit: VectorUnit) -> VectorUnit:
    return VectorUnit(unit.arithmetic, True)


def elu(unit: VectorUnit, x: Lanes, alpha: Lanes) -> Lanes:
    return unit.round(where(x < 0, unit.multiply(unit.add(functions.exp(_wide(unit), x), -1.0), alpha), x))


def softplus(unit: VectorUnit, x: Lanes, beta: Lanes, inverse: Lanes, threshold: Lanes) -> Lanes:
    scaled = unit.multiply(x, beta)
    curve = functions.log(_wide(unit), unit.add(functions.exp(_wide(unit), scaled), 1.0))
    return unit.round(where(rank(scaled) > rank(threshold), x, unit.multiply(curve, inverse)))


def mish(unit: VectorUnit, x: Lanes) -> Lanes:
    power = functions.exp(_wide(unit), smaller(x, 20.0))
    grown = unit.multiply(power, unit.add(power, 2.0))
    return unit.round(unit.multiply(x, unit.multiply(grown, functions.reciprocal(_wide(unit), unit.add(grown, 2.0)))))
