"""conv2d: a matmul over patches."""

import math
from collections.abc import Sequence

import numpy as np

from ttport.emulator import products
from ttport.emulator.activation import Activation
from ttport.emulator.chip import formats, matrix
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FP32, SHARED_EXPONENT_RUN, TILE, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.matrix_steps import GROUP
from ttport.emulator.chip.mode import ComputeMode, cut_to_bf16
from ttport.emulator.choices import ttnn_choices
from ttport.emulator.configs import (
    Conv2dConfig,
    Conv2dSliceConfig,
    Layout,
    WormholeComputeKernelConfig,
    config_of,
    math_of,
)
from ttport.emulator.device import Device
from ttport.emulator.guards import require, warn_inexact, warn_unless_exact
from ttport.emulator.memory import DRAM_MEMORY_CONFIG, L1_MEMORY_CONFIG, BufferType, MemoryConfig
from ttport.emulator.ops.conv_weights import PreparedWeights, prepared_bias, prepared_weights
from ttport.emulator.ops.matmul import finish, linear, multiplied, partial_sums
from ttport.emulator.ops.movement import reshape, to_layout
from ttport.emulator.ops.transfer import to_device
from ttport.emulator.plans.conv import ConvPlan, channel_alignment, default_math, likely_order, plan_conv, stays_in_l1
from ttport.emulator.plans.conv_folding import folded_image, with_folding
from ttport.emulator.plans.conv_sharding import Formats, Problem
from ttport.emulator.plans.matmul import MatmulPlan
from ttport.emulator.plans.matmul_blocks import Blocks
from ttport.emulator.plans.window import Window
from ttport.emulator.table import op
from ttport.emulator.tensor import Tensor, whole_tiles
from ttport.rules.calls import Call
from ttport.rules.errors import RefusedError
from ttport.rules.platforms import Platform
from ttport.rules.tensors import is_in_l1


def _problem(
    window: Window,
    channels: tuple[int, int, int],
    dtypes: Formats,
    layout: Layout,
    memory: MemoryConfig,
    has_bias: bool,
    config: WormholeComputeKernelConfig | None,
    platform: Platform,
) -> Problem:
    """``channels`` are the input's, the output's, and the groups."""
    inputs, outputs, groups = channels
    require(not any(kind.is_integer for kind in dtypes), "needs float formats")
    require(groups > 0 and inputs % groups == outputs % groups == 0, "groups must divide the channels")
    one_dimensional = window.size[0] == window.kernel[0] == 1 and groups == inputs == outputs
    warn_unless_exact(not one_dimensional or has_bias, "one-dimensional depthwise convolutions")
    mode = math_of(config, default_math(platform, dtypes.source, dtypes.weights))
    aligned_to = channel_alignment(layout is Layout.TILE)
    return Problem(window, inputs, outputs, groups, aligned_to, dtypes, has_bias, mode, memory, platform)


def math_of_call(call: Call, platform: Platform) -> ComputeMode:
    configured = call["conv_config"] and call["conv_config"].weights_dtype
    source, weights = call.input.dtype, configured or call["weight_tensor"].dtype
    return math_of(call["compute_config"], default_math(platform, DataType[source.name], DataType[weights.name]))


def frees_its_input(call: Call) -> bool:
    config = call["conv_config"]
    return bool(config and config.deallocate_activation) and is_in_l1(call.input)


def multiply_adds(call: Call) -> int:
    """With the zeros that the device multiplies: between groups, and between a transposed convolution's pixels."""
    *pixels, _ = call.first_result.shape  # its channels may be padded
    return int(math.prod([*pixels, np.prod(call["kernel_size"]), call["in_channels"], call["out_channels"]]))


