"""C1: moving arrays to and from a device, and between layouts and formats, without losing bits.

Every function takes a tensor in any sharding. Many of ttnn's ops are wrong on some, so they get an interleaved copy.
"""

import math
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike

from ttport.common.formats import BLOCK_FORMATS, FLOAT_FORMATS, Named, format_name, layout_name, storable
from ttport.common.formats import TILE as TILE
from ttport.common.kinds import HostArray
from ttport.common.kinds import api as api
from ttport.common.memory import interleaved, place
from ttport.rules.errors import BadInputError
from ttport.targets import Device as Device
from ttport.targets import Tensor as Tensor
from ttport.targets.transfer import host_tensor, is_replicated, to_numpy

if TYPE_CHECKING:
    from typing_extensions import TypeIs


def as_array(data: ArrayLike) -> np.ndarray:
    """A NumPy array, from NumPy, torch or nested lists. bfloat16 becomes float32."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(data, torch.Tensor):
        array: np.ndarray = (data.float() if data.dtype is torch.bfloat16 else data).numpy(force=True)
        return array
    array = np.asarray(data)
    return array.astype(np.float32) if array.dtype.type is ml_dtypes.bfloat16 else array


def is_device_tensor(data: object) -> "TypeIs[Tensor]":
    return hasattr(data, "padded_shape")


def device_of(x: Tensor) -> Device:
    device = x.device()
    if device is None:
        raise BadInputError("the tensor is still on the host: upload it to a device first")
    return device


def same_kind(array: np.ndarray, given: object, keep_dtype: bool = False) -> HostArray:
    """``array`` as a torch tensor on ``given``'s device if ``given`` is one, else as it is."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(given, torch.Tensor):
        return array
    result = torch.from_numpy(array)
    if keep_dtype and result.dtype is not given.dtype:
        return result.to(given)
    return result if given.is_cpu else result.to(given.device)


def on_host(data: ArrayLike, device: Device, dtype: str | Named = "bfloat16", layout: str | Named = "tile") -> Tensor:
    """A tensor of ``device``'s module that is still on the host. ``layout`` is "tile" or "row_major"."""
    ttnn, dtype, layout = api(device), format_name(dtype), layout_name(layout)
    if dtype in BLOCK_FORMATS and layout != "tile":
        raise BadInputError(f"{dtype} exists in tiles only")
    array = storable(as_array(data), dtype)
    return host_tensor(device, array, getattr(ttnn, dtype), getattr(ttnn, f"{layout.upper()}_LAYOUT"))


def upload(data: ArrayLike, device: Device, dtype: str | Named = "bfloat16", layout: str | Named = "tile") -> Tensor:
    """Round to ``dtype`` (nearest, ties to even), pad with zeros to whole tiles, and copy to the device's DRAM.

    Values outside the format's range are refused. On a mesh, every chip gets a copy.
    """
    return api(device).to_device(on_host(data, device, dtype, layout), device)


def download(tensor: Tensor) -> np.ndarray:
    """float32 for every float format and int64 for every integer one, without the tile padding.

    The shares of a tensor that is split over a mesh are joined along dimension 0. Of copies, it gives one.
    """
    values = to_numpy(tensor)
    return values[: tensor.shape[0]] if is_replicated(tensor) else values


def is_empty(x: Tensor) -> bool:
    return 0 in tuple(x.shape)


def empty(like: Tensor, shape: Sequence[int], dtype: str | Named) -> Tensor:
    """The tiled result of an op on no rows, which ttnn's kernels cannot run on."""
    ttnn = api(like)
    return ttnn.empty(list(shape), getattr(ttnn, format_name(dtype)), ttnn.TILE_LAYOUT, like.device())


def _in_layout(x: Tensor, layout: Named) -> Tensor:
    x = interleaved(x)
    if x.layout == layout:
        return x
    return api(x).to_layout(x, layout, memory_config=None if x.device() is None else place(x))


def tiled(x: Tensor) -> Tensor:
    """In tiles, and interleaved."""
    return _in_layout(x, api(x).TILE_LAYOUT)


def row_major(x: Tensor) -> Tensor:
    """In rows, and interleaved."""
    return _in_layout(x, api(x).ROW_MAJOR_LAYOUT)


def zero_padding(x: Tensor) -> Tensor:
    """Clear the tile padding, in place. Many ops leave values there. The result is interleaved."""
    ttnn, cleared = api(x), interleaved(x)
    if x.layout != ttnn.TILE_LAYOUT or tuple(x.shape) == tuple(x.padded_shape) or is_empty(x):
        return cleared
    cleared = ttnn.fill_implicit_tile_padding(cleared, 0)
    if x.is_sharded():
        ttnn.copy(cleared, x)
    return cleared


def cast(x: Tensor, dtype: str | Named) -> Tensor:
    """As torch's ``to``, exactly: floats are rounded to floats, and truncated to integers.

    bfloat8_b is within 1% of the values, as relative RMS error.
    """
    ttnn, x, dtype = api(x), interleaved(x), format_name(dtype)
    if format_name(x.dtype) == dtype:
        return x
    if is_empty(x):
        return empty(x, x.shape, dtype)
    if dtype == "uint16" and format_name(x.dtype) in FLOAT_FORMATS:  # avoids uint16-cast-rounds
        x = ttnn.floor(x)
    if dtype in BLOCK_FORMATS:  # avoids block-format-padding
        x = zero_padding(tiled(x))
    return ttnn.typecast(x, getattr(ttnn, dtype))


