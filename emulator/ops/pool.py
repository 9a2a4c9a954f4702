"""Pooling."""

from collections.abc import Sequence

import numpy as np

from ttport.emulator.chip import formats, matrix, sfpu
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FP32, TILE, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.mode import ComputeMode, cut_to_bf16
from ttport.emulator.configs import Conv2dSliceConfig, Layout, WormholeComputeKernelConfig, math_of
from ttport.emulator.guards import require, require_modelled, warn_unless_exact
from ttport.emulator.memory import (
    MemoryConfig,
    TensorMemoryLayout,
)
from ttport.emulator.ops.movement import reshape
from ttport.emulator.plans.pool import Pool, PoolPlan, plan_pool
from ttport.emulator.plans.window import Window
from ttport.emulator.table import op
from ttport.emulator.tensor import Tensor, whole_tiles, with_padding
from ttport.rules.calls import Call
from ttport.rules.catalogue.windows import has_narrow_shards

_UNSURE = "where ttnn may slice it, or picks narrow shards"


def _checked(x: Tensor, window: Window, dtype: DataType, layout: Layout) -> None:
    require(x.device(), "the tensor must be on the device")
    require(x.dtype in (BF16, DataType.BFLOAT8_B), "needs bfloat16 or bfloat8_b")
    require(layout is Layout.TILE or not dtype.is_block, f"{dtype} needs TILE_LAYOUT")
    limits = [size // 2 for size in window.kernel for _ in range(2)]
    require(all(p <= limit for p, limit in zip(window.padding, limits, strict=True)), "padding is over half the kernel")
    require_modelled(dtype is not FP32, "pooling into float32")


def _result(pool: Pool, plan: PoolPlan, values: np.ndarray, memory_config: MemoryConfig | None) -> Tensor:
    window, layout = pool.window, Layout.TILE if pool.into_tiles else Layout.ROW_MAJOR
    values = values.reshape((window.batch, *window.output, -1) if plan.is_sliced else (1, 1, window.pixels, -1))
    data = apply(formats.pack, with_padding(values, layout), dtype=pool.dtype)
    result = pool.x.like(data, values.shape, pool.dtype, layout, plan.memory)
    if memory_config is None or plan.is_sliced:
        return result
    warn_unless_exact(not has_narrow_shards(result), "what this pool overwrites in L1 (rule pool-narrow-shards)")
    return result.like(result.data, memory_config=memory_config)


def _frees_its_input(call: Call) -> bool:
    """Of an interleaved input, ttnn frees only its own sharded copy."""
    return bool(call["deallocate_input"] and call.input.is_sharded())


def _largest(first: Lanes, *others: Lanes) -> Lanes:
    for other in others:
        first = sfpu.larger(first, other)
    return first


@op(unmodelled={"return_indices": False}, inexact=_UNSURE, frees=_frees_its_input)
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
        leading = (slice(None),) * (axis + 1)
        taps = [largest[(*leading, slice(first, first + step * (count - 1) + 1, step))] for first in firsts]
        while len(taps) > 1:
            taps[:3] = [apply(_largest, *taps[:3])]
        largest = taps[0]
    pool = Pool(input_tensor, window, channels, dtype, output_layout is Layout.TILE, averages=False)
    plan = plan_pool(pool, applied_shard_scheme, dram_slice_config)
    return _result(pool, plan, largest[..., :channels], memory_config)


def _counted_pixels(window: Window, unextended: Window, with_padding: bool) -> np.ndarray:
    """Ones where a pixel counts towards the divisor. What ``ceil_mode`` adds never does."""
    top, _, left, _ = (0, 0, 0, 0) if with_padding else unextended.padding
    height, width = unextended.padded if with_padding else unextended.size
    counted = np.zeros((window.batch, *window.padded), np.float32)
    counted[:, top : top + height, left : left + width] = 1
    return counted


@op(inexact="over more than 32 pixels, or over whole images; " + _UNSURE, frees=_frees_its_input)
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
    unextended, window = window, window.with_ceil_mode() if ceil_mode else window
    taps = window.taps().ravel()
    whole = window.kernel == window.size and not any(window.padding)
    warn_unless_exact(len(taps) <= TILE and not whole, "avg_pool2d over more than 32 pixels, or over whole images")
    places = window.corners() + taps[:, None]
    if divisor_override:
        divisors = np.full(window.pixels, divisor_override)
    else:
        divisors = _counted_pixels(window, unextended, count_include_pad).ravel()[places].sum(0)

    math = math_of(compute_kernel_config, ComputeMode(input_tensor.platform.arithmetic, 4, len(taps) > 16 or whole))
    pixels = window.padded_image(input_tensor, channels, whole_tiles(channels)).reshape(-1, whole_tiles(channels))
    means = np.empty((window.pixels, whole_tiles(channels)), np.float32)
    for divisor in np.unique(divisors):
        patches = pixels[places[:, divisors == divisor]].reshape(1, len(taps), -1)
        sums = matrix.column_sums(patches, apply(cut_to_bf16, 1 / float(divisor)), math.phases, math.accumulator)
        means[divisors == divisor] = sums.reshape(-1, means.shape[1])
    pool = Pool(input_tensor, window, channels, dtype, output_layout is Layout.TILE, averages=True)
    if whole and applied_shard_scheme is None:  # ttnn runs it as a sum
        plan = PoolPlan(MemoryConfig(buffer_type=input_tensor.memory_config().buffer_type))
    else:
        plan = plan_pool(pool, applied_shard_scheme, dram_slice_config)
    return _result(pool, plan, means[:, :channels], memory_config)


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
        memory_config=memory_config,
        dtype=dtype or BF16,
        output_layout=Layout.TILE,
    )
    return reshape(means, (batch, 1, 1, channels))


@op(placement={"reallocate_output": True}, inexact="where avg_pool2d is", frees=_frees_its_input)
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
