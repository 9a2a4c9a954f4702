"""C13: box formats, overlap and clipping.

Boxes are ``[..., N, 4]``: NumPy or torch on the host, or ``[batch, N, 4]`` float32 on a device. Results are of the
same kind, at least float32, and carry torch's gradients. On the device the work is done on *planes*,
``[batch, 4, 1, N]``, where each coordinate is a whole row of tiles and can be sliced and broadcast freely.
"""

import itertools
from typing import TypeGuard, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from ttport.common.gradients import needs_gradients
from ttport.common.jit import also_compiled, compiled
from ttport.common.kinds import Data, HostArray, Kind, TorchTensor
from ttport.common.memory import place
from ttport.common.tensors import (
    Tensor,
    api,
    as_array,
    device_of,
    empty,
    is_device_tensor,
    narrow,
    permute,
    same_kind,
    tiled,
    upload,
)
from ttport.rules.errors import BadInputError

FORMATS = ("xyxy", "xywh", "cxcywh")
_FORMAT_NUMBERS = {name: number for number, name in enumerate(FORMATS)}
_XYXY, _XYWH = 0, 1
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
Coordinate = TypeVar("Coordinate", float, Tensor, TorchTensor)


def require_float32(x: Tensor, what: str = "coordinates") -> Tensor:
    if x.dtype != api(x).float32:
        raise BadInputError(f"{what} must be float32 on the device: bfloat16 holds 3000 to the nearest 16")
    return tiled(x)


def _count(boxes: Tensor) -> int:
    if len(boxes.shape) != 3 or boxes.shape[-1] != 4:
        raise BadInputError(f"boxes on the device must be [batch, N, 4], not {list(boxes.shape)}")
    return int(boxes.shape[1])


def to_planes(boxes: Tensor) -> Tensor:
    _count(boxes)
    return permute(api(boxes).unsqueeze(require_float32(boxes), 1), (0, 3, 1, 2))


def from_planes(planes: Tensor) -> Tensor:
    return api(planes).squeeze(permute(planes, (0, 2, 3, 1)), 1)


def halves(planes: Tensor) -> tuple[Tensor, Tensor]:
    """The first and the second half of the planes: both corners of boxes, or x and y."""
    half = planes.shape[1] // 2
    return narrow(planes, 1, 0, half), narrow(planes, 1, half, half)


def host_boxes(boxes: ArrayLike) -> np.ndarray:
    """Checked, and widened to at least float32."""
    array = as_array(boxes)
    if array.ndim < 1 or array.shape[-1] != 4:
        raise BadInputError(f"boxes must be [..., 4], not {list(array.shape)}")
    return array if array.dtype in (_FLOAT32, _FLOAT64) else array.astype(np.float32)


def _is_plain(boxes: object) -> TypeGuard[np.ndarray]:
    """Float32 ``[N, 4]`` in NumPy. For a few boxes, the other checks would take longer than the work."""
    if type(boxes) is not np.ndarray:
        return False
    return boxes.dtype is _FLOAT32 and boxes.shape[1:] == (4,) and boxes.flags.c_contiguous


def _torch_boxes(boxes: TorchTensor, like: TorchTensor) -> TorchTensor:
    """``host_boxes`` as a torch tensor beside ``like``, with its gradients."""
    widened = same_kind(host_boxes(boxes), like)
    return boxes.to(widened) if needs_gradients(boxes) else widened


@also_compiled
def _converted(a: Coordinate, b: Coordinate, source: int, wanted: int, half: float) -> tuple[Coordinate, Coordinate]:
    """One axis of a box, as numbers or as planes."""
    if source == wanted:
        return a, b
    if source == _XYXY:
        low, high = a, b
    elif source == _XYWH:
        low, high = a, a + b
    else:
        low, high = a - b * half, a + b * half
    if wanted == _XYXY:
        return low, high
    if wanted == _XYWH:
        return low, high - low
    return (low + high) * half, high - low


