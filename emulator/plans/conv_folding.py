"""Stride folding: ttnn turns the pixels of one stride into channels, and convolves those with a stride of 1."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ttport.emulator.chip.matrix_steps import GROUP
from ttport.emulator.configs import Conv2dConfig
from ttport.emulator.guards import require, require_modelled, warn_unless_vetted
from ttport.emulator.memory import HEIGHT, BufferType, MemoryConfig
from ttport.emulator.plans.conv_sharding import Problem
from ttport.emulator.plans.window import Window


def with_folding(problem: Problem, config: Conv2dConfig) -> Problem:
    """The convolution that ttnn runs for this one."""
    window, stride = problem.window, problem.window.stride
    if stride == (1, 1) or not _folds(problem, config):
        return problem
    require(_is_whole_strides(window), "stride folding needs a padded input of whole strides")
    require(all(np.less_equal(stride, window.kernel)), "stride folding needs a stride no larger than the kernel")
    size = [side // step for side, step in zip(window.padded, stride, strict=True)]
    kernel = [math.ceil(side / step) for side, step in zip(window.kernel, stride, strict=True)]
    folded = Window.of(window.batch, size, kernel, (1, 1), (0, 0), window.dilation)
    require_modelled(window.dilation == (1, 1), "stride folding with dilation")
    if problem.groups > 1 or config.shard_layout:
        warn_unless_vetted("stride folding with groups or a shard_layout, which ttnn may refuse")
    memory = MemoryConfig(problem.memory.memory_layout, problem.memory.buffer_type)
    channels = problem.in_channels * math.prod(stride)
    return replace(problem, window=folded, in_channels=channels, memory=memory, folded=stride)


def folded_image(image: np.ndarray, stride: Sequence[int]) -> np.ndarray:
    """NHWC, whose new channels run by the row in a stride, then its column, then the old channel."""
    (batch, height, width, channels), (down, across) = image.shape, stride
    cells = image.reshape(batch, height // down, down, width // across, across * channels)
    return cells.swapaxes(2, 3).reshape(batch, height // down, width // across, -1)


def _is_whole_strides(window: Window) -> bool:
    return not any(size % stride for size, stride in zip(window.padded, window.stride, strict=True))


def _folds(problem: Problem, config: Conv2dConfig) -> bool:
    if config.enable_kernel_stride_folding is not None:
        return config.enable_kernel_stride_folding
    window, memory = problem.window, problem.memory
    tiles_the_image = window.kernel == window.stride and window.dilation == (1, 1) and _is_whole_strides(window)
    from_dram = memory.buffer_type is BufferType.DRAM and (problem.aligned_to == GROUP or not any(window.padding))
    return tiles_the_image and (from_dram or memory.memory_layout is HEIGHT)
