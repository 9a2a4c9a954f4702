"""The kernels for integers, in NumPy. They wrap round as their formats do."""

import operator
from typing import NamedTuple

import numpy as np

from ttport.emulator.chip.formats import DataType
from ttport.emulator.kernels.formulas import EXACT, Formula

_SIGNED = (DataType.INT32,)
_WIDE = (*_SIGNED, DataType.UINT32)
_USUAL = (*_WIDE, DataType.UINT16)
_WORD_BITS = 32
_LOWEST = -(2**31)
_LCM_LIMIT = 2**15

COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}


class OnIntegers(NamedTuple):
    formula: Formula
    dtypes: tuple[DataType, ...] = _USUAL
    goes_wrong: Formula | None = None  # for which operands the kernel gives something else


def _is_no_count(_: np.ndarray, count: np.ndarray) -> np.ndarray:
    return (count < 0) | (count >= _WORD_BITS)


def _shifted(shift: np.ufunc, read_as: type[np.integer]) -> Formula:
    return lambda x, count: np.where(_is_no_count(x, count), 0, shift(x.astype(read_as), count.astype(read_as)))


def _is_wrong_right_shift(x: np.ndarray, count: np.ndarray) -> np.ndarray:
    return np.asarray((count.astype(np.int32) < 0) | ((count >= _WORD_BITS) & (x.astype(np.int32) < 0)))


def _rest(function: np.ufunc) -> Formula:
    return lambda a, b: np.where(b == 0, a, function(a, b))


def _has_lowest(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The unit converts integers by sign and magnitude, and the lowest has none."""
    return np.asarray((a == _LOWEST) | (b == _LOWEST))


def _has_no_quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray(_has_lowest(a, b) | (b == 0))


def _is_too_long_for_lcm(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.logical_or(np.abs(a.astype(np.int64)) >= _LCM_LIMIT, np.abs(b.astype(np.int64)) >= _LCM_LIMIT)


def _truncating_divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    quotient: np.ndarray = (a - np.fmod(a, b)) // b
    return quotient


UNARY = {
    "identity": OnIntegers(EXACT["identity"], (*_USUAL, DataType.UINT8)),
    "fill": OnIntegers(np.full_like),
    "square": OnIntegers(np.square),
    "logical_not": OnIntegers(np.logical_not),
    **{name: OnIntegers(EXACT[name]) for name in ("eqz", "nez")},
    **{name: OnIntegers(EXACT[name], _SIGNED) for name in ("ltz", "lez", "gtz", "gez")},
    "signbit": OnIntegers(EXACT["ltz"], _SIGNED),
    "absolute": OnIntegers(np.abs, _SIGNED),
    "neg": OnIntegers(np.negative, _SIGNED),
    "bitwise_not": OnIntegers(np.invert, _SIGNED),
    "relu": OnIntegers(lambda x: np.maximum(x, 0)),
    "relu_min": OnIntegers(np.maximum),
    "relu_max": OnIntegers(lambda x, limit: np.minimum(x, limit).clip(0)),
    "clamp": OnIntegers(np.clip, _SIGNED),
    "maximum": OnIntegers(np.maximum, _WIDE),
    "minimum": OnIntegers(np.minimum, _WIDE),
}
BINARY = {
    **{name: OnIntegers(comparison) for name, comparison in COMPARISONS.items()},
    **{name: OnIntegers(getattr(np, name)) for name in ("add", "subtract", "multiply")},
    **{name: OnIntegers(getattr(np, name)) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")},
    **{name: OnIntegers(getattr(np, name)) for name in ("logical_and", "logical_or", "logical_xor")},
    **{name: OnIntegers(getattr(np, name), _WIDE) for name in ("maximum", "minimum")},
    "remainder": OnIntegers(_rest(np.remainder), _SIGNED, _has_lowest),
    "fmod": OnIntegers(_rest(np.fmod), _SIGNED, _has_lowest),
    "floor_divide": OnIntegers(np.floor_divide, _SIGNED, _has_no_quotient),
    "trunc_divide": OnIntegers(_truncating_divide, _SIGNED, _has_no_quotient),
    "divide": OnIntegers(np.divide, _SIGNED, _has_lowest),  # its float32 quotient is ``integer_divide``'s
    "gcd": OnIntegers(np.gcd, _SIGNED),
    "lcm": OnIntegers(np.lcm, _SIGNED, _is_too_long_for_lcm),
    "rsub": OnIntegers(lambda a, b: b - a),
    "squared_difference": OnIntegers(lambda a, b: np.square(a - b)),
    "bitwise_left_shift": OnIntegers(_shifted(np.left_shift, np.uint32)),
    "logical_left_shift": OnIntegers(_shifted(np.left_shift, np.uint32), _WIDE),
    "bitwise_right_shift": OnIntegers(_shifted(np.right_shift, np.int32), _USUAL, _is_wrong_right_shift),
    "logical_right_shift": OnIntegers(_shifted(np.right_shift, np.uint32), _WIDE),
}
