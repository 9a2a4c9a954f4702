"""matmul and linear."""

import dataclasses
import math
from typing import Any

import numpy as np

from ttport.emulator.chip import formats, fpu, matrix
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import FP32, TILE, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.mode import Math, cut_to_bf16
from ttport.emulator.configs import (
    MatmulMultiCoreReuseMultiCastProgramConfig,
    MatmulMultiCoreReuseProgramConfig,
    UnaryWithParam,
    WormholeComputeKernelConfig,
    math_of,
)
from ttport.emulator.memory import DRAM_MEMORY_CONFIG, CoreGrid, MemoryConfig
from ttport.emulator.ops.binary import add
from ttport.emulator.ops.movement import reshape, transpose
from ttport.emulator.ops.unary import RELU, Activation, activated
from ttport.emulator.registry import exact, modelled, op, require
from ttport.emulator.tensor import Tensor


def partial_sums(
    blocks: int, block_tiles: int, dtype: DataType, packer_adds: bool, has_bias: bool, reloaded_whole: bool = True
) -> matrix.PartialSums | None:
    """How matmul's and conv2d's kernels treat the sum between blocks. Without a bias, the last block reloads it."""
    if packer_adds:
        return matrix.PartialSums(block_tiles, dtype, blocks if has_bias else blocks - 1, reloaded_whole)
    return matrix.PartialSums(block_tiles, dtype, 0, reloaded_whole) if blocks > 1 else None


def _finish(
    total: Lanes, *bias: Lanes, stored: DataType, math: Math, activation: Activation | None, dtype: DataType
) -> Lanes:
    if bias:
        total = fpu.add(formats.pack(total, stored), bias[0], math.accumulator)
    if activation == RELU:
        total = formats.relu(total)
    elif activation:
        total = activation(math.vector_unit, total)
    return formats.pack(total, dtype)


def finish(
    totals: np.ndarray,
    bias: np.ndarray | None,
    stored: DataType,
    math: Math,
    activation: Activation | None,
    dtype: DataType,
) -> np.ndarray:
    """Add the bias to the stored sums, apply the activation and pack, in place."""
    exact(activation in (None, RELU) or not math.approximate, "a fused activation with math_approx_mode")
    if bias is None and activation is None and dtype is FP32:
        return totals
    settings = {"stored": stored, "math": Math(math.arithmetic, 0, math.fp32), "activation": activation, "dtype": dtype}
    return apply(_finish, totals, *([] if bias is None else [bias]), out=totals, **settings)


def _default_block_tiles(a: Tensor, b: Tensor) -> int:
    """ttnn's choice when all three tensors are in DRAM."""
    short, long = sorted((a.padded_shape[-2], b.padded_shape[-1]))
    tiles, grid_columns = a.padded_shape[-1] // TILE, a.platform.grid[0]
    only_right_batched = math.prod(a.shape[:-2]) == 1 < math.prod(b.shape[:-2])
    if long // short > 8 or short == TILE or only_right_batched:  # the cores are used as one line
        return 2 - tiles % 2
    return tiles // grid_columns if tiles % grid_columns == 0 else 1


def _check_program(config: MatmulMultiCoreReuseProgramConfig, a: Tensor, b: Tensor, fp32: bool) -> None:
    inner_tiles, grid = a.padded_shape[-1] // TILE, config.compute_with_storage_grid_size
    if isinstance(config, MatmulMultiCoreReuseMultiCastProgramConfig):
        columns, rows = grid if isinstance(grid, tuple) else (grid.x, grid.y)
        columns, rows = (rows, columns) if config.transpose_mcast else (columns, rows)
        height = math.prod(a.padded_shape[:-1]) if config.fuse_batch else a.padded_shape[-2]
        fits = height <= rows * config.per_core_M * TILE and b.shape[-1] <= columns * config.per_core_N * TILE
        require(fits, "the grid has too few cores for per_core_M and per_core_N")
    require(config.in0_block_w > 0 and inner_tiles % config.in0_block_w == 0, "in0_block_w must divide the inner tiles")
    require(
        config.out_subblock_h * config.out_subblock_w <= (4 if fp32 else 8), "the subblock overflows the accumulator"
    )
    block_h, block_w = getattr(config, "out_block_h", None), getattr(config, "out_block_w", None)
    for per_core, block, subblock in (
        (config.per_core_M, block_h or config.per_core_M, config.out_subblock_h),
        (config.per_core_N, block_w or config.per_core_N, config.out_subblock_w),
    ):
        require(
            per_core % block == 0 and block % subblock == 0, "subblocks must divide blocks, and those a core's share"
        )


def _check_operands(a: Tensor, b: Tensor) -> None:
    require(a.device() and b.device(), "the tensors must be on the device")
    require(a.is_tiled and b.is_tiled, "needs TILE_LAYOUT")
    require(not a.dtype.is_integer and not b.dtype.is_integer, "needs float formats")
    require(a.shape[-1] == b.shape[-2], f"the inner sizes of {a.shape} and {b.shape} differ")
    if math.prod(b.shape[:-2]) > 1:
        require(a.shape.rank == b.shape.rank, f"{a.shape} and {b.shape} must have one rank")
        require(
            a.shape[:-2] == b.shape[:-2] or math.prod(a.shape[:-2]) == 1,
            f"the batches of {a.shape} and {b.shape} differ",
        )


