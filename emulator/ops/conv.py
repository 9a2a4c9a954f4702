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
    BufferType,
    Conv2dConfig,
    Conv2dSliceConfig,
    Layout,
    MathFidelity,
    MatmulMultiCoreReuseMultiCast1DProgramConfig,
    MemoryConfig,
    SliceType,
    WormholeComputeKernelConfig,
    math_of,
)
from ttport.emulator.device import Device
from ttport.emulator.ops import conv_order
from ttport.emulator.ops.conv_order import HEIGHT, L1_BUDGET, WIDTH, Order, Problem
from ttport.emulator.ops.matmul import finish, linear, partial_sums
from ttport.emulator.ops.movement import reshape, to_layout
from ttport.emulator.ops.transfer import converted, from_torch, to_device
from ttport.emulator.ops.unary import activation_name
from ttport.emulator.ops.window import Window
from ttport.emulator.registry import modelled, op, require
from ttport.emulator.tensor import Tensor, whole_tiles
from ttport.rules import catalogue


class PreparedWeights(Tensor):
    """The matrix that conv2d returns for later calls, whose rows are in one order of summing."""

    order: Order


def _prepared(weight: Tensor, problem: Problem, groups: int, order: Order, device: Device) -> PreparedWeights:
    if weight.device() is not None:
        modelled(isinstance(weight, PreparedWeights), "conv2d with device weights that it did not prepare")
        assert isinstance(weight, PreparedWeights)
        modelled(weight.order == order, "conv2d with weights that were prepared for another sharding")
        return weight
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


def _prepared_bias(bias: Tensor | None, problem: Problem, device: Device) -> Tensor | None:
    if bias is None or bias.device() is not None:
        return bias
    require(not bias.is_tiled, "a host bias needs ROW_MAJOR_LAYOUT")
    require(bias.shape == (1, 1, 1, problem.out_channels), f"the bias must be [1, 1, 1, {problem.out_channels}]")
    return from_torch(bias.values, problem.dtypes[1], layout=Layout.TILE, device=device)


def _order(problem: Problem, config: Conv2dConfig, slices: Conv2dSliceConfig | None) -> Order:
    """An input that is cut into slices is read row-major, which changes how its channels are padded."""
    sharding = conv_order.choose(problem, config)
    if slices and (slices.slice_type is SliceType.L1Full or slices.num_slices):
        sliced = slices.num_slices > 1
    else:
        sliced = sharding.l1_bytes(problem, config) > L1_BUDGET
    if not sliced:
        if config.override_sharding_config and config.core_grid and sharding.layout is not WIDTH:
            rows = conv_order.extent(config.core_grid, sharding.layout)[0]
            tiles = whole_tiles(problem.window.pixels) // TILE
            catalogue.IDLE_CORES.enforce(problem.math.platform, conv_order.cores_for(tiles, rows) < rows)
        return sharding.order
    modelled(config.shard_layout, "the sharding that ttnn picks for a sliced conv2d; give a shard_layout")
    return conv_order.choose(dataclasses.replace(problem, aligned_to=GROUP), config).order


