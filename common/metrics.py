"""C25: how far one array is from another.

PCC ignores scale and offset, and ttnn's own version also ignores NaN. So it is reported here, and never decides.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ttport.common.tensors import as_array
from ttport.rules.errors import BadInputError


@dataclass(frozen=True)
class Comparison:
    pcc: float
    rrmse: float  # RMS of the error over RMS of the expected values
    typical: float  # the median error over that RMS: blind to a few outliers, but not to a wrong scale or offset
    max_error: float
    bias: float  # mean growth in magnitude, over the mean expected magnitude; truncation makes it negative
    equal_bits: float  # share of values that are the same float32; any NaN equals any other
    bad_values: int  # NaN or infinite where the expected value is not the same; left out of the errors above


def compare(actual: Any, expected: Any) -> Comparison:
    """Compare two arrays of one shape, NumPy or torch."""
    actual, expected = as_array(actual), as_array(expected)
    if actual.shape != expected.shape:
        raise BadInputError(f"cannot compare shape {actual.shape} with {expected.shape}")
    same = same_bits(actual, expected)
    finite = np.isfinite(actual) & np.isfinite(expected)
    got, wanted = actual[finite].astype(np.float64), expected[finite].astype(np.float64)
    error = got - wanted
    return Comparison(
        pcc=_correlation(got, wanted),
        rrmse=_ratio(math.sqrt(error @ error), math.sqrt(wanted @ wanted)),
        typical=_ratio(float(np.median(np.abs(error))), math.sqrt(wanted @ wanted / len(wanted)))
        if len(wanted)
        else 0.0,
        max_error=float(np.abs(error).max(initial=0)),
        bias=_ratio(float(error @ np.sign(wanted)), float(np.abs(wanted).sum())),
        equal_bits=float(same.mean()) if same.size else 1.0,
        bad_values=int(np.count_nonzero(~finite & ~same)),
    )


def same_bits(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype.kind != "f" or b.dtype.kind != "f":
        return np.asarray(a == b)
    with np.errstate(over="ignore", invalid="ignore"):
        a, b = a.astype(np.float32, copy=False), b.astype(np.float32, copy=False)
    return (a.view(np.uint32) == b.view(np.uint32)) | (np.isnan(a) & np.isnan(b))


def ulps(actual: np.ndarray, expected: np.ndarray, significant_bits: int) -> np.ndarray:
    """The error of each finite value, in units of the expected value's last place."""
    finite = np.isfinite(actual) & np.isfinite(expected)
    got, wanted = actual[finite].astype(np.float64), expected[finite].astype(np.float64)
    _, exponent = np.frexp(np.maximum(np.abs(wanted), np.finfo(np.float32).tiny))
    return np.abs(got - wanted) / np.ldexp(1.0, exponent - significant_bits)


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.inf if part else 0.0


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    if np.array_equal(a, b):
        return 1.0
    a, b = a - a.mean(), b - b.mean()
    spread = math.sqrt(a @ a) * math.sqrt(b @ b)
    return float(np.clip(a @ b / spread, -1, 1)) if spread else 0.0
