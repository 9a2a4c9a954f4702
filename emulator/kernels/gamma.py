"""The logarithm of the gamma function, and its derivatives."""

import functools
import math

import numpy as np

from ttport.emulator.chip import functions
from ttport.emulator.chip.formats import INFINITY, NAN, flush, negated
from ttport.emulator.chip.lanes import Lanes, where
from ttport.emulator.chip.sfpu import VectorUnit, is_not_finite
from ttport.emulator.kernels.logarithms import cubic_log
from ttport.emulator.kernels.steps import (
    KERNELS,
    Ratio,
    horner,
    is_above,
    is_below,
    kernel,
    magnitude,
    piecewise_ratio,
    subtract,
    truncated,
)

POLYGAMMA_ORDERS = range(1, 12)
_FACTORIALS_A_BIT_HIGH = (2, 3, 5, 9, 11)  # by one in the last place, from the tgammaf of glibc before 2.41
_SUMMED_TERMS = 6  # of polygamma's series; the rest are estimated together

_LOG_OF_ROOT_OF_2_PI = math.log(2 * math.pi) / 2
_STIRLING = (-0.000595238, 0.0007936507, -0.0027777777, 0.0833333333)  # in 1 / z**2
_SLOPES_NEAR = {
    1.0: (-0.20738555, 0.27058081, -0.40068563, 0.82246703, -0.57721566),
    2.0: (-0.00738555, 0.02058081, -0.0673523, 0.32246703, 0.42278434),
}
_SHORT_LOG = (0.141711473, -0.868914247, 2.30986834, -1.58266556)

_FLOAT32_DIGAMMA = (
    Ratio(
        0.0,
        (
            3.3629592167e-12,
            2.334895477e-08,
            6.4513715188e-06,
            4.5299832709e-04,
            1.1159370653e-02,
            1.0760356486e-01,
            3.9686101675e-01,
            3.541829586e-01,
            -7.0374596119e-01,
            -1.2459139824,
            -4.2596286535e-01,
        ),
        (
            3.3732798776e-09,
            1.2610012732e-06,
            1.1463041301e-04,
            3.7117889151e-03,
            4.9985647202e-02,
            3.0081826448e-01,
            8.2736301422e-01,
            1.0,
            4.2596703768e-01,
            -6.3762914866e-08,
        ),
    ),
    Ratio(
        51.005,
        (
            3.8530168912e-14,
            2.296325497e-09,
            4.9248967852e-06,
            2.8495312547e-03,
            6.1410588531e-01,
            54.774037756,
            2010.2400217,
            26230.285816,
            55189.096727,
            -279150.17828,
            138563.37913,
        ),
        (
            2.5925175628e-10,
            6.9240316615e-07,
            4.7490052009e-04,
            1.2061770104e-01,
            12.89064791,
            593.83811201,
            11013.851737,
            63677.231206,
            1.0,
            -167242.99601,
        ),
    ),
)
_BF16_DIGAMMA = (
    Ratio(
        0.0,
        (8.7151519954e-02, 248.47094727, 19496.867188, 213984.54688, 215329.92188, -602870.5, -337671.90625),
        (41.351390839, 5124.6479492, 99775.71875, 408922.6875, 337601.5, 1.0),
    ),
)
_DIGAMMA_TAIL = 102.0


def _stirling(unit: VectorUnit, z: Lanes, log: Lanes, series: tuple[float, ...]) -> Lanes:
    start = unit.add(unit.mad(unit.add(z, -0.5), log, negated(z)), _LOG_OF_ROOT_OF_2_PI)
    inverse = functions.refined_reciprocal(unit, z, steps=2)
    return unit.mad(inverse, unit.polynomial(unit.multiply(inverse, inverse), *series), start)


def _float32_lgamma(unit: VectorUnit, z: Lanes) -> Lanes:
    result = _stirling(unit, z, functions.log(unit, z), _STIRLING)
    for centre, slope in _SLOPES_NEAR.items():
        offset = unit.add(z, -centre)
        near = unit.multiply(offset, unit.polynomial(offset, *slope))
        result = where(is_below(unit, magnitude(offset), 0.25), near, result)
    return where(is_below(unit, magnitude(unit.add(z, -0.5)), 0.01), math.log(math.pi) / 2, result)


