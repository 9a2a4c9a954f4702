"""How ttnn spreads a pool over cores, and when it cuts the image into slices."""

import functools
import math
from dataclasses import dataclass

from ttport.emulator.chip.formats import BF16, TILE, TILE_BYTES, DataType
from ttport.emulator.choices import ttnn_choices
from ttport.emulator.configs import Conv2dSliceConfig, Layout, SliceType
from ttport.emulator.guards import require, warn_unless_exact
from ttport.emulator.memory import (
    BLOCK,
    DRAM_MEMORY_CONFIG,
    HEIGHT,
    WIDTH,
    BufferType,
    CoreRangeSet,
    MemoryConfig,
    ShardOrientation,
    ShardSpec,
    TensorMemoryLayout,
    extent,
    num_cores_to_corerangeset,
    rectangle,
)
from ttport.emulator.plans.conv_memory import most_pixels_read
from ttport.emulator.plans.conv_sharding import cores_for
from ttport.emulator.plans.window import Window
from ttport.emulator.tensor import Tensor
from ttport.rules.platforms import L1_BYTES, Platform

FACE = TILE // 2
_VALUE_BYTES = 2  # the kernel works in bfloat16
_UNSURE = (0.7, 1.3)  # of L1: between these, the estimate here cannot tell whether ttnn's says that it fits


@dataclass(frozen=True)
class PoolPlan:
    memory: MemoryConfig  # the kernel's result's
    is_sliced: bool = False  # then the result is NHWC, and not flattened


@dataclass(frozen=True)
class Pool:
    platform: Platform
    source: MemoryConfig
    from_tiles: bool
    window: Window
    channels: int
    dtype: DataType
    into_tiles: bool
    averages: bool

    @classmethod
    def of(cls, x: Tensor, window: Window, channels: int, dtype: DataType, layout: Layout, averages: bool) -> "Pool":
        return cls(x.platform, x.memory_config(), x.is_tiled, window, channels, dtype, layout is Layout.TILE, averages)


def plan_pool(pool: Pool, scheme: TensorMemoryLayout | None, slices: Conv2dSliceConfig | None) -> PoolPlan:
    if choices := ttnn_choices():
        return PoolPlan(choices.results[0].memory)
    source = pool.source
    if source.is_sharded():
        require(scheme is None, "takes no applied_shard_scheme for a sharded tensor")
        if source.shard_spec is None:
            return PoolPlan(source)
        require(source.shard_spec.orientation is ShardOrientation.ROW_MAJOR, "needs shards in row-major order")
        return PoolPlan(_result_memory(pool, source.memory_layout, source.shard_spec.grid))
    scheme = scheme or min((HEIGHT, WIDTH, BLOCK), key=lambda layout: _buffer_bytes(pool, layout))
    if source.buffer_type is BufferType.DRAM and _is_sliced(pool, scheme, slices):
        return PoolPlan(DRAM_MEMORY_CONFIG, is_sliced=True)
    return PoolPlan(_result_memory(pool, scheme, _cores(pool, scheme)))


def _is_sliced(pool: Pool, layout: TensorMemoryLayout, slices: Conv2dSliceConfig | None) -> bool:
    if slices and (slices.num_slices or slices.slice_type is SliceType.L1Full):
        if slices.num_slices > 1:
            _check_slices(pool.window, 0 if slices.slice_type is SliceType.DRAMSliceHeight else 1, slices.num_slices)
        return slices.num_slices > 1
    pixel_cores, channel_cores = extent(_cores(pool, layout), layout)
    pixels = most_pixels_read(pool.window, math.ceil(pool.window.pixels / pixel_cores))
    with_halo = pixels * math.ceil(pool.channels / channel_cores) * _VALUE_BYTES
    share = (with_halo + max(with_halo, _buffer_bytes(pool, layout))) / L1_BYTES
    what = "whether ttnn slices this pool, which makes its result NHWC; give a dram_slice_config"
    warn_unless_exact(not _UNSURE[0] < share < _UNSURE[1], what)
    return share > 1


def _check_slices(window: Window, axis: int, count: int) -> None:
    span, before = window.span[axis], window.padding[2 * axis]
    read_by_first = (window.output[axis] // count - 1) * window.stride[axis] - before + span
    require(min(read_by_first, window.size[axis]) >= span, "a slice is smaller than the kernel")


@functools.lru_cache(1024)
def _cores(pool: Pool, layout: TensorMemoryLayout) -> CoreRangeSet:
    columns, rows = grid = pool.platform.grid
    pixel_units = math.ceil(pool.window.pixels / (TILE if pool.into_tiles else 1))
    channel_units = math.ceil(pool.channels / (TILE if pool.into_tiles or pool.from_tiles else FACE))
    if layout is BLOCK:
        both = math.gcd(channel_units, math.ceil(pool.channels / TILE))
        return rectangle(_largest_divisor(both, columns), cores_for(pixel_units, rows))
    count = (
        cores_for(pixel_units, columns * rows) if layout is HEIGHT else _largest_divisor(channel_units, columns * rows)
    )
    return num_cores_to_corerangeset(count, grid, row_wise=True)


def _largest_divisor(number: int, most: int) -> int:
    return max(divisor for divisor in range(1, most + 1) if number % divisor == 0)


def _rounded_up(size: float, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple


@functools.lru_cache(1024)
def _buffer_bytes(pool: Pool, layout: TensorMemoryLayout) -> int:
    """The part of ttnn's estimate for one core that depends on the sharding."""
    pixel_cores, channel_cores = extent(_cores(pool, layout), layout)
    taps, width = math.prod(pool.window.kernel), pool.channels / channel_cores
    ends_in_half_a_tile = 0 < int(width) % TILE <= FACE
    is_large = taps > (FACE if ends_in_half_a_tile else TILE)
    tiles_across = math.ceil(width / TILE)
    tiles_at_once = min(tiles_across, 4 if pool.averages and is_large else 8)
    patch_rows = taps if taps <= FACE else TILE
    readers, buffers_each = 2, 2
    patches = readers * buffers_each * _rounded_up(tiles_at_once * TILE * patch_rows, TILE**2) * _VALUE_BYTES

    height = pool.window.pixels if layout is WIDTH else _rounded_up(pool.window.pixels / pixel_cores, TILE)
    values = height * _rounded_up(width, FACE)
    if pool.into_tiles:
        return patches + tiles_across * TILE_BYTES[BF16] + values // TILE**2 * TILE_BYTES[pool.dtype]
    return patches + values * _VALUE_BYTES


def _result_memory(pool: Pool, layout: TensorMemoryLayout, cores: CoreRangeSet) -> MemoryConfig:
    pixel_cores, channel_cores = extent(cores, layout)
    width = math.ceil(pool.channels / channel_cores)
    needs_whole_tiles = pool.into_tiles or (width > FACE and 0 < width % TILE < FACE)
    height = _rounded_up(pool.window.pixels / pixel_cores, TILE if pool.into_tiles else 1)
    shards = ShardSpec(cores, (height, _rounded_up(width, TILE if needs_whole_tiles else FACE)))
    return MemoryConfig(layout, BufferType.L1, shards)
