"""var and std."""

from collections.abc import Sequence

import numpy as np

from ttport.emulator.activation import Activation, chained
from ttport.emulator.chip import formats
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FP32
from ttport.emulator.chip.mode import ComputeMode
from ttport.emulator.guards import require, warn_inexact, warn_unless_exact, warn_unless_recorded
from ttport.emulator.ops import welford
from ttport.emulator.tensor import Tensor


def _variance_along(name: str, x: Tensor, axis: int, correction: bool, math: ComputeMode) -> np.ndarray:
    warn_unless_recorded(x.platform, name)
    warn_unless_exact(math.fp32 and not math.approximate, f"{name} with math_approx_mode, or without fp32_dest_acc_en")
    is_transposed = axis < x.shape.rank - 2
    warn_unless_exact(not (x.dtype.is_block and is_transposed), f"{name} of a block format along a leading dimension")
    lines = np.moveaxis(x.values, axis, -1).reshape(-1, x.shape[axis])
    return welford.moments_of(lines, math, correction).variance


def spread(name: str, x: Tensor, axes: Sequence[int], correction: bool, scalar: float, math: ComputeMode) -> np.ndarray:
    """What the accumulator holds at the end, with a size of one along ``axes``."""
    require(math.fp32 or x.dtype is not FP32, "float32 input needs fp32_dest_acc_en")
    if len(axes) == 1:
        variance = _variance_along(name, x, axes[0], correction, math)
    else:
        warn_inexact(f"{name} over several dimensions")
        variance = x.values.var(tuple(axes), np.float64, ddof=int(correction), keepdims=True).astype(np.float32)
    if name == "var" and x.dtype is BF16 and axes[-1] == x.shape.rank - 1:
        variance = apply(formats.pack, variance, dtype=BF16)  # the kernel stores it, to transpose it
    steps = [Activation("sqrt")] if name == "std" else []
    if scalar != 1:
        steps.append(Activation("times", (abs(scalar) if name == "std" else float(np.float32(scalar) ** 2),)))
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return chained(variance, steps, math.vector_unit, FP32).reshape(shape)
