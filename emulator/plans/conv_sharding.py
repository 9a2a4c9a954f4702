"""The order in which conv2d sums a patch. It follows from how ttnn spreads the input's channels over cores."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ttport.emulator.chip.formats import TILE, DataType
from ttport.emulator.chip.matrix_steps import GROUP
from ttport.emulator.chip.mode import ComputeMode
from ttport.emulator.configs import Conv2dConfig
from ttport.emulator.memory import (
    BLOCK,
    WIDTH,
    BufferType,
    MemoryConfig,
    ShardOrientation,
    ShardSpec,
    TensorMemoryLayout,
    extent,
    num_cores_to_corerangeset,
    rectangle,
)
from ttport.emulator.plans.matmul_blocks import largest_divisor
from ttport.emulator.plans.window import Window
from ttport.emulator.tensor import whole_tiles
from ttport.rules.platforms import Platform


class Formats(NamedTuple):
    source: DataType
    weights: DataType
    result: DataType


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
        groups = rows[:, None, :, None] * self.channels + channels[None, :, None, :]  # [row, part, tap, group]
        groups = groups.reshape(len(rows) * self.parts, -1)
        to_whole_tiles = -groups.shape[1] % (TILE // GROUP)
        return np.hstack([groups, np.full((len(groups), to_whole_tiles), -1)])


@dataclass(frozen=True)
class Problem:
    window: Window
    in_channels: int
    out_channels: int
    groups: int
    aligned_to: int  # channels: 8 for row-major input, else a tile
    dtypes: Formats
    has_bias: bool
    math: ComputeMode
    memory: MemoryConfig  # the input's
    platform: Platform
    folded: tuple[int, ...] = (1, 1)  # the pixels, down and across, that have become the channels of one


def cores_for(items: int, cores: int, multiple: int = 1) -> int:
    """The most cores that equal shares, each a multiple of ``multiple``, leave none idle."""
    for count in range(cores, 1, -1):
        share = math.ceil(items / (count * multiple)) * multiple
        if share * (count - 1) < items:
            return count
    return 1


@dataclass(frozen=True)
class Sharding:
    layout: TensorMemoryLayout
    pixel_cores: int
    output_cores: int
    order: Order
    transposed: bool

    @classmethod
    def of(
        cls, problem: Problem, config: Conv2dConfig, layout: TensorMemoryLayout, is_matmul: bool = False
    ) -> "Sharding":
        """An input that has shards of this layout keeps them."""
        columns, rows = problem.platform.grid
        overridden = config.core_grid if config.override_sharding_config else None
        pixel_cores, channel_cores = extent(overridden or rectangle(columns, rows), layout)
        if config.transpose_shards and layout is BLOCK:
            pixel_cores, channel_cores = channel_cores, pixel_cores
        aligned_to = TILE if layout is WIDTH else problem.aligned_to
        pieces = math.ceil(problem.in_channels / aligned_to)
        output_tiles = math.ceil(problem.out_channels / TILE)
        if overridden:
            parts = channel_cores
        elif is_matmul:  # it cannot pad channels
            parts = largest_divisor(math.gcd(pieces, output_tiles), channel_cores)
        else:
            parts = cores_for(pieces, channel_cores)
        part_channels = math.ceil(pieces / parts) * aligned_to
        shards = problem.memory.shard_spec
        if shards and layout is problem.memory.memory_layout:
            part_channels = math.ceil(shards.shape[1] / aligned_to) * aligned_to
            parts = math.ceil(problem.in_channels / part_channels)
            if not (is_matmul or overridden or config.reshard_if_not_optimal):
                parts = max(parts, shards.extent(layout)[1])  # a core without channels still adds a block of zeros
        whole_kernel = layout is WIDTH or (layout is BLOCK and config.full_inner_dim)
        block_tiles = max(config.act_block_h_override // TILE, 1)
        pixel_cores = cores_for(math.ceil(problem.window.pixels / TILE), pixel_cores, block_tiles)
        transposed = config.transpose_shards and layout is BLOCK
        if shards and layout is problem.memory.memory_layout and not (overridden or config.reshard_if_not_optimal):
            transposed = shards.orientation is ShardOrientation.COL_MAJOR  # the pixels stay on the input's cores
            pixel_cores = shards.extent(layout)[0]
        output_cores = parts if is_matmul else cores_for(output_tiles, channel_cores)
        return cls(layout, pixel_cores, output_cores, Order(parts, part_channels, whole_kernel), transposed)

    @property
    def cores(self) -> int:
        return self.pixel_cores * max(self.order.parts, self.output_cores)

    def output_memory(self, problem: Problem) -> MemoryConfig:
        orientation = ShardOrientation.COL_MAJOR if self.transposed else ShardOrientation.ROW_MAJOR
        if self.transposed:
            cores = rectangle(self.pixel_cores, self.output_cores)
        elif self.layout is BLOCK:
            cores = rectangle(self.output_cores, self.pixel_cores)
        else:
            count = self.pixel_cores * self.output_cores
            cores = num_cores_to_corerangeset(count, problem.platform.grid, row_wise=True)
        height = whole_tiles(math.ceil(problem.window.pixels / self.pixel_cores))
        width = whole_tiles(math.ceil(problem.out_channels / self.output_cores))
        return MemoryConfig(self.layout, BufferType.L1, ShardSpec(cores, (height, width), orientation))
