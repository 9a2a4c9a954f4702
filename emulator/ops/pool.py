"""Pooling."""

from collections.abc import Sequence

import numpy as np

from ttport.emulator.chip import formats, matrix, sfpu
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FP32, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.mode import Math, cut_to_bf16
from ttport.emulator.configs import Conv2dSliceConfig, Layout, WormholeComputeKernelConfig, math_of
from ttport.emulator.guards import require, require_modelled, warn_unless_exact
from ttport.emulator.memory import (
    DRAM_MEMORY_CONFIG,
    L1_HEIGHT_SHARDED_MEMORY_CONFIG,
    MemoryConfig,
    TensorMemoryLayout,
)
from ttport.emulator.ops.movement import reshape
from ttport.emulator.plans.window import Window
from ttport.emulator.table import op
from ttport.emulator.tensor import Tensor, whole_tiles, with_padding


def _checked(x: Tensor, window: Window, dtype: DataType, layout: Layout) -> None:
    require(x.device(), "the tensor must be on the device")
    require(x.dtype in (BF16, DataType.BFLOAT8_B), "needs bfloat16 or bfloat8_b")
    require(layout is Layout.TILE or not dtype.is_block, f"{dtype} needs TILE_LAYOUT")
    limits = [size // 2 for size in window.kernel for _ in range(2)]
    require(all(p <= limit for p, limit in zip(window.padding, limits, strict=True)), "padding is over half the kernel")
    require_modelled(dtype is not FP32, "pooling into float32")


def _result(
    x: Tensor, values: np.ndarray, dtype: DataType, layout: Layout, memory_config: MemoryConfig | None
) -> Tensor:
    values = values.reshape(1, 1, -1, values.shape[-1])
    memory_config = memory_config or (None if x.is_sharded() else L1_HEIGHT_SHARDED_MEMORY_CONFIG)
    return x.like(
        apply(formats.pack, with_padding(values, layout), dtype=dtype), values.shape, dtype, layout, memory_config
    )


def _largest(first: Lanes, *others: Lanes) -> Lanes:
    for other in others:
        first = sfpu.larger(first, other)
    return first


@op(unmodelled={"return_indices": False})
def max_pool2d(
    input_tensor: Tensor,
    batch_size: int,
    input_h: int,
    input_w: int,
    channels: int,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool = False,
    *,
    memory_config: MemoryConfig | None = None,
    dram_slice_config: Conv2dSliceConfig | None = None,
    applied_shard_scheme: TensorMemoryLayout | None = None,
    deallocate_input: bool = False,
    reallocate_halo_output: bool = True,
    dtype: DataType = BF16,
    output_layout: Layout = Layout.ROW_MAJOR,
    config_tensor_in_dram: bool = False,
) -> Tensor:
    window = Window.of(batch_size, (input_h, input_w), kernel_size, stride, padding, dilation)
    _checked(input_tensor, window, dtype, output_layout)
    window = window.with_ceil_mode() if ceil_mode else window
    largest = window.padded_image(input_tensor, channels, whole_tiles(channels), -np.inf)
    for axis in (0, 1):  # down the rows, then along them
        step, count = window.stride[axis], window.output[axis]
        firsts = range(0, window.kernel[axis] * window.dilation[axis], window.dilation[axis])
        taps = [largest[(*[slice(None)] * (axis + 1), slice(at, at + step * (count - 1) + 1, step))] for at in firsts]
        while len(taps) > 1:
            taps[:3] = [apply(_largest, *taps[:3])]
        largest = taps[0]
    return _result(input_tensor, largest[..., :channels], dtype, output_layout, memory_config)


@op(inexact="over more than 32 pixels, or over whole images")
def avg_pool2d(
    input_tensor: Tensor,
    batch_size: int,
    input_h: int,
    input_w: int,
    channels: int,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    memory_config: MemoryConfig | None = None,
    dram_slice_config: Conv2dSliceConfig | None = None,
    applied_shard_scheme: TensorMemoryLayout | None = None,
    compute_kernel_config: WormholeComputeKernelConfig | None = None,
    deallocate_input: bool = False,
    reallocate_halo_output: bool = True,
    dtype: DataType = BF16,
    output_layout: Layout = Layout.ROW_MAJOR,
    config_tensor_in_dram: bool = False,
) -> Tensor:
    """Each patch is multiplied by the divisor's reciprocal, cut to bf16, on the matrix unit."""
    window = Window.of(batch_size, (input_h, input_w), kernel_size, stride, padding, (1, 1))
    _checked(input_tensor, window, dtype, output_layout)
    counted = np.ones((batch_size, *(window.padded if count_include_pad else window.size)), np.float32)
    before, window = window, window.with_ceil_mode() if ceil_mode else window
    taps, (top, _, left, _) = window.taps().ravel(), (0, 0, 0, 0) if count_include_pad else before.padding
    whole = window.kernel == window.size and not any(window.padding)
    warn_unless_exact(len(taps) <= 32 and not whole, "avg_pool2d over more than 32 pixels, or over whole images")
    counts = np.zeros((batch_size, *window.padded), np.float32)
    counts[:, top : top + counted.shape[1], left : left + counted.shape[2]] = counted
    places = window.corners() + taps[:, None]
    divisors = np.full(window.pixels, divisor_override) if divisor_override else counts.ravel()[places].sum(0)

    math = math_of(compute_kernel_config, Math(input_tensor.platform.arithmetic, 4, len(taps) > 16 or whole))
    pixels = window.padded_image(input_tensor, channels, whole_tiles(channels)).reshape(-1, whole_tiles(channels))
    means = np.empty((window.pixels, whole_tiles(channels)), np.float32)
    for divisor in np.unique(divisors):
        patches = pixels[places[:, divisors == divisor]].reshape(1, len(taps), -1)
        sums = matrix.column_sums(patches, apply(cut_to_bf16, 1 / float(divisor)), math.phases, math.accumulator)
        means[divisors == divisor] = sums.reshape(-1, means.shape[1])
    return _result(input_tensor, means[:, :channels], dtype, output_layout, memory_config)


@op(inexact="always")
def global_avg_pool2d(
    input_tensor: Tensor, *, memory_config: MemoryConfig | None = None, dtype: DataType | None = None
) -> Tensor:
    batch, height, width, channels = (1, 1, *input_tensor.shape)[-4:]
    shape = batch, height, width, channels
    means = avg_pool2d(
        reshape(input_tensor, shape),
        *shape,
        (height, width),
        (1, 1),
        (0, 0),
        memory_config=memory_config or DRAM_MEMORY_CONFIG,
        dtype=dtype or BF16,
        output_layout=Layout.TILE,
    )
    return reshape(means, (batch, 1, 1, channels))


@op(placement={"reallocate_output": True}, inexact="where avg_pool2d is")
def adaptive_avg_pool2d(
    input_tensor: Tensor,
    batch_size: int,
    input_h: int,
    input_w: int,
    channels: int,
    output_size: Sequence[int],
    *,
    memory_config: MemoryConfig | None = None,
    dram_slice_config: Conv2dSliceConfig | None = None,
    applied_shard_scheme: TensorMemoryLayout | None = None,
    compute_kernel_config: WormholeComputeKernelConfig | None = None,
    deallocate_input: bool = False,
) -> Tensor:
    require_modelled(input_h % output_size[0] == input_w % output_size[1] == 0, "adaptive pooling into uneven patches")
    patch, shape = (input_h // output_size[0], input_w // output_size[1]), (batch_size, input_h, input_w, channels)
    return avg_pool2d(
        input_tensor,
        *shape,
        patch,
        patch,
        (0, 0),
        memory_config=memory_config,
        dram_slice_config=dram_slice_config,
        applied_shard_scheme=applied_shard_scheme,
        compute_kernel_config=compute_kernel_config,
    )
