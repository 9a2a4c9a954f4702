"""How ttnn runs a matmul: its defaults, the blocks of the inner dimension, and what it fuses."""

import math
from dataclasses import dataclass

from ttport.emulator.chip.formats import FP32, TILE, DataType
from ttport.emulator.chip.mode import ComputeMode
from ttport.emulator.choices import ttnn_choices
from ttport.emulator.configs import (
    MatmulMultiCoreReuseMultiCastProgramConfig,
    MatmulMultiCoreReuseProgramConfig,
    math_of,
)
from ttport.emulator.guards import require, warn_unless_exact
from ttport.emulator.memory import BLOCK, DRAM_MEMORY_CONFIG, CoreGrid, MemoryConfig, sides_of
from ttport.emulator.plans.matmul_blocks import Blocks, Product, has_checked_choices, is_batched, possible_blocks
from ttport.emulator.tensor import Tensor
from ttport.rules.platforms import Platform

_ACCUMULATOR_TILES = {True: 4, False: 8}  # by whether it is float32


@dataclass(frozen=True)
class MatmulPlan:
    math: ComputeMode
    blocks: Blocks
    fuses_bias: bool  # otherwise a second op adds it
    dtype: DataType
    memory: MemoryConfig


def default_math(
    platform: Platform, left: DataType, right: DataType, result: DataType, is_configured: bool
) -> ComputeMode:
    """``is_configured``: the call has a program config or a core grid."""
    if left is right is FP32:
        phases = 3 if platform.wormhole else 4
    elif is_configured or (left.is_block and right.is_block):
        phases = 1
    else:
        phases = 2
    return ComputeMode(platform.arithmetic, phases, fp32=result is FP32, packer_adds=result is not FP32)


def plan_matmul(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None,
    mode: ComputeMode,
    dtype: DataType,
    memory: MemoryConfig,
    program: MatmulMultiCoreReuseProgramConfig | None = None,
    core_grid: CoreGrid | None = None,
) -> MatmulPlan:
    product = Product(a, b, bias, mode.fp32, dtype, memory)
    kernel_adds = bool(program or core_grid) or product.is_in_dram or (a.is_sharded() and memory == DRAM_MEMORY_CONFIG)
    is_one_row = bias is not None and bias.logical_volume() == b.shape[-1]

    choices = ttnn_choices()
    chosen = choices.matmul if choices else None
    if chosen:
        mode, kernel_adds = math_of(chosen.config, mode), chosen.fuses_bias
    fuses_bias = kernel_adds and is_one_row and not is_batched(b)
    may_fuse_rows = kernel_adds and bias is not None and not is_batched(b) and not is_batched(bias)
    is_in_one_tile = may_fuse_rows and bias is not None and bias.padded_shape[-2] == TILE
    warn_unless_exact(is_one_row or not is_in_one_tile, "linear with a bias of 2 to 32 rows, or of one column")

    if not (program or core_grid or chosen):
        _check_block_shards(product)
    if program:
        if not chosen:
            _check_program(program, a, b, mode.fp32)
        blocks = Blocks(program.in0_block_w, getattr(program, "mcast_in0", False))
    elif not mode.packer_adds and (mode.fp32 or not dtype.is_block):
        blocks = Blocks(product.inner)  # the sum comes back from memory as it left, so the blocking cannot matter
    elif chosen:
        blocks = _among(chosen.block_tiles, possible_blocks(product, core_grid), product)
    else:
        blocks = _likeliest(possible_blocks(product, core_grid), product, fuses_bias)
        is_plain = product.inner == 1 or (product.is_in_dram and not core_grid)
        what = "the blocks that this ttnn picks with a core_grid or in L1; give a program_config, or use shadow"
        warn_unless_exact(is_plain or has_checked_choices(a.platform), what)
    return MatmulPlan(mode, blocks, fuses_bias, dtype, memory)


def _among(shown: tuple[int, ...], possible: list[Blocks], product: Product) -> Blocks:
    """One whole block and two double-buffered halves take the same memory, so ttnn's own rules must tell."""
    for blocks in possible:
        if blocks.tiles in shown and not (blocks.may_shrink and len(shown) > 1):
            return blocks
    warn_unless_exact(len(shown) == 1 and not product.dtype.is_block, "a matmul whose blocks the dry run does not show")
    return Blocks(min(shown, default=product.inner))


def _likeliest(possible: list[Blocks], product: Product, fuses_bias: bool) -> Blocks:
    def effect(blocks: Blocks) -> tuple[int, bool]:
        return blocks.tiles, blocks.suit_the_packer(product.inner, fuses_bias)

    what = "blocks that depend on unknown shards or on the free L1; give a program_config, or use shadow"
    is_sure = len(set(map(effect, possible))) == 1 and not any(blocks.may_shrink for blocks in possible)
    warn_unless_exact(is_sure, what)
    return possible[0] if possible else Blocks(product.inner)


def _check_block_shards(product: Product) -> None:
    memory = product.a.memory_config()
    if memory.memory_layout is not BLOCK or memory.shard_spec is None or is_batched(product.b):
        return
    cores, sizes = memory.shard_spec.extent(BLOCK), (product.stacked_height, product.inner)
    for count, tiles, shard in zip(cores, sizes, memory.shard_spec.shape, strict=True):
        require(min(cores) == 1 or count <= math.ceil(tiles * TILE / shard), "needs a block shard on each core")


def _check_program(config: MatmulMultiCoreReuseProgramConfig, a: Tensor, b: Tensor, fp32: bool) -> None:
    columns, rows = sides_of(config.compute_with_storage_grid_size)
    if isinstance(config, MatmulMultiCoreReuseMultiCastProgramConfig):
        if config.transpose_mcast:
            columns, rows = rows, columns
        height = math.prod(a.padded_shape[:-1]) if config.fuse_batch else a.padded_shape[-2]
        fits = height <= rows * config.per_core_M * TILE and b.shape[-1] <= columns * config.per_core_N * TILE
        require(fits, "the grid has too few cores for per_core_M and per_core_N")
    inner_tiles = a.padded_shape[-1] // TILE
    require(config.in0_block_w > 0 and inner_tiles % config.in0_block_w == 0, "in0_block_w must divide the inner tiles")
    subblock_tiles = config.out_subblock_h * config.out_subblock_w
    require(subblock_tiles <= _ACCUMULATOR_TILES[fp32], "the subblock overflows the accumulator")
    _check_division(config.per_core_M, getattr(config, "out_block_h", None), config.out_subblock_h)
    _check_division(config.per_core_N, getattr(config, "out_block_w", None), config.out_subblock_w)


def _check_division(per_core: int, block: int | None, subblock: int) -> None:
    block = block or per_core
    require(per_core % block == 0 and block % subblock == 0, "subblocks must divide blocks, and those a core's share")
