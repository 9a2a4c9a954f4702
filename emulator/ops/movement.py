"""Ops that move values: layout changes, reshapes and permutations."""

import functools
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
    warn_unless_recorded,
    warn_unless_vetted,
)
from ttport.emulator.memory import (
    BLOCK,
    HEIGHT,
    L1_MEMORY_CONFIG,
    L1_WIDTH_SHARDED_MEMORY_CONFIG,
    CoreRangeSet,
    MemoryConfig,
)
from ttport.emulator.ops.casts import typecast
from ttport.emulator.table import CORES, Arguments, op
from ttport.emulator.tensor import Tensor, padded_shape, with_padding
from ttport.rules.tensors import has_idle_block_columns

CASTING = (
    "into bfloat4_b, or into a block format from rows of over 1,024; and, except on Blackhole with 0.76.0, with other"
    " changes of dtype than to float32"
)
_LEFTOVER = 96  # stands for whatever the memory held, where the device leaves padding unwritten
_WIDEST_TILIZED_WHOLE = 32 * TILE  # wider rows may be cut into blocks, one for each core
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


def through_compute(x: Tensor, exact: bool = True) -> Tensor:
    """Some moves pass a compute core, which has no NaN, -0 or subnormals in bf16, and may cut float32 to TF32."""
    if x.device() is None or x.dtype not in (BF16, FP32) or (x.dtype is FP32 and exact):
        return x
    return x.like(apply(formats.pack, x.data, dtype=BF16) if x.dtype is BF16 else apply(formats.unpack, x.data))


@op(inexact=CASTING)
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
    if has_idle_block_columns(tensor):
        warn_unless_vetted("where these shards lie after a change of layout (rule idle-block-columns)")
    if tensor.dtype.is_block:
        tensor = tensor.like(tensor.data, dtype=BF16)
    result = through_compute(moved(tensor, tensor.values, memory_config, pad_value, layout))
    if dtype is None or dtype is result.dtype:
        return result
    require(layout is Layout.TILE, "cannot change the dtype on the way to ROW_MAJOR_LAYOUT")
    require_modelled(
        tensor.device() and not (dtype.is_integer or tensor.dtype.is_integer), f"to_layout into {dtype} here"
    )
    if (tensor.dtype, dtype) != (BF16, FP32):
        warn_unless_exact(dtype is not DataType.BFLOAT4_B, "tilizing into bfloat4_b")
        warn_unless_recorded(tensor.platform, "a change of dtype while changing the layout")
    if dtype.is_block and not _takes_fast_tilize(tensor):  # rounded twice, unlike typecast's
        return result.like(apply(formats.pack, result.data, dtype=dtype), dtype=dtype)
    return typecast(result, dtype)


def _takes_fast_tilize(x: Tensor) -> bool:
    """That kernel needs bfloat16, and more than one tile across on each core."""
    if x.dtype is FP32:
        return False
    shards = x.memory_config().shard_spec
    width = shards.shape[1] if shards else x.shape[-1]
    warn_unless_exact(width <= _WIDEST_TILIZED_WHOLE, "tilizing very wide rows into a block format")
    return bool(width > TILE)


def keeps_its_rows(x: Tensor, shape: Sequence[int]) -> bool:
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
    if keeps_its_rows(x, sizes):
        return x.viewed(sizes, memory_config)
    if x.is_sharded() and x.memory_config().memory_layout is not HEIGHT:
        warn_unless_vetted("reshaping width or block shards, which ttnn may refuse")
    fill = _LEFTOVER if pad_value is None and not x.dtype.is_block else pad_value or 0
    return moved(x, x.values.reshape(sizes), memory_config, fill)


@op()
def view(input_tensor: Tensor, shape: Sequence[int]) -> Tensor:
    result = reshape(input_tensor, shape)
    require(keeps_its_rows(input_tensor, result.shape), "cannot move values; use reshape")
    return result


@op()
def unsqueeze(input_tensor: Tensor, dim: int) -> Tensor:
    at = axis_of(dim, input_tensor.shape.rank + 1)
    return reshape(input_tensor, (*input_tensor.shape[:at], 1, *input_tensor.shape[at:]))


@op()
def squeeze(input_tensor: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    rank = input_tensor.shape.rank
    axes = range(rank) if dim is None or not rank else [axis_of(one, rank) for one in np.ravel(dim).tolist()]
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
    if longer == sorted(longer) and keeps_tiles and keeps_its_rows(x, shape):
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
    return result if axes[-1] == rank - 1 else through_compute(result, whole_tiles or x.platform.kernels.exact_moves)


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


def as_stored(value: float, dtype: DataType) -> float:
    """A fill value as ttnn converts it."""
    return value if dtype is FP32 or dtype.is_integer else _as_bfloat16(float(value).hex())


@functools.lru_cache(1024)
def _as_bfloat16(digits: str) -> float:
    """Remembered by its digits, because -0.0 equals 0.0."""
    return float(apply(formats.from_host, float.fromhex(digits), dtype=BF16).item())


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
    x.fill_padding(as_stored(fill_value, x.dtype))
    return x


def doubt_order_of_shards(x: Tensor) -> None:
    memory = x.memory_config()
    if memory.memory_layout is BLOCK and memory.shard_spec is None:
        warn_inexact("filling the padding of unknown block shards (rule fill-column-major-shards)")
