"""C12: picking values by index, exactly."""

from typing import Any

import numpy as np

from ttport.common.linear import matmul
from ttport.common.memory import place
from ttport.common.precision import FLOAT32
from ttport.common.tensors import TILE, Tensor, api, as_array, cast, is_device_tensor, row_major, same_kind, tiled


def gather(values: Any, index: Any) -> Any:
    """``values[..., index]`` row by row, as ``torch.gather`` along the last dimension.

    On the device it works on tiles, which avoids gather-row-major, and its time grows with both widths.
    """
    if is_device_tensor(values):
        return api(values).gather(tiled(values), -1, cast(tiled(index), "uint32"))
    return same_kind(np.take_along_axis(as_array(values), as_array(index), -1), values, keep_dtype=True)


def _in_three_parts(values: Tensor) -> list[Tensor]:
    """Tiled float32 as terms that bfloat16 holds, smallest first. Their sum is exact from 2**-90 to 2**127."""
    first = cast(cast(values, "bfloat16"), "float32")
    rest = values - first
    second = cast(cast(rest, "bfloat16"), "float32")
    return [rest - second, second, first]


def select(values: Tensor, picks: Tensor) -> Tensor:
    """float32 ``[batch, 1, C, N]`` times ``[batch, 1, N, k]`` with one 1 in each column, without rounding.

    The matrix unit reads 11 bits of a value, so it gets each in three parts.
    """
    low, middle, high = (matmul(part, picks, precision=FLOAT32) for part in _in_three_parts(values))
    return low + middle + high


def rows(table: Tensor, index: Tensor) -> Tensor:
    """Tiled ``[a, b, C]``: the rows of ``[..., C]``, counted through its leading dimensions, at uint32 ``[a, b]``.

    ttnn looks up bfloat16 only, so float32 goes in three parts.
    """
    ttnn = api(table)
    table = ttnn.reshape(table, (-1, table.shape[-1]))
    if table.dtype != ttnn.float32:
        index = row_major(index)
        if table.shape[-1] % TILE:  # avoids embedding-l1-index
            index = ttnn.to_memory_config(index, ttnn.DRAM_MEMORY_CONFIG)
        return ttnn.embedding(
            index,
            row_major(table),
            layout=ttnn.TILE_LAYOUT,
            memory_config=place(table, (*index.shape, table.shape[-1]), copies=8),
        )
    parts = _in_three_parts(tiled(table))
    low, middle, high = (cast(rows(cast(part, "bfloat16"), index), "float32") for part in parts)
    return low + middle + high
