"""Sums, means, extremes and variances."""

import math
from collections.abc import Sequence

import numpy as np

from ttport.emulator.chip import formats
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FP32, DataType
from ttport.emulator.chip.mode import ComputeMode, multiplied
from ttport.emulator.configs import Layout, WormholeComputeKernelConfig, math_of
from ttport.emulator.guards import (
    axis_of,
    require,
    require_modelled,
    warn_inexact,
    warn_unless_exact,
    warn_unless_recorded,
)
from ttport.emulator.memory import DRAM_MEMORY_CONFIG, HEIGHT, L1_WIDTH_SHARDED_MEMORY_CONFIG, MemoryConfig
from ttport.emulator.ops.movement import doubt_order_of_shards, moved, reshape, to_layout
from ttport.emulator.ops.sums import across_tiles, summed, summing_mode
from ttport.emulator.ops.variances import spread
from ttport.emulator.table import CORES, ELSEWHERE, Arguments, Options, op
from ttport.emulator.tensor import Tensor, with_padding

_NEUTRAL = {"sum": 0, "mean": 0, "max": -np.inf, "min": np.inf}
_OF_NOTHING = {**_NEUTRAL, "mean": np.nan, "var": np.nan, "std": np.nan, "prod": 1}
_OPPOSITE = {"max": "min", "min": "max"}
Axes = tuple[int, ...]


def _axes(dim: int | Sequence[int] | None, rank: int) -> Axes:
    if dim is None or not np.size(dim) or not rank:
        return tuple(range(rank))
    return tuple(sorted({axis_of(one, rank) for one in np.ravel(dim).tolist()}))


def _from_values(x: Tensor, values: np.ndarray) -> Tensor:
    data = with_padding(np.asarray(values, x.dtype.storage), Layout.TILE)
    if not x.dtype.is_integer:
        data = apply(formats.pack, data, dtype=x.dtype)
    return x.like(data, np.shape(values), memory_config=DRAM_MEMORY_CONFIG)


def _extreme(name: str, x: Tensor, axes: Axes, within_tiles: bool, scalar: float) -> Tensor:
    """The kernel scales its result."""
    name = _OPPOSITE[name] if scalar < 0 else name
    across_rows = axes == (x.shape.rank - 2,)
    usual = within_tiles and (name == "max" or across_rows)
    warn_unless_exact(usual or not x.dtype.is_block, f"{name} of {x.dtype}, which ttnn transposes and rounds again")
    values = np.asarray(getattr(x.values, name)(axes, keepdims=True))
    if not (x.dtype is FP32 and x.platform.kernels.float32_reductions):
        values = apply(formats.unpack, values)
    if scalar != 1:
        warn_unless_recorded(x.platform, f"{name} with a scalar")
        values = values * np.float32(scalar)
    result = _from_values(x, values)
    if usual and not x.dtype.is_block:  # the filled padding is reduced too
        padding = result.data[..., :1, x.shape[-1] :] if across_rows else result.data[..., x.shape[-2] :, :1]
        padding[...] = _NEUTRAL[name]
    return result


def _total(name: str, x: Tensor, axes: Axes, config: WormholeComputeKernelConfig | None, scalar: float) -> Tensor:
    if x.shape.rank == 1:
        return reshape(_total(name, reshape(x, (1, -1)), (1,), config, scalar), (1,))
    if name == "mean":
        scalar = float(np.float32(scalar) / np.float32(math.prod(x.shape[axis] for axis in axes)))
    return summed(x, axes, scalar, name == "mean", summing_mode(x, config))


def _spread(
    name: str, x: Tensor, axes: Axes, config: WormholeComputeKernelConfig | None, correction: bool, scalar: float
) -> Tensor:
    if math.prod(x.shape[axis] for axis in axes) == 1:  # ttnn fills it on the host
        return moved(x, np.full_like(x.values, np.nan if correction else 0))
    mode = math_of(config, ComputeMode(x.platform.arithmetic, 4, True))
    return _from_values(x, spread(name, x, axes, correction, scalar, mode))


def _product(x: Tensor, axes: Axes) -> Tensor:
    """Along a dimension, the matrix unit multiplies tile after tile into its bfloat16 accumulator."""
    if len(axes) == x.shape.rank or x.dtype is not BF16:
        warn_inexact("prod of all values, or of another format than bfloat16")
        return _from_values(x, x.values.astype(np.float64).prod(axes, keepdims=True))
    warn_unless_recorded(x.platform, "prod")
    values, mode = x.values, ComputeMode(x.platform.arithmetic, 4, False)
    for axis in reversed(axes):
        values, *factors = map(np.ascontiguousarray, np.split(values, x.shape[axis], axis))
        for factor in factors:
            values = apply(multiplied, values, factor, math=mode, dtype=BF16)
    return _from_values(x, values)


