"""Ops that join tensors, or extend one."""

import math
from collections.abc import Sequence

import numpy as np

from ttport.emulator.chip.formats import BF16, FP32, TILE
from ttport.emulator.guards import (
    axis_of,
    require,
    require_modelled,
    warn_unless_exact,
    warn_unless_recorded,
    warn_unless_vetted,
)
from ttport.emulator.memory import (
    DRAM_MEMORY_CONFIG,
    HEIGHT,
    BufferType,
    MemoryConfig,
)
from ttport.emulator.ops.movement import as_stored, moved, reshape, through_compute, transpose
from ttport.emulator.table import CORES, Arguments, op
from ttport.emulator.tensor import Tensor


def _fills_known_shards(x: Tensor) -> bool:
    shards = x.memory_config().shard_spec
    return shards is not None and math.prod(shards.shape) * shards.num_cores() == x.logical_volume()


@op(
    unmodelled={"output_tensor": None},
    placement=CORES,
    inexact="of unknown or partly filled shards, and of narrow block formats except on Blackhole with 0.76.0",
)
def concat(
    tensors: Sequence[Tensor], dim: int = 0, *, memory_config: MemoryConfig | None = None, groups: int = 1
) -> Tensor:
    require(tensors, "needs at least one tensor")
    first = tensors[0]
    axis, rank = axis_of(dim, first.shape.rank), first.shape.rank
    for x in tensors:
        require(x.device(), "the tensors must be on the device")
        require_modelled(x.layout is first.layout, "concat of tiled with row-major tensors")
        require(x.dtype is first.dtype, "the tensors must share a dtype")
        others = [shape[:axis] + shape[axis + 1 :] for shape in (x.shape, first.shape) if len(shape) == rank]
        require(len(others) == 2 and others[0] == others[1], f"{x.shape} does not fit {first.shape}")
    require(groups == 1 or first.is_sharded(), "groups need sharded tensors")
    if len(tensors) == 1:
        return first.viewed(first.shape, memory_config or DRAM_MEMORY_CONFIG)
    has_batch = axis < rank - 2 and math.prod(first.shape[:axis]) > 1
    warn_unless_exact(not (first.is_sharded() and has_batch), "concat of a sharded batch along a leading dimension")
    if first.is_sharded() and not all(map(_fills_known_shards, tensors)):
        warn_unless_vetted("concat of unknown or partly filled shards, which ttnn may refuse or join wrongly")
    memory_config = memory_config or DRAM_MEMORY_CONFIG
    is_untilized = first.is_tiled and (rank == 1 or any(x.shape[axis] != x.padded_shape[axis] for x in tensors))
    if first.is_tiled and not (is_untilized or first.is_sharded() or first.dtype.is_block):
        return _of_whole_tiles(tensors, axis, memory_config)
    by_tensor = [np.split(x.values, groups, axis) if groups > 1 else [x.values] for x in tensors]
    pieces = [parts[group] for group in range(groups) for parts in by_tensor]
    values = np.concatenate(pieces, axis)
    if first.dtype.is_block and is_untilized and not first.is_sharded():
        first = first.like(first.data, dtype=BF16)
    result = moved(first, values, memory_config)
    # Rows that do not start on an aligned address are transposed, joined and transposed back.
    alignment = 32 if first.platform.wormhole else 64
    if axis == rank - 1 and first.dtype.is_block:
        in_dram = [x for x in tensors if x.memory_config().buffer_type is BufferType.DRAM]
        if any(x.shape[-1] % alignment for x in in_dram):  # ttnn counts a byte for each value
            warn_unless_recorded(first.platform, f"concat of {first.dtype} along an unaligned width")
            columns = np.concatenate([transpose(x, -2, -1).data for x in tensors], -2)
            turned = first.like(columns, (*values.shape[:-2], *values.shape[:-3:-1]), memory_config=DRAM_MEMORY_CONFIG)
            return transpose(turned, -2, -1, memory_config=memory_config)
    whole_tiles = first.is_tiled and not any(x.shape[-1] % TILE for x in tensors)
    if axis == rank - 1 and not whole_tiles and any(x.shape[-1] * 4 % alignment for x in tensors):
        return through_compute(result, first.platform.kernels.exact_moves)
    return result


