"""NMS on NumPy arrays and torch tensors. Results are int64 indices of the same kind."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike

from ttport.common.boxes import host_boxes
from ttport.common.kinds import HostArray, HostKind
from ttport.common.nms import kernels
from ttport.common.tensors import as_array, same_kind
from ttport.rules.errors import BadInputError

KeptIndices: TypeAlias = Any  # NumPy's or torch's, or for a batch a list of them

MAX_BOXES = 10_000_000
_PIXELS_AT_ONCE = 2**14  # bounds the float32 copy of the masks
_ONE_CLASS = np.empty(0, np.int64)


def nms(boxes: ArrayLike, scores: ArrayLike, iou_threshold: float) -> KeptIndices:
    """As ``torchvision.ops.nms``, on xyxy ``[N, 4]``. Given a batch ``[B, N, 4]``, it returns a list."""
    return batched_nms(boxes, scores, None, iou_threshold)


def batched_nms(boxes: ArrayLike, scores: ArrayLike, labels: ArrayLike | None, iou_threshold: float) -> KeptIndices:
    """Boxes suppress only those of their own label. Labels are compared, so no offsets round the coordinates."""
    corners, values = host_boxes(boxes), _scores(scores, iou_threshold)
    classes = _ONE_CLASS if labels is None else as_array(labels)
    shape = corners.shape[:-1]
    if len(shape) not in (1, 2) or values.shape != shape or (labels is not None and classes.shape != shape):
        given = f"boxes {list(corners.shape)}, scores {list(values.shape)}"
        if labels is not None:
            given += f", labels {list(classes.shape)}"
        raise BadInputError(f"shapes do not match: {given}")
    if len(shape) == 2:
        rows = zip(corners, values, [None] * len(values) if labels is None else classes, strict=True)
        return [same_kind(batched_nms(*row, iou_threshold), boxes) for row in rows]
    if len(values) > MAX_BOXES:
        raise BadInputError(f"{len(values):,} boxes are over the limit of {MAX_BOXES:,}")
    if labels is not None:
        classes = np.ascontiguousarray(
            classes if classes.dtype.kind in "iub" else np.unique(classes, return_inverse=True)[1], np.int64
        )
    kept = np.empty(len(values), np.int64)
    count = kernels.suppress(np.ascontiguousarray(corners), values, classes, float(iou_threshold), kept)
    if count < 0:
        raise BadInputError("the boxes hold NaN or infinity" if count == kernels.BAD_BOXES else "the scores hold NaN")
    return same_kind(kept[:count], boxes)


def _scores(scores: ArrayLike, iou_threshold: float) -> np.ndarray:
    if iou_threshold != iou_threshold:
        raise BadInputError("the IoU threshold is NaN")
    values = as_array(scores)
    return np.ascontiguousarray(values, None if values.dtype == np.float32 else np.float64)


def nms_from_ious(ious: HostArray, scores: ArrayLike, iou_threshold: float) -> KeptIndices:
    """From any overlaps ``[N, N]``, or a batch of them. The row is the higher-scoring item.

    The threshold is rounded to the matrix's dtype, as it is in ``ious > iou_threshold``.
    """
    matrix, values = as_array(ious), _scores(scores, iou_threshold)
    if values.ndim not in (1, 2) or matrix.shape != (*values.shape, values.shape[-1]):
        raise BadInputError(f"shapes do not match: overlaps {list(matrix.shape)}, scores {list(values.shape)}")
    if values.ndim == 2:
        return [nms_from_ious(*row, iou_threshold) for row in zip(ious, values, strict=True)]
    if np.isnan(values).any() or np.isnan(matrix.max(initial=0)):
        raise BadInputError("the scores or the overlaps hold NaN")
    kind = ml_dtypes.bfloat16 if "bfloat16" in str(getattr(ious, "dtype", "")) else matrix.dtype
    limit = np.array(iou_threshold).astype(kind).astype(matrix.dtype) if matrix.dtype.kind == "f" else iou_threshold
    dropped, kept = np.zeros(len(values), bool), []
    for i in kernels.falling_order(values).tolist():
        if not dropped[i]:
            kept.append(i)
            dropped |= matrix[i] > limit
    return same_kind(np.array(kept, np.int64), ious)


def mask_iou(masks: HostKind) -> HostKind:
    """float32 ``[..., N, N]`` from ``[..., N, H, W]``, whose pixels are set where they are above 0.5."""
    array = as_array(masks)
    if array.ndim < 3:
        raise BadInputError(f"masks must be [N, H, W], not {list(array.shape)}")
    if np.isnan(array.max(initial=0)):
        raise BadInputError("the masks hold NaN")
    pixels: np.ndarray = array.reshape(*array.shape[:-2], array.shape[-2] * array.shape[-1])
    overlap = np.zeros((*pixels.shape[:-1], pixels.shape[-2]))
    for first in range(0, pixels.shape[-1], _PIXELS_AT_ONCE):
        part = (pixels[..., first : first + _PIXELS_AT_ONCE] > 0.5).astype(np.float32)
        overlap += part @ part.swapaxes(-1, -2)
    area = overlap.diagonal(0, -2, -1)
    return same_kind(
        (overlap / np.maximum(area[..., None] + area[..., None, :] - overlap, 1)).astype(np.float32), masks
    )


def nms_from_masks(masks: HostArray, scores: ArrayLike, iou_threshold: float) -> KeptIndices:
    return nms_from_ious(mask_iou(masks), scores, iou_threshold)