@kernel
def lgamma(unit: VectorUnit, x: Lanes) -> Lanes:
    """Stirling's series from a half up, and the reflection formula below. Each step is stored."""
    is_reflected = is_below(unit, x, 0.5)
    z = where(is_reflected, unit.add(negated(x), 1.0), x)
    if unit.fp32:
        direct = _float32_lgamma(unit, z)
    else:
        direct = _stirling(unit, z, cubic_log(unit, z, _SHORT_LOG), _STIRLING[-2:])
        direct = unit.store(unit.round(where((x == 1.0) | (x == 2.0), 0, direct)))
    fraction = unit.store(where(is_not_finite(x), NAN, subtract(unit, x, truncated(x))))
    angle = unit.store(functions.multiply(unit, fraction, unit.store(x.filled(math.pi))))
    sine = where(truncated(x) == flush(x), 0, unit.store(functions.sin(unit, angle)))
    log_of_sine = unit.store(functions.log(unit, functions.absolute(unit, sine)))
    reflected = subtract(unit, unit.add(negated(log_of_sine), math.log(math.pi)), direct)
    result = where(is_reflected, reflected, direct)
    return where(magnitude(x) == INFINITY, INFINITY, result) if unit.fp32 else unit.round(result)


@kernel
def digamma(unit: VectorUnit, x: Lanes) -> Lanes:
    near = piecewise_ratio(unit, x, _FLOAT32_DIGAMMA if unit.fp32 else _BF16_DIGAMMA, newton_steps=2)
    inverse = functions.refined_reciprocal(unit, x, steps=2)
    square = unit.multiply(inverse, inverse)
    start = unit.multiply_then_add(inverse, -0.5, cubic_log(unit, x, _SHORT_LOG))
    far = unit.mad(negated(square), unit.mad(square, -0.0083333333, 0.0833333333), start)
    return where(is_above(unit, x, _DIGAMMA_TAIL), where(x == INFINITY, x, far), near)


def _squarings(unit: VectorUnit, base: Lanes, power: int) -> list[Lanes]:
    """The factors of a power."""
    factors = []
    for place in range(power.bit_length()):
        if power >> place & 1:
            factors.append(base)
        base = unit.multiply(base, base)
    return factors


def _product_onto(unit: VectorUnit, factors: list[Lanes], total: Lanes) -> Lanes:
    return unit.mad(functools.reduce(unit.multiply, factors[:-1]), factors[-1], total)


def _polygamma(order: int, unit: VectorUnit, x: Lanes) -> Lanes:
    """The first terms of the series, and Euler and Maclaurin's estimate of the others."""
    steps, total = 2 if unit.fp32 else 1, x.filled(0)
    for term in range(_SUMMED_TERMS):
        inverse = functions.refined_reciprocal(unit, unit.add(x, float(term)), steps)
        total = _product_onto(unit, [inverse, *_squarings(unit, inverse, order)], total)
    inverse = functions.refined_reciprocal(unit, unit.add(x, float(_SUMMED_TERMS)), steps)
    square = unit.multiply(inverse, inverse)
    ratios = (math.perm(order + 5, 5), 30240), (-math.perm(order + 3, 3), 720), (order + 1, 12), (1, order)
    weights = [float(np.float32(above) * np.float32(1 / below)) for above, below in ratios]  # the compiler's division
    tail = unit.multiply_then_add(inverse, 0.5, horner(unit, square, *weights))
    total = _product_onto(unit, [tail, *_squarings(unit, inverse, order)], total)
    factorial = total.filled(float(math.factorial(order))) + int(order in _FACTORIALS_A_BIT_HIGH)
    return unit.round(unit.multiply(total, factorial if order % 2 else negated(factorial)))


KERNELS.update({f"polygamma_{order}": functools.partial(_polygamma, order) for order in POLYGAMMA_ORDERS})
