"""C12: picking values by index, exactly."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ttport.common.gradients import needs_gradients
from ttport.common.kinds import Data, HostArray, Kind, TorchTensor
from ttport.common.linear import matmul
from ttport.common.memory import interleaved, place
from ttport.common.precision import FLOAT32
from ttport.common.tensors import (
    TILE,
    Tensor,
    api,
    as_array,
    cast,
    concat,
    device_of,
    empty,
    is_device_tensor,
    is_empty,
    narrow,
    row_major,
    same_kind,
    tiled,
    upload,
)
from ttport.rules.errors import BadInputError

_LARGEST_BFLOAT16 = (2 - 2.0**-7) * 2.0**127


def gather(values: Kind, index: Data) -> Kind:
    """``values[..., index]`` row by row, as ``torch.gather`` along the last dimension.

    On the device it works on tiles, and its time grows with both widths. An index that
    is on the device cannot be checked there, and must lie in 0..N-1.
    """
    if is_device_tensor(values):
        if not is_device_tensor(index):
            index = upload(_checked(index, values.shape[-1]), device_of(values), "uint32")
        if is_empty(index):
            return empty(values, index.shape, values.dtype)
        return api(values).gather(tiled(values), -1, cast(tiled(index), "uint32"))  # avoids gather-row-major
    if is_device_tensor(index):
        raise BadInputError("the index is on a device, and the values are not")
    array = as_array(values)
    positions = _checked(index, array.shape[-1])
    if needs_gradients(values):
        return _gather_in_torch(values, positions)
    return same_kind(np.take_along_axis(array, positions, -1), values, keep_dtype=True)


def _gather_in_torch(values: TorchTensor, positions: np.ndarray) -> HostArray:
    return values.take_along_dim(same_kind(positions, values), -1)


def _checked(index: ArrayLike, count: int) -> NDArray[np.int64]:
    """Counted from the start."""
    positions = as_array(index)
    if positions.dtype.kind not in "iu" or not ((positions >= -count) & (positions < count)).all():
        raise BadInputError(f"the indices must be integers that lie within {count} values")
    return positions.astype(np.int64) % count


def _rounded(values: Tensor) -> Tensor:
    """float32 that bfloat16 holds."""
    return cast(cast(values, "bfloat16"), "float32")


def _in_three_parts(values: Tensor, rounded: Callable[[Tensor], Tensor] = _rounded) -> list[Tensor]:
    """Tiled float32 as terms that bfloat16 holds, smallest first. Their sum is exact from 2**-90 to 2**127."""
    first = rounded(values)
    rest = values - first
    second = rounded(rest)
    return [rest - second, second, first]


def _in_three_parts_unbounded(values: Tensor) -> list[Tensor]:
    """The same for any large value. The first term carries infinity, and NaN is the sum of both infinities."""
    ttnn = api(values)
    low, middle, high = _in_three_parts(
        values, lambda x: _rounded(ttnn.clamp(x, -_LARGEST_BFLOAT16, _LARGEST_BFLOAT16))
    )
    is_nan = ttnn.ne(values, values)
    return [ttnn.where(is_nan, math.inf, low), ttnn.where(is_nan, -math.inf, middle), high]


def select(values: Tensor, picks: Tensor) -> Tensor:
    """Finite float32 ``[batch, 1, C, N]`` times ``[batch, 1, N, k]`` with one 1 in each column, without rounding.

    The matrix unit reads 11 bits of a value, so it gets each in three parts.
    """
    parts = _in_three_parts(tiled(values))  # avoids matmul-rounds-coordinates
    low, middle, high = (matmul(part, picks, precision=FLOAT32) for part in parts)
    return low + middle + high


def rows(table: Tensor, index: Tensor) -> Tensor:
    """Tiled ``[a, b, C]``: the rows of ``[..., C]``, counted through its leading dimensions, at uint32 ``[a, b]``.

    ttnn looks up bfloat16 only, so float32 goes in three parts.
    """
    ttnn = api(table)
    if is_empty(index):
        return empty(table, (*index.shape, table.shape[-1]), table.dtype)
    table = ttnn.reshape(interleaved(table), (-1, table.shape[-1]))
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
    parts = _in_three_parts_unbounded(tiled(table))
    low, middle, high = (cast(rows(cast(part, "bfloat16"), index), "float32") for part in parts)
    return low + middle + high


def rows_of_each(tables: Tensor, index: Tensor) -> Tensor:
    """``[batch, 1, k, C]``: each image's rows of ``[batch, 1, N, C]``, at its whole float32 ``[batch, 1, 1, k]``."""
    ttnn, (batch, _, count, width) = api(tables), tables.shape
    if batch > 1:
        index = concat([narrow(index, 0, image, 1) + float(image * count) for image in range(batch)], 0)
    places = ttnn.reshape(row_major(cast(index, "uint32")), (batch, -1))
    return ttnn.reshape(rows(tables, places), (batch, 1, -1, width))