@compiled
def _convert(boxes: np.ndarray, source: int, wanted: int) -> np.ndarray:
    result, half = np.empty_like(boxes), boxes.dtype.type(0.5)
    given, out = boxes.ravel(), result.ravel()
    for n in range(len(given) // 4):
        out[4 * n], out[4 * n + 2] = _converted(given[4 * n], given[4 * n + 2], source, wanted, half)
        out[4 * n + 1], out[4 * n + 3] = _converted(given[4 * n + 1], given[4 * n + 3], source, wanted, half)
    return result


def _convert_on_device(boxes: Tensor, source: int, wanted: int) -> Tensor:
    if _count(boxes) == 0:
        return boxes
    first, second = halves(to_planes(boxes))
    converted = _converted(first, second, source, wanted, 0.5)
    return from_planes(api(boxes).concat(list(converted), 1))


def _convert_in_torch(boxes: TorchTensor, source: int, wanted: int) -> HostArray:
    import torch

    first, second = _torch_boxes(boxes, boxes).chunk(2, -1)
    return torch.cat(_converted(first, second, source, wanted, 0.5), -1)


def box_convert(boxes: Kind, in_fmt: str, out_fmt: str) -> Kind:
    """Between corners ("xyxy"), corner and size ("xywh"), and centre and size ("cxcywh")."""
    try:
        source, wanted = _FORMAT_NUMBERS[in_fmt], _FORMAT_NUMBERS[out_fmt]
    except (KeyError, TypeError):
        raise BadInputError(f"cannot convert {in_fmt!r} to {out_fmt!r}; the formats are {', '.join(FORMATS)}") from None
    if _is_plain(boxes):
        return _convert(boxes, source, wanted)  # type: ignore[return-value,unused-ignore]  # Kind is an array here
    if is_device_tensor(boxes):
        return _convert_on_device(boxes, source, wanted)
    if needs_gradients(boxes):
        return _convert_in_torch(boxes, source, wanted)
    return same_kind(_convert(np.ascontiguousarray(host_boxes(boxes)), source, wanted), boxes)


@compiled
def _clip(boxes: np.ndarray, height: float, width: float) -> np.ndarray:
    result, number = np.empty_like(boxes), boxes.dtype.type
    given, out = boxes.reshape(-1), result.reshape(-1)
    for n in range(len(given) // 2):
        out[2 * n] = np.minimum(np.maximum(given[2 * n], number(0)), number(width))
        out[2 * n + 1] = np.minimum(np.maximum(given[2 * n + 1], number(0)), number(height))
    return result


def _clip_in_torch(boxes: TorchTensor, height: float, width: float) -> HostArray:
    corners = _torch_boxes(boxes, boxes)
    return corners.clamp(corners.new_zeros(4), corners.new_tensor([width, height, width, height]))


def _clip_on_device(boxes: Tensor, height: float, width: float) -> Tensor:
    if _count(boxes) == 0:
        return boxes
    ttnn, planes = api(boxes), to_planes(boxes)
    clipped = [ttnn.clamp(narrow(planes, 1, i, 1), 0.0, float(limit)) for i, limit in enumerate([width, height] * 2)]
    return from_planes(ttnn.concat(clipped, 1))


def clip_boxes(boxes: Kind, height: float, width: float) -> Kind:
    """xyxy, to an image."""
    if is_device_tensor(boxes):
        return _clip_on_device(boxes, height, width)
    if needs_gradients(boxes):
        return _clip_in_torch(boxes, height, width)
    return same_kind(_clip(np.ascontiguousarray(host_boxes(boxes)), float(height), float(width)), boxes)


def overlap_and_union(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """From xyxy planes, the areas ``[batch, 1, N, M]`` in torchvision's order of float32 operations."""
    ttnn = api(a)
    (a_low, a_high), (b_low, b_high) = halves(ttnn.transpose(a, -2, -1)), halves(b)
    relu = [ttnn.UnaryWithParam(ttnn.UnaryOpType.RELU)]
    pairs = {"memory_config": place(a, (a.shape[0], 2, a.shape[-1], b.shape[-1]), copies=6)}
    sides = ttnn.subtract(ttnn.minimum(a_high, b_high, **pairs), ttnn.maximum(a_low, b_low, **pairs), activations=relu)
    overlap, b_area = ttnn.multiply(*halves(sides)), ttnn.multiply(*halves(b_high - b_low))
    a_area = ttnn.transpose(b_area, -2, -1) if a is b else ttnn.multiply(*halves(a_high - a_low))
    return overlap, ttnn.add(a_area, b_area, **pairs) - overlap


@overload
def box_iou(a: ArrayLike, b: ArrayLike) -> HostArray: ...
@overload
def box_iou(a: Tensor, b: Data) -> Tensor: ...
@overload
def box_iou(a: Data, b: Tensor) -> Tensor: ...
def box_iou(a: Data, b: Data) -> Tensor | HostArray:
    """``[..., N, M]`` for xyxy boxes. It is 0, never NaN, for boxes without area or with swapped corners.

    The device's division may be off in the last place.
    """
    if _is_plain(a) and _is_plain(b):
        return _plain_iou(a, b)
    if is_device_tensor(a):
        return _iou_on_device(a, b if is_device_tensor(b) else upload(b, device_of(a), "float32"))
    if is_device_tensor(b):
        return _iou_on_device(upload(a, device_of(b), "float32"), b)
    rows, columns = host_boxes(a), host_boxes(b)
    if min(rows.ndim, columns.ndim) < 2:
        raise BadInputError(f"boxes must be [..., N, 4], not {list(rows.shape)} and {list(columns.shape)}")
    batch = () if rows.ndim == columns.ndim == 2 else _common_batch(rows, columns)
    if needs_gradients(a, b):
        like = a if needs_gradients(a) else b
        return _iou_in_torch(_torch_boxes(a, like), _torch_boxes(b, like))
    if _is_plain(rows) and _is_plain(columns):
        return same_kind(_plain_iou(rows, columns), a)
    if batch:
        rows, columns = (np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (rows, columns))
    out = np.empty((*batch, rows.shape[-2], columns.shape[-2]), np.promote_types(rows.dtype, columns.dtype))
    for at in itertools.product(*map(range, batch)):
        _iou(np.ascontiguousarray(rows[at], out.dtype), np.ascontiguousarray(columns[at], out.dtype), out[at])
    return same_kind(out, a)


def _plain_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    out = np.empty((len(a), len(b)), _FLOAT32)
    _iou(a, b, out)
    return out


def _common_batch(a: Tensor | np.ndarray, b: Tensor | np.ndarray) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(tuple(a.shape)[:-2], tuple(b.shape)[:-2])
    except ValueError:
        raise BadInputError(f"the batches of boxes {list(a.shape)} and {list(b.shape)} do not match") from None


def _iou_on_device(a: Tensor, b: Tensor) -> Tensor:
    ttnn, shape = api(a), (*_common_batch(a, b), _count(a), _count(b))
    if 0 in shape:
        return empty(a, shape, "float32")
    overlap, union = overlap_and_union(to_planes(a), to_planes(b))
    return ttnn.squeeze(ttnn.divide(overlap, ttnn.maximum(union, float(np.finfo(np.float32).tiny))), 1)


def _iou_in_torch(a: TorchTensor, b: TorchTensor) -> TorchTensor:
    (a_low, a_high), (b_low, b_high) = a.unsqueeze(-2).chunk(2, -1), b.unsqueeze(-3).chunk(2, -1)
    overlap = (a_high.minimum(b_high) - a_low.maximum(b_low)).clamp(min=0).prod(-1)
    union = (a_high - a_low).prod(-1) + (b_high - b_low).prod(-1) - overlap
    return overlap / union.where(overlap > 0, 1)  # dividing by an empty union would make the gradients NaN


@compiled
def _iou(rows: np.ndarray, others: np.ndarray, out: np.ndarray) -> None:
    columns = others.T.copy()  # each coordinate side by side, for SIMD
    lefts, tops, rights, bottoms, zero = columns[0], columns[1], columns[2], columns[3], out.dtype.type(0)
    for i in range(len(rows)):
        left, top, right, bottom, line = rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3], out[i]
        area = (right - left) * (bottom - top)
        for j in range(len(line)):
            width = min(right, rights[j]) - max(left, lefts[j])
            height = min(bottom, bottoms[j]) - max(top, tops[j])
            overlap = max(width, zero) * max(height, zero)
            union = area + (rights[j] - lefts[j]) * (bottoms[j] - tops[j]) - overlap
            line[j] = overlap / union if overlap > 0 else zero
