"""Logarithms to other bases, and near one."""

import math

from ttport.emulator.chip import functions
from ttport.emulator.chip.formats import BIAS, EXPONENT_FIELD, FRACTION_BITS, INFINITY, NAN, SIGN, exponent
from ttport.emulator.chip.lanes import Lanes, to_float, where
from ttport.emulator.chip.sfpu import VectorUnit, is_not_finite, with_exponent
from ttport.emulator.kernels.steps import LN_2, LOG2_E, Kernel, kernel

_LOG10_E = 0.434294492
_COARSE_LN_2 = 0.692871
_XLOGY_CUBIC = (0.1058, -0.7166, 2.0871, -1.4753)


def _binade(x: Lanes) -> Lanes:
    """The power of two that leaves a rest within 0.75..1.5, as an integer in the exponent's place."""
    return (x - 0.75) & (SIGN | EXPONENT_FIELD)


def _log_of_parts(unit: VectorUnit, binade: Lanes, above_one: Lanes, last_step: Kernel) -> Lanes:
    if unit.fp32:
        curve = last_step(unit.polynomial(above_one, *functions.LOG_CURVE[:-1]), above_one, -0.5)
    else:
        curve = unit.multiply_then_add(above_one, -0.25, 0.363525391)
        curve = unit.mad(curve, above_one, -0.500976562)
    log_of_rest = unit.mad(curve, unit.multiply(above_one, above_one), above_one)
    return unit.mad(to_float(binade), LN_2 / 2**FRACTION_BITS, log_of_rest)


@kernel
def scaled_log(unit: VectorUnit, x: Lanes, scale: Lanes, is_fast: Lanes) -> Lanes:
    """``calculate_log_body``. The fast form only leaves out making +0 of -0 and subnormals."""
    return unit.round(_log(unit, x, where(is_fast == 0, unit.add(x, 0.0), x), scale))


def _log(unit: VectorUnit, given: Lanes, x: Lanes, scale: Lanes) -> Lanes:
    binade = _binade(given)
    result = unit.multiply(_log_of_parts(unit, binade, unit.add(x - binade, -1.0), unit.mad), scale)
    halved = functions.halved(x)
    result = where(is_not_finite(halved), unit.multiply(result, halved), result)
    return where(x < 0, NAN, result)


LOG_SCALES = {"log": 1.0, "log2": LOG2_E, "log10": _LOG10_E}


def unrounded_log(unit: VectorUnit, x: Lanes) -> Lanes:
    return _log(unit, x, unit.add(x, 0.0), x.filled(1.0))


def cubic_log(unit: VectorUnit, x: Lanes, cubic: tuple[float, ...]) -> Lanes:
    """The old, coarse logarithm, which ignores the sign."""
    series = unit.polynomial(with_exponent(x, BIAS), *cubic)
    return where(x == 0, -math.inf, unit.mad(to_float(exponent(x) - BIAS), _COARSE_LN_2, series))


@kernel
def xlogy(unit: VectorUnit, x: Lanes, y: Lanes) -> Lanes:
    log = unit.store(cubic_log(unit, unit.store(y), _XLOGY_CUBIC))
    return where(y < 0, NAN, unit.multiply(log, x))


@kernel
def log1p(unit: VectorUnit, x: Lanes) -> Lanes:
    return unit.round(unrounded_log1p(unit, x))


def unrounded_log1p(unit: VectorUnit, x: Lanes) -> Lanes:
    """``x`` and the one are scaled apart, so that their sum is not rounded."""
    total = unit.add(x, 1.0)
    binade = _binade(total)
    scaled_one_less_one = unit.mad(x.filled(-4.0) - binade, -0.25, -1.0)
    result = _log_of_parts(unit, binade, unit.add(x - binade, scaled_one_less_one), unit.multiply_then_add)
    result = where(total >= INFINITY, total, result)
    return where(total < 0, NAN, result)
