"""How ttnn runs a convolution: as a matmul or over patches, whole or in slices, and in which order it sums."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ttport.emulator.chip.formats import FP32, TILE, DataType
from ttport.emulator.chip.matrix_steps import GROUP
from ttport.emulator.chip.mode import ComputeMode
from ttport.emulator.choices import Choices, ttnn_choices
from ttport.emulator.configs import Conv2dConfig, Conv2dSliceConfig, Layout, SliceType
from ttport.emulator.guards import require, warn_inexact, warn_unless_exact
from ttport.emulator.memory import (
    BLOCK,
    DRAM_MEMORY_CONFIG,
    HEIGHT,
    WIDTH,
    BufferType,
    MemoryConfig,
    ShardOrientation,
    TensorMemoryLayout,
)
from ttport.emulator.plans.conv_memory import l1_bytes, least_memory
from ttport.emulator.plans.conv_sharding import Order, Problem, Sharding
from ttport.emulator.plans.window import Window
from ttport.emulator.tensor import Tensor, whole_tiles
from ttport.rules.platforms import L1_BYTES, Platform
from ttport.rules.slices import Axis

_WRONG_SLICES = "ttnn's own slices of this conv2d, which may give garbage (rule conv-slice-reads-all)"
_MAY_BE_SLICED, _SURELY_SLICED = 0.5, 1.3  # shares of L1, by an estimate that is near ttnn's


@dataclass(frozen=True)
class ConvPlan:
    order: Order
    memory: MemoryConfig  # the result's
    is_matmul: bool = False


def default_math(platform: Platform, source: DataType, weights: DataType) -> ComputeMode:
    both_fp32 = source is weights is FP32
    phases = 3 if both_fp32 and platform.wormhole else 4
    return ComputeMode(platform.arithmetic, phases, fp32=both_fp32, approximate=True)


def plan_conv(problem: Problem, config: Conv2dConfig, slices: Conv2dSliceConfig | None) -> ConvPlan:
    """An input in DRAM is cut into slices if it does not fit L1."""
    if choices := ttnn_choices():
        return _as_chosen(problem, config, choices)
    shards = problem.memory.shard_spec
    if shards and problem.memory.memory_layout is not BLOCK:
        require(shards.orientation is ShardOrientation.ROW_MAJOR, "needs height or width shards in row-major order")
    if shards and problem.memory.memory_layout is WIDTH:
        require(shards.shape[1] % TILE == 0, "needs width shards of whole tiles")
    sharding = _sharding(problem, config)
    if _is_matmul(problem, config):
        is_sharded = config.shard_layout or problem.memory.is_sharded()
        memory = MemoryConfig(sharding.layout, BufferType.L1) if is_sharded else DRAM_MEMORY_CONFIG
        return ConvPlan(Order(1, whole_tiles(problem.in_channels), whole_kernel=True), memory, is_matmul=True)

    rearranged = _folds(problem, config) or config.enable_activation_reuse or config.act_block_w_div > 1
    splits_channels = problem.memory.is_sharded() and problem.memory.memory_layout is not HEIGHT
    unknown = splits_channels and problem.memory.shard_spec is None
    what = "conv2d with folding, activation reuse, act_block_w_div, or unknown shards"
    warn_unless_exact(not (rearranged or unknown), what)

    if _stays_in_l1(problem, slices):
        return ConvPlan(sharding.order, sharding.output_memory(problem))
    asked_for = slices.num_slices if slices else 0
    of_a_slice = _sharding(replace(problem, aligned_to=GROUP), config)  # read row-major, with less padding
    share = l1_bytes(sharding, problem, config) / L1_BYTES
    is_sliced = asked_for > 1 if asked_for else share > 1
    if not asked_for and share > _MAY_BE_SLICED:
        is_sure = share > _SURELY_SLICED or of_a_slice.order == sharding.order
        warn_unless_exact(is_sure, "whether ttnn slices this conv2d; give a slice_config")
        warn_unless_exact(
            config.output_layout is not Layout.TILE or not _may_slice_wrongly(problem.window), _WRONG_SLICES
        )
    if not is_sliced:
        return ConvPlan(sharding.order, DRAM_MEMORY_CONFIG)
    warn_unless_exact(config.shard_layout, "the sharding that ttnn picks for a sliced conv2d; give a shard_layout")
    return ConvPlan(of_a_slice.order, DRAM_MEMORY_CONFIG)


def likely_order(problem: Problem, config: Conv2dConfig, slices: Conv2dSliceConfig | None) -> Order:
    """For weights that are prepared ahead. On shadow, the call itself corrects it."""
    return _sharding(problem, config).order if ttnn_choices() else plan_conv(problem, config, slices).order


def _as_chosen(problem: Problem, config: Conv2dConfig, choices: Choices) -> ConvPlan:
    chosen, window = choices.conv, problem.window
    if window.is_pointwise and not chosen:
        order = Order(1, whole_tiles(problem.in_channels), whole_kernel=True)
        return ConvPlan(order, DRAM_MEMORY_CONFIG, is_matmul=True)
    is_folded = any("Fold" in name for name in choices.device_ops) or bool(choices.matmul)
    if chosen is None or is_folded:
        warn_inexact("conv2d with stride folding, or with slices that are sharded in several ways")
        return ConvPlan(_sharding(problem, config).order, DRAM_MEMORY_CONFIG)
    what = "conv2d with activation reuse or act_block_w_div"
    warn_unless_exact(not config.enable_activation_reuse and config.act_block_w_div == 1, what)
    if chosen.slices > 1 and config.output_layout is Layout.TILE:
        warn_unless_exact(not _may_slice_wrongly(window, [chosen.slices]), _WRONG_SLICES)
    parts = math.ceil(problem.in_channels / chosen.part_channels)
    whole_kernel = chosen.layout is WIDTH or (chosen.layout is BLOCK and config.full_inner_dim)
    memory = DRAM_MEMORY_CONFIG if chosen.slices > 1 else choices.results[0].memory
    return ConvPlan(Order(parts, chosen.part_channels, whole_kernel), memory)


def _may_slice_wrongly(window: Window, counts: Sequence[int] = (2, 3)) -> bool:
    """ttnn takes as many slices as it needs, of which two or three read the most."""
    height = Axis(window.size[0], window.span[0], window.stride[0], *window.padding[:2])
    return window.output[1] % TILE > 0 and any(height.has_slice_that_reads_all(count) for count in counts)


def _folds(problem: Problem, config: Conv2dConfig) -> bool:
    """Whether ttnn turns the stride into channels, and the convolution into a matmul."""
    if config.enable_kernel_stride_folding is not None:
        return config.enable_kernel_stride_folding
    window, memory = problem.window, problem.memory
    tiles_the_image = window.kernel == window.stride == window.span != (1, 1)
    divides = not any(size % stride for size, stride in zip(window.padded, window.stride, strict=True))
    from_dram = memory.buffer_type is BufferType.DRAM and (problem.aligned_to == GROUP or not any(window.padding))
    return tiles_the_image and divides and (from_dram or memory.memory_layout is HEIGHT)


def block_of_pointwise(layout: TensorMemoryLayout, x: Tensor) -> int:
    """For a sharded 1x1 convolution, which runs as a matmul: a block is one core's channels."""
    inner_tiles, choices = x.padded_shape[-1] // TILE, ttnn_choices()
    if layout is HEIGHT:
        return inner_tiles
    if choices and choices.matmul:
        return max(choices.matmul.block_tiles, default=inner_tiles)
    warn_inexact("a block-sharded 1x1 convolution")
    return inner_tiles


def channel_alignment(is_tiled: bool) -> int:
    return TILE if is_tiled else GROUP


def _stays_in_l1(problem: Problem, slices: Conv2dSliceConfig | None) -> bool:
    if slices is None:
        return problem.memory.buffer_type is BufferType.L1
    return slices.slice_type is SliceType.L1Full


def _is_matmul(problem: Problem, config: Conv2dConfig) -> bool:
    return problem.window.is_pointwise and WIDTH not in (config.shard_layout, problem.memory.memory_layout)


def _sharding(problem: Problem, config: Conv2dConfig) -> Sharding:
    """The input's layout, the configured one or, as ttnn picks it, the one that needs the least memory."""
    if problem.memory.is_sharded() and not (config.override_sharding_config or config.reshard_if_not_optimal):
        return Sharding.of(problem, config, problem.memory.memory_layout)
    if config.shard_layout:
        return Sharding.of(problem, config, config.shard_layout)
    return least_memory(problem, config)
