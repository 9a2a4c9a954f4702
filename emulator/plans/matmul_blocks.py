"""The blocks into which ttnn cuts a matmul's inner dimension, where the call has no program config."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ttport.emulator.chip.formats import BF16, FP32, TILE, TILE_BYTES, DataType
from ttport.emulator.memory import BLOCK, DRAM_MEMORY_CONFIG, HEIGHT, WIDTH, CoreGrid, MemoryConfig, ShardOrientation
from ttport.emulator.tensor import Tensor
from ttport.rules.platforms import L1_BYTES, Platform

_NARROW_RATIO = 8
_MOST_TILES_ON_A_GRID = 4
_SQUARE_SIDES = (16, 8, 4, 2)  # in tiles: the shares of the result that ttnn tries to give a core
_FREE_SHARES = (1.0, 0.4)  # of L1, which the emulator does not track: with no tensor in it, and with many


class Blocks(NamedTuple):
    tiles: int  # in0_block_w
    is_wide: bool = False  # the cores form a line along the result's width, and all get the left operand
    may_shrink: bool = False  # ttnn takes fewer tiles if these do not fit L1

    def suit_the_packer(self, inner_tiles: int, has_bias: bool) -> bool:
        """Whether there are enough for packer_l1_acc. Without a bias, the last block reloads the sum instead."""
        return inner_tiles // self.tiles > (1 if has_bias or self.is_wide else 2)


def has_checked_choices(platform: Platform) -> bool:
    """Whether the choices of blocks and shards here were held against this release's dry runs, on any chip."""
    return platform.has_release("<0.81.1")


def is_batched(x: Tensor) -> bool:
    return math.prod(x.shape[:-2]) > 1


def largest_divisor(number: int, most: int) -> int:
    return next(size for size in range(most, 0, -1) if number % size == 0)


@dataclass(frozen=True)
class Product:
    a: Tensor
    b: Tensor
    bias: Tensor | None
    fp32: bool  # the accumulator
    dtype: DataType
    memory: MemoryConfig  # the result's

    @property
    def height(self) -> int:
        """In tiles, as the other two sizes are."""
        return self.a.padded_shape[-2] // TILE

    @property
    def stacked_height(self) -> int:
        return self.height * math.prod(self.a.shape[:-2])

    @property
    def inner(self) -> int:
        return self.a.padded_shape[-1] // TILE

    @property
    def width(self) -> int:
        return self.b.padded_shape[-1] // TILE

    @property
    def is_in_dram(self) -> bool:
        return {self.a.memory_config(), self.b.memory_config(), self.memory} == {DRAM_MEMORY_CONFIG}

    def buffer_bytes(self, height: int, width: int, block: int) -> int:
        """ttnn's estimate for one core, which takes the result to have the left operand's format."""
        left, right = TILE_BYTES[self.a.dtype], TILE_BYTES[self.b.dtype]
        operands = 2 * block * (height * left + width * right)
        sums = TILE_BYTES[FP32 if self.fp32 or self.dtype is FP32 else BF16]
        bias = 0 if self.bias is None else width * TILE_BYTES[self.bias.dtype]
        return operands + height * width * (left + sums) + bias


def possible_blocks(product: Product, core_grid: CoreGrid | None) -> list[Blocks]:
    """ttnn's choice with an empty L1, and then any that it makes with less room. None, for unknown shards."""
    memory = product.a.memory_config()
    if memory.is_sharded() and memory.shard_spec is None:
        takes_all = memory.memory_layout is HEIGHT and not core_grid
        return [Blocks(product.inner)] if takes_all or product.inner == 1 else []
    found = []
    for share in _FREE_SHARES:
        room = int(L1_BYTES * share)
        if core_grid:
            found.append(_on_a_grid(product, _usable(core_grid, product), room))
        elif memory.is_sharded():
            found.append(_of_shards(product, room))
        else:
            found.append(_by_default(product, product.a.platform.grid, room))
    return list(dict.fromkeys(found))


def _usable(asked: CoreGrid, product: Product) -> tuple[int, int]:
    columns, rows = product.a.platform.grid
    return (asked.x, asked.y) if asked.x <= columns and asked.y <= rows else (columns, rows)


