"""conv1d, which ttnn runs as a conv2d over one row."""

from collections.abc import Sequence
from typing import Any

from ttport.emulator.chip.formats import DataType
from ttport.emulator.configs import Conv2dConfig, Conv2dSliceConfig, SliceType, WormholeComputeKernelConfig
from ttport.emulator.device import Device
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.ops.conv import (
    conv2d,
    frees_its_input,
    math_of_call,
    multiply_adds,
)
from ttport.emulator.ops.movement import moved, reshape
from ttport.emulator.table import op
from ttport.emulator.tensor import Tensor


@op(
    unmodelled={"slice_config": None},
    inexact="depthwise without a bias, and where conv2d is",
    math=math_of_call,
    multiply_adds=multiply_adds,
    frees=frees_its_input,
)
def conv1d(
    *,
    input_tensor: Tensor,
    weight_tensor: Tensor,
    device: Device,
    in_channels: int,
    out_channels: int,
    batch_size: int,
    input_length: int,
    kernel_size: int,
    stride: int = 1,
    padding: Sequence[int] | int = 0,
    dilation: int = 1,
    groups: int = 1,
    dtype: DataType | None = None,
    bias_tensor: Tensor | None = None,
    conv_config: Conv2dConfig | None = None,
    compute_config: WormholeComputeKernelConfig | None = None,
    memory_config: MemoryConfig | None = None,
    return_output_dim: bool = False,
    return_weights_and_bias: bool = False,
) -> Tensor | tuple[object, ...]:
    x, weight = input_tensor, weight_tensor
    if x.shape.rank < 4:
        x = reshape(x, (batch_size, 1, input_length, in_channels))
    if weight.shape.rank == 3:
        weight = moved(weight, weight.values[:, :, None])
    before, after = (padding, padding) if isinstance(padding, int) else padding
    returned: Any = conv2d(
        input_tensor=x,
        weight_tensor=weight,
        device=device,
        in_channels=in_channels,
        out_channels=out_channels,
        batch_size=batch_size,
        input_height=1,
        input_width=input_length,
        kernel_size=(1, kernel_size),
        stride=(1, stride),
        padding=(0, 0, before, after),
        dilation=(1, dilation),
        groups=groups,
        dtype=dtype,
        bias_tensor=bias_tensor,
        conv_config=conv_config,
        compute_config=compute_config,
        memory_config=memory_config,
        slice_config=Conv2dSliceConfig(slice_type=SliceType.L1Full),
        return_output_dim=True,
        return_weights_and_bias=return_weights_and_bias,
    )
    result, (_, length), *prepared = returned
    if return_output_dim:
        return result, length, *prepared
    return (result, *prepared) if prepared else result
