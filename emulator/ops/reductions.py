"""Sums, means, extremes and variances."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from ttport.emulator.chip import formats, matrix
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import FP32, TILE
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.mode import ComputeMode, cut_to_bf16
from ttport.emulator.chip.sfpu import VectorUnit
from ttport.emulator.configs import Layout, WormholeComputeKernelConfig, math_of
from ttport.emulator.guards import axis_of, require, require_modelled, warn_inexact, warn_unless_exact
from ttport.emulator.memory import HEIGHT, L1_WIDTH_SHARDED_MEMORY_CONFIG, MemoryConfig
from ttport.emulator.ops.movement import doubt_order_of_shards, reshape, to_layout
from ttport.emulator.table import CORES, Options, op
from ttport.emulator.tensor import Tensor, with_padding

_NEUTRAL = {"sum": 0, "mean": 0, "max": -np.inf, "min": np.inf}


def _sum(x: Tensor, along_rows: bool, mean: bool, math: ComputeMode) -> np.ndarray:
    data, (height, width) = with_padding(x.values, Layout.TILE), x.shape[-2:]
    weight = 1 / (width if along_rows else height) if mean else 1.0
    if x.dtype is FP32 and math.fp32 and (mean or x.platform.kernels.float32_reductions):
        sums = _on_vector_unit(data, along_rows, weight, math.vector_unit)
    elif along_rows:
        sums = matrix.row_sums(data, width, apply(cut_to_bf16, weight).item(), math.phases, math.accumulator)
    else:
        stack = data.reshape(-1, *data.shape[-2:])
        sums = matrix.column_sums(stack, apply(cut_to_bf16, weight), math.phases, math.accumulator)
        sums = sums.reshape(*x.shape[:-2], 1, -1)
    return sums[..., :height, :width]


def _add(a: Lanes, b: Lanes, unit: VectorUnit) -> Lanes:
    return unit.add(a, b)


def _scale(x: Lanes, factor: Lanes, unit: VectorUnit) -> Lanes:
    return unit.multiply(x, factor)


def _on_vector_unit(data: np.ndarray, along_rows: bool, weight: float, unit: VectorUnit) -> np.ndarray:
    """Tile after tile, and then within the tile in the order of the unit's registers."""

    def chain(terms: Iterable[np.ndarray]) -> np.ndarray:
        return functools.reduce(lambda a, b: apply(_add, a, b, unit=unit), terms)

    lines = np.moveaxis(data, -1 if along_rows else -2, 0)
    tile = chain(lines.reshape(-1, TILE, *lines.shape[1:]))
    if along_rows:
        total = chain([tile[17::2], tile[16::2], tile[1:16:2], tile[:16:2]])
        while len(total) > 1:
            total = chain(np.split(total, 2))
    else:
        total = chain(chain(chain(np.split(face, 4)[::-1]) for face in np.split(tile, 2))[::-1])[None]
    return np.moveaxis(apply(_scale, total, weight, unit=unit), 0, -1 if along_rows else -2)


def reduced(
    name: str,
    x: Tensor,
    dim: int | Sequence[int] | None,
    keepdim: bool,
    memory_config: MemoryConfig | None,
    config: WormholeComputeKernelConfig | None,
    correction: bool,
) -> Tensor:
    rank = x.shape.rank
    require(x.device(), "the tensor must be on the device")
    require_modelled(not x.dtype.is_integer, f"{name} of integers")
    axes = tuple(range(rank)) if dim is None else tuple(axis_of(d, rank) for d in np.ravel(dim).tolist())
    within_tiles = x.is_tiled and rank >= 2 and axes in ((rank - 1,), (rank - 2,))
    x = to_layout(x, Layout.TILE)
    if x.shape != x.padded_shape:
        doubt_order_of_shards(x)
        if within_tiles and not x.dtype.is_block and name in _NEUTRAL:
            x.overwrite(x.values, _NEUTRAL[name])  # the input's own padding, as on the device
    if name in ("max", "min"):
        usual = within_tiles and (name == "max" or axes == (rank - 2,))
        warn_unless_exact(usual or not x.dtype.is_block, f"{name} of {x.dtype}, which ttnn transposes and rounds again")
        values = getattr(x.values, name)(axes, keepdims=True)
        if not (x.dtype is FP32 and x.platform.kernels.float32_reductions):
            values = apply(formats.unpack, values)
    elif within_tiles and name in ("sum", "mean"):
        math = math_of(config, ComputeMode(x.platform.arithmetic, 3 if x.platform.wormhole else 4, True))
        values = _sum(x, axes[0] == rank - 1, name == "mean", math)
    else:
        warn_inexact(f"{name}, other than a tiled sum or mean along one of the last two dimensions")
        options = {"ddof": int(correction)} if name in ("var", "std") else {}
        values = getattr(x.values, name)(axes, np.float64, keepdims=True, **options).astype(np.float32)
    data = with_padding(values, Layout.TILE)
    if name in ("max", "min") and usual and not x.dtype.is_block:  # the filled padding is reduced too
        across_rows = axes == (rank - 2,)
        padding = data[..., :1, x.shape[-1] :] if across_rows else data[..., x.shape[-2] :, :1]
        padding[...] = _NEUTRAL[name]
    data = apply(formats.pack, data, dtype=x.dtype)
    if memory_config is None and x.memory_config().memory_layout is HEIGHT and axes == (rank - 2,):
        memory_config = L1_WIDTH_SHARDED_MEMORY_CONFIG
    result = x.like(data, values.shape, memory_config=memory_config)
    return result if keepdim else reshape(result, np.delete(values.shape, axes).tolist())


def _enter(name: str, inexact: str, newer: Options, unmodelled: Options, corrects: bool | None = None) -> None:
    @op(name, inexact=inexact, unmodelled={"scalar": 1.0, **CORES, **unmodelled}, only_on={">=0.81.1": newer})
    def run(
        input_tensor: Tensor,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        memory_config: MemoryConfig | None = None,
        compute_kernel_config: WormholeComputeKernelConfig | None = None,
        correction: bool | None = corrects,
    ) -> Tensor:
        return reduced(name, input_tensor, dim, keepdim, memory_config, compute_kernel_config, bool(correction))


_FAST: Options = {"fast_and_approximate_mode": False}
_OTHER_DIMENSIONS = "unless tiled, and along one of the last two dimensions"
_enter("sum", _OTHER_DIMENSIONS, newer={**_FAST, "output_layout": None}, unmodelled={})
_enter("mean", _OTHER_DIMENSIONS, newer={"output_layout": None}, unmodelled=_FAST)
_enter("max", "of a block format, along a leading dimension", newer=_FAST, unmodelled={})
_enter("min", "of a block format, unless down the rows", newer=_FAST, unmodelled={})
_enter("var", "always", newer={}, unmodelled={}, corrects=True)
_enter("std", "always", newer={}, unmodelled={}, corrects=True)
