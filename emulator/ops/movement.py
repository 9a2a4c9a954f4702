"""Ops that move values: layout changes, reshapes, slices and joins."""

import builtins
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ttport.emulator.chip import formats
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FP32, TILE, DataType
from ttport.emulator.choices import ttnn_choices
from ttport.emulator.configs import Layout, TileReshapeMapMode
from ttport.emulator.guards import (
    axis_of,
    require,
    require_modelled,
    warn_inexact,
    warn_unless_exact,
    warn_unless_vetted,
)
from ttport.emulator.memory import (
    BLOCK,
    DRAM_MEMORY_CONFIG,
    HEIGHT,
    L1_MEMORY_CONFIG,
    L1_WIDTH_SHARDED_MEMORY_CONFIG,
    CoreRangeSet,
    MemoryConfig,
)
from ttport.emulator.ops.casts import typecast
from ttport.emulator.table import CORES, Arguments, op
from ttport.emulator.tensor import Tensor, padded_shape, with_padding

_LEFTOVER = 96  # stands for whatever the memory held, where the device leaves padding unwritten
_STRIP = 256  # a transpose is copied so many columns at a time, whose source rows stay in the cache


@dataclass(frozen=True)
class _Padded:
    logical: Sequence[int]
    padded: Sequence[int]


def moved(
    source: Tensor,
    values: np.ndarray,
    memory_config: MemoryConfig | None = None,
    fill: float = 0,
    layout: Layout | None = None,
) -> Tensor:
    """``values`` as a new tensor. In a block format they have new neighbours, and so a new shared exponent."""
    layout = layout or source.layout
    data = with_padding(values, layout, fill)
    if source.dtype.is_block:
        data = apply(formats.pack, data, dtype=source.dtype, precise=True)
    return source.like(data, values.shape, layout=layout, memory_config=memory_config)


def _through_compute(x: Tensor, exact: bool = True) -> Tensor:
    """Some moves pass a compute core, which has no NaN, -0 or subnormals in bf16, and may cut float32 to TF32."""
    if x.device() is None or x.dtype not in (BF16, FP32) or (x.dtype is FP32 and exact):
        return x
    return x.like(apply(formats.pack, x.data, dtype=BF16) if x.dtype is BF16 else apply(formats.unpack, x.data))


@op(inexact="with a change of dtype, other than bfloat16 to float32")
def to_layout(
    tensor: Tensor,
    layout: Layout,
    dtype: DataType | None = None,
    memory_config: MemoryConfig | None = None,
    sub_core_grids: CoreRangeSet | None = None,
    pad_value: float = 0.0,
) -> Tensor:
    if layout is tensor.layout:
        return tensor
    if layout is Layout.TILE and tensor.is_sharded() and not ttnn_choices():
        (memory_config or tensor.memory_config()).check_fits(padded_shape(tensor.shape, layout), TILE)
    if tensor.dtype.is_block:
        tensor = tensor.like(tensor.data, dtype=BF16)
    result = _through_compute(moved(tensor, tensor.values, memory_config, pad_value, layout))
    if dtype is None or dtype is result.dtype:
        return result
    require(layout is Layout.TILE, "cannot change the dtype on the way to ROW_MAJOR_LAYOUT")
    require_modelled(
        tensor.device() and not (dtype.is_integer or tensor.dtype.is_integer), f"to_layout into {dtype} here"
    )
    warn_unless_exact(tensor.dtype is BF16 and dtype is FP32, "a change of dtype while changing the layout")
    return typecast(result, dtype)


def _keeps_its_rows(x: Tensor, shape: Sequence[int]) -> bool:
    """Then no value moves in memory, and ttnn makes a view."""
    (height, width), (new_height, new_width) = (1, 1, *x.shape)[-2:], (1, 1, *shape)[-2:]
    same_tiles = height == new_height or height % TILE == new_height % TILE == 0
    return width == new_width and (same_tiles or not x.is_tiled)


def _with_padded_shape(
    input_tensor: Tensor, logical_shape: Sequence[int], padded_shape: Sequence[int], **options: object
) -> Arguments:
    return {"input_tensor": input_tensor, "shape": _Padded(logical_shape, padded_shape), **options}