def _shard_tiles(x: Tensor) -> int:
    shards = x.memory_config().shard_spec
    assert shards is not None
    return shards.shape[1] // TILE


def _is_narrow(height: int, width: int) -> bool:
    return max(height, width) // min(height, width) > _NARROW_RATIO


def _of_shards(product: Product, room: int) -> Blocks:
    memory, shard_tiles = product.a.memory_config(), _shard_tiles(product.a)
    assert memory.shard_spec is not None
    grid = memory.shard_spec.grid.bounding_box().grid_size()
    if is_batched(product.b):
        return Blocks(shard_tiles)
    if memory.memory_layout is BLOCK and min(grid.x, grid.y) > 1:
        across = grid.y if memory.shard_spec.orientation is ShardOrientation.COL_MAJOR else grid.x
        is_even = across == product.inner // shard_tiles
        return Blocks(math.gcd(shard_tiles, product.inner) if is_even else 1)
    if memory.memory_layout is BLOCK or grid.x * grid.y == 1:
        return _on_a_grid(product, product.a.platform.grid, room)
    if memory.memory_layout is WIDTH:
        return Blocks(math.gcd(shard_tiles, product.inner), is_wide=True)
    return Blocks(product.inner)


def _on_a_grid(product: Product, grid: tuple[int, int], room: int) -> Blocks:
    a, inner, layout = product.a, product.inner, product.a.memory_config().memory_layout
    if is_batched(product.b):
        if a.is_sharded():
            return Blocks(_shard_tiles(a))
        fits = product.b.is_sharded() or product.buffer_bytes(product.height, product.width, 1) < room
        return Blocks(1) if fits else _by_default(product, grid, room)
    if layout is BLOCK:
        return Blocks(math.gcd(_shard_tiles(a), inner))
    height, width = product.stacked_height, product.width
    if a.is_sharded() or _is_narrow(height, width) or min(product.height, inner, width) == 1:
        is_wide = layout is WIDTH if a.is_sharded() else height <= width
        return Blocks(largest_divisor(inner, math.ceil(inner / math.prod(grid))), is_wide)
    return Blocks(largest_divisor(inner, _MOST_TILES_ON_A_GRID))


def _by_default(product: Product, grid: tuple[int, int], room: int) -> Blocks:
    height, inner, width = product.height, product.inner, product.width
    pairs = 1 if inner % 2 else 2
    is_interleaved = not product.memory.is_sharded() and not product.b.is_sharded()
    is_line = is_interleaved and (_is_narrow(height, width) or (product.is_in_dram and min(height, width) == 1))
    if is_batched(product.b) and not is_batched(product.a):
        return Blocks(pairs)

    side = next((side for side in _SQUARE_SIDES if product.buffer_bytes(side, side, 2) < room), 1)
    down, across = math.ceil(height / side), math.ceil(width / side)
    takes_one_core = down * across == 1
    streamed = Blocks(inner)  # ttnn's simplest kernel, which adds single tiles to one sum
    if not product.is_in_dram:
        is_odd = inner % 2 and takes_one_core and not product.memory.is_sharded()
        if is_odd or down * across > math.prod(grid):
            return streamed
    is_spread = not product.is_in_dram and not takes_one_core and across <= grid[0] and down <= grid[1]
    by_result = None if is_spread else product.memory.memory_layout
    if (is_spread and down == 1) or (is_line and width > height) or by_result is WIDTH:
        return Blocks(pairs, is_wide=True)
    if (is_spread and across == 1) or is_line or by_result is HEIGHT:
        return Blocks(pairs)
    if product.is_in_dram:
        return _in_dram(product, grid, room)
    return Blocks(pairs) if is_spread or by_result is BLOCK else streamed


def _in_dram(product: Product, grid: tuple[int, int], room: int) -> Blocks:
    """A column of cores' share of the inner tiles."""
    columns, rows = grid
    share = 1 if product.inner % columns else product.inner // columns
    height, width = math.ceil(product.height / rows), math.ceil(product.width / columns)
    return Blocks(share, may_shrink=share > 1 and product.buffer_bytes(height, width, share) >= room)
