"""Pooling."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ttport.emulator.chip import formats, matrix, sfpu
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FACE, FP32, TILE, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.mode import ComputeMode, cut_to_bf16
from ttport.emulator.choices import ttnn_choices
from ttport.emulator.configs import Conv2dSliceConfig, Layout, WormholeComputeKernelConfig, math_of
from ttport.emulator.guards import require, require_modelled, warn_unless_exact, warn_unless_recorded
from ttport.emulator.memory import (
    HEIGHT,
    MemoryConfig,
    TensorMemoryLayout,
    extent,
)
from ttport.emulator.ops.movement import reshape
from ttport.emulator.ops.selection import TiedIndices
from ttport.emulator.plans.adaptive import adaptive_window
from ttport.emulator.plans.pool import Pool, PoolPlan, plan_pool
from ttport.emulator.plans.window import Window
from ttport.emulator.table import op
from ttport.emulator.tensor import Tensor, whole_tiles, with_padding
from ttport.rules.calls import Call
from ttport.rules.catalogue.windows import has_narrow_shards
from ttport.rules.platforms import PLATFORMS

_SWAPPED_AT_ONCE = 8
_UNSURE = "where ttnn may slice it, or picks narrow shards"
_LARGE = "except on Blackhole with 0.76.0, over more than 32 pixels or over whole images"


def _checked(x: Tensor, window: Window, dtype: DataType, layout: Layout) -> None:
    require(x.device(), "the tensor must be on the device")
    require(x.dtype in (BF16, DataType.BFLOAT8_B), "needs bfloat16 or bfloat8_b")
    require(layout is Layout.TILE or not dtype.is_block, f"{dtype} needs TILE_LAYOUT")
    limits = [size // 2 for size in window.kernel for _ in range(2)]
    require(all(p <= limit for p, limit in zip(window.padding, limits, strict=True)), "padding is over half the kernel")
    require_modelled(dtype is not FP32, "pooling into float32")


def _result(x: Tensor, pool: Pool, plan: PoolPlan, values: np.ndarray, memory_config: MemoryConfig | None) -> Tensor:
    window, layout = pool.window, Layout.TILE if pool.into_tiles else Layout.ROW_MAJOR
    values = values.reshape((window.batch, *window.output, -1) if plan.is_sliced else (1, 1, window.pixels, -1))
    data = apply(formats.pack, with_padding(values, layout), dtype=pool.dtype)
    result = x.like(data, values.shape, pool.dtype, layout, plan.memory)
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


def _by_priority(taps: np.ndarray, window_size: int) -> np.ndarray:
    """The order in which the kernel's swaps prefer equal values.

    Of each eight the even places come first. Later eights come before earlier ones, but a lone ninth comes last.
    """
    places = np.arange(len(taps))
    eights = places // _SWAPPED_AT_ONCE
    return taps[np.lexsort((places, places % 2, eights if window_size <= _SWAPPED_AT_ONCE + 1 else -eights))]


def _indices(result: Tensor, x: Tensor, window: Window) -> Tensor:
    """Each maximum's place in its image, counted along the rows."""
    channels, (top, _, left, _) = result.shape[-1], window.padding
    pixels = window.padded_image(x, channels, whole_tiles(channels), -np.inf)[..., :channels].reshape(-1, channels)
    largest = result.values.reshape(-1, channels)
    places, matches = np.zeros(largest.shape, np.intp), np.zeros(largest.shape, np.int32)
    taps = window.taps().reshape(window.kernel)
    # A large window goes row by row, and the later row wins. Whether 17 to 32 pixels are large depends on the shards.
    is_large = taps.size > (FACE if 0 < channels % TILE <= FACE else TILE)
    runs = taps[::-1] if is_large else [taps.ravel()]
    preferred_first = np.concatenate([_by_priority(run, taps.size) for run in runs])
    for tap in preferred_first[::-1]:
        at = window.corners() + tap
        is_largest = pixels[at] == largest
        places = np.where(is_largest, at[:, None], places)
        matches += is_largest
    _, rows, columns = np.unravel_index(places, (window.batch, *window.padded))
    height, width = window.size
    dtype = DataType.UINT16 if height * width <= np.iinfo(np.uint16).max else DataType.UINT32
    indices = ((rows - top) * width + columns - left).astype(dtype.storage)
    is_clear = taps.size <= FACE or taps.size > TILE or result.memory_config().memory_layout is HEIGHT
    is_known = is_clear and taps.shape[1] <= FACE and np.isfinite(largest).all()
    is_recorded = x.platform.arithmetic == PLATFORMS[0].arithmetic
    kind = Tensor if matches.max() == 1 or (is_known and is_recorded) else TiedIndices
    return kind.of(indices, result.shape, dtype, Layout.ROW_MAJOR, x.device(), result.memory_config())


@op(inexact=_UNSURE + "; the indices of some tied values", frees=_frees_its_input)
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
    return_indices: bool = False,
    dtype: DataType = BF16,
    output_layout: Layout = Layout.ROW_MAJOR,
    config_tensor_in_dram: bool = False,
) -> Tensor | list[Tensor]:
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
    pool = Pool.of(input_tensor, window, channels, dtype, output_layout, averages=False)
    plan = plan_pool(pool, applied_shard_scheme, dram_slice_config)
    result = _result(input_tensor, pool, plan, largest[..., :channels], memory_config)
    if not return_indices:
        return result
    require(output_layout is Layout.ROW_MAJOR, "indices need ROW_MAJOR_LAYOUT")
    return [result, _indices(result, input_tensor, window)]


