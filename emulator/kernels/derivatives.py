"""The backward kernels: a gradient times a function's derivative."""

import math

from ttport.emulator.chip import activations, functions
from ttport.emulator.chip.formats import negated
from ttport.emulator.chip.lanes import Lanes, where
from ttport.emulator.chip.sfpu import VectorUnit
from ttport.emulator.kernels.exponentials import TAYLOR_EXP, split_binades, times_power_of_two
from ttport.emulator.kernels.steps import horner, is_above, is_below, kernel

# In 2 x**2 / 9 - 1
_SECH_SQUARED = (
    6.33840343e-02,
    -0.146346136,
    6.00316524e-02,
    5.00465512e-02,
    3.59505516e-02,
    -0.143049916,
    0.147692045,
    -0.140162303,
    0.141578556,
    -0.115151202,
    5.58971869e-02,
)
# In x**2
_GELU_SLOPE = (
    4.2734988881e-09,
    -2.3764030743e-07,
    6.0921474869e-06,
    -9.7448595625e-05,
    1.1061388068e-03,
    -9.4142099842e-03,
    5.9766173363e-02,
    -2.659355402e-01,
    7.9788309336e-01,
)
_CUBE_WEIGHT, _TANH_SCALE = 0.044715, math.sqrt(2 / math.pi)


def _product(unit: VectorUnit, a: Lanes, b: Lanes | float) -> Lanes:
    """``mul_binary_tile``, of what the accumulator holds."""
    return unit.store(functions.multiply(unit, a, unit.store(b if isinstance(b, Lanes) else a.filled(b))))


def _sum(unit: VectorUnit, a: Lanes, b: Lanes | float) -> Lanes:
    return unit.store(unit.add(a, b))


@kernel
def tanh_backward(unit: VectorUnit, gradient: Lanes, x: Lanes) -> Lanes:
    size = functions.absolute(unit, x)
    middle = unit.polynomial(unit.mad(unit.multiply(size, size), 2 / 9, -1.0), *_SECH_SQUARED)
    rest, binades = split_binades(unit, unit.multiply_then_add(size, -2.0, math.log(4)))
    tail = times_power_of_two(horner(unit, rest, *TAYLOR_EXP[-5:]), binades)
    slope = where(is_below(unit, size, 3.0), middle, where(is_below(unit, size, 45.0), tail, 0))
    return _product(unit, gradient, unit.round(slope))


@kernel
def gelu_backward(unit: VectorUnit, gradient: Lanes, x: Lanes) -> Lanes:
    square = unit.multiply(x, x)
    middle = unit.multiply_then_add(x, unit.polynomial(square, *_GELU_SLOPE), 0.5)
    rest, binades = split_binades(unit, unit.multiply(square, -0.5))
    bell = times_power_of_two(unit.multiply(x, horner(unit, rest, *TAYLOR_EXP[-6:])), binades)
    inverse = functions.refined_reciprocal(unit, square, steps=2 if unit.fp32 else 1)
    correction = unit.mad(inverse, inverse, unit.add(negated(inverse), 1.0))
    tail = unit.multiply(unit.multiply(bell, (2 * math.pi) ** -0.5), correction)
    slope = where(is_below(unit, x, -3.0), where(is_above(unit, x, -13.375), tail, 0), middle)
    return _product(unit, gradient, unit.round(where(is_below(unit, x, 3.1719), slope, 1.0)))


@kernel
def gelu_tanh_backward(unit: VectorUnit, gradient: Lanes, x: Lanes) -> Lanes:
    """One tile operation after another, each of which is stored."""
    square = unit.store(activations.square(unit, x))
    cubic = _sum(unit, _product(unit, _product(unit, square, x), _CUBE_WEIGHT), x)
    gate = unit.store(functions.tanh(unit, _product(unit, cubic, _TANH_SCALE)))
    distribution = _product(unit, _sum(unit, gate, 1.0), 0.5)
    gate_slope = _sum(unit, negated(unit.store(activations.square(unit, gate))), 1.0)
    cubic_slope = _sum(unit, _product(unit, square, 3 * _CUBE_WEIGHT), 1.0)
    density = _product(unit, _product(unit, cubic_slope, gate_slope), _TANH_SCALE / 2)
    return _product(unit, gradient, _sum(unit, distribution, _product(unit, density, x)))
