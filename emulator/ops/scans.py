"""Running sums and products. The vector unit keeps the running value in float32."""

import numpy as np

from ttport.emulator.chip import formats
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import DataType
from ttport.emulator.chip.sfpu import VectorUnit
from ttport.emulator.configs import Layout
from ttport.emulator.guards import axis_of, require, require_modelled, warn_unless_recorded
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.ops.casts import typecast
from ttport.emulator.ops.movement import moved
from ttport.emulator.ops.sums import vector_add, vector_multiply
from ttport.emulator.table import op
from ttport.emulator.tensor import Tensor

_ELSEWHERE = "of floats, except on Blackhole with 0.76.0"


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


@op(output="out", only_on={">=0.81.1": {"disable_compensated_sum": False}}, inexact=_ELSEWHERE)
def cumsum(
    input: Tensor,
    dim: int,
    *,
    dtype: DataType | None = None,
    reverse_order: bool = False,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    return _scan(input, dim, False, dtype, reverse_order, memory_config)


@op(output="out", inexact=_ELSEWHERE)
def cumprod(
    input_tensor: Tensor,
    dim: int,
    *,
    dtype: DataType | None = None,
    reverse_order: bool = False,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    return _scan(input_tensor, dim, True, dtype, reverse_order, memory_config)
