"""ttnn's op behind P9's rules."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ttport.common.kinds import Kind, TtnnConfig
from ttport.common.memory import interleaved
from ttport.common.padding import ceil_to_nearest
from ttport.common.tensors import TILE, Tensor, api, as_array, device_of, download, is_device_tensor, row_major, upload
from ttport.rules.catalogue import BY_ID
from ttport.rules.errors import BadInputError
from ttport.targets import open_device, platform_of


def padded_channels(c: int, multiple: int = TILE) -> int:
    """The next channel count that the device accepts."""
    return ceil_to_nearest(c, multiple)


def pad_channels(x: Kind, multiple: int = TILE) -> Kind:
    """``x`` with zero channels up to that count, or ``x`` itself. On a device it is row-major and interleaved."""
    widths = [(0, 0)] * (len(x.shape) - 1) + [(0, padded_channels(x.shape[-1], multiple) - x.shape[-1])]
    if is_device_tensor(x):
        return api(x).pad(row_major(x), widths, 0.0) if widths[-1][1] else row_major(x)
    return np.pad(as_array(x), widths) if widths[-1][1] else x


def _check(x: Tensor, grid: Tensor, config: TtnnConfig) -> None:
    ttnn = api(x)
    layouts = (ttnn.TensorMemoryLayout.INTERLEAVED, ttnn.TensorMemoryLayout.HEIGHT_SHARDED)
    for name, tensor in (("input", x), ("grid", grid)):
        if len(tensor.shape) != 4 or tensor.layout != ttnn.ROW_MAJOR_LAYOUT:
            raise BadInputError(f"the {name} must be row-major with four dimensions, not {list(tensor.shape)}")
        if 0 in tuple(tensor.shape):
            raise BadInputError(f"the {name} is empty: {list(tensor.shape)}")
        if tensor.memory_config().memory_layout not in layouts:
            raise BadInputError(f"the {name} must be interleaved or height-sharded")
    if x.shape[-1] % TILE:
        raise BadInputError(f"the channels must be a multiple of 32, not {x.shape[-1]}: use pad_channels, or sample")
    if grid.shape[0] != x.shape[0] or grid.shape[-1] % 2:
        raise BadInputError(f"each batch entry needs a grid of (x, y) pairs: {list(grid.shape)} for {list(x.shape)}")
    if grid.dtype != ttnn.float32:
        raise BadInputError("the grid must be float32: bfloat16 misplaces points by up to 0.1% of the image's size")
    if x.dtype == ttnn.float32 and BY_ID["grid-sample-float32-input"].applies(platform_of(device_of(x))):
        raise BadInputError("this ttnn gives garbage for a float32 input: use bfloat16, or sampler.precise_sample")
    if x.dtype == ttnn.float32 and config is not None and config.fp32_dest_acc_en:
        raise BadInputError("a float32 input cannot have fp32_dest_acc_en: use sampler.precise_sample")


def _in_row_order(x: Tensor) -> Tensor:
    """ttnn's ops are not to be trusted with shards that are dealt to the cores column by column."""
    by_column = x.is_sharded() and x.memory_config().shard_spec.orientation == api(x).ShardOrientation.COL_MAJOR
    return interleaved(x) if by_column else x


def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    compute_kernel_config: TtnnConfig | None = None,
    memory_config: TtnnConfig | None = None,
    batch_output_channels: bool = False,
) -> Tensor:
    """The device's op, into DRAM by default. It truncates its weights to bfloat16, which costs 0.4% (risk R3).

    With K pairs in the grid's last dimension, ``batch_output_channels`` puts their samples side by side.
    """
    _check(x, grid, compute_kernel_config)
    return api(x).grid_sample(
        _in_row_order(x),
        _in_row_order(grid),
        align_corners=False,
        batch_output_channels=batch_output_channels and grid.shape[-1] > 2,  # ttnn refuses it for one pair
        memory_config=memory_config or api(x).DRAM_MEMORY_CONFIG,
        compute_kernel_config=compute_kernel_config,
    )


def emulate_grid_sample(x: ArrayLike, grid: ArrayLike) -> NDArray[np.float32]:
    """What ``grid_sample`` gives on the device, with default settings, for ``x`` rounded to bfloat16."""
    device, x = open_device("emulator"), as_array(x)
    given = upload(pad_channels(x), device, layout="row_major"), upload(grid, device, "float32", "row_major")
    return download(grid_sample(*given))[..., : x.shape[-1]]