def reduced(
    name: str,
    x: Tensor,
    dim: int | Sequence[int] | None,
    keepdim: bool,
    memory_config: MemoryConfig | None,
    config: WormholeComputeKernelConfig | None = None,
    correction: bool = False,
    scalar: float = 1.0,
) -> Tensor:
    require(x.device(), "the tensor must be on the device")
    rank, axes, was_tiled = x.shape.rank, _axes(dim, x.shape.rank), x.is_tiled
    if not rank and name not in ("var", "std"):
        return x.like(x.data, memory_config=memory_config)
    along_one_side = rank >= 2 and axes in ((rank - 1,), (rank - 2,))
    within_tiles = was_tiled and along_one_side
    x = to_layout(x, Layout.TILE)
    if x.shape != x.padded_shape:
        doubt_order_of_shards(x)
        if within_tiles and x.dtype in (BF16, FP32) and name in _NEUTRAL:
            x.fill_padding(_NEUTRAL[name])  # the input's own padding, as on the device

    if not x.logical_volume():
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        result = _from_values(x, np.full(shape, _OF_NOTHING[name]))
    elif x.dtype.is_integer:
        is_modelled = name in ("sum", "max", "min") and x.dtype is DataType.INT32 and scalar == 1
        require_modelled(is_modelled, f"this {name} of {x.dtype}")
        warn_unless_recorded(x.platform, f"{name} of integers")
        result = _from_values(x, getattr(x.values, name)(axes, keepdims=True).astype(np.int32))
    elif name in _OPPOSITE:
        result = _extreme(name, x, axes, within_tiles, scalar)
    elif name in ("sum", "mean"):
        if not within_tiles or scalar != 1:
            warn_unless_recorded(x.platform, f"{name}, other than a plain one along one dimension of tiles,")
        result = _total(name, x, axes, config, scalar)
        if along_one_side and not was_tiled and x.platform.has_release(">=0.81.1"):
            result = to_layout(result, Layout.ROW_MAJOR)
    elif name == "prod":
        result = _product(x, axes)
    else:
        result = _spread(name, x, axes, config, correction, scalar)

    if memory_config is None and x.memory_config().memory_layout is HEIGHT and axes == (rank - 2,):
        memory_config = L1_WIDTH_SHARDED_MEMORY_CONFIG
    result = x.like(result.data, result.shape, layout=result.layout, memory_config=memory_config)
    return result if keepdim else reshape(result, [size for axis, size in enumerate(x.shape) if axis not in axes])


def _enter(name: str, inexact: str, newer: Options, unmodelled: Options, corrects: bool | None = None) -> None:
    @op(name, inexact=inexact, placement=CORES, unmodelled=unmodelled, only_on={">=0.81.1": newer})
    def run(
        input_tensor: Tensor,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        memory_config: MemoryConfig | None = None,
        compute_kernel_config: WormholeComputeKernelConfig | None = None,
        scalar: float = 1.0,
        correction: bool | None = corrects,
    ) -> Tensor:
        config = compute_kernel_config
        return reduced(name, input_tensor, dim, keepdim, memory_config, config, bool(correction), float(scalar))


_FAST: Options = {"fast_and_approximate_mode": False}
_OTHER_DIMENSIONS = "of some single tiles; and, except on Blackhole with 0.76.0, unless along one dimension of tiles"
_enter("sum", _OTHER_DIMENSIONS, newer={**_FAST, "output_layout": None}, unmodelled={})
_enter("mean", _OTHER_DIMENSIONS, newer={"output_layout": None}, unmodelled=_FAST)
_enter("max", "of a block format, along a leading dimension", newer=_FAST, unmodelled={})
_enter("min", "of a block format, unless down the rows", newer=_FAST, unmodelled={})
_OF_SPREAD = f"over several dimensions, with some compute configs, of some block formats; and {ELSEWHERE}"
_enter("var", _OF_SPREAD, newer={}, unmodelled={}, corrects=True)
_enter("std", _OF_SPREAD, newer={}, unmodelled={}, corrects=True)


def _into_a_tensor(input_tensor: Tensor, output_tensor: Tensor, *, dims: Sequence[int], **options: object) -> Arguments:
    return {"input_tensor": input_tensor, "dims": dims, "keepdim": True, "output_tensor": output_tensor, **options}


@op(
    output="output_tensor",
    overloads=[_into_a_tensor],
    inexact=f"of all values, or of another format than bfloat16; and {ELSEWHERE}",
)
def prod(
    input_tensor: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    dims: Sequence[int] | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    if isinstance(dim, Tensor):  # the other overload's output, which binds here too
        dim.take(reduced("prod", input_tensor, dims, True, memory_config))
        return dim
    return reduced("prod", input_tensor, dims or dim, keepdim, memory_config)


@op(
    "experimental.fast_reduce_nc",
    output="output",
    only_on={">=0.81.1": CORES},
    inexact="except on Blackhole with 0.76.0",
)
def fast_reduce_nc(
    input: Tensor,
    *,
    dims: Sequence[int] = (),
    memory_config: MemoryConfig = DRAM_MEMORY_CONFIG,
    compute_kernel_config: WormholeComputeKernelConfig | None = None,
) -> Tensor:
    """The result counts its tile padding as values."""
    x, axes = input, _axes(dims, input.shape.rank)
    require(x.device() and x.is_tiled and not x.dtype.is_integer, "needs tiled floats on the device")
    require(max(axes) < x.shape.rank - 2, "sums along leading dimensions only")
    warn_unless_recorded(x.platform, "fast_reduce_nc")
    mode = math_of(compute_kernel_config, ComputeMode(x.platform.arithmetic, 4, False))
    total = across_tiles(x, axes, mode, x.dtype, x.dtype)
    return x.like(total.data, total.padded_shape, memory_config=memory_config)
