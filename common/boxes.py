"""C13: box formats, overlap and clipping.

Boxes are ``[..., N, 4]``: NumPy or torch on the host, or ``[batch, N, 4]`` float32 on a device. Results are of the
same kind. On the device the work is done on *planes*, ``[batch, 4, 1, N]``, where each coordinate is a whole row of
tiles and can be sliced and broadcast freely.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ttport.common.memory import place
from ttport.common.tensors import Tensor, api, as_array, is_device_tensor, narrow, permute, same_kind, tiled
from ttport.rules.errors import BadInputError

FORMATS = ("xyxy", "xywh", "cxcywh")


def require_float32(x: Tensor, what: str = "coordinates") -> Tensor:
    if x.dtype != api(x).float32:
        raise BadInputError(f"{what} must be float32 on the device: bfloat16 holds 3000 to the nearest 16")
    return tiled(x)


def to_planes(boxes: Tensor) -> Tensor:
    if len(boxes.shape) != 3 or boxes.shape[-1] != 4:
        raise BadInputError(f"boxes on the device must be [batch, N, 4], not {list(boxes.shape)}")
    return permute(api(boxes).unsqueeze(require_float32(boxes), 1), (0, 3, 1, 2))


def from_planes(planes: Tensor) -> Tensor:
    return api(planes).squeeze(permute(planes, (0, 2, 3, 1)), 1)


def halves(planes: Tensor) -> tuple[Tensor, Tensor]:
    """The first and the second half of the planes: both corners of boxes, or x and y."""
    half = planes.shape[1] // 2
    return narrow(planes, 1, 0, half), narrow(planes, 1, half, half)


def host_boxes(boxes: Any) -> np.ndarray:
    """Checked, and widened to at least float32."""
    array = as_array(boxes)
    if array.ndim < 1 or array.shape[-1] != 4:
        raise BadInputError(f"boxes must be [..., 4], not {list(array.shape)}")
    return array if array.dtype in (np.float32, np.float64) else array.astype(np.float32)


def _on_halves(boxes: Any, function: Callable[[Any, Any], tuple[Any, Any]]) -> Any:
    if is_device_tensor(boxes):
        return from_planes(api(boxes).concat(list(function(*halves(to_planes(boxes)))), 1))
    array = host_boxes(boxes)
    return same_kind(np.concatenate(function(array[..., :2], array[..., 2:]), -1), boxes)


def box_convert(boxes: Any, in_fmt: str, out_fmt: str) -> Any:
    """Between corners ("xyxy"), corner and size ("xywh"), and centre and size ("cxcywh")."""
    if in_fmt not in FORMATS or out_fmt not in FORMATS:
        raise BadInputError(f"cannot convert {in_fmt!r} to {out_fmt!r}; the formats are {', '.join(FORMATS)}")

    def convert(a: Any, b: Any) -> tuple[Any, Any]:
        if in_fmt == out_fmt:
            return a, b
        low, high = (a, b) if in_fmt == "xyxy" else (a, a + b) if in_fmt == "xywh" else (a - b * 0.5, a + b * 0.5)
        return (low, high) if out_fmt == "xyxy" else (low if out_fmt == "xywh" else (low + high) * 0.5, high - low)

    return _on_halves(boxes, convert)


def clip_boxes(boxes: Any, height: float, width: float) -> Any:
    """xyxy, to an image."""
    if not is_device_tensor(boxes):
        array = host_boxes(boxes)
        return same_kind(array.clip(0, np.array([width, height] * 2, array.dtype)), boxes)
    ttnn, planes = api(boxes), to_planes(boxes)
    clipped = [ttnn.clamp(narrow(planes, 1, i, 1), 0.0, float(limit)) for i, limit in enumerate([width, height] * 2)]
    return from_planes(ttnn.concat(clipped, 1))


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


def box_iou(a: Any, b: Any) -> Any:
    """``[..., N, M]`` for xyxy boxes. It is 0, never NaN, for boxes without area or with swapped corners.

    The device's division may be off in the last place.
    """
    if is_device_tensor(a):
        ttnn = api(a)
        overlap, union = overlap_and_union(to_planes(a), to_planes(b))
        return ttnn.squeeze(ttnn.divide(overlap, ttnn.maximum(union, float(np.finfo(np.float32).tiny))), 1)
    rows, columns = np.moveaxis(host_boxes(a), -1, 0)[..., :, None], np.moveaxis(host_boxes(b), -1, 0)[..., None, :]
    overlap, height = (np.minimum(rows[i + 2], columns[i + 2]) - np.maximum(rows[i], columns[i]) for i in (0, 1))
    np.multiply(np.maximum(overlap, 0, out=overlap), np.maximum(height, 0, out=height), out=overlap)
    row_areas, column_areas = ((x[2] - x[0]) * (x[3] - x[1]) for x in (rows, columns))
    union = np.add(row_areas, column_areas, out=height)
    union -= overlap
    return same_kind(np.divide(overlap, union, out=overlap, where=overlap > 0), a)
