"""C12: picking values by index, exactly."""

from typing import Any

import numpy as np

from ttport.common.linear import matmul
from ttport.common.precision import FLOAT32
from ttport.common.tensors import Tensor, api, as_array, cast, is_device_tensor, same_kind, tiled


def gather(values: Any, index: Any) -> Any:
    """``values[..., index]`` row by row, as ``torch.gather`` along the last dimension.

    On the device it works on tiles, which avoids gather-row-major, and its time grows with both widths.
    """
    if is_device_tensor(values):
        return api(values).gather(tiled(values), -1, cast(tiled(index), "uint32"))
    return same_kind(np.take_along_axis(as_array(values), as_array(index), -1), values, keep_dtype=True)


def select(values: Tensor, picks: Tensor) -> Tensor:
    """float32 ``[batch, 1, C, N]`` times ``[batch, 1, N, k]`` with one 1 in each column, without rounding.

    The matrix unit reads 11 bits of a value, so it gets each in three parts. That is exact from 2**-90 to 2**127.
    """
    first = cast(cast(values, "bfloat16"), "float32")
    rest = values - first
    second = cast(cast(rest, "bfloat16"), "float32")
    low, middle, high = (matmul(part, picks, precision=FLOAT32) for part in (rest - second, second, first))
    return low + middle + high
