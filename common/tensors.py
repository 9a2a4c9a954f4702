"""C1: moving arrays to and from a device, and between layouts and formats, without losing bits."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from ttport.common.memory import place
from ttport.rules.errors import BadInputError
from ttport.targets import api as api
from ttport.targets.transfer import host_tensor, to_numpy

TILE = 32
Tensor = Any  # real ttnn's or the emulator's
Device = Any


def as_array(data: Any) -> np.ndarray:
    """A NumPy array, from NumPy, torch or nested lists. bfloat16 becomes float32."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(data, torch.Tensor):
        return (data.float() if data.dtype is torch.bfloat16 else data).numpy(force=True)
    array = np.asarray(data)
    return array.astype(np.float32) if array.dtype.type is ml_dtypes.bfloat16 else array


def is_device_tensor(data: Any) -> bool:
    return hasattr(data, "padded_shape")


def same_kind(array: np.ndarray, given: Any, keep_dtype: bool = False) -> Any:
    """``array`` as a torch tensor on ``given``'s device if ``given`` is one, else as it is."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(given, torch.Tensor):
        return array
    result = torch.from_numpy(array)
    return result.to(given) if keep_dtype else result if given.is_cpu else result.to(given.device)


def on_host(data: Any, device: Device, dtype: str = "bfloat16", layout: str = "tile") -> Tensor:
    """A tensor of ``device``'s module that is still on the host. ``layout`` is "tile" or "row_major"."""
    ttnn = api(device)
    array = as_array(data).astype(np.int32 if "int" in dtype else np.float32, copy=False)
    return host_tensor(ttnn, array, getattr(ttnn, dtype), getattr(ttnn, f"{layout.upper()}_LAYOUT"))


def upload(data: Any, device: Device, dtype: str = "bfloat16", layout: str = "tile") -> Tensor:
    """Round to ``dtype`` (nearest, ties to even), pad with zeros to whole tiles, and copy to the device's DRAM."""
    array = as_array(data)
    if dtype != "float32" and np.isnan(array).any():
        raise BadInputError(f"the data holds NaN, which the device reads as a number in {dtype} (nan-becomes-infinity)")
    return api(device).to_device(on_host(array, device, dtype, layout), device)


def download(tensor: Tensor) -> np.ndarray:
    """float32 for every float format and int64 for every integer one, without the tile padding."""
    return to_numpy(tensor)


def _in_layout(x: Tensor, layout: Any) -> Tensor:
    if x.layout == layout:
        return x
    placed = x.device() is not None and not x.is_sharded()
    return api(x).to_layout(x, layout, memory_config=place(x) if placed else None)


def tiled(x: Tensor) -> Tensor:
    return _in_layout(x, api(x).TILE_LAYOUT)


def row_major(x: Tensor) -> Tensor:
    return _in_layout(x, api(x).ROW_MAJOR_LAYOUT)


def zero_padding(x: Tensor) -> Tensor:
    """Clear the tile padding, in place. Many ops leave values there."""
    padded = x.layout == api(x).TILE_LAYOUT and tuple(x.shape) != tuple(x.padded_shape)
    return api(x).fill_implicit_tile_padding(x, 0) if padded else x


def cast(x: Tensor, dtype: str) -> Tensor:
    """As torch's ``to``: floats are rounded to floats, and truncated to integers."""
    ttnn = api(x)
    if x.dtype == getattr(ttnn, dtype):
        return x
    if dtype == "uint16" and "INT" not in x.dtype.name:  # avoids uint16-cast-rounds
        x = ttnn.floor(x)
    if dtype.endswith("_b"):  # avoids block-format-padding
        x = zero_padding(tiled(x))
    return ttnn.typecast(x, getattr(ttnn, dtype))


def compare(x: Tensor, op: str, threshold: float) -> Tensor:
    """1 where ``x`` is "lt", "le", "gt" or "ge" the threshold as it is given, and else 0.

    ttnn would round the threshold to nearest. Here it is rounded in the direction that changes no answer.
    """
    kind = np.dtype("float32" if x.dtype.name == "FLOAT32" else ml_dtypes.bfloat16)
    with np.errstate(over="ignore"):
        stored, upwards = np.array(threshold).astype(kind), {"lt": True, "ge": True, "le": False, "gt": False}[op]
    if float(stored) < threshold if upwards else float(stored) > threshold:
        stored = np.nextafter(stored, np.array(np.inf if upwards else -np.inf, kind))
    return getattr(api(x), op)(x, float(stored))


def permute(x: Tensor, dims: Sequence[int]) -> Tensor:
    """Tiled. For float32 the last dimension is moved by a transpose alone, which avoids float32-permute."""
    ttnn, x, rank = api(x), tiled(x), len(x.shape)
    wanted = [dim % rank for dim in dims]
    if x.dtype != ttnn.float32 or wanted[-1] == rank - 1:
        return ttnn.permute(x, wanted)
    leading = [dim for dim in wanted[:-1] if dim != rank - 1]
    x = ttnn.transpose(ttnn.permute(x, [*leading, wanted[-1], rank - 1]), -2, -1)
    return ttnn.permute(x, [[*leading, rank - 1, wanted[-1]].index(dim) for dim in wanted])


def concat(tensors: Sequence[Tensor], dim: int) -> Tensor:
    """Tiled. float32 rows that end inside a tile are joined as columns, which avoids float32-concat."""
    ttnn, tensors, rank = api(tensors[0]), [tiled(x) for x in tensors], len(tensors[0].shape)
    *leading, _, width = (1, *tensors[0].shape)[-max(rank, 2) :]
    shape, unaligned = list(tensors[0].shape), any(x.shape[dim] % TILE for x in tensors)
    shape[dim] = sum(x.shape[dim] for x in tensors)
    if unaligned and dim % rank == rank - 2 and (rows := math.gcd(*(x.shape[dim] for x in tensors))) >= TILE // 2:
        # As stacks of equal pieces they stay in tiles; ttnn would change each one's layout, and the result's.
        return ttnn.reshape(concat([ttnn.reshape(x, (math.prod(leading), -1, rows, width)) for x in tensors], 1), shape)
    if tensors[0].dtype != ttnn.float32 or dim % rank != rank - 1 or not unaligned:
        return ttnn.concat(tensors, dim, memory_config=place(tensors[0], shape))
    if rank == 1:
        return ttnn.reshape(concat([ttnn.reshape(x, (1, -1)) for x in tensors], -1), (-1,))
    return ttnn.transpose(concat([ttnn.transpose(x, -2, -1) for x in tensors], -2), -2, -1)


def add_relu(a: Tensor, b: Tensor) -> Tensor:
    """In one op."""
    ttnn = api(a)
    return ttnn.add(a, b, activations=[ttnn.UnaryWithParam(ttnn.UnaryOpType.RELU)], memory_config=place(a, copies=1))


def narrow(x: Tensor, dim: int, start: int, length: int) -> Tensor:
    """As torch's."""
    starts, ends = [0] * len(x.shape), list(x.shape)
    starts[dim], ends[dim] = start, start + length
    return x if ends[dim] - start == x.shape[dim] else api(x).slice(x, starts, ends)


def for_each_image(x: Tensor, batch: int) -> Tensor:
    """Four dimensions with a batch of 1 repeated, or as they are if they have that batch."""
    return x if x.shape[0] == batch else api(x).repeat(x, (batch, 1, 1, 1))