@op
def linear(
    input_tensor_a: Tensor,
    input_tensor_b: Tensor,
    *,
    bias: Tensor | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    memory_config: MemoryConfig | None = None,
    dtype: DataType | None = None,
    program_config: MatmulMultiCoreReuseProgramConfig | None = None,
    activation: UnaryWithParam | str | None = None,
    compute_kernel_config: WormholeComputeKernelConfig | None = None,
    core_grid: CoreGrid | None = None,
) -> Tensor:
    a, b = (
        _matrix(input_tensor_a, transpose_a),
        _matrix(input_tensor_b, transpose_b != (input_tensor_b.shape.rank == 1)),
    )
    _check_operands(a, b)
    require(not (program_config and core_grid), "takes a program_config or a core_grid, not both")
    dtype, memory_config = dtype or a.dtype, memory_config or DRAM_MEMORY_CONFIG
    require(not dtype.is_integer, "needs float formats")
    cheap = program_config or core_grid or (a.dtype.is_block and b.dtype.is_block)
    phases = (3 if a.platform.wormhole else 4) if a.dtype is b.dtype is FP32 else 1 if cheap else 2
    mode = math_of(
        compute_kernel_config, Math(a.platform.arithmetic, phases, dtype is FP32, packer_adds=dtype is not FP32)
    )

    batched = math.prod(b.shape[:-2]) > 1
    if bias is not None:
        require(bias.device(), "the bias must be on the device")
        modelled(bias.is_tiled, "linear with a row-major bias")
        require(bias.shape[-1] in (1, b.shape[-1]), f"the bias {bias.shape} does not fit {b.shape}")
    in_dram = {a.memory_config(), b.memory_config(), memory_config} == {DRAM_MEMORY_CONFIG}
    fuses = program_config or core_grid or in_dram or (a.is_sharded() and memory_config == DRAM_MEMORY_CONFIG)
    one_row = fuses and bias is not None and not batched and bias.logical_volume() == b.shape[-1]
    exact(bias is None or bias.logical_volume() == b.shape[-1], "linear with a bias that is not one row")
    fused_bias = bias.data.reshape(-1, bias.padded_shape[-1])[:1] if bias is not None and one_row else None
    fused = Activation.of(getattr(program_config, "fused_activation", None) or (activation if core_grid else None))

    tiles = a.padded_shape[-1] // TILE
    if program_config:
        _check_program(program_config, a, b, mode.fp32)
        block_tiles = program_config.in0_block_w
    elif not mode.packer_adds and (mode.fp32 or not dtype.is_block):
        block_tiles = tiles  # the sum comes back from memory as it left, so the blocking cannot matter
    else:
        what = "the blocks that ttnn picks with a core_grid or in L1; give a program_config, or turn packer_l1_acc off"
        exact(tiles == 1 or (in_dram and not core_grid), what)
        block_tiles = _default_block_tiles(a, b)
    blocks = tiles // block_tiles
    packer_adds = mode.packer_adds and blocks > (2 if fused_bias is None else 1)
    stored = mode.scratch if mode.fp32 or packer_adds else dtype
    lossless = not packer_adds and not stored.is_block
    sums = None if lossless else partial_sums(blocks, block_tiles, stored, packer_adds, fused_bias is not None)

    totals = _product(a, b, mode, sums)
    leading = b.shape[:-2] if batched or b.shape.rank > a.shape.rank else a.shape[:-2]
    if not batched and b.shape.rank > a.shape.rank:
        leading = (*b.shape[: b.shape.rank - a.shape.rank], *a.shape[:-2])
    data = finish(totals, fused_bias, stored, mode, fused, dtype)
    result = a.like(data, (*leading, a.shape[-2], b.shape[-1]), dtype, memory_config=memory_config)
    if bias is not None and not one_row:
        result = add(result, bias)
    if 1 in (ranks := (input_tensor_a.shape.rank, input_tensor_b.shape.rank)):
        result = reshape(result, [*leading, *[a.shape[-2]] * (ranks[0] > 1), *[b.shape[-1]] * (ranks[1] > 1)])
    return activated(result, *after) if not core_grid and (after := Activation.of(activation)) else result


def _matrix(x: Tensor, transposed: bool) -> Tensor:
    x = reshape(x, (1, -1)) if x.shape.rank == 1 else x
    return transpose(x, -2, -1) if transposed else x


def _product(a: Tensor, b: Tensor, mode: Math, sums: matrix.PartialSums | None) -> np.ndarray:
    left, right = (apply(cut_to_bf16, x.data) if x.dtype is FP32 and not mode.fp32 else x.data for x in (a, b))
    if a.shape[-1] % TILE:  # the kernel clears the left operand's padding along the inner dimension
        left = left.copy()
        left[..., a.shape[-1] :] = 0
    right = right.reshape(-1, *b.padded_shape[-2:])
    padding = left[..., a.shape[-2] :, :].view(np.int32)
    equal_from = a.shape[-2] if padding.size and (padding == padding[..., :1, :]).all() else None
    height = left.shape[-2] if equal_from or len(right) > 1 else left.size // left.shape[-1]
    rows = matrix.Rows.of(left.reshape(-1, height, left.shape[-1]), equal_from)
    if len(rows.starts) < len(right):
        rows = dataclasses.replace(rows, starts=rows.starts.repeat(len(right), 0))
    return matrix.multiply(rows, right, mode.phases, mode.accumulator, sums)


@op
def matmul(input_tensor_a: Tensor, input_tensor_b: Tensor, **options: Any) -> Tensor:
    if "bias" in options:
        raise TypeError("matmul takes no bias; use linear")
    return linear(input_tensor_a, input_tensor_b, **options)
