"""The kernels that sum, and the order in which ttnn chains them over several dimensions."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from ttport.emulator.chip import formats, fpu, matrix
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FACE, FP32, TILE, DataType
from ttport.emulator.chip.lanes import Lanes, negated_where
from ttport.emulator.chip.mode import ComputeMode, cut_to_bf16
from ttport.emulator.chip.sfpu import VectorUnit
from ttport.emulator.configs import Layout, WormholeComputeKernelConfig, math_of
from ttport.emulator.guards import warn_unless_exact
from ttport.emulator.memory import DRAM_MEMORY_CONFIG
from ttport.emulator.ops.movement import transpose
from ttport.emulator.tensor import Tensor, with_padding


def vector_add(a: Lanes, b: Lanes, unit: VectorUnit) -> Lanes:
    return unit.add(a, b)


def vector_multiply(a: Lanes, b: Lanes, unit: VectorUnit) -> Lanes:
    return unit.multiply(a, b)


def _on_vector_unit(data: np.ndarray, along_rows: bool, weight: float, unit: VectorUnit) -> np.ndarray:
    """Tile after tile, and then within the tile in the order of the unit's registers."""

    def chain(terms: Iterable[np.ndarray]) -> np.ndarray:
        return functools.reduce(lambda a, b: apply(vector_add, a, b, unit=unit), terms)

    lines = np.moveaxis(data, -1 if along_rows else -2, 0)
    tile = chain(lines.reshape(-1, TILE, *lines.shape[1:]))
    if along_rows:
        total = chain([tile[17::2], tile[16::2], tile[1:16:2], tile[:16:2]])
        while len(total) > 1:
            total = chain(np.split(total, 2))
    else:
        total = chain(chain(chain(np.split(face, 4)[::-1]) for face in np.split(tile, 2))[::-1])[None]
    return np.moveaxis(apply(vector_multiply, total, weight, unit=unit), 0, -1 if along_rows else -2)


def summing_mode(x: Tensor, config: WormholeComputeKernelConfig | None) -> ComputeMode:
    return math_of(config, ComputeMode(x.platform.arithmetic, 3 if x.platform.wormhole else 4, True))


def _packed(x: Tensor, values: np.ndarray, dtype: DataType) -> Tensor:
    data = apply(formats.pack, with_padding(values, Layout.TILE), dtype=dtype)
    return x.like(data, values.shape, dtype, Layout.TILE, DRAM_MEMORY_CONFIG)


def _within_tiles(x: Tensor, along_rows: bool, weight: float, is_mean: bool, math: ComputeMode) -> np.ndarray:
    data, (height, width) = with_padding(x.values, Layout.TILE), x.shape[-2:]
    if x.dtype is FP32 and math.fp32 and (is_mean or x.platform.kernels.float32_reductions):
        sums = _on_vector_unit(data, along_rows, weight, math.vector_unit)
        return sums[..., :height, :width]
    if x.dtype is not FP32 or not math.fp32:  # the weight has the input's precision
        weight = apply(cut_to_bf16, weight).item()
    if along_rows:
        sums = matrix.row_sums(data, width, weight, math.phases, math.accumulator)
    else:
        stack = data.reshape(-1, *data.shape[-2:])
        sums = matrix.column_sums(stack, weight, math.phases, math.accumulator).reshape(*x.shape[:-2], 1, -1)
    return sums[..., :height, :width]


def _of_one_tile(x: Tensor, weight: float, math: ComputeMode) -> np.ndarray:
    """Down the columns of all four faces, and then across those sums. Each step takes the root of the weight."""
    warn_unless_exact(x.dtype is BF16 and math.fp32 and weight > 0, "this reduction of a single tile")
    root = apply(cut_to_bf16, float(np.sqrt(np.float32(abs(weight)))))
    faces = with_padding(x.values, Layout.TILE).reshape(2, FACE, 2, FACE).swapaxes(1, 2)
    columns = matrix.column_sums(faces.reshape(1, -1, FACE), root, math.phases, math.accumulator)
    turned = np.tile(apply(cut_to_bf16, columns).reshape(1, FACE, 1), FACE)
    total = matrix.column_sums(turned, np.copysign(root, weight), math.phases, math.accumulator)
    return total[..., :1].reshape([1] * x.shape.rank)


def _along(x: Tensor, axis: int, weight: float, is_mean: bool, math: ComputeMode, dtype: DataType) -> Tensor:
    """A leading dimension changes places with the rows."""
    rank = x.shape.rank
    if axis < rank - 2:
        return transpose(_along(transpose(x, axis, -2), rank - 2, weight, is_mean, math, dtype), axis, -2)
    return _packed(x, _within_tiles(x, axis == rank - 1, weight, is_mean, math), dtype)


def _added_onto(total: Lanes, x: Lanes, accumulator: fpu.Accumulator) -> Lanes:
    """ELWADD of a tile and zeros, onto what the accumulator holds."""
    x = formats.unpack(x)
    units = formats.significand(x) >> (formats.SIGNIFICAND_BITS - formats.TF32_PRECISION)
    return fpu.accumulate(total, [fpu.Term(negated_where(x < 0, units), formats.exponent(x))], accumulator)


def across_tiles(x: Tensor, axes: Sequence[int], math: ComputeMode, between: DataType, dtype: DataType) -> Tensor:
    """Along leading dimensions, the last one first, by adding whole tiles."""
    for axis in sorted(axes, reverse=True):
        total = np.zeros_like(x.data.take([0], axis))
        for tiles in np.split(x.data, x.shape[axis], axis):
            apply(_added_onto, total, tiles, out=total, accumulator=math.accumulator)
        kept_as = dtype if axis == min(axes) else between
        shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        x = x.like(apply(formats.pack, total, dtype=kept_as), shape, kept_as, memory_config=DRAM_MEMORY_CONFIG)
    return x


def summed(x: Tensor, axes: Sequence[int], weight: float, is_mean: bool, math: ComputeMode) -> Tensor:
    """A tiled tensor's sum along sorted ``axes``, which stay with a size of one, times ``weight``."""
    rank, dtype = x.shape.rank, x.dtype
    is_bf16_sum = not is_mean and dtype is BF16
    between = FP32 if is_bf16_sum and 1 < len(axes) < rank else dtype
    leading = [axis for axis in axes if axis < rank - 2]
    if leading and not is_mean and weight == 1 and dtype in (BF16, DataType.BFLOAT8_B):
        axes = axes[len(leading) :]
        x = across_tiles(x, leading, math, between, between if axes else dtype)
    if list(axes) == [rank - 2, rank - 1]:
        if x.volume() == TILE * TILE:
            return _packed(x, _of_one_tile(x, weight, math), dtype)
        rows = _along(x, rank - 1, 1.0, is_mean, math, FP32 if is_bf16_sum else dtype)
        return _along(rows, rank - 2, weight, is_mean, math, dtype)
    for axis in reversed(axes):
        x = _along(x, axis, weight, is_mean and len(axes) == 1, math, dtype if axis == axes[0] else between)
        weight = 1.0
    return x
