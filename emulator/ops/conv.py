"""conv2d: a matmul over patches. Grouped weights are expanded with zeros, as on the device."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ttport.emulator.chip import formats, matrix
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FP32, TILE, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.matrix_steps import GROUP
from ttport.emulator.chip.mode import Math, cut_to_bf16
from ttport.emulator.configs import (
    Conv2dConfig,
    Conv2dSliceConfig,
    Layout,
    MathFidelity,
    MatmulMultiCoreReuseMultiCast1DProgramConfig,
    SliceType,
    WormholeComputeKernelConfig,
    math_of,
)
from ttport.emulator.device import Device
from ttport.emulator.memory import DRAM_MEMORY_CONFIG, HEIGHT, L1_MEMORY_CONFIG, WIDTH, BufferType, MemoryConfig
from ttport.emulator.ops import conv_order
from ttport.emulator.ops.conv_order import Order, Problem
from ttport.emulator.ops.matmul import finish, linear, partial_sums
from ttport.emulator.ops.movement import moved, reshape, to_layout
from ttport.emulator.ops.transfer import converted, from_torch, to_device
from ttport.emulator.ops.unary import Activation
from ttport.emulator.ops.window import Window
from ttport.emulator.registry import exact, modelled, op, require
from ttport.emulator.tensor import Tensor, whole_tiles
from ttport.rules import catalogue
from ttport.rules.platforms import L1_BYTES


class PreparedWeights(Tensor):
    """The matrix that conv2d returns for later calls, whose rows are in one order of summing."""

    order: Order


def _prepared(weight: Tensor, problem: Problem, order: Order, device: Device) -> PreparedWeights:
    if weight.device() is not None:
        modelled(isinstance(weight, PreparedWeights), "conv2d with device weights that it did not prepare")
        assert isinstance(weight, PreparedWeights)
        modelled(weight.order == order, "conv2d with weights that were prepared for another sharding")
        return weight
    groups = problem.groups
    (rows, columns), outputs, inputs = problem.window.kernel, problem.out_channels, problem.in_channels // groups
    require(not weight.is_tiled, "host weights need ROW_MAJOR_LAYOUT")
    fits = weight.shape.rank == 4 and weight.shape[:2] == (outputs, inputs)
    require(fits, f"the weights {weight.shape} do not fit the arguments")
    modelled(weight.shape[2:] == (rows, columns), f"conv2d with weights {weight.shape} of another kernel_size")
    dense = np.zeros((rows * columns * order.channels + GROUP, whole_tiles(outputs)), np.float32)
    by_tap = dense[:-GROUP].reshape(rows * columns, order.channels, -1)
    for group, filters in enumerate(weight.values.reshape(groups, -1, inputs, rows * columns)):
        width = len(filters)
        by_tap[:, group * inputs : (group + 1) * inputs, group * width : (group + 1) * width] = filters.T
    starts = order.blocks(np.arange(rows * columns).reshape(rows, columns)).ravel()
    data = dense[(np.where(starts < 0, -GROUP, starts)[:, None] + np.arange(GROUP)).ravel()]
    dtype = problem.dtypes[1]
    result = PreparedWeights(converted(data, dtype), (1, 1, len(data), outputs), dtype, Layout.TILE, device)
    result.order = order
    return result


def _prepared_bias(bias: Tensor | None, dtype: DataType, channels: int, device: Device) -> Tensor | None:
    if bias is None or bias.device() is not None:
        return bias
    require(not bias.is_tiled, "a host bias needs ROW_MAJOR_LAYOUT")
    require(bias.shape == (1, 1, 1, channels), f"the bias must be [1, 1, 1, {channels}]")
    return from_torch(bias.values, dtype, layout=Layout.TILE, device=device)


def _plan(problem: Problem, config: Conv2dConfig, slices: Conv2dSliceConfig | None) -> tuple[Order, MemoryConfig]:
    """The order of the sum, and where the result lies. An input in DRAM is cut into slices if it does not fit L1."""
    window, sharding = problem.window, conv_order.choose(problem, config)
    in_l1 = problem.memory.buffer_type is BufferType.L1 if slices is None else slices.slice_type is SliceType.L1Full
    if _is_matmul(problem, config):
        sharded = config.shard_layout or problem.memory.is_sharded()
        memory = MemoryConfig(sharding.layout, BufferType.L1) if sharded else DRAM_MEMORY_CONFIG
        return Order(1, whole_tiles(problem.in_channels), True), memory

    rearranged = config.enable_kernel_stride_folding or config.enable_activation_reuse or config.act_block_w_div > 1
    unknown = (
        problem.memory.is_sharded() and problem.memory.memory_layout is not HEIGHT and not problem.memory.shard_spec
    )
    exact(not (rearranged or unknown), "conv2d with folding, activation reuse, act_block_w_div, or unknown shards")
    if not in_l1 and (
        slices.num_slices > 1 if slices and slices.num_slices else sharding.l1_bytes(problem, config) > L1_BYTES
    ):
        exact(config.shard_layout, "the sharding that ttnn picks for a sliced conv2d; give a shard_layout")
        # Slices are read row-major, which changes how their channels are padded.
        return conv_order.choose(dataclasses.replace(problem, aligned_to=GROUP), config).order, DRAM_MEMORY_CONFIG
    if config.override_sharding_config and config.core_grid and sharding.layout is not WIDTH:
        rows, tiles = conv_order.extent(config.core_grid, sharding.layout)[0], whole_tiles(window.pixels) // TILE
        catalogue.IDLE_CORES.enforce(problem.platform, conv_order.cores_for(tiles, rows) < rows)
    return sharding.order, sharding.output_memory(problem) if in_l1 else DRAM_MEMORY_CONFIG


def _is_matmul(problem: Problem, config: Conv2dConfig) -> bool:
    window = problem.window
    pointwise = (window.kernel, window.stride, window.padding) == ((1, 1), (1, 1), (0, 0, 0, 0))
    return pointwise and WIDTH not in (config.shard_layout, problem.memory.memory_layout)


def _problem(
    device: Device,
    dtypes: tuple[DataType, DataType, DataType],
    layout: Layout,
    memory: MemoryConfig,
    has_bias: bool,
    compute_config: WormholeComputeKernelConfig | None,
    *,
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
) -> Problem:
    window = Window.of(batch_size, (input_height, input_width), kernel_size, stride, padding, dilation)
    require(not any(kind.is_integer for kind in dtypes), "needs float formats")
    require(groups > 0 and in_channels % groups == out_channels % groups == 0, "groups must divide the channels")
    one_dimensional = input_height == window.kernel[0] == 1 and groups == in_channels == out_channels
    exact(not one_dimensional or has_bias, "one-dimensional depthwise convolutions")
    both_fp32 = dtypes[0] is dtypes[1] is FP32
    default = Math(device.platform.arithmetic, 3 if both_fp32 and device.platform.wormhole else 4, both_fp32, True)
    aligned_to, math = TILE if layout is Layout.TILE else GROUP, math_of(compute_config, default)
    return Problem(
        window, in_channels, out_channels, groups, aligned_to, dtypes, has_bias, math, memory, device.platform
    )


@op
def conv2d(
    *,
    input_tensor: Tensor,
    weight_tensor: Tensor,
    device: Device,
    dtype: DataType | None = None,
    bias_tensor: Tensor | None = None,
    conv_config: Conv2dConfig | None = None,
    compute_config: WormholeComputeKernelConfig | None = None,
    memory_config: MemoryConfig | None = None,
    slice_config: Conv2dSliceConfig | None = None,
    return_output_dim: bool = False,
    return_weights_and_bias: bool = False,
    **geometry: Any,
) -> Any:
    """NHWC in, as four dimensions or flattened; ``[1, 1, N*H*W, C]`` out."""
    x, config = to_device(input_tensor, device, L1_MEMORY_CONFIG), conv_config or Conv2dConfig()
    dtypes = (x.dtype, config.weights_dtype or weight_tensor.dtype, dtype or x.dtype)
    problem = _problem(device, dtypes, x.layout, x.memory_config(), bias_tensor is not None, compute_config, **geometry)
    require(config.act_block_h_override % TILE == 0, "act_block_h_override must be a multiple of 32")
    require(config.output_layout is Layout.TILE or not dtypes[2].is_block, f"{dtypes[2]} needs TILE_LAYOUT")
    is_matmul = _is_matmul(problem, config)
    reshaped = not is_matmul and slice_config is None and x.memory_config().buffer_type is BufferType.DRAM
    require(
        not reshaped or x.shape[-1] == problem.in_channels, f"{x.shape} does not have {problem.in_channels} channels"
    )
    order, memory = _plan(problem, config, slice_config)
    weights, bias = (
        _prepared(weight_tensor, problem, order, device),
        _prepared_bias(bias_tensor, dtypes[1], problem.out_channels, device),
    )
    result = (_as_matmul if is_matmul else _over_patches)(x, weights, bias, problem, config)
    if config.output_layout is Layout.ROW_MAJOR and dtypes[2] is FP32 and memory.is_sharded() and not is_matmul:
        result = result.like(apply(formats.unpack, result.data))  # the kernel reads its own result back, to untilize it
    result = to_layout(result, config.output_layout)
    result = result.like(result.data, memory_config=memory_config or memory)

    extras = [problem.window.output] * return_output_dim + [(weights, bias)] * return_weights_and_bias
    return (result, *extras) if extras else result


@op
def prepare_conv_weights(
    *,
    weight_tensor: Tensor,
    input_memory_config: MemoryConfig,
    input_layout: Layout,
    weights_format: str,
    has_bias: bool,
    device: Device,
    input_dtype: DataType,
    output_dtype: DataType | None = None,
    conv_config: Conv2dConfig | None = None,
    compute_config: WormholeComputeKernelConfig | None = None,
    slice_config: Conv2dSliceConfig | None = None,
    **geometry: Any,
) -> Tensor:
    require(weights_format == "OIHW", "takes weights as OIHW")
    config = conv_config or Conv2dConfig()
    dtypes = (input_dtype, config.weights_dtype or weight_tensor.dtype, output_dtype or input_dtype)
    problem = _problem(device, dtypes, input_layout, input_memory_config, has_bias, compute_config, **geometry)
    return _prepared(weight_tensor, problem, _plan(problem, config, slice_config)[0], device)


@op
def prepare_conv_bias(
    *, bias_tensor: Tensor, out_channels: int, device: Device, conv_config: Conv2dConfig | None = None, **_: Any
) -> Tensor | None:
    require(conv_config and conv_config.weights_dtype, "needs a conv_config with a weights_dtype")
    return _prepared_bias(bias_tensor, conv_config.weights_dtype, out_channels, device)  # type: ignore[arg-type,union-attr]


@op
def conv_transpose2d(
    *,
    input_tensor: Tensor,
    weight_tensor: Tensor,
    batch_size: int,
    input_height: int,
    input_width: int,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    output_padding: Sequence[int] = (0, 0),
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
    mirror_kernel: bool = True,
    dram_slice_config: Conv2dSliceConfig | None = None,
    **options: Any,
) -> Any:
    """A convolution over the input with zeros between its pixels, as on the device."""
    x, weight = input_tensor, weight_tensor
    sides = np.broadcast_to(np.reshape(padding, (2, -1)), (2, 2))
    border = (np.subtract(kernel_size, 1) * dilation)[:, None] - sides + np.outer(output_padding, [0, 1])
    modelled(border.min() >= 0, "conv_transpose2d with more padding than its kernel spans")
    height, width = (input_height - 1) * stride[0] + 1, (input_width - 1) * stride[1] + 1
    spread = np.zeros((batch_size, height, width, x.shape[-1]), np.float32)
    spread[:, :: stride[0], :: stride[1]] = x.values.reshape(batch_size, input_height, input_width, -1)
    if weight.device() is None:
        filters = weight.values.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
        filters = filters.reshape(-1, *filters.shape[2:])
        weight = moved(weight, filters[..., ::-1, ::-1] if mirror_kernel else filters)
    config = options.get("conv_config")
    exact(config and config.shard_layout, "the sharding that ttnn picks for conv_transpose2d; give a shard_layout")
    return conv2d(
        input_tensor=moved(x, spread.reshape(1, 1, -1, x.shape[-1])),
        weight_tensor=weight,
        batch_size=batch_size,
        input_height=height,
        input_width=width,
        kernel_size=kernel_size,
        padding=border.ravel().tolist(),
        dilation=dilation,
        groups=groups,
        slice_config=dram_slice_config,
        **options,
    )


def _over_patches(
    x: Tensor, weights: PreparedWeights, bias: Tensor | None, problem: Problem, config: Conv2dConfig
) -> Tensor:
    window, order, math, dtype = problem.window, weights.order, problem.math, problem.dtypes[2]
    require(
        x.device().l1_small_size or config.config_tensors_in_dram,  # type: ignore[union-attr]
        "out of memory: open the device with an l1_small_size",
    )
    image = window.padded_image(x, problem.in_channels, order.channels)
    straddles = dtype.is_block and order.part_channels % 16
    exact(not straddles, "conv2d into a block format, with patches that straddle pixels")
    if dtype is not FP32 and (x.dtype is FP32 or dtype.is_block) and not straddles:  # patches take the output's format
        image = apply(_as_patch, image, out=image, dtype=dtype, cut=not (math.fp32 and math.arithmetic.wormhole))
    blocks = order.blocks(window.taps())
    starts = np.zeros(whole_tiles(window.pixels), np.int64)
    starts[: window.pixels] = window.corners() * order.channels

    packer_adds = math.packer_adds and len(blocks) > (2 if bias is None else 1)
    stored = math.scratch if packer_adds else dtype
    sums = partial_sums(len(blocks), blocks.shape[1] * GROUP // TILE, stored, packer_adds, bias is not None, False)
    if not math.fp32 and stored in (BF16, FP32) and not packer_adds:
        sums = None  # a bf16 sum comes back as it left
    rows = matrix.Rows(image, starts[None], blocks.ravel(), equal_from=window.pixels)
    totals = matrix.multiply(rows, weights.data[0], math.phases, math.accumulator, sums)
    bias_row = None if bias is None else bias.data[0, 0, :1]
    data = finish(totals, bias_row, stored, math, Activation.of(config.activation), dtype)
    return x.like(data, (1, 1, window.pixels, problem.out_channels), dtype, Layout.TILE)


def _as_patch(x: Lanes, dtype: DataType, cut: bool) -> Lanes:
    return formats.pack(cut_to_bf16(x) if cut else formats.unpack(x), dtype)


def _as_matmul(
    x: Tensor, weights: PreparedWeights, bias: Tensor | None, problem: Problem, config: Conv2dConfig
) -> Tensor:
    layout = problem.memory.memory_layout if x.is_sharded() else config.shard_layout
    exact(layout in (None, HEIGHT), "a block-sharded 1x1 convolution")
    math, shape = problem.math, (1, 1, problem.window.pixels, problem.in_channels)
    one_block = MatmulMultiCoreReuseMultiCast1DProgramConfig(
        compute_with_storage_grid_size=None,
        in0_block_w=weights.shape[2] // TILE,
        out_subblock_h=1,
        out_subblock_w=1,
        per_core_M=1,
        per_core_N=1,
        fused_activation=config.activation,
        mcast_in0=False,
    )
    return linear(
        to_layout(reshape(x, shape), Layout.TILE),
        weights.like(weights.data, (1, 1, problem.in_channels, problem.out_channels)),
        bias=bias,
        dtype=problem.dtypes[2],
        program_config=one_block if layout else None,
        activation=None if layout else config.activation,
        compute_kernel_config=WormholeComputeKernelConfig(
            math_fidelity=MathFidelity(math.phases),
            math_approx_mode=math.approximate,
            fp32_dest_acc_en=math.fp32,
            packer_l1_acc=math.packer_adds,
        ),
    )
