"""The error function, and the cheaper forms of tanh, sigmoid and GELU."""

from ttport.emulator.chip import functions
from ttport.emulator.chip.lanes import Lanes, where
from ttport.emulator.chip.sfpu import VectorUnit, clamped, smaller, with_sign
from ttport.emulator.kernels.steps import kernel, magnitude

# Polynomials in x**2
_BF16_ERF_NUMERATOR = (7.4481184425e-04, 4.5400281738e-02, 2.7609212279e-01, 1.1280932447)
_BF16_ERF_DENOMINATOR = (2.4813862145e-05, 8.2844606784e-03, 1.367576481e-01, 5.7439188334e-01, 1.0)
_ERF_LIMIT = 10.0
# Slope and intercept, from 0, 1 and 2 on
_Lines = tuple[tuple[float, float], ...]
_TANH_LINES: _Lines = ((0.90625, 0.0), (0.09375, 0.8125), (0.0, 1.0))
_SIGMOID_LINES: _Lines = ((0.2265625, 0.0), (0.265625, -0.046875), (0.0, 0.5))


def _erf(unit: VectorUnit, x: Lanes, newton_steps: int) -> Lanes:
    """A ratio of two polynomials, which is stored without rounding."""
    x = with_sign(smaller(functions.absolute(unit, x), _ERF_LIMIT), x)
    square = unit.multiply(x, x)
    above = functions.ERF_NUMERATOR if unit.fp32 else _BF16_ERF_NUMERATOR
    below = functions.ERF_DENOMINATOR if unit.fp32 else _BF16_ERF_DENOMINATOR
    numerator = unit.multiply(unit.polynomial(square, *above), x)
    inverse = functions.refined_reciprocal(unit, unit.polynomial(square, *below), newton_steps)
    return clamped(unit.multiply(numerator, inverse), -1.0, 1.0)


@kernel
def erf(unit: VectorUnit, x: Lanes) -> Lanes:
    return _erf(unit, x, newton_steps=2)


@kernel
def fast_erf(unit: VectorUnit, x: Lanes) -> Lanes:
    return _erf(unit, x, newton_steps=0)


def _looked_up(unit: VectorUnit, x: Lanes, lines: _Lines) -> Lanes:
    """SFPLUT: one of three lines in ``|x|``, with the sign of ``x``."""
    size = magnitude(x)
    slope = intercept = x.filled(0)
    for start, line in enumerate(lines):
        reached = size >= float(start)
        slope, intercept = where(reached, line[0], slope), where(reached, line[1], intercept)
    return with_sign(unit.mad(slope, size, intercept), x)


@kernel
def fast_tanh(unit: VectorUnit, x: Lanes) -> Lanes:
    return _looked_up(unit, x, _TANH_LINES)


@kernel
def fast_sigmoid(unit: VectorUnit, x: Lanes) -> Lanes:
    return unit.add(_looked_up(unit, x, _SIGMOID_LINES), 0.5)


@kernel
def gelu_tanh(unit: VectorUnit, x: Lanes) -> Lanes:
    cubic = unit.multiply(x, unit.mad(unit.multiply(x, x), 0.044715, 1.0))
    gate = functions.tanh(VectorUnit(unit.arithmetic, fp32=True), unit.multiply(cubic, 0.7978845608028654))
    half = unit.multiply(x, 0.5)
    return unit.round(unit.mad(half, gate, half))


@kernel
def softsign(unit: VectorUnit, x: Lanes) -> Lanes:
    denominator = unit.add(functions.absolute(unit, x), 1.0)
    return unit.multiply(x, functions.refined_reciprocal(unit, denominator, steps=2))


@kernel
def hardmish(unit: VectorUnit, x: Lanes) -> Lanes:
    return unit.multiply(x, clamped(unit.mad(x, 0.5, 1.0), 0, 1.0))