def _counted_pixels(window: Window, unextended: Window, with_padding: bool) -> np.ndarray:
    """Ones where a pixel counts towards the divisor. What ``ceil_mode`` adds never does."""
    top, _, left, _ = (0, 0, 0, 0) if with_padding else unextended.padding
    height, width = unextended.padded if with_padding else unextended.size
    counted = np.zeros((window.batch, *window.padded), np.float32)
    counted[:, top : top + height, left : left + width] = 1
    return counted


def _ends_in_half_a_tile(pool: Pool, scheme: TensorMemoryLayout | None, result: MemoryConfig | None) -> bool:
    """Whether a core's channels do. The kernel then takes 16 pixels at a time, and sums more than that in float32."""
    memory = pool.source if pool.source.is_sharded() else result
    cores = 1
    if memory is not None and memory.shard_spec is not None:
        _, cores = extent(memory.shard_spec.grid, memory.memory_layout)
    else:
        by_height = HEIGHT in (scheme, pool.source.memory_layout)
        warn_unless_exact(by_height, "avg_pool2d over 17 to 32 pixels, whose accumulator depends on unknown shards")
    return 0 < pool.channels // cores % TILE <= FACE


def _runs_as_a_sum(x: Tensor, window: Window) -> bool:
    """ttnn averages whole images by a reduction, if it can tell them apart without rounding. It then ignores dtype."""
    fills_tiles = window.size[0] * window.size[1] % TILE == 0
    padded_pixels = x.volume() // x.padded_shape[-1]
    return padded_pixels % window.batch == 0 and (fills_tiles or not x.dtype.is_block)


@op(inexact=f"{_UNSURE}; {_LARGE}", frees=_frees_its_input)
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
    if len(taps) > TILE or whole:
        warn_unless_recorded(input_tensor.platform, "avg_pool2d over more than 32 pixels, or over whole images,")
    places = window.corners() + taps[:, None]
    if divisor_override:
        divisors = np.full(window.pixels, divisor_override)
    else:
        divisors = _counted_pixels(window, unextended, count_include_pad).ravel()[places].sum(0)

    pool = Pool.of(input_tensor, window, channels, dtype, output_layout, averages=True)
    is_a_sum = whole and applied_shard_scheme is None and _runs_as_a_sum(input_tensor, window)
    if is_a_sum:
        plan = PoolPlan(MemoryConfig(buffer_type=(memory_config or input_tensor.memory_config()).buffer_type))
    else:
        plan = plan_pool(pool, applied_shard_scheme, dram_slice_config)
    fp32 = is_a_sum or len(taps) > TILE
    if not fp32 and len(taps) > FACE and compute_kernel_config is None:
        is_the_kernels = memory_config is None or not ttnn_choices()
        fp32 = _ends_in_half_a_tile(pool, applied_shard_scheme, plan.memory if is_the_kernels else None)
    math = math_of(compute_kernel_config, ComputeMode(input_tensor.platform.arithmetic, 4, fp32))
    pixels = window.padded_image(input_tensor, channels, whole_tiles(channels)).reshape(-1, whole_tiles(channels))
    means = np.empty((window.pixels, whole_tiles(channels)), np.float32)
    for divisor in np.unique(divisors):
        patches = pixels[places[:, divisors == divisor]].reshape(1, len(taps), -1)
        sums = matrix.column_sums(patches, apply(cut_to_bf16, 1 / float(divisor)), math.phases, math.accumulator)
        means[divisors == divisor] = sums.reshape(-1, means.shape[1])
    if is_a_sum:
        means = apply(formats.pack, means, dtype=input_tensor.dtype)
        pool = replace(pool, dtype=input_tensor.dtype if pool.into_tiles else BF16)
        if memory_config is not None and memory_config.is_sharded():
            memory_config = None
    return _result(input_tensor, pool, plan, means[:, :channels], memory_config)


@op(inexact="where avg_pool2d is")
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
    return avg_pool2d(
        input_tensor,
        *(batch_size, input_h, input_w, channels),
        *adaptive_window((input_h, input_w), output_size),
        count_include_pad=False,
        memory_config=memory_config,
        dram_slice_config=dram_slice_config,
        applied_shard_scheme=applied_shard_scheme,
        compute_kernel_config=compute_kernel_config,
    )


@op(placement={"reallocate_output": True}, inexact=_UNSURE, frees=_frees_its_input)
def adaptive_max_pool2d(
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
    deallocate_input: bool = False,
) -> Tensor | list[Tensor]:
    return max_pool2d(
        input_tensor,
        *(batch_size, input_h, input_w, channels),
        *adaptive_window((input_h, input_w), output_size),
        (1, 1),
        memory_config=memory_config,
        dram_slice_config=dram_slice_config,
        applied_shard_scheme=applied_shard_scheme,
    )