@op(
    inexact="with activation reuse; into a block format from row-major or DRAM input whose channels ttnn pads within a"
    " run of 16; except on shadow, in slices without a shard_layout, or folded from shards or over patches, or on"
    " 0.81.1 folded or block-sharded 1x1; on shadow, with more rows than pixels",
    math=math_of_call,
    multiply_adds=multiply_adds,
    frees=frees_its_input,
)
def conv2d(
    *,
    input_tensor: Tensor,
    weight_tensor: Tensor,
    device: Device,
    in_channels: int,
    out_channels: int,
    batch_size: int,
    input_height: int,
    input_width: int,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
    dtype: DataType | None = None,
    bias_tensor: Tensor | None = None,
    conv_config: Conv2dConfig | None = None,
    compute_config: WormholeComputeKernelConfig | None = None,
    memory_config: MemoryConfig | None = None,
    slice_config: Conv2dSliceConfig | None = None,
    return_output_dim: bool = False,
    return_weights_and_bias: bool = False,
) -> Tensor | tuple[object, ...]:
    """NHWC in, as four dimensions or flattened; ``[1, 1, N*H*W, C]`` out."""
    x, config = to_device(input_tensor, device, L1_MEMORY_CONFIG), conv_config or Conv2dConfig()
    window = Window.of(batch_size, (input_height, input_width), kernel_size, stride, padding, dilation)
    dtypes = Formats(x.dtype, config.weights_dtype or weight_tensor.dtype, dtype or x.dtype)
    channels, has_bias = (in_channels, out_channels, groups), bias_tensor is not None
    problem = _problem(window, channels, dtypes, x.layout, x.memory_config(), has_bias, compute_config, device.platform)
    require(config.act_block_h_override % TILE == 0, "act_block_h_override must be a multiple of 32")
    problem = with_folding(problem, config)
    plan = plan_conv(problem, config, slice_config)
    if not plan.is_matmul and slice_config is None and x.memory_config().buffer_type is BufferType.DRAM:
        require(x.shape[-1] == in_channels, f"{x.shape} does not have {in_channels} channels")
    x = _without_spare_rows(x, window.batch * math.prod(window.size))
    if problem.folded != (1, 1):
        x = _folded(x, window, in_channels)

    weights = prepared_weights(weight_tensor, problem, plan.order, device)
    bias = None if bias_tensor is None else prepared_bias(bias_tensor, dtypes.weights, out_channels, device)
    if plan.is_matmul:
        result = _as_matmul(x, weights, bias, problem, config, plan)  # it is tiled, whatever output_layout says
    else:
        require(config.output_layout is Layout.TILE or not dtypes.result.is_block, f"{dtypes.result} needs TILE_LAYOUT")
        require(
            device.l1_small_size or config.config_tensors_in_dram,
            "out of memory: open the device with an l1_small_size",
        )
        # Whatever lay in memory after a pixel's last channel shares an exponent with it.
        is_read_by_rows = not x.is_tiled or not stays_in_l1(problem, slice_config)
        ends_inside_a_run = x.shape[-1] % SHARED_EXPONENT_RUN != 0 and plan.order.channels > x.shape[-1]
        has_stale_channels = input_tensor.device() is not None and is_read_by_rows and ends_inside_a_run
        warn_unless_exact(
            not (has_stale_channels and dtypes.result.is_block),
            "conv2d into a block format, from padded channels that are row-major or in DRAM: stale memory there can"
            " make the last ones garbage",
        )
        result = _over_patches(x, weights, bias, problem, Activation.of(config.activation))
        if config.output_layout is Layout.ROW_MAJOR and dtypes.result is FP32 and plan.memory.is_sharded():
            result = result.like(apply(formats.unpack, result.data))  # the kernel reads it back, to untilize it
        result = to_layout(result, config.output_layout)

    result = result.like(result.data, _shape_in_ttnn(result), memory_config=memory_config or plan.memory)
    returned: list[object] = [result]
    if return_output_dim:
        returned.append(window.output)
    if return_weights_and_bias:
        returned.append((weights, bias))
    return tuple(returned) if len(returned) > 1 else result


@op(kind="bookkeeping")
def prepare_conv_weights(
    *,
    weight_tensor: Tensor,
    input_memory_config: MemoryConfig,
    input_layout: Layout,
    weights_format: str,
    in_channels: int,
    out_channels: int,
    batch_size: int,
    input_height: int,
    input_width: int,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    has_bias: bool,
    device: Device,
    input_dtype: DataType,
    output_dtype: DataType | None = None,
    conv_config: Conv2dConfig | None = None,
    compute_config: WormholeComputeKernelConfig | None = None,
    slice_config: Conv2dSliceConfig | None = None,
) -> Tensor:
    require(weights_format == "OIHW", "takes weights as OIHW")
    config = conv_config or Conv2dConfig()
    window = Window.of(batch_size, (input_height, input_width), kernel_size, stride, padding, dilation)
    dtypes = Formats(input_dtype, config.weights_dtype or weight_tensor.dtype, output_dtype or input_dtype)
    channels, memory = (in_channels, out_channels, groups), input_memory_config
    problem = _problem(window, channels, dtypes, input_layout, memory, has_bias, compute_config, device.platform)
    problem = with_folding(problem, config)
    return prepared_weights(weight_tensor, problem, likely_order(problem, config, slice_config), device)


@op(kind="bookkeeping")
def prepare_conv_bias(
    *,
    bias_tensor: Tensor,
    input_memory_config: MemoryConfig,
    input_layout: Layout,
    in_channels: int,
    out_channels: int,
    batch_size: int,
    input_height: int,
    input_width: int,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    device: Device,
    input_dtype: DataType,
    output_dtype: DataType | None = None,
    conv_config: Conv2dConfig | None = None,
    compute_config: WormholeComputeKernelConfig | None = None,
    slice_config: Conv2dSliceConfig | None = None,
) -> Tensor:
    """The other arguments only decide how far ttnn pads it."""
    if conv_config is None or conv_config.weights_dtype is None:
        raise RefusedError("needs a conv_config with a weights_dtype")
    return prepared_bias(bias_tensor, conv_config.weights_dtype, out_channels, device)