def compare(x: Tensor, op: Literal["lt", "le", "gt", "ge"], threshold: float) -> Tensor:
    """1 where ``x`` is "lt", "le", "gt" or "ge" the threshold as it is given, and else 0.

    ttnn would round the threshold to nearest. Here it is rounded in the direction that changes no answer.
    """
    kind = np.dtype("float32" if x.dtype.name == "FLOAT32" else ml_dtypes.bfloat16)
    with np.errstate(over="ignore"):
        stored = np.array(threshold).astype(kind)
    if op in ("lt", "ge") and float(stored) < threshold:
        stored = np.nextafter(stored, np.array(np.inf, kind))
    elif op in ("le", "gt") and float(stored) > threshold:
        stored = np.nextafter(stored, np.array(-np.inf, kind))
    comparison: Callable[[Tensor, float], Tensor] = getattr(api(x), op)
    return comparison(interleaved(x), float(stored))


def permute(x: Tensor, dims: Sequence[int]) -> Tensor:
    """Tiled. For float32 the last dimension is moved by a transpose alone."""
    ttnn, x, rank = api(x), tiled(x), len(x.shape)
    wanted = [dim % rank for dim in dims]
    if x.dtype != ttnn.float32 or wanted[-1] == rank - 1:
        return ttnn.permute(x, wanted)
    leading = [dim for dim in wanted[:-1] if dim != rank - 1]
    x = ttnn.transpose(_permuted(x, [*leading, wanted[-1], rank - 1]), -2, -1)  # avoids float32-permute
    return _permuted(x, [[*leading, rank - 1, wanted[-1]].index(dim) for dim in wanted])


def _permuted(x: Tensor, order: list[int]) -> Tensor:
    return x if order == sorted(order) else api(x).permute(x, order)


def _joined_shape(tensors: Sequence[Tensor], dim: int) -> list[int]:
    shape = list(tensors[0].shape)
    shape[dim] = sum(x.shape[dim] for x in tensors)
    return shape


def in_one_format(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Tiled, and widened if their float formats differ."""
    formats = {format_name(x.dtype) for x in tensors}
    if len(formats) == 1 or not formats.issubset(FLOAT_FORMATS):
        return [tiled(x) for x in tensors]
    return [cast(tiled(x), "float32" if "float32" in formats else "bfloat16") for x in tensors]


def concat(tensors: Sequence[Tensor], dim: int) -> Tensor:
    """Tiled. float32 rows that end inside a tile are joined as columns."""
    ttnn, shape = api(tensors[0]), _joined_shape(tensors, dim)
    if 0 in shape:
        return empty(tensors[0], shape, tensors[0].dtype)
    tensors = in_one_format([x for x in tensors if x.shape[dim]])
    lengths = [x.shape[dim] for x in tensors]
    unaligned = any(length % TILE for length in lengths)
    from_the_end = len(shape) - dim % len(shape)
    if unaligned and from_the_end == 2 and (rows := math.gcd(*lengths)) >= TILE // 2:
        # As stacks of equal pieces they stay in tiles; ttnn would change each one's layout, and the result's.
        stacks = [ttnn.reshape(x, (math.prod(shape[:-2]), -1, rows, shape[-1])) for x in tensors]
        return ttnn.reshape(concat(stacks, 1), shape)
    if not (unaligned and from_the_end == 1 and tensors[0].dtype == ttnn.float32):
        return ttnn.concat(tensors, dim, memory_config=place(tensors[0], shape))
    if len(shape) == 1:
        return ttnn.reshape(concat([ttnn.reshape(x, (1, -1)) for x in tensors], -1), (-1,))
    return ttnn.transpose(concat([ttnn.transpose(x, -2, -1) for x in tensors], -2), -2, -1)  # avoids float32-concat


def concat_rows(tensors: Sequence[Tensor], dim: int) -> Tensor:
    """Row-major tensors, which stay so, along any dimension but the last."""
    first = tensors[0]
    if len(tensors) == 1:
        return first
    return api(first).concat(list(tensors), dim, memory_config=place(first, _joined_shape(tensors, dim), copies=1))


def add_relu(a: Tensor, b: Tensor) -> Tensor:
    """In one op."""
    ttnn, a, b = api(a), interleaved(a), interleaved(b)
    return ttnn.add(a, b, activations=[ttnn.UnaryWithParam(ttnn.UnaryOpType.RELU)], memory_config=place(a, copies=1))


def narrow(x: Tensor, dim: int, start: int, length: int) -> Tensor:
    """As torch's."""
    size = x.shape[dim]
    first = start + size if start < 0 else start
    if not 0 <= first <= first + length <= size:
        raise BadInputError(f"dimension {dim} of {list(x.shape)} has no {length} entries from {start} on")
    if length == size:
        return x
    starts, ends = [0] * len(x.shape), list(x.shape)
    starts[dim], ends[dim] = int(first), int(first + length)
    return api(x).slice(interleaved(x), starts, ends)


def crop(x: Tensor, *kept: range) -> Tensor:
    """The entries in these ranges, which may have steps, of the first dimensions of a row-major tensor."""
    ranges = [*kept, *map(range, tuple(x.shape)[len(kept) :])]
    shape = [len(entries) for entries in ranges]
    if shape == list(x.shape):
        return x
    starts = [entries[0] for entries in ranges]
    ends = [entries[-1] + 1 for entries in ranges]
    steps = [entries.step for entries in ranges]
    return api(x).slice(x, starts, ends, steps, memory_config=place(x, shape, copies=1))


def for_each_image(x: Tensor, batch: int) -> Tensor:
    """Four dimensions with a batch of 1 repeated, or as they are if they have that batch."""
    return x if x.shape[0] == batch else api(x).repeat(interleaved(x), (int(batch), 1, 1, 1))
