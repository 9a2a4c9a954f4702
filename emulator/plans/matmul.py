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
from ttport.emulator.memory import DRAM_MEMORY_CONFIG, CoreGrid, MemoryConfig, sides_of
from ttport.emulator.tensor import Tensor
from ttport.rules.platforms import Platform
from ttport.rules.tensors import shard_shape

_NARROW_RATIO = 8
_MOST_TILES_ON_A_GRID = 4  # in a block, where a core grid is given
_ACCUMULATOR_TILES = {True: 4, False: 8}  # by whether it is float32


@dataclass(frozen=True)
class MatmulPlan:
    math: ComputeMode
    block_tiles: int  # of the inner dimension: in0_block_w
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
    in_dram = {a.memory_config(), b.memory_config(), memory} == {DRAM_MEMORY_CONFIG}
    kernel_adds = bool(program or core_grid) or in_dram or (a.is_sharded() and memory == DRAM_MEMORY_CONFIG)
    is_one_row = bias is not None and bias.logical_volume() == b.shape[-1]
    warn_unless_exact(bias is None or is_one_row, "linear with a bias that is not one row")

    choices = ttnn_choices()
    chosen = choices.matmul if choices else None
    if chosen:
        mode, kernel_adds = math_of(chosen.config, mode), chosen.fuses_bias

    inner_tiles = a.padded_shape[-1] // TILE
    if program:
        if not chosen:
            _check_program(program, a, b, mode.fp32)
        block_tiles = program.in0_block_w
    elif not mode.packer_adds and (mode.fp32 or not dtype.is_block):
        block_tiles = inner_tiles  # the sum comes back from memory as it left, so the blocking cannot matter
    elif chosen:
        block_tiles = _among(chosen.block_tiles, a, b, core_grid)
    else:
        what = "the blocks that ttnn picks with a core_grid or in L1; give a program_config, or turn packer_l1_acc off"
        warn_unless_exact(inner_tiles == 1 or (in_dram and not core_grid), what)
        block_tiles = _block_tiles_in_dram(a, b)
    return MatmulPlan(mode, block_tiles, kernel_adds and is_one_row and not is_batched(b), dtype, memory)


def _among(fitting: tuple[int, ...], a: Tensor, b: Tensor, core_grid: CoreGrid | None) -> int:
    """One whole block and two double-buffered halves take the same memory, so ttnn's own rules must tell."""
    warn_unless_exact(fitting, "a matmul whose blocks the dry run does not show")
    inner_tiles = a.padded_shape[-1] // TILE
    if a.is_sharded():
        likely = math.gcd(inner_tiles, (shard_shape(a) or (0, 0))[1] // TILE)
    elif core_grid:
        likely = inner_tiles if inner_tiles <= _MOST_TILES_ON_A_GRID and not _is_narrow(a, b) else 0
    else:
        likely = _block_tiles_in_dram(a, b)
    return likely if likely in fitting else min(fitting, default=_block_tiles_in_dram(a, b))


def _is_narrow(a: Tensor, b: Tensor) -> bool:
    """Then ttnn uses the cores as one line."""
    short, long = sorted((a.padded_shape[-2], b.padded_shape[-1]))
    return long // short > _NARROW_RATIO or short == TILE


def is_batched(x: Tensor) -> bool:
    return math.prod(x.shape[:-2]) > 1


def _block_tiles_in_dram(a: Tensor, b: Tensor) -> int:
    """ttnn's choice when all three tensors are in DRAM."""
    inner_tiles, grid_columns = a.padded_shape[-1] // TILE, a.platform.grid[0]
    only_right_batched = is_batched(b) and not is_batched(a)
    if _is_narrow(a, b) or only_right_batched:
        return 1 if inner_tiles % 2 else 2
    return 1 if inner_tiles % grid_columns else inner_tiles // grid_columns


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