def _shape_in_ttnn(result: Tensor) -> Sequence[int]:
    """After it has tilized some shards for a matmul, ttnn counts the rows that fill the last tile as pixels."""
    choices, (*_, pixels, channels) = ttnn_choices(), result.shape
    longer = (1, 1, whole_tiles(pixels), channels)
    if choices is None or not result.is_tiled or pixels % TILE == 0 or choices.results[0].shape != longer:
        return result.shape
    warn_inexact("the rows after the last pixel that ttnn adds to a 1x1 conv2d's result")
    return longer


def _without_spare_rows(x: Tensor, pixels: int) -> Tensor:
    """Those of ``_shape_in_ttnn``, which the next convolution does not read."""
    has_spare_rows = x.is_tiled and pixels % TILE != 0 and x.shape == (1, 1, whole_tiles(pixels), x.shape[-1])
    if not (has_spare_rows and x.is_sharded() and ttnn_choices()):
        return x
    warn_inexact("conv2d of more rows than pixels")
    return x.like(x.data, (1, 1, pixels, x.shape[-1]))


def _over_patches(
    x: Tensor, weights: PreparedWeights, bias: Tensor | None, problem: Problem, activation: Activation | None
) -> Tensor:
    window, order, mode, dtype = problem.window, weights.order, problem.math, problem.dtypes.result
    image = window.padded_image(x, min(problem.in_channels, x.shape[-1]), order.channels)
    blocks = order.blocks(window.taps())
    block_tiles = blocks.shape[1] * GROUP // TILE
    starts = np.zeros(whole_tiles(window.pixels), np.int64)
    starts[: window.pixels] = window.corners() * order.channels
    rows = matrix.Rows(image, starts[None], blocks.ravel(), equal_from=window.pixels)
    if dtype.is_block and order.part_channels % SHARED_EXPONENT_RUN:  # then two pixels of a patch share an exponent
        rows = _copied(rows)
    if dtype is not FP32 and (x.dtype is FP32 or dtype.is_block):
        is_fast_tilize = not mode.arithmetic.wormhole and block_tiles > 1  # Blackhole's, which goes by bfloat16
        cut = is_fast_tilize or not mode.fp32
        apply(_as_patch, rows.values, out=rows.values, dtype=dtype, cut=cut, precise=mode.fp32 and cut)

    packer_adds = mode.packer_adds and Blocks(1).suit_the_packer(len(blocks), bias is not None)
    stored = mode.scratch if packer_adds else dtype
    sums = None  # a bfloat16 sum comes back from memory as it left
    if mode.fp32 or packer_adds or stored not in (BF16, FP32):
        sums = partial_sums(len(blocks), block_tiles, stored, packer_adds, bias is not None, reloaded_whole=False)
    totals = products.multiply(rows, weights.data[0], mode, sums)
    bias_row = None if bias is None else bias.data[0, 0, :1]
    data = finish(totals, bias_row, stored, mode, activation, dtype)
    return x.like(data, (1, 1, window.pixels, problem.out_channels), dtype, Layout.TILE)


def _copied(rows: matrix.Rows) -> matrix.Rows:
    """Each patch with values of its own."""
    by_group = rows.values.reshape(-1, GROUP)
    patches = by_group[(rows.starts[0, :, None] + rows.groups) // GROUP]
    patches[:, rows.groups < 0] = 0
    return matrix.Rows.of(patches.reshape(1, len(patches), -1), rows.equal_from)


def _as_patch(x: Lanes, dtype: DataType, cut: bool, precise: bool) -> Lanes:
    """The kernel tiles its patches through the packer, into the output's format."""
    return formats.pack(cut_to_bf16(x) if cut else formats.unpack(x), dtype, precise and dtype.is_block)


def _folded(x: Tensor, window: Window, channels: int) -> Tensor:
    image = folded_image(window.padded_image(x, channels, channels), window.stride)
    memory = MemoryConfig(x.memory_config().memory_layout, x.memory_config().buffer_type)
    pixels = image.reshape(1, 1, -1, image.shape[-1])
    dtype = BF16 if x.dtype.is_block else x.dtype  # so that no value is rounded with its new neighbours
    return x.like(pixels, pixels.shape, dtype, Layout.ROW_MAJOR, memory_config=memory)


def _as_matmul(
    x: Tensor, weights: PreparedWeights, bias: Tensor | None, problem: Problem, config: Conv2dConfig, plan: ConvPlan
) -> Tensor:
    if x.is_sharded() and not x.is_tiled and plan.block_tiles:  # ttnn first moves it into shards of whole tiles
        x = x.like(x.data, memory_config=L1_MEMORY_CONFIG)
    left = to_layout(reshape(x, (1, 1, problem.window.pixels, problem.in_channels)), Layout.TILE)
    right = weights.like(weights.data, (1, 1, problem.in_channels, problem.out_channels))
    mode, dtype = problem.math, problem.dtypes.result
    if plan.block_tiles is None:
        return linear(
            left, right, bias=bias, dtype=dtype, activation=config.activation, compute_kernel_config=config_of(mode)
        )
    sharded = MatmulPlan(mode, Blocks(plan.block_tiles), bias is not None, dtype, DRAM_MEMORY_CONFIG)
    return multiplied(left, right, bias, Activation.of(config.activation, in_matmul=True), sharded)
