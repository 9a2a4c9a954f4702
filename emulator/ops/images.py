"""Moves between an image's pixels and its channels."""

from collections.abc import Sequence

import numpy as np

from ttport.emulator.chip.formats import BF16, DataType
from ttport.emulator.choices import ttnn_choices
from ttport.emulator.configs import Layout
from ttport.emulator.guards import require, require_modelled, warn_unless_vetted
from ttport.emulator.memory import L1_HEIGHT_SHARDED_MEMORY_CONFIG, L1_WIDTH_SHARDED_MEMORY_CONFIG, MemoryConfig
from ttport.emulator.ops.movement import moved, through_compute, to_layout
from ttport.emulator.table import Arguments, op
from ttport.emulator.tensor import Tensor

_ALIGNED_CHANNELS = 8  # 16 bytes of bfloat16


def _pairs(padding: Sequence[int]) -> list[tuple[int, ...]]:
    """Before and after, for the rows, the columns and the channels."""
    require(len(padding) in (2, 4, 6), "needs 2, 4 or 6 paddings")
    if len(padding) == 2:
        padding = [padding[0], padding[0], padding[1], padding[1]]
    sides = [*padding, 0, 0]
    return [tuple(sides[first : first + 2]) for first in (0, 2, 4)]


def _with_collapse_output(
    input: Tensor,
    stride_h: int,
    stride_w: int,
    use_transpose_as_fold: bool,
    output_shape: Sequence[int] | None,
    padding: Sequence[int],
    grid_size: object,
    override_memory_config: MemoryConfig | None,
    collapse_output: bool,
) -> Arguments:
    require_modelled(not collapse_output, "fold with collapse_output")
    return dict(locals())


@op(
    overloads=[_with_collapse_output],
    only_on={">=0.81.1": {"collapse_output": False}},
    inexact="of shards or by transposes, in the shape and place of the result",
)
def fold(
    input: Tensor,
    stride_h: int,
    stride_w: int,
    use_transpose_as_fold: bool = False,
    output_shape: Sequence[int] | None = None,
    padding: Sequence[int] = (0, 0),
    grid_size: object = None,
    override_memory_config: MemoryConfig | None = None,
) -> Tensor:
    """Each patch of NHWC becomes one pixel. By transposes, the input is NCHW."""
    require(input.device() and input.shape.rank == 4, "needs an image on the device")
    if input.is_sharded() or use_transpose_as_fold:
        warn_unless_vetted("folding shards, or by transposes, which ttnn may refuse")
    x, (rows, columns, channels) = to_layout(input, Layout.ROW_MAJOR), _pairs(padding)
    image = x.values
    if use_transpose_as_fold:
        require_modelled(x.dtype is BF16, f"folding {x.dtype} by transposes")
        image = through_compute(x).values.transpose(0, 2, 3, 1)
        rows, columns, channels = (rows[0], rows[0]), (columns[0], columns[0]), (0, channels[1])
    image = np.pad(image, np.array([(0, 0), rows, columns, channels]))
    batch, height, width, depth = image.shape
    require(height % stride_h == width % stride_w == 0, "the strides must divide the padded image")
    patches = image.reshape(batch, height // stride_h, stride_h, width // stride_w, stride_w, depth).swapaxes(2, 3)
    folded = patches.reshape(*patches.shape[:3], -1)
    if use_transpose_as_fold and output_shape:
        folded = folded[tuple(map(slice, output_shape))]
    if input.is_sharded() and not use_transpose_as_fold:
        folded = folded.reshape(1, 1, -1, folded.shape[-1])
    return moved(x, folded, override_memory_config if use_transpose_as_fold else None)


@op("experimental.convert_to_hwc", inexact="where ttnn has not checked the shards")
def convert_to_hwc(
    input: Tensor, *, memory_config: MemoryConfig | None = None, dtype: DataType | None = None
) -> Tensor:
    """``[1, B, C, HW]`` to ``[1, 1, B * HW, C]``. Zeros stand for what fills the channels up to 16 bytes."""
    x = input
    require(x.is_sharded() and not x.is_tiled and x.shape.rank == 4, "needs row-major shards of rank 4")
    require_modelled(x.dtype is BF16 and dtype in (None, BF16), "convert_to_hwc of other formats than bfloat16")
    warn_unless_vetted("convert_to_hwc, which ttnn refuses for many shards")
    pixels = through_compute(x).values.swapaxes(2, 3).reshape(-1, x.shape[2])
    choices = ttnn_choices()
    aligned = -(-x.shape[2] // _ALIGNED_CHANNELS) * _ALIGNED_CHANNELS
    shape = choices.results[0].shape if choices else (1, 1, len(pixels), aligned)
    values = np.zeros(shape, np.float32)
    values[0, 0, : len(pixels), : x.shape[2]] = pixels
    return moved(x, values, memory_config or L1_HEIGHT_SHARDED_MEMORY_CONFIG)


@op("experimental.convert_to_chw", inexact="where ttnn has not checked the shards")
def convert_to_chw(input: Tensor, *, dtype: DataType | None = None) -> Tensor:
    """``[1, 1, HW, C]`` in tiles to row-major ``[1, 1, C, HW]``."""
    require(input.is_sharded() and input.is_tiled and input.shape.rank == 4, "needs tiled shards of rank 4")
    x = to_layout(input, Layout.ROW_MAJOR)
    require_modelled(x.dtype is BF16 and (dtype or input.dtype) is BF16, "convert_to_chw into other formats")
    warn_unless_vetted("convert_to_chw, which ttnn refuses for many shards")
    return moved(x, x.values.swapaxes(2, 3), L1_WIDTH_SHARDED_MEMORY_CONFIG)
