"""The order in which conv2d sums a patch. It follows from how ttnn spreads the input's channels over cores."""

from dataclasses import dataclass

import numpy as np

from ttport.emulator.chip.formats import FP32, TILE, DataType
from ttport.emulator.chip.matrix_steps import GROUP
from ttport.emulator.chip.mode import Math
from ttport.emulator.configs import Conv2dConfig
from ttport.emulator.memory import (
    BLOCK,
    HEIGHT,
    WIDTH,
    BufferType,
    CoreRangeSet,
    MemoryConfig,
    ShardSpec,
    TensorMemoryLayout,
    num_cores_to_corerangeset,
    rectangle,
)
from ttport.emulator.ops.window import Window
from ttport.emulator.tensor import whole_tiles
from ttport.rules.platforms import Platform

TILE_BYTES = {FP32: 4096, DataType.BFLOAT16: 2048, DataType.BFLOAT8_B: 1088, DataType.BFLOAT4_B: 576}


@dataclass(frozen=True)
class Order:
    """A block of the sum covers one core's channels, over one row of the kernel or over all of it."""

    parts: int
    part_channels: int
    whole_kernel: bool

    @property
    def channels(self) -> int:
        return self.parts * self.part_channels

    def blocks(self, taps: np.ndarray) -> np.ndarray:
        """``[blocks, groups]``: where each group of 8 channels lies, given where each tap does; -1 pads to a tile."""
        rows = taps.reshape(1, -1) if self.whole_kernel else taps
        channels = np.arange(0, self.channels, GROUP).reshape(self.parts, -1)
        groups = rows[:, None, :, None] * self.channels + channels[None, :, None, :]
        groups = groups.reshape(len(rows) * self.parts, -1)
        return np.pad(groups, [(0, 0), (0, -groups.shape[1] % (TILE // GROUP))], constant_values=-1)


@dataclass(frozen=True)
class Problem:
    window: Window
    in_channels: int
    out_channels: int
    groups: int
    aligned_to: int  # channels: 8 for row-major input, else a tile
    dtypes: tuple[DataType, DataType, DataType]  # input, weights, output
    has_bias: bool
    math: Math
    memory: MemoryConfig  # the input's
    platform: Platform


def cores_for(items: int, cores: int, multiple: int = 1) -> int:
    """The most cores that equal shares, each a multiple of ``multiple``, leave none idle."""
    return next(n for n in range(cores, 0, -1) if n == 1 or -(-items // (n * multiple)) * multiple * (n - 1) < items)


def extent(grid: CoreRangeSet, layout: TensorMemoryLayout) -> tuple[int, int]:
    """How many cores share the pixels, and how many the channels."""
    count, box = grid.num_cores(), grid.bounding_box().grid_size()
    return {HEIGHT: (count, 1), BLOCK: (box.y, box.x), WIDTH: (1, count)}[layout]


@dataclass(frozen=True)
class Sharding:
    layout: TensorMemoryLayout
    pixel_cores: int
    output_cores: int
    order: Order

    @classmethod
    def of(cls, problem: Problem, config: Conv2dConfig, layout: TensorMemoryLayout) -> "Sharding":
        columns, rows = problem.platform.grid
        overridden = config.core_grid if config.override_sharding_config else None
        pixel_cores, channel_cores = extent(overridden or rectangle(columns, rows), layout)
        if config.transpose_shards and layout is BLOCK:
            pixel_cores, channel_cores = channel_cores, pixel_cores
        aligned_to = TILE if layout is WIDTH else problem.aligned_to
        pieces = -(-problem.in_channels // aligned_to)
        parts = channel_cores if overridden else cores_for(pieces, channel_cores)
        part_channels = -(-pieces // parts) * aligned_to
        if problem.memory.is_sharded() and problem.memory.shard_spec and layout is problem.memory.memory_layout:
            part_channels = -(-problem.memory.shard_spec.shape[1] // aligned_to) * aligned_to
            parts = -(-problem.in_channels // part_channels)
        whole_kernel = layout is WIDTH or (layout is BLOCK and config.full_inner_dim)
        return cls(
            layout,
            cores_for(-(-problem.window.pixels // TILE), pixel_cores, max(config.act_block_h_override // TILE, 1)),
            cores_for(-(-problem.out_channels // TILE), channel_cores),
            Order(parts, part_channels, whole_kernel),
        )

    @property
    def cores(self) -> int:
        return self.pixel_cores * max(self.order.parts, self.output_cores)

    def output_memory(self, problem: Problem) -> MemoryConfig:
        grid = problem.platform.grid
        sides = (problem.window.pixels, self.pixel_cores), (problem.out_channels, self.output_cores)
        if self.layout is BLOCK:
            cores = rectangle(self.output_cores, self.pixel_cores)
        else:
            cores = num_cores_to_corerangeset(self.pixel_cores * self.output_cores, grid, row_wise=True)
        shape = [whole_tiles(-(-size // parts)) for size, parts in sides]
        return MemoryConfig(self.layout, BufferType.L1, ShardSpec(cores, shape))

    def l1_bytes(self, problem: Problem, config: Conv2dConfig) -> int:
        """What one core needs: its share of the input with its halo, its buffers, and its output."""
        window, order = problem.window, self.order
        source = TILE_BYTES[FP32 if problem.dtypes[0] is FP32 else DataType.BFLOAT16]
        weight, output = TILE_BYTES[problem.dtypes[1]], TILE_BYTES[problem.dtypes[2]]
        down = -(-window.pixels // (TILE * self.pixel_cores))
        across = -(-problem.out_channels // (TILE * self.output_cores))
        asked = config.act_block_h_override // TILE or down
        block_height = max(n for n in range(1, asked + 1) if down % n == 0)
        kernel_rows = window.kernel[0] if order.whole_kernel else 1
        block_width = whole_tiles(order.part_channels * window.kernel[1] * kernel_rows) // TILE
        block = block_height * block_width

        weights = across * block_width * (window.kernel[0] if self.layout is HEIGHT and block_height < down else 1)
        buffers = (weights + across * problem.has_bias) * weight + (block + down * across) * output
        if self.layout is HEIGHT:
            buffers += block * source
        else:
            buffers += block * output * (max(order.parts, self.output_cores) > 1)
            buffers += source * (2 * block_width if self.layout is WIDTH else block * (source != output))
        if problem.math.packer_adds and TILE_BYTES[problem.math.scratch] != output:
            buffers += down * across * TILE_BYTES[problem.math.scratch]

        corners = window.corners()
        firsts = np.arange(0, len(corners), down * TILE)
        spans = corners[np.minimum(firsts + down * TILE, len(corners)) - 1] - corners[firsts] + window.taps().max() + 1
        return buffers + down * TILE * 2 + int(spans.max()) * order.part_channels * source // TILE**2


def choose(problem: Problem, config: Conv2dConfig) -> Sharding:
    """The input's layout, the configured one or, as ttnn picks it, the one that needs the least memory."""
    if problem.memory.is_sharded() and not (config.override_sharding_config or config.reshard_if_not_optimal):
        return Sharding.of(problem, config, problem.memory.memory_layout)
    if config.shard_layout:
        return Sharding.of(problem, config, config.shard_layout)
    options = [Sharding.of(problem, config, layout) for layout in (HEIGHT, BLOCK, WIDTH)]
    usable = [s for s in options if s.layout is not BLOCK or s.cores >= problem.platform.grid[0]]
    return min(usable, key=lambda sharding: sharding.l1_bytes(problem, config))