@op(
    overloads=[_with_padded_shape],
    inexact="of width or block shards",
    placement={**CORES, "reshape_tile_mode": TileReshapeMapMode.CACHE},
    unmodelled={"skip_padding_fill": False},
)
def reshape(
    input_tensor: Tensor,
    shape: Sequence[int] | _Padded,
    *,
    memory_config: MemoryConfig | None = None,
    pad_value: float | None = None,
) -> Tensor:
    x = input_tensor
    if isinstance(shape, _Padded):
        is_usual = tuple(shape.padded) == padded_shape(shape.logical, x.layout)
        require_modelled(is_usual, "padding beyond the next whole tile")
        if x.is_tiled and x.padded_shape[-2:] == tuple(shape.padded)[-2:] and x.volume() == math.prod(shape.padded):
            return x.viewed(shape.logical, memory_config)  # only the border between values and padding moves
        shape = shape.logical
    sizes = list(shape)
    require(sizes.count(-1) <= 1, "only one size can be -1")
    if -1 in sizes and 0 not in sizes:
        sizes[sizes.index(-1)] = x.logical_volume() // -math.prod(sizes)
    require(
        min(sizes, default=0) >= 0 and math.prod(sizes) == x.logical_volume(), f"cannot make {x.shape} {list(shape)}"
    )
    if _keeps_its_rows(x, sizes):
        return x.viewed(sizes, memory_config)
    if x.is_sharded() and x.memory_config().memory_layout is not HEIGHT:
        warn_unless_vetted("reshaping width or block shards, which ttnn may refuse")
    fill = _LEFTOVER if pad_value is None and not x.dtype.is_block else pad_value or 0
    return moved(x, x.values.reshape(sizes), memory_config, fill)


@op()
def view(input_tensor: Tensor, shape: Sequence[int]) -> Tensor:
    result = reshape(input_tensor, shape)
    require(_keeps_its_rows(input_tensor, result.shape), "cannot move values; use reshape")
    return result


@op()
def unsqueeze(input_tensor: Tensor, dim: int) -> Tensor:
    at = axis_of(dim, input_tensor.shape.rank + 1)
    return reshape(input_tensor, (*input_tensor.shape[:at], 1, *input_tensor.shape[at:]))


