"""Cores, memory configs and sharding. Where a tensor lies changes some ops' order of summation, and nothing else."""

import enum
import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ttport.rules.errors import RefusedError

BufferType = enum.Enum("BufferType", ["DRAM", "L1"])
TensorMemoryLayout = enum.Enum(
    "TensorMemoryLayout", ["INTERLEAVED", "HEIGHT_SHARDED", "WIDTH_SHARDED", "BLOCK_SHARDED"]
)
ShardStrategy = enum.Enum("ShardStrategy", ["HEIGHT", "WIDTH", "BLOCK"])
ShardOrientation = enum.Enum("ShardOrientation", ["ROW_MAJOR", "COL_MAJOR"])
HEIGHT, BLOCK, WIDTH = (TensorMemoryLayout[f"{name}_SHARDED"] for name in ("HEIGHT", "BLOCK", "WIDTH"))


@dataclass(unsafe_hash=True, init=False)
class CoreCoord:
    x: int
    y: int

    def __init__(self, x: int | Sequence[int], y: int = 0) -> None:
        self.x, self.y = x if isinstance(x, Sequence) else (x, y)


@dataclass(frozen=True, kw_only=True)
class CoreGrid:
    x: int
    y: int

    @property
    def num_cores(self) -> int:
        return self.x * self.y


GridSize = CoreCoord | CoreGrid | Sequence[int]


def sides_of(grid: GridSize) -> tuple[int, int]:
    """ttnn takes a pair wherever it takes a core."""
    return (grid[0], grid[1]) if isinstance(grid, Sequence) else (grid.x, grid.y)


@dataclass(unsafe_hash=True, init=False)
class CoreRange:
    start: CoreCoord
    end: CoreCoord

    def __init__(self, start: CoreCoord | Sequence[int], end: CoreCoord | Sequence[int]) -> None:
        self.start, self.end = CoreCoord(sides_of(start)), CoreCoord(sides_of(end))

    def grid_size(self) -> CoreCoord:
        return CoreCoord(self.end.x - self.start.x + 1, self.end.y - self.start.y + 1)


@dataclass(unsafe_hash=True)
class CoreRangeSet:
    core_ranges: Iterable[CoreRange]

    def __post_init__(self) -> None:
        self.core_ranges = tuple(sorted(self.core_ranges, key=lambda cores: (cores.start.y, cores.start.x)))

    def ranges(self) -> list[CoreRange]:
        return list(self.core_ranges)

    def num_cores(self) -> int:
        return sum(cores.grid_size().x * cores.grid_size().y for cores in self.core_ranges)

    def bounding_box(self) -> CoreRange:
        corners = [corner for cores in self.core_ranges for corner in (cores.start, cores.end)]
        columns, rows = [corner.x for corner in corners], [corner.y for corner in corners]
        return CoreRange((min(columns), min(rows)), (max(columns), max(rows)))


def num_cores_to_corerangeset(target_num_cores: int, grid_size: GridSize, row_wise: bool = False) -> CoreRangeSet:
    """Whole columns, or rows, and then part of one."""
    columns, rows = sides_of(grid_size)
    if not 0 < target_num_cores <= columns * rows:
        raise RefusedError(f"a grid of {columns}x{rows} does not have {target_num_cores} cores")

    def core(line: int, place: int) -> CoreCoord:
        return CoreCoord(place, line) if row_wise else CoreCoord(line, place)

    length = columns if row_wise else rows
    lines, rest = divmod(target_num_cores, length)
    ranges = []
    if lines:
        ranges.append(CoreRange(core(0, 0), core(lines - 1, length - 1)))
    if rest:
        ranges.append(CoreRange(core(lines, 0), core(lines, rest - 1)))
    return CoreRangeSet(ranges)


@functools.cache
def rectangle(columns: int, rows: int) -> CoreRangeSet:
    return CoreRangeSet([CoreRange(CoreCoord(0, 0), CoreCoord(columns - 1, rows - 1))])


