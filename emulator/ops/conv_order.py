"""The order in which conv2d sums a patch. It follows from how ttnn spreads the input's channels over cores."""

from dataclasses import dataclass

import numpy as np

from ttport.emulator.chip.formats import FP32, TILE, DataType
from ttport.emulator.chip.matrix_steps import GROUP
from ttport.emulator.chip.mode import Math
from ttport.emulator.configs import Conv2dConfig, CoreCoord, CoreRange, CoreRangeSet, TensorMemoryLayout
from ttport.emulator.ops.window import Window
from ttport.emulator.tensor import whole_tiles

HEIGHT, BLOCK, WIDTH = (TensorMemoryLayout[f"{name}_SHARDED"] for name in ("HEIGHT", "BLOCK", "WIDTH"))
TILE_BYTES = {FP32: 4096, DataType.BFLOAT16: 2048, DataType.BFLOAT8_B: 1088, DataType.BFLOAT4_B: 576}
L1_BUDGET = 1_400_000  # bytes of one core's memory that an op can have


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
    aligned_to: int  # channels: 8 for row-major input, else a tile
    dtypes: tuple[DataType, DataType, DataType]  # input, weights, output
    has_bias: bool
    math: Math


def cores_for(items: int, cores: int, multiple: int = 1) -> int:
    """The most cores that equal shares, each a multiple of ``multiple``, leave none idle."""
    return next(n for n in range(cores, 0, -1) if n == 1 or -(-items // (n * multiple)) * multiple * (n - 1) < items)


def extent(grid: CoreRangeSet, layout: TensorMemoryLayout) -> tuple[int, int]:
    """How many cores share the pixels, and how many the channels."""
    sides = [(cores.end.y - cores.start.y + 1, cores.end.x - cores.start.x + 1) for cores in grid.ranges()]
    count = sum(rows * columns for rows, columns in sides)
    return {HEIGHT: (count, 1), BLOCK: sides[0], WIDTH: (1, count)}[layout]


@dataclass(frozen=True)
class Sharding:
    layout: TensorMemoryLayout
    pixel_cores: int
    output_cores: int
    order: Order

    @classmethod
    def of(cls, problem: Problem, config: Conv2dConfig, layout: TensorMemoryLayout) -> "Sharding":
        columns, rows = problem.math.platform.chip.grid
        overridden = config.core_grid if config.override_sharding_config else None
        whole = CoreRangeSet([CoreRange(CoreCoord(0, 0), CoreCoord(columns - 1, rows - 1))])
        pixel_cores, channel_cores = extent(overridden or whole, layout)
        aligned_to = TILE if layout is WIDTH else problem.aligned_to
        pieces = -(-problem.in_channels // aligned_to)
        parts = channel_cores if overridden else cores_for(pieces, channel_cores)
        whole_kernel = layout is WIDTH or (layout is BLOCK and config.full_inner_dim)
        return cls(
            layout,
            cores_for(-(-problem.window.pixels // TILE), pixel_cores, max(config.act_block_h_override // TILE, 1)),
            cores_for(-(-problem.out_channels // TILE), channel_cores),
            Order(parts, -(-pieces // parts) * aligned_to, whole_kernel),
        )

    @property
    def cores(self) -> int:
        return self.pixel_cores * max(self.order.parts, self.output_cores)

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
    """The configured layout or, as ttnn picks it, the one that needs the least memory."""
    if config.shard_layout:
        return Sharding.of(problem, config, config.shard_layout)
    options = [Sharding.of(problem, config, layout) for layout in (HEIGHT, BLOCK, WIDTH)]
    usable = [s for s in options if s.layout is not BLOCK or s.cores >= problem.math.platform.chip.grid[0]]
    return min(usable, key=lambda sharding: sharding.l1_bytes(problem, config))
