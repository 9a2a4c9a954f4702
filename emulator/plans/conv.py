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
    L1_MEMORY_CONFIG,
    WIDTH,
    BufferType,
    MemoryConfig,
    ShardOrientation,
)
from ttport.emulator.plans.conv_memory import l1_bytes, least_memory
from ttport.emulator.plans.conv_sharding import Order, Problem, Sharding
from ttport.emulator.plans.matmul_blocks import has_checked_choices
from ttport.emulator.plans.window import Window
from ttport.emulator.tensor import whole_tiles
from ttport.rules.platforms import L1_BYTES, Platform
from ttport.rules.slices import Axis

_WRONG_SLICES = "ttnn's own slices of this conv2d, which may give garbage (rule conv-slice-reads-all)"
_MAY_BE_SLICED, _SURELY_SLICED = 0.5, 1.3  # shares of L1, by an estimate that is near ttnn's


@dataclass(frozen=True)
class ConvPlan:
    order: Order
    memory: MemoryConfig  # the result's
    is_matmul: bool = False
    block_tiles: int | None = None  # of a sharded matmul: one core's channels. Any other is left to linear


def default_math(platform: Platform, source: DataType, weights: DataType) -> ComputeMode:
    both_fp32 = source is weights is FP32
    phases = 3 if both_fp32 and platform.wormhole else 4
    return ComputeMode(platform.arithmetic, phases, fp32=both_fp32, approximate=True)


def plan_conv(problem: Problem, config: Conv2dConfig, slices: Conv2dSliceConfig | None) -> ConvPlan:
    """An input in DRAM is cut into slices if it does not fit L1."""
    if choices := ttnn_choices():
        return _as_chosen(problem, config, choices)
    if problem.memory.is_sharded() and _reshards(problem, config) and not _has_uneven_blocks(problem, config):
        require(config.shard_layout, "needs a shard_layout, as it cannot keep these shards")
    _warn_of_guesses(problem, config)
    if _is_matmul(problem, config):
        if not config.shard_layout and not problem.memory.is_sharded():
            return _as_matmul(problem, DRAM_MEMORY_CONFIG, None)
        sharding = _sharding(replace(problem, aligned_to=TILE), config)
        return _as_matmul(problem, sharding.output_memory(problem), sharding.order.part_channels)

    sharding = _sharding(problem, config)
    if stays_in_l1(problem, slices):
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


def _warn_of_guesses(problem: Problem, config: Conv2dConfig) -> None:
    memory, is_folded = problem.memory, problem.folded != (1, 1)
    splits_channels = memory.is_sharded() and memory.memory_layout is not HEIGHT
    warn_unless_exact(not splits_channels or memory.shard_spec, "conv2d of unknown shards")
    warn_unless_exact(not is_folded or not memory.is_sharded(), "the shards that conv2d folds; use shadow")
    if _is_matmul(problem, config):
        is_plain = not is_folded and BLOCK not in (config.shard_layout, memory.memory_layout)
        what = "a folded or block-sharded 1x1 conv2d on this ttnn; use shadow"
        warn_unless_exact(is_plain or has_checked_choices(problem.platform), what)
    else:
        is_rearranged = is_folded or config.enable_activation_reuse or config.act_block_w_div > 1
        warn_unless_exact(not is_rearranged, "conv2d over patches with folding, activation reuse or act_block_w_div")


def likely_order(problem: Problem, config: Conv2dConfig, slices: Conv2dSliceConfig | None) -> Order:
    """For weights that are prepared ahead. On shadow, the call itself corrects it."""
    return _sharding(problem, config).order if ttnn_choices() else plan_conv(problem, config, slices).order


