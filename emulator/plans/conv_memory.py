"""ttnn's estimate of the L1 that one core needs for a convolution, by which it picks the sharding and the slices."""

import functools
import math

import numpy as np

from ttport.emulator.chip.formats import BF16, FP32, TILE, TILE_BYTES
from ttport.emulator.configs import Conv2dConfig
from ttport.emulator.memory import BLOCK, HEIGHT, WIDTH
from ttport.emulator.plans.conv_sharding import Problem, Sharding
from ttport.emulator.plans.window import Window

_INDEX_BYTES = 2  # for each output pixel, where its patch starts


def least_memory(problem: Problem, config: Conv2dConfig) -> Sharding:
    options = [Sharding.of(problem, config, layout) for layout in (HEIGHT, BLOCK, WIDTH)]
    columns = problem.platform.grid[0]
    usable = [option for option in options if option.layout is not BLOCK or option.cores >= columns]
    return min(usable, key=lambda sharding: l1_bytes(sharding, problem, config))


def l1_bytes(sharding: Sharding, problem: Problem, config: Conv2dConfig) -> int:
    """A core's share of the input with its halo, its buffers, and its output. Sizes are in tiles until the end."""
    window, order = problem.window, sharding.order
    source_bytes = TILE_BYTES[FP32 if problem.dtypes.source is FP32 else BF16]
    weight_bytes, output_bytes = TILE_BYTES[problem.dtypes.weights], TILE_BYTES[problem.dtypes.result]
    down = math.ceil(window.pixels / (TILE * sharding.pixel_cores))
    across = math.ceil(problem.out_channels / (TILE * sharding.output_cores))

    tallest = config.act_block_h_override // TILE or down
    block_height = max(height for height in range(1, tallest + 1) if down % height == 0)
    kernel_rows = window.kernel[0] if order.whole_kernel else 1
    block_width = math.ceil(order.part_channels * window.kernel[1] * kernel_rows / TILE)
    block = block_height * block_width

    weights = across * block_width
    if sharding.layout is HEIGHT and block_height < down:  # they are kept for the next block
        weights *= window.kernel[0]
    elif config.enable_weights_double_buffer:
        weights *= 2
    if problem.has_bias:
        weights += across
    total = weights * weight_bytes + (block + down * across) * output_bytes

    buffered = 2 * block if config.enable_act_double_buffer else block
    if sharding.layout is not HEIGHT and max(order.parts, sharding.output_cores) > 1:
        total += buffered * output_bytes  # patches that other cores send
    if sharding.layout is WIDTH:
        total += 2 * block_width * source_bytes
    elif sharding.layout is HEIGHT or source_bytes != output_bytes:
        total += buffered * source_bytes  # patches before they are tiled
    partial_sum_bytes = TILE_BYTES[problem.math.scratch]
    if problem.math.packer_adds and partial_sum_bytes != output_bytes:
        total += down * across * partial_sum_bytes

    with_halo = most_pixels_read(window, down * TILE) * order.part_channels * source_bytes // TILE**2
    return total + down * TILE * _INDEX_BYTES + with_halo


@functools.lru_cache(1024)
def most_pixels_read(window: Window, outputs_per_core: int) -> int:
    corners = window.corners()
    firsts = np.arange(0, len(corners), outputs_per_core)
    lasts = np.minimum(firsts + outputs_per_core, len(corners)) - 1
    return int((corners[lasts] - corners[firsts]).max() + window.taps().max() + 1)
