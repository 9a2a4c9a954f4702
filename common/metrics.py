"""C25: how far one array is from another.

PCC ignores scale and offset, and ttnn's own version also ignores NaN. So it is reported here, and never decides.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ttport.common.jit import compiled_with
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


def compare(actual: ArrayLike, expected: ArrayLike) -> Comparison:
    """Compare two arrays of one shape, NumPy or torch."""
    actual, expected = as_array(actual), as_array(expected)
    if actual.shape != expected.shape:
        raise BadInputError(f"cannot compare shape {actual.shape} with {expected.shape}")
    same = same_bits(actual, expected).ravel()
    finite = (np.isfinite(actual) & np.isfinite(expected)).ravel()
    got, wanted = actual.ravel(), expected.ravel()
    if (count := int(np.count_nonzero(finite))) < len(finite):
        got, wanted = got[finite], wanted[finite]
    kind = np.float32 if got.dtype == wanted.dtype == np.float32 else np.float64
    errors, pcc, squared_error, squared, growth, magnitude = _sums(
        got.astype(kind, copy=False), wanted.astype(kind, copy=False)
    )
    median, largest = _median_and_largest(errors) if count else (0.0, 0.0)
    return Comparison(
        pcc=pcc,
        rrmse=_ratio(math.sqrt(squared_error), math.sqrt(squared)),
        typical=_ratio(median, math.sqrt(squared / max(count, 1))),
        max_error=largest,
        bias=_ratio(growth, magnitude),
        equal_bits=np.count_nonzero(same) / same.size if same.size else 1.0,
        bad_values=len(finite) - int(np.count_nonzero(finite | same)),
    )


@compiled_with("reassoc")
def _sums(got: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, float, float, float, float, float]:
    """Each error's size, the correlation, and the sums of: error², wanted², error along wanted's sign, and |wanted|."""
    errors = np.empty(len(got))
    got_mean = wanted_mean = squared_error = squared = growth = magnitude = 0.0
    for i in range(len(got)):
        a, b = np.float64(got[i]).item(), np.float64(wanted[i]).item()
        errors[i] = abs(a - b)
        got_mean += a
        wanted_mean += b
        squared_error += (a - b) ** 2
        squared += b * b
        outwards = a - b if b > 0 else b - a
        growth += outwards if b != 0 else 0.0
        magnitude += abs(b)
    got_mean, wanted_mean = got_mean / len(got), wanted_mean / len(got)
    together = got_spread = wanted_spread = 0.0
    for i in range(len(got)):
        a, b = got[i] - got_mean, wanted[i] - wanted_mean
        together += a * b
        got_spread += a * a
        wanted_spread += b * b
    spread = math.sqrt(got_spread) * math.sqrt(wanted_spread)
    if squared_error == 0:
        pcc = 1.0
    elif spread:
        pcc = min(max(together / spread, -1.0), 1.0)
    else:
        pcc = 0.0
    return errors, pcc, squared_error, squared, growth, magnitude


def _median_and_largest(values: np.ndarray) -> tuple[float, float]:
    middle = len(values) // 2
    values.partition(middle)
    return float(values[middle] + values[: len(values) - middle].max()) / 2, float(values[middle:].max())


def same_bits(a: np.ndarray, b: np.ndarray) -> NDArray[np.bool_]:
    if a.dtype.kind != "f" or b.dtype.kind != "f":
        return np.asarray(a == b)
    with np.errstate(over="ignore", invalid="ignore"):
        a, b = a.astype(np.float32, copy=False), b.astype(np.float32, copy=False)
    return np.asarray((a.view(np.uint32) == b.view(np.uint32)) | (np.isnan(a) & np.isnan(b)))


def ulps(actual: np.ndarray, expected: np.ndarray, significant_bits: int) -> NDArray[np.float64]:
    """The error of each finite value, in units of the expected value's last place."""
    finite = np.isfinite(actual) & np.isfinite(expected)
    got, wanted = actual[finite].astype(np.float64), expected[finite].astype(np.float64)
    _, exponent = np.frexp(np.maximum(np.abs(wanted), np.finfo(np.float32).tiny))
    return np.asarray(np.abs(got - wanted) / np.ldexp(1.0, exponent - significant_bits))


def _ratio(part: float, whole: float) -> float:
    if whole:
        return part / whole
    return math.inf if part else 0.0