@op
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
) -> Any:
    """NHWC in, as four dimensions or flattened; ``[1, 1, N*H*W, C]`` out."""
    x = input_tensor if input_tensor.device() else to_device(input_tensor, device)
    config = conv_config or Conv2dConfig()
    window = Window.of(batch_size, (input_height, input_width), kernel_size, stride, padding, dilation)
    dtypes = (x.dtype, config.weights_dtype or weight_tensor.dtype, dtype or x.dtype)
    require(not any(kind.is_integer for kind in dtypes), "needs float formats")
    require(groups > 0 and in_channels % groups == out_channels % groups == 0, "groups must divide the channels")
    require(config.act_block_h_override % TILE == 0, "act_block_h_override must be a multiple of 32")
    require(config.output_layout is Layout.TILE or not dtypes[2].is_block, f"{dtypes[2]} needs TILE_LAYOUT")
    one_dimensional = input_height == window.kernel[0] == 1 and groups == in_channels == out_channels
    modelled(not one_dimensional or bias_tensor is not None, "the kernel for one-dimensional depthwise convolutions")
    both_fp32 = dtypes[0] is dtypes[1] is FP32
    math = math_of(compute_config, Math(x.platform, 3 if both_fp32 and x.platform.wormhole else 4, both_fp32, True))
    problem = Problem(
        window, in_channels, out_channels, TILE if x.is_tiled else GROUP, dtypes, bias_tensor is not None, math
    )

    pointwise = (window.kernel, window.stride, window.padding) == ((1, 1), (1, 1), (0, 0, 0, 0))
    is_matmul = pointwise and config.shard_layout is not WIDTH
    reshaped = not is_matmul and slice_config is None and x.memory_config().buffer_type is BufferType.DRAM
    require(not reshaped or x.shape[-1] == in_channels, f"{x.shape} does not have {in_channels} channels")
    order = Order(1, whole_tiles(in_channels), True) if is_matmul else _order(problem, config, slice_config)
    weights, bias = (
        _prepared(weight_tensor, problem, groups, order, device),
        _prepared_bias(bias_tensor, problem, device),
    )
    result = (_as_matmul if is_matmul else _over_patches)(x, weights, bias, problem, config)
    result = to_layout(result.like(result.data, memory_config=memory_config), config.output_layout)

    extras = [window.output] * return_output_dim + [(weights, bias)] * return_weights_and_bias
    return (result, *extras) if extras else result


def _over_patches(
    x: Tensor, weights: PreparedWeights, bias: Tensor | None, problem: Problem, config: Conv2dConfig
) -> Tensor:
    window, order, math, dtype = problem.window, weights.order, problem.math, problem.dtypes[2]
    require(
        x.device().l1_small_size or config.config_tensors_in_dram,  # type: ignore[union-attr]
        "out of memory: open the device with an l1_small_size",
    )
    image = window.padded_image(x, problem.in_channels, order.channels)
    if dtype is not FP32 and (x.dtype is FP32 or dtype.is_block):  # patches are kept in the output's format
        modelled(not dtype.is_block or order.part_channels % 16 == 0, "block-format patches that straddle pixels")
        image = apply(_as_patch, image, out=image, dtype=dtype, cut=not (math.fp32 and math.platform.wormhole))
    blocks = order.blocks(window.taps())
    starts = np.zeros(whole_tiles(window.pixels), np.int64)
    starts[: window.pixels] = window.corners() * order.channels

    packer_adds = math.packer_adds and len(blocks) > (2 if bias is None else 1)
    stored = math.scratch if packer_adds else dtype
    sums = partial_sums(len(blocks), blocks.shape[1] * GROUP // TILE, stored, packer_adds, bias is not None, False)
    if not math.fp32 and stored in (BF16, FP32) and not packer_adds:
        sums = None  # a bf16 sum comes back as it left
    rows = matrix.Rows(image, starts[None], blocks.ravel())
    totals = matrix.multiply(rows, weights.data[0], math.phases, math.accumulator, sums)
    bias_row = None if bias is None else bias.data[0, 0, :1]
    data = finish(totals, bias_row, stored, math, activation_name(config.activation), dtype)
    return x.like(data, (1, 1, window.pixels, problem.out_channels), dtype, Layout.TILE)


def _as_patch(x: Lanes, dtype: DataType, cut: bool) -> Lanes:
    return formats.pack(cut_to_bf16(x) if cut else formats.unpack(x), dtype)


def _as_matmul(
    x: Tensor, weights: PreparedWeights, bias: Tensor | None, problem: Problem, config: Conv2dConfig
) -> Tensor:
    modelled(config.shard_layout in (None, HEIGHT), "a block-sharded 1x1 convolution")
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
        program_config=one_block if config.shard_layout else None,
        activation=None if config.shard_layout else config.activation,
        compute_kernel_config=WormholeComputeKernelConfig(
            math_fidelity=MathFidelity(math.phases),
            math_approx_mode=math.approximate,
            fp32_dest_acc_en=math.fp32,
            packer_l1_acc=math.packer_adds,
        ),
    )
