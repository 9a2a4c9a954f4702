"""Activations that are pieced together from lines, or from the functions in ``functions``."""

from typing import NamedTuple

import numpy as np

from ttport.emulator.chip import fpu, functions
from ttport.emulator.chip.formats import MAGNITUDE
from ttport.emulator.chip.lanes import Lanes, float_bits, where
from ttport.emulator.chip.sfpu import VectorUnit, clamped


class _Line(NamedTuple):
    """A piece of a lookup table, with its slope and intercept as float16 bits."""

    start: float
    slope: int
    intercept: int


_GELU_LINES = (
    _Line(0.0, 0x322B, 0x86D8),
    _Line(0.5, 0x37E7, 0xB122),
    _Line(1.0, 0x38F3, 0xB479),
    _Line(1.5, 0x38E1, 0xB437),
    _Line(2.0, 0x3852, 0xAFA4),
    _Line(3.0, 0x3800, 0x0000),
)


def square(unit: VectorUnit, x: Lanes) -> Lanes:
    """``calculate_square``: one SFPMUL, which only some releases round."""
    if unit.arithmetic.kernels.rounded_square:
        return functions.multiply(unit, x, x)
    return unit.multiply(x, x)


def relu6(_: VectorUnit, x: Lanes) -> Lanes:
    """``relu_max`` with a limit of 6."""
    return clamped(x, 0, 6.0)


def leaky_relu(unit: VectorUnit, x: Lanes, slope: Lanes) -> Lanes:
    """``calculate_lrelu``: an SFPMUL on the lanes whose sign bit is set."""
    return where(x < 0, unit.multiply(x, slope), x)


def hardsigmoid(unit: VectorUnit, x: Lanes) -> Lanes:
    """One SFPMAD, clamped."""
    return clamped(unit.mad(x, 1 / 6, 0.5), 0, 1.0)


def hardswish(unit: VectorUnit, x: Lanes) -> Lanes:
    """``hardsigmoid``, stored, and then multiplied: float32 on the vector unit, and bf16 on the matrix unit."""
    gate = unit.store(hardsigmoid(unit, x))
    if unit.fp32:
        return unit.multiply(x, gate)
    return fpu.multiply(gate, x, fpu.PHASES, fpu.Accumulator(fp32=False))


def fast_gelu(unit: VectorUnit, x: Lanes) -> Lanes:
    """``calculate_gelu_appx``: ``x / 2``, plus one of six lines in ``|x|`` that SFPLUTFP32 looks up."""
    magnitude = x & MAGNITUDE
    slope = intercept = x.filled(0)
    for line in _GELU_LINES:
        reached = magnitude >= float_bits(line.start)
        slope = where(reached, _from_float16_bits(line.slope), slope)
        intercept = where(reached, _from_float16_bits(line.intercept), intercept)
    looked_up = unit.mad(slope, magnitude, intercept)
    return unit.mad(x, 0.5, looked_up)


def _from_float16_bits(bits: int) -> float:
    return float(np.uint16(bits).view(np.float16))