@op()
def squeeze(input_tensor: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    rank = input_tensor.shape.rank
    axes = range(rank) if dim is None else [axis_of(one, rank) for one in np.ravel(dim).tolist()]
    kept = [size for axis, size in enumerate(input_tensor.shape) if size != 1 or axis not in axes]
    return reshape(input_tensor, kept)


def _where_permuted(x: Tensor, axes: Sequence[int]) -> MemoryConfig | None:
    """None where the result lies as the input does."""
    by_height = x.memory_config().memory_layout is HEIGHT
    if x.is_sharded() and not x.is_tiled and not by_height:
        return L1_MEMORY_CONFIG
    if by_height and x.is_tiled and axes[-1] == len(axes) - 2:
        return L1_WIDTH_SHARDED_MEMORY_CONFIG
    return None


def _permute_with_pad_value(input_tensor: Tensor, dims: Sequence[int], pad_value: float) -> Arguments:
    return {"input_tensor": input_tensor, "dims": dims, "pad_value": pad_value}


@op(overloads=[_permute_with_pad_value])
def permute(
    input_tensor: Tensor, dims: Sequence[int], *, memory_config: MemoryConfig | None = None, pad_value: float = 0.0
) -> Tensor:
    x, rank = input_tensor, input_tensor.shape.rank
    require(x.device(), "the tensor must be on the device")
    axes = [axis_of(dim, rank) for dim in dims]
    require(sorted(axes) == list(range(rank)), f"{list(dims)} is not a permutation of {rank} dimensions")
    longer = [axis for axis in axes if x.shape[axis] > 1]
    shape = [x.shape[axis] for axis in axes]
    if memory_config is None and axes != sorted(axes):
        memory_config = _where_permuted(x, axes)
    keeps_tiles = not x.is_tiled or axes[-2:] == sorted(axes)[-2:]
    if longer == sorted(longer) and keeps_tiles and _keeps_its_rows(x, shape):
        return x.viewed(shape, memory_config)
    whole_tiles = x.is_tiled and sorted(axes[-2:]) == [rank - 2, rank - 1]
    if whole_tiles:  # they move with their padding
        view = x.data.transpose(axes)
        data = np.empty(view.shape, view.dtype)
        for first in range(0, view.shape[-1], _STRIP):
            data[..., first : first + _STRIP] = view[..., first : first + _STRIP]
        if x.dtype.is_block and axes[-1] != rank - 1:
            data = apply(formats.pack, data, dtype=x.dtype)
        result = x.like(data, shape, memory_config=memory_config)
    else:
        result = moved(x, x.values.transpose(axes), memory_config, pad_value)
    return result if axes[-1] == rank - 1 else _through_compute(result, whole_tiles or x.platform.kernels.exact_moves)


def _transpose_with_pad_value(input_tensor: Tensor, dim1: int, dim2: int, pad_value: float) -> Arguments:
    return {"input_tensor": input_tensor, "dim1": dim1, "dim2": dim2, "pad_value": pad_value}


@op(overloads=[_transpose_with_pad_value])
def transpose(
    input_tensor: Tensor, dim1: int, dim2: int, *, memory_config: MemoryConfig | None = None, pad_value: float = 0.0
) -> Tensor:
    axes = list(range(input_tensor.shape.rank))
    first, second = axis_of(dim1, len(axes)), axis_of(dim2, len(axes))
    axes[first], axes[second] = second, first
    return permute(input_tensor, axes, memory_config=memory_config, pad_value=pad_value)


def _from_the_front(places: Sequence[int], shape: Sequence[int]) -> list[int]:
    return [place + size if place < 0 else place for place, size in zip(places, shape, strict=True)]


@op(
    output="output_tensor",
    placement=CORES,
    unmodelled={"slice_dim": None, "num_devices": None},
    other_names={"starts": "slice_start", "ends": "slice_end", "steps": "slice_step"},
    inexact="of row-major shards",
)
def slice(
    input_tensor: Tensor,
    slice_start: Sequence[int],
    slice_end: Sequence[int],
    slice_step: Sequence[int] | None = None,
    *,
    memory_config: MemoryConfig | None = None,
    pad_value: float | None = None,
) -> Tensor:
    x, rank = input_tensor, input_tensor.shape.rank
    require(x.device(), "the tensor must be on the device")
    steps = slice_step or [1] * rank
    require(
        len(slice_start) == len(slice_end) == len(steps) == rank, f"needs a start, end and step for {rank} dimensions"
    )
    require(min(steps) > 0, "steps must be positive")
    starts, ends = _from_the_front(slice_start, x.shape), _from_the_front(slice_end, x.shape)
    require(all(0 <= a <= b <= size for a, b, size in zip(starts, ends, x.shape, strict=True)), "out of range")
    require(max(steps) == 1 or not x.dtype.is_block, f"cannot take steps through {x.dtype}")
    values = x.values[tuple(map(builtins.slice, starts, ends, steps))]
    if values.shape == x.shape:
        return x.viewed(x.shape, memory_config)
    if x.is_sharded() and not x.is_tiled:
        warn_unless_vetted("slicing row-major shards, which ttnn may refuse")
    if x.is_tiled and rank > 1 and max(steps) == 1 and not any(at % TILE for at in starts[-2:]) and pad_value is None:
        # Whole tiles are copied, so what was cut off stays behind as padding.
        spans = (builtins.slice(a, a + n) for a, n in zip(starts, padded_shape(values.shape, x.layout), strict=True))
        return x.like(np.ascontiguousarray(x.data[tuple(spans)]), values.shape, memory_config=memory_config)
    return moved(x.like(x.data, dtype=BF16) if x.dtype.is_block else x, values, memory_config, pad_value or 0)


@op()
def split(
    input_tensor: Tensor, split_size: int | Sequence[int], dim: int = 0, *, memory_config: MemoryConfig | None = None
) -> list[Tensor]:
    axis = axis_of(dim, input_tensor.shape.rank)
    length = input_tensor.shape[axis]
    require(np.min(split_size) > 0, "sizes must be positive")
    edges = [*range(0, length, split_size), length] if isinstance(split_size, int) else [0, *np.cumsum(split_size)]
    require(edges[-1] == length, f"the sizes do not add up to {length}")
    starts, ends, pieces = [0] * input_tensor.shape.rank, list(input_tensor.shape), []
    for start, end in itertools.pairwise(edges):
        starts[axis], ends[axis] = start, end
        pieces.append(slice(input_tensor, starts, ends, memory_config=memory_config))
    return pieces


def _fills_known_shards(x: Tensor) -> bool:
    shards = x.memory_config().shard_spec
    return shards is not None and math.prod(shards.shape) * shards.num_cores() == x.logical_volume()


@op(unmodelled={"output_tensor": None}, placement=CORES, inexact="of unknown or partly filled shards")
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
        others = [np.delete(shape, axis).tolist() for shape in (x.shape, first.shape) if len(shape) == rank]
        require(len(others) == 2 and others[0] == others[1], f"{x.shape} does not fit {first.shape}")
    require(groups == 1 or first.is_sharded(), "groups need sharded tensors")
    if len(tensors) == 1:
        return first.viewed(first.shape, memory_config or DRAM_MEMORY_CONFIG)
    has_batch = axis < rank - 2 and math.prod(first.shape[:axis]) > 1
    warn_unless_exact(not (first.is_sharded() and has_batch), "concat of a sharded batch along a leading dimension")
    if first.is_sharded() and not all(map(_fills_known_shards, tensors)):
        warn_unless_vetted("concat of unknown or partly filled shards, which ttnn may refuse or join wrongly")
    by_tensor = [np.split(x.values, groups, axis) for x in tensors]
    pieces = [parts[group] for group in range(groups) for parts in by_tensor]
    result = moved(first, np.concatenate(pieces, axis), memory_config or DRAM_MEMORY_CONFIG)
    # Rows that do not start on an aligned address are transposed, joined and transposed back.
    alignment = 32 if first.platform.wormhole else 64
    whole_tiles = first.is_tiled and not any(x.shape[-1] % TILE for x in tensors)
    if axis == rank - 1 and not whole_tiles and any(x.shape[-1] * 4 % alignment for x in tensors):
        return _through_compute(result, first.platform.kernels.exact_moves)
    return result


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


def as_stored(value: float, dtype: DataType) -> float:
    """A fill value as ttnn converts it."""
    return value if dtype is FP32 or dtype.is_integer else apply(formats.from_host, float(value), dtype=BF16).item()


@op(only_on={">=0.81.1": {"optional_output_tensor": None}})
def repeat(input_tensor: Tensor, repeat_dims: Sequence[int], *, memory_config: MemoryConfig | None = None) -> Tensor:
    require(input_tensor.device(), "the tensor must be on the device")
    if set(repeat_dims) == {1} and len(repeat_dims) <= input_tensor.shape.rank:
        return input_tensor.viewed(input_tensor.shape, memory_config)
    return moved(input_tensor, np.tile(input_tensor.values, tuple(repeat_dims)), memory_config)


@op(inexact="of unknown block shards")
def fill_implicit_tile_padding(
    input_tensor: Tensor, fill_value: float, *, memory_config: MemoryConfig | None = None
) -> Tensor:
    """In place, as on the device, but for a block format, which goes through bfloat16."""
    x = input_tensor
    if x.shape == x.padded_shape:
        return x
    doubt_order_of_shards(x)
    if x.dtype.is_block:
        return typecast(fill_implicit_tile_padding(typecast(x, BF16), fill_value), x.dtype)
    x.overwrite(x.values, as_stored(fill_value, x.dtype))
    return x


def doubt_order_of_shards(x: Tensor) -> None:
    memory = x.memory_config()
    if memory.memory_layout is BLOCK and memory.shard_spec is None:
        warn_inexact("filling the padding of unknown block shards (rule fill-column-major-shards)")


@op("experimental.nlp_create_qkv_heads", output="output_tensors", only_on={">=0.81.1": {"kv_tied": False}})
def nlp_create_qkv_heads(
    input: Tensor,
    input_kv: Tensor | None = None,
    *,
    num_heads: int,
    num_kv_heads: int | None = None,
    transpose_k_heads: bool = True,
    memory_config: MemoryConfig | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """``[B, 1, S, all heads * D]`` to queries, keys and values, each ``[B, heads, S, D]``."""
    x, key_heads = input, num_heads if num_kv_heads is None else num_kv_heads
    require_modelled(input_kv is None, "nlp_create_qkv_heads with input_kv")
    require(x.is_tiled and x.shape.rank == 4 and x.shape[1] == 1, "needs tiled [batch, 1, sequence, width]")
    heads = num_heads + 2 * key_heads
    require_modelled(x.shape[-1] % (heads * TILE) == 0, "nlp_create_qkv_heads with heads that do not fill their tiles")
    by_head = x.data.reshape(x.shape[0], x.padded_shape[2], heads, -1).swapaxes(1, 2)
    q, k, v = (
        x.like(np.ascontiguousarray(part), (*part.shape[:2], x.shape[2], part.shape[3]), memory_config=memory_config)
        for part in np.split(by_head, [num_heads, num_heads + key_heads], 1)
    )
    return q, transpose(k, -2, -1) if transpose_k_heads else k, v


@op("experimental.nlp_concat_heads")
def nlp_concat_heads(input_tensor: Tensor, *, memory_config: MemoryConfig | None = None) -> Tensor:
    """``[B, heads, S, D]`` to ``[B, 1, S, heads * D]``."""
    x = input_tensor
    require(x.is_tiled and x.shape.rank == 4, "needs tiled [batch, heads, sequence, width]")
    require_modelled(x.shape[-1] % TILE == 0, "nlp_concat_heads with heads that do not fill their tiles")
    batch, heads, rows, width = x.shape
    data = np.ascontiguousarray(x.data.transpose(0, 2, 1, 3))
    return x.like(data, (batch, 1, rows, heads * width), memory_config=memory_config)
