"""Running sums and products. The vector unit keeps the running value in float32."""

import numpy as np

from ttport.emulator.chip import formats
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FP32, TILE, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.mode import ComputeMode, added
from ttport.emulator.chip.sfpu import VectorUnit
from ttport.emulator.configs import Layout, WormholeComputeKernelConfig, math_of
from ttport.emulator.guards import (
    axis_of,
    require,
    require_modelled,
    warn_inexact,
    warn_unless_exact,
    warn_unless_recorded,
)
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.ops.casts import typecast
from ttport.emulator.ops.movement import moved
from ttport.emulator.ops.sums import vector_add, vector_multiply
from ttport.emulator.table import ELSEWHERE, op
from ttport.emulator.tensor import Tensor

_ELSEWHERE = "into a tensor of another dtype; and of floats, except on Blackhole with 0.76.0"
_INTEGRAL_CHANNELS = 256
_INTEGRAL_BLOCK = 48  # rows of an image that the kernel sums in one go


def _running_floats(terms: np.ndarray, multiplies: bool, unit: VectorUnit) -> np.ndarray:
    step, total = (vector_multiply, 1.0) if multiplies else (vector_add, 0.0)
    totals = np.empty_like(terms)
    for term, out in zip(terms, totals, strict=True):
        apply(step, term, total, out=out, unit=unit)
        total = out
    return totals


def _scan(
    x: Tensor, dim: int, multiplies: bool, dtype: DataType | None, backwards: bool, memory_config: MemoryConfig | None
) -> Tensor:
    require(x.device(), "the tensor must be on the device")
    x = typecast(x, dtype or x.dtype)
    if not x.shape.rank or not x.logical_volume():
        return x
    require(x.layout is Layout.TILE and not x.is_sharded(), "needs an interleaved tensor in TILE_LAYOUT")
    require_modelled(not x.dtype.is_block, f"a running sum or product of {x.dtype}")
    axis, order = axis_of(dim, x.shape.rank), slice(None, None, -1 if backwards else 1)
    lines = np.moveaxis(x.values, axis, 0)[order]
    terms = np.ascontiguousarray(lines).reshape(len(lines), -1)
    if x.dtype.is_integer:
        totals = (np.multiply if multiplies else np.add).accumulate(terms, dtype=terms.dtype)
    else:
        warn_unless_recorded(x.platform, "a running sum or product")
        totals = _running_floats(terms, multiplies, VectorUnit(x.platform.arithmetic, fp32=True))
        totals = apply(formats.pack, totals, dtype=x.dtype)
    return moved(x, np.moveaxis(totals.reshape(lines.shape)[order], 0, axis), memory_config)


def _fitted(out: Tensor | None, result: Tensor) -> Tensor:
    """ttnn gives ``out`` the result's memory, whatever its format."""
    if out is not None and out.dtype is not result.dtype:
        warn_inexact("what an output tensor of another dtype holds after a running sum or product")
        out.dtype = result.dtype
    return result


@op(output="out", only_on={">=0.81.1": {"disable_compensated_sum": False}}, inexact=_ELSEWHERE)
def cumsum(
    input: Tensor,
    dim: int,
    *,
    dtype: DataType | None = None,
    reverse_order: bool = False,
    out: Tensor | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    return _fitted(out, _scan(input, dim, False, dtype, reverse_order, memory_config))


@op(output="out", inexact=_ELSEWHERE)
def cumprod(
    input_tensor: Tensor,
    dim: int,
    *,
    dtype: DataType | None = None,
    reverse_order: bool = False,
    out: Tensor | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    return _fitted(out, _scan(input_tensor, dim, True, dtype, reverse_order, memory_config))


def _decayed(x: Lanes, average: Lanes, alpha: Lanes, beta: Lanes, unit: VectorUnit) -> Lanes:
    return unit.mad(beta, x, unit.multiply(alpha, average))


def _stored(x: Lanes, unit: VectorUnit, dtype: DataType) -> Lanes:
    return formats.pack(unit.store(x), dtype)


@op(output="out", placement={"core_grid": None}, inexact=f"without fp32_dest_acc_en; otherwise, {ELSEWHERE}")
def ema(
    input_tensor: Tensor,
    alpha: float,
    *,
    memory_config: MemoryConfig | None = None,
    compute_kernel_config: WormholeComputeKernelConfig | None = None,
) -> Tensor:
    """An exponential moving average along each row, from zero."""
    x = input_tensor
    require(x.is_tiled and x.dtype is BF16 and x.shape.rank == 4, "needs tiled bfloat16 of rank 4")
    math = math_of(compute_kernel_config, ComputeMode(x.platform.arithmetic, 4, True))
    warn_unless_exact(math.fp32, "ema without fp32_dest_acc_en")
    warn_unless_recorded(x.platform, "ema")
    columns = np.ascontiguousarray(x.data.reshape(-1, x.padded_shape[-1]).T)
    averages, before = np.empty_like(columns), np.zeros_like(columns[0])
    beta = float(np.float32(1) - np.float32(alpha))
    for column, average in zip(columns, averages, strict=True):
        before = apply(_decayed, column, before, float(alpha), beta, out=average, unit=math.vector_unit)
    data = apply(_stored, np.ascontiguousarray(averages.T), unit=math.vector_unit, dtype=BF16)
    return x.like(data, memory_config=memory_config)


def _summed_down(image: np.ndarray, math: ComputeMode) -> np.ndarray:
    """On the matrix unit. Each running sum is packed, read back, and packed again."""
    totals, total = np.empty_like(image), np.zeros_like(image[0])
    for row, out in zip(image, totals, strict=True):
        total = apply(formats.unpack, apply(added, row, total, math=math, dtype=math.scratch), out=out)
    return totals


@op("experimental.intimg", inexact=f"of more than {_INTEGRAL_BLOCK} rows; and {ELSEWHERE}")
def intimg(input_tensor: Tensor) -> Tensor:
    """The integral image of [1, height, width, channels]. Across the width, the vector unit sums each tile."""
    x = input_tensor
    require(x.is_tiled and x.shape.rank == 4 and x.shape[0] == 1, "needs one tiled image of rank 4")
    require_modelled(x.dtype in (BF16, FP32), f"intimg of {x.dtype}")
    require_modelled(
        x.padded_shape[-1] == _INTEGRAL_CHANNELS, "intimg but of 256 channels, for which its kernel is written"
    )
    warn_unless_recorded(x.platform, "intimg")
    warn_unless_exact(x.shape[1] <= _INTEGRAL_BLOCK, f"intimg of more than {_INTEGRAL_BLOCK} rows")
    math = ComputeMode(x.platform.arithmetic, 4, x.dtype is FP32)
    columns = _summed_down(x.data[0], math).swapaxes(0, 1)
    totals = np.empty(columns.shape, np.float32)
    for first in range(0, len(columns), TILE):
        running = _running_floats(np.ascontiguousarray(columns[first : first + TILE]), False, math.vector_unit)
        running = apply(_stored, running, unit=math.vector_unit, dtype=x.dtype)
        totals[first : first + TILE] = (
            apply(added, running, totals[first - 1], math=math, dtype=x.dtype) if first else running
        )
    return x.like(np.ascontiguousarray(totals.swapaxes(0, 1)))
