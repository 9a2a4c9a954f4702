"""How ttnn runs a convolution: as a matmul or over patches, whole or in slices, and in which order it sums."""

from dataclasses import dataclass, replace

from ttport.emulator.chip.formats import FP32, TILE, DataType
from ttport.emulator.chip.matrix_steps import GROUP
from ttport.emulator.chip.mode import Math
from ttport.emulator.configs import Conv2dConfig, Conv2dSliceConfig, SliceType
from ttport.emulator.guards import warn_unless_exact
from ttport.emulator.memory import DRAM_MEMORY_CONFIG, HEIGHT, WIDTH, BufferType, MemoryConfig
from ttport.emulator.plans.conv_memory import l1_bytes, least_memory
from ttport.emulator.plans.conv_sharding import Order, Problem, Sharding
from ttport.emulator.tensor import whole_tiles
from ttport.rules.platforms import L1_BYTES, Platform


@dataclass(frozen=True)
class ConvPlan:
    order: Order
    memory: MemoryConfig  # the result's
    is_matmul: bool = False


def default_math(platform: Platform, source: DataType, weights: DataType) -> Math:
    both_fp32 = source is weights is FP32
    phases = 3 if both_fp32 and platform.wormhole else 4
    return Math(platform.arithmetic, phases, fp32=both_fp32, approximate=True)


def plan_conv(problem: Problem, config: Conv2dConfig, slices: Conv2dSliceConfig | None) -> ConvPlan:
    """An input in DRAM is cut into slices if it does not fit L1."""
    sharding = _sharding(problem, config)
    if _is_matmul(problem, config):
        is_sharded = config.shard_layout or problem.memory.is_sharded()
        memory = MemoryConfig(sharding.layout, BufferType.L1) if is_sharded else DRAM_MEMORY_CONFIG
        return ConvPlan(Order(1, whole_tiles(problem.in_channels), whole_kernel=True), memory, is_matmul=True)

    rearranged = config.enable_kernel_stride_folding or config.enable_activation_reuse or config.act_block_w_div > 1
    splits_channels = problem.memory.is_sharded() and problem.memory.memory_layout is not HEIGHT
    unknown = splits_channels and problem.memory.shard_spec is None
    what = "conv2d with folding, activation reuse, act_block_w_div, or unknown shards"
    warn_unless_exact(not (rearranged or unknown), what)

    if _stays_in_l1(problem, slices):
        return ConvPlan(sharding.order, sharding.output_memory(problem))
    asked_for = slices.num_slices if slices else 0
    is_sliced = asked_for > 1 if asked_for else l1_bytes(sharding, problem, config) > L1_BYTES
    if not is_sliced:
        return ConvPlan(sharding.order, DRAM_MEMORY_CONFIG)
    warn_unless_exact(config.shard_layout, "the sharding that ttnn picks for a sliced conv2d; give a shard_layout")
    of_a_slice = replace(problem, aligned_to=GROUP)  # slices are read row-major, which pads their channels less
    return ConvPlan(_sharding(of_a_slice, config).order, DRAM_MEMORY_CONFIG)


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
