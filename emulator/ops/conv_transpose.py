"""conv_transpose2d, which ttnn runs as a conv2d."""

from collections.abc import Sequence

import numpy as np

from ttport.emulator.chip.formats import DataType
from ttport.emulator.choices import ttnn_choices
from ttport.emulator.configs import Conv2dConfig, Conv2dSliceConfig, Layout, WormholeComputeKernelConfig
from ttport.emulator.device import Device
from ttport.emulator.guards import require, require_modelled, warn_unless_exact
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.ops.conv import (
    conv2d,
    frees_its_input,
    math_of_call,
    multiply_adds,
    prepare_conv_bias,
    prepare_conv_weights,
)
from ttport.emulator.ops.movement import moved
from ttport.emulator.table import op
from ttport.emulator.tensor import Tensor


def _spread(
    size: Sequence[int],
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    output_padding: Sequence[int],
) -> tuple[list[int], list[int]]:
    """The size of the input with zeros between its pixels, and the padding around that."""
    reach = np.subtract(kernel, 1) * dilation
    border = reach[:, None] - np.broadcast_to(np.reshape(padding, (2, -1)), (2, 2))  # [axis, before and after]
    border[:, 1] += output_padding
    require_modelled(border.min() >= 0, "conv_transpose2d with more padding than its kernel spans")
    return [(side - 1) * step + 1 for side, step in zip(size, stride, strict=True)], border.ravel().tolist()


def _as_conv2d_weights(weight: Tensor, groups: int, mirror_kernel: bool) -> Tensor:
    if weight.device() is not None:
        require_modelled(weight.is_tiled, "conv_transpose2d with row-major weights on the device")
        return weight
    filters = weight.values.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    filters = filters.reshape(-1, *filters.shape[2:])
    return moved(weight, filters[..., ::-1, ::-1] if mirror_kernel else filters)


@op(
    inexact="without a shard_layout, and where conv2d is",
    math=math_of_call,
    multiply_adds=multiply_adds,
    frees=frees_its_input,
)
def conv_transpose2d(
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
    output_padding: Sequence[int] = (0, 0),
    dtype: DataType | None = None,
    bias_tensor: Tensor | None = None,
    conv_config: Conv2dConfig | None = None,
    compute_config: WormholeComputeKernelConfig | None = None,
    memory_config: MemoryConfig | None = None,
    dram_slice_config: Conv2dSliceConfig | None = None,
    mirror_kernel: bool = True,
    return_output_dim: bool = False,
    return_weights_and_bias: bool = False,
) -> Tensor | tuple[object, ...]:
    """A convolution over the input with zeros between its pixels, as on the device."""
    x, size = input_tensor, (input_height, input_width)
    (height, width), border = _spread(size, kernel_size, stride, padding, dilation, output_padding)
    spread = np.zeros((batch_size, height, width, x.shape[-1]), np.float32)
    spread[:, :: stride[0], :: stride[1]] = x.values.reshape(batch_size, input_height, input_width, -1)
    what = "the sharding that ttnn picks for conv_transpose2d; give a shard_layout"
    warn_unless_exact(ttnn_choices() or (conv_config and conv_config.shard_layout), what)
    return conv2d(
        input_tensor=moved(x, spread.reshape(1, 1, -1, x.shape[-1])),
        weight_tensor=_as_conv2d_weights(weight_tensor, groups, mirror_kernel),
        device=device,
        in_channels=in_channels,
        out_channels=out_channels,
        batch_size=batch_size,
        input_height=height,
        input_width=width,
        kernel_size=kernel_size,
        padding=border,
        dilation=dilation,
        groups=groups,
        dtype=dtype,
        bias_tensor=bias_tensor,
        conv_config=conv_config,
        compute_config=compute_config,
        memory_config=memory_config,
        slice_config=dram_slice_config,
        return_output_dim=return_output_dim,
        return_weights_and_bias=return_weights_and_bias,
    )


@op(kind="bookkeeping")
def prepare_conv_transpose2d_weights(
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
    output_padding: Sequence[int] = (0, 0),
    dilation: Sequence[int],
    has_bias: bool,
    groups: int,
    device: Device,
    input_dtype: DataType,
    output_dtype: DataType | None = None,
    conv_config: Conv2dConfig | None = None,
    compute_config: WormholeComputeKernelConfig | None = None,
    dram_slice_config: Conv2dSliceConfig | None = None,
    mirror_kernel: bool = True,
) -> Tensor:
    require(weights_format == "IOHW", "takes weights as IOHW")
    size, border = _spread((input_height, input_width), kernel_size, stride, padding, dilation, output_padding)
    return prepare_conv_weights(
        weight_tensor=_as_conv2d_weights(weight_tensor, groups, mirror_kernel),
        input_memory_config=input_memory_config,
        input_layout=input_layout,
        weights_format="OIHW",
        in_channels=in_channels,
        out_channels=out_channels,
        batch_size=batch_size,
        input_height=size[0],
        input_width=size[1],
        kernel_size=kernel_size,
        stride=(1, 1),
        padding=border,
        dilation=dilation,
        groups=groups,
        has_bias=has_bias,
        device=device,
        input_dtype=input_dtype,
        output_dtype=output_dtype,
        conv_config=conv_config,
        compute_config=compute_config,
        slice_config=dram_slice_config,
    )


op("prepare_conv_transpose2d_bias", kind="bookkeeping", other_names={"dram_slice_config": "slice_config"})(
    prepare_conv_bias
)
