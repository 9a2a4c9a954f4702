"""The functions whose kernels only compare and select, in NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

Formula = Callable[..., Any]  # it gives an array, but NumPy's own return types vary

_SMALLEST = np.finfo(np.float32).tiny


def _flushed(x: np.ndarray) -> np.ndarray:
    return np.where(np.abs(x) < _SMALLEST, np.copysign(np.float32(0), x), x)


def _difference(x: np.ndarray, scalar: float) -> np.ndarray:
    """As an integer, whose sign is what the unit compares by. A NaN is positive."""
    difference = _flushed(_flushed(x) - np.float32(scalar))
    return np.where(np.isnan(difference), 1, difference.view(np.int32))


def _rank(x: np.ndarray) -> np.ndarray:
    """Integers in the unit's order of floats."""
    bits = np.asarray(x, np.float32).view(np.int32)
    return np.where(bits < 0, bits ^ np.iinfo(np.int32).max, bits)


def _round(x: np.ndarray, decimals: float) -> np.ndarray:
    whole = np.rint(_flushed(x) * np.float32(10.0**decimals))
    return np.where(whole == 0, 0, whole * np.float32(10.0**-decimals))


def _softshrink(x: np.ndarray, limit: float) -> np.ndarray:
    below = np.where(_difference(x, -limit) < 0, x + np.float32(limit), 0)
    return np.where(_difference(x, limit) > 0, x - np.float32(limit), below)


def _relu_max(x: np.ndarray, limit: float) -> np.ndarray:
    capped = np.where(_difference(x, limit) > 0, np.float32(limit), x)
    return np.where(np.signbit(capped), 0, capped)


EXACT: dict[str, Formula] = {
    "identity": lambda x: x,
    "fill": np.full_like,
    "eqz": lambda x: x == 0,
    "nez": lambda x: x != 0,
    "ltz": lambda x: x < 0,
    "lez": lambda x: x <= 0,
    "gtz": lambda x: x > 0,
    "gez": lambda x: x >= 0,
    "logical_not": lambda x: x.view(np.int32) == 0,
    "isnan": np.isnan,
    "isinf": np.isinf,
    "isposinf": np.isposinf,
    "isneginf": np.isneginf,
    "isfinite": np.isfinite,
    "signbit": np.signbit,
    "sign": lambda x: np.where(np.signbit(x), -1, x != 0),
    "heaviside": lambda x, at_zero: np.where(np.signbit(x), 0, np.where(x == 0, at_zero, 1)),
    "ceil": np.ceil,
    "trunc": np.trunc,
    "frac": lambda x: np.where(np.isfinite(x), _flushed(x) - np.trunc(x), np.nan),
    "round": _round,
    "threshold": lambda x, limit, value: np.where(_difference(x, limit) > 0, x, value),
    "hardshrink": lambda x, limit: np.where(_difference(np.abs(x), limit) > 0, x, 0),
    "softshrink": _softshrink,
    "relu_max": _relu_max,
    "relu_min": lambda x, limit: np.where(_difference(x, limit) < 0, limit, x),
    "maximum": lambda x, scalar: np.where(_rank(x) < _rank(scalar), scalar, x),
    "minimum": lambda x, scalar: np.where(_rank(x) < _rank(scalar), x, scalar),
}