def _of_whole_tiles(tensors: Sequence[Tensor], axis: int, memory_config: MemoryConfig) -> Tensor:
    """They are copied with their padding."""
    shape = list(tensors[0].shape)
    shape[axis] = sum(x.shape[axis] for x in tensors)
    data = np.concatenate([x.data for x in tensors], axis)
    return tensors[0].like(data, shape, memory_config=memory_config)


def _pad_to_shape(
    input_tensor: Tensor,
    output_padded_shape: Sequence[int],
    input_tensor_start: Sequence[int],
    value: float,
    **options: object,
) -> Arguments:
    axes = zip(output_padded_shape, input_tensor_start, input_tensor.shape, strict=True)
    padding = [(start, whole - start - size) for whole, start, size in axes]
    return {"input_tensor": input_tensor, "padding": padding, "value": value, **options}


@op(placement=CORES, overloads=[_pad_to_shape], inexact="of other shards than row-major ones by height")
def pad(
    input_tensor: Tensor,
    padding: Sequence[Sequence[int]],
    value: float,
    *,
    use_multicore: bool = True,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    """By a pair for each dimension."""
    x = input_tensor
    require(len(padding) <= x.shape.rank, "more padding than dimensions")
    widths = [(0, 0)] * (x.shape.rank - len(padding)) + [tuple(pair) for pair in padding]
    require(np.min(widths) >= 0, "padding cannot be negative")
    require(not (x.is_tiled and any(before for before, _ in widths)), "a tiled tensor cannot be padded at the front")
    if not np.any(widths):
        return x.viewed(x.shape, memory_config)
    keeps_shards = x.is_sharded() and not any(widths[-1])
    memory_config = memory_config or (x.memory_config() if keeps_shards else None)
    if x.is_sharded() and (x.is_tiled or x.memory_config().memory_layout is not HEIGHT):
        warn_unless_vetted("padding other shards than row-major ones by height, which ttnn may refuse")
    fill = as_stored(value, x.dtype)
    return moved(x, np.pad(x.values, np.array(widths), constant_values=fill), memory_config, fill)


@op(only_on={">=0.81.1": {"optional_output_tensor": None}})
def repeat(input_tensor: Tensor, repeat_dims: Sequence[int], *, memory_config: MemoryConfig | None = None) -> Tensor:
    require(input_tensor.device(), "the tensor must be on the device")
    if set(repeat_dims) == {1} and len(repeat_dims) <= input_tensor.shape.rank:
        return input_tensor.viewed(input_tensor.shape, memory_config)
    return moved(input_tensor, np.tile(input_tensor.values, tuple(repeat_dims)), memory_config)


def _roll_flattened(input_tensor: Tensor, shifts: int, **options: object) -> Arguments:
    return {"input_tensor": input_tensor, "shifts": shifts, "dim": None, **options}


@op(overloads=[_roll_flattened], inexact="of a block format, or of float32 along the last dimension")
def roll(
    input_tensor: Tensor,
    shifts: int | Sequence[int],
    dim: int | Sequence[int] | None,
    *,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    x, rank = input_tensor, input_tensor.shape.rank
    require(x.device(), "the tensor must be on the device")
    axes = None if dim is None else [axis_of(one, rank) for one in np.ravel(dim).tolist()]
    require(axes is None or len(axes) == np.size(shifts), "needs a shift for each dimension")
    may_be_cut = x.dtype is FP32 and (axes is None or rank - 1 in axes) and not x.platform.kernels.exact_moves
    is_unsure = x.dtype.is_block or (may_be_cut and x.is_sharded())
    warn_unless_exact(not is_unsure, f"rolling {x.dtype}, which ttnn may round on the way")
    if is_unsure or not may_be_cut:
        return moved(x, np.roll(x.values, shifts, axes), memory_config)
    warn_unless_recorded(x.platform, "rolling float32 along its rows")
    result = x if axes else reshape(x, (1, -1))
    for shift, axis in zip(np.ravel(shifts).tolist(), axes or [1], strict=True):
        if cut := -shift % result.shape[axis]:
            result = concat([moved(result, part) for part in np.split(result.values, [cut], axis)[::-1]], axis)
    return moved(x, result.values.reshape(x.shape), memory_config)