@functools.lru_cache(1024)
def extent(grid: CoreRangeSet, layout: TensorMemoryLayout) -> tuple[int, int]:
    """How many cores share a tensor's rows, and how many its columns."""
    count, box = grid.num_cores(), grid.bounding_box().grid_size()
    return {HEIGHT: (count, 1), BLOCK: (box.y, box.x), WIDTH: (1, count)}[layout]


@dataclass
class ShardSpec:
    grid: CoreRangeSet
    shape: Sequence[int]
    orientation: ShardOrientation = ShardOrientation.ROW_MAJOR

    def __post_init__(self) -> None:
        self.shape = list(self.shape)

    def __hash__(self) -> int:
        return hash((self.grid, *self.shape, self.orientation))

    def num_cores(self) -> int:
        return self.grid.num_cores()

    def extent(self, layout: TensorMemoryLayout) -> tuple[int, int]:
        down, across = extent(self.grid, layout)
        is_transposed = layout is BLOCK and self.orientation is ShardOrientation.COL_MAJOR
        return (across, down) if is_transposed else (down, across)


@dataclass(frozen=True)
class MemoryConfig:
    memory_layout: TensorMemoryLayout = TensorMemoryLayout.INTERLEAVED
    buffer_type: BufferType = BufferType.DRAM
    shard_spec: ShardSpec | None = None  # also None on a sharded result whose spec ttnn would work out

    def is_sharded(self) -> bool:
        return self.memory_layout is not TensorMemoryLayout.INTERLEAVED

    def check_fits(self, shape: Sequence[int], multiple: int) -> None:
        """Refuse shards that do not cover a tensor of this padded shape, or are not whole tiles."""
        if self.shard_spec is None:
            return
        rows, columns = self.shard_spec.shape
        if rows % multiple or columns % multiple:
            raise RefusedError(f"the shards {[rows, columns]} of a tiled tensor must be whole tiles")
        cores_down, cores_across = self.shard_spec.extent(self.memory_layout)
        if math.prod(shape[:-1]) > rows * cores_down or shape[-1] > columns * cores_across:
            cores = self.shard_spec.num_cores()
            raise RefusedError(f"shards of {[rows, columns]} on {cores} cores do not cover {list(shape)}")


DRAM_MEMORY_CONFIG = MemoryConfig()
L1_MEMORY_CONFIG = MemoryConfig(buffer_type=BufferType.L1)
L1_HEIGHT_SHARDED_MEMORY_CONFIG = MemoryConfig(HEIGHT, BufferType.L1)
L1_WIDTH_SHARDED_MEMORY_CONFIG = MemoryConfig(WIDTH, BufferType.L1)
L1_BLOCK_SHARDED_MEMORY_CONFIG = MemoryConfig(BLOCK, BufferType.L1)


def create_sharded_memory_config(
    shape: Sequence[int],
    core_grid: CoreGrid | CoreRangeSet,
    strategy: ShardStrategy,
    orientation: ShardOrientation | None = None,
    use_height_and_width_as_shard_shape: bool = False,
) -> MemoryConfig:
    orientation = orientation or ShardOrientation.ROW_MAJOR
    layout = TensorMemoryLayout[f"{strategy.name}_SHARDED"]
    cores = rectangle(core_grid.x, core_grid.y) if isinstance(core_grid, CoreGrid) else core_grid
    if use_height_and_width_as_shard_shape:
        *_, height, width = shape
        shard = (height, width) if orientation is ShardOrientation.ROW_MAJOR else (width, height)
    elif isinstance(core_grid, CoreGrid):
        down, across = ShardSpec(cores, (), orientation).extent(layout)
        height, width = math.prod(tuple(shape)[:-1]), shape[-1]
        if height % down or width % across:
            raise RefusedError(f"{list(shape)} does not split evenly over {core_grid}")
        shard = height // down, width // across
    else:
        raise RefusedError("with a CoreRangeSet, the shape must be the shard's")
    return MemoryConfig(layout, BufferType.L1, ShardSpec(cores, shard, orientation))