def _as_chosen(problem: Problem, config: Conv2dConfig, choices: Choices) -> ConvPlan:
    chosen, window = choices.conv, problem.window
    if choices.matmul:
        return _as_matmul(problem, choices.results[0].memory, chosen.part_channels if chosen else None)
    if chosen is None:
        warn_inexact("conv2d with slices that are sharded in several ways")
        return ConvPlan(_sharding(problem, config).order, DRAM_MEMORY_CONFIG)
    what = "conv2d with activation reuse or act_block_w_div"
    warn_unless_exact(not config.enable_activation_reuse and config.act_block_w_div == 1, what)
    if chosen.slices > 1 and config.output_layout is Layout.TILE:
        warn_unless_exact(not _may_slice_wrongly(window, [chosen.slices]), _WRONG_SLICES)
    parts = math.ceil(problem.in_channels / chosen.part_channels)
    shards = problem.memory.shard_spec
    if shards and chosen.layout is problem.memory.memory_layout and not _reshards(problem, config):
        parts = max(parts, shards.extent(chosen.layout)[1])  # a core without channels still adds a block of zeros
    whole_kernel = chosen.layout is WIDTH or (chosen.layout is BLOCK and config.full_inner_dim)
    memory = DRAM_MEMORY_CONFIG if chosen.slices > 1 else choices.results[0].memory
    return ConvPlan(Order(parts, chosen.part_channels, whole_kernel), memory)


def _as_matmul(problem: Problem, memory: MemoryConfig, part_channels: int | None) -> ConvPlan:
    channels = whole_tiles(problem.in_channels)
    block_tiles = part_channels and math.gcd(part_channels, channels) // TILE
    return ConvPlan(Order(1, channels, whole_kernel=True), memory, is_matmul=True, block_tiles=block_tiles)


def _may_slice_wrongly(window: Window, counts: Sequence[int] = (2, 3)) -> bool:
    """ttnn takes as many slices as it needs, of which two or three read the most."""
    height = Axis(window.size[0], window.span[0], window.stride[0], *window.padding[:2])
    return window.output[1] % TILE > 0 and any(height.has_slice_that_reads_all(count) for count in counts)


def channel_alignment(is_tiled: bool) -> int:
    return TILE if is_tiled else GROUP


def stays_in_l1(problem: Problem, slices: Conv2dSliceConfig | None) -> bool:
    if slices is None:
        return problem.memory.buffer_type is BufferType.L1
    return slices.slice_type is SliceType.L1Full


def _is_matmul(problem: Problem, config: Conv2dConfig) -> bool:
    return problem.window.is_pointwise and WIDTH not in (config.shard_layout, problem.memory.memory_layout)


def _sharding(problem: Problem, config: Conv2dConfig) -> Sharding:
    """The input's layout, the configured one or, as ttnn picks it, the one that needs the least memory."""
    is_matmul, layout = _is_matmul(problem, config), config.shard_layout
    if problem.memory.is_sharded():
        if not _reshards(problem, config):
            return Sharding.of(problem, config, problem.memory.memory_layout, is_matmul)
        if not layout or _has_uneven_blocks(problem, config):
            layout = problem.memory.memory_layout
        problem = replace(problem, memory=L1_MEMORY_CONFIG, aligned_to=_alignment_of_shards(problem))
    return Sharding.of(problem, config, layout, is_matmul) if layout else least_memory(problem, config)


def _reshards(problem: Problem, config: Conv2dConfig) -> bool:
    if config.override_sharding_config or config.reshard_if_not_optimal or _has_uneven_blocks(problem, config):
        return True
    shards = problem.memory.shard_spec
    if shards is None:
        return False
    height, width = shards.shape
    alignment = TILE if _is_matmul(problem, config) or problem.memory.memory_layout is WIDTH else problem.aligned_to
    is_off_the_grid = width % alignment or (_is_matmul(problem, config) and height % TILE)
    return bool(is_off_the_grid) or _is_column_major(problem)


def _is_column_major(problem: Problem) -> bool:
    """Only block shards may be."""
    shards, layout = problem.memory.shard_spec, problem.memory.memory_layout
    return shards is not None and layout is not BLOCK and shards.orientation is ShardOrientation.COL_MAJOR


def _has_uneven_blocks(problem: Problem, config: Conv2dConfig) -> bool:
    """A matmul needs the same channels on each core."""
    shards = problem.memory.shard_spec
    if shards is None or problem.memory.memory_layout is not BLOCK or not _is_matmul(problem, config):
        return False
    return shards.extent(BLOCK)[1] * shards.shape[1] != problem.in_channels


def _alignment_of_shards(problem: Problem) -> int:
    shards = problem.memory.shard_spec
    if shards is None or problem.aligned_to == TILE:
        return problem.aligned_to
    fitting = math.gcd(shards.shape[1], TILE)
    return fitting if fitting >= GROUP else TILE
