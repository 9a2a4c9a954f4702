"""C15: decoding an SSD's heads into boxes and class scores."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ttport.common.boxes import box_convert, from_planes, halves, require_float32, to_planes
from ttport.common.gradients import needs_gradients
from ttport.common.jit import compiled_with, inlined
from ttport.common.kinds import Data, Kind, TorchTensor
from ttport.common.tensors import (
    Device,
    Tensor,
    api,
    as_array,
    cast,
    compare,
    device_of,
    empty,
    is_device_tensor,
    is_empty,
    narrow,
    same_kind,
    tiled,
    upload,
)
from ttport.rules.errors import BadInputError

_EXP_LOWEST, _EXP_HIGHEST = -87, 88  # between these, exp is a normal float32
_LOG2_E = 1.44269504
_LN2_HIGH = 0.693359375  # ln 2 to nine bits, so that its product with a whole exponent is exact
_LN2_EXCESS = 2.12194440e-4  # by which that is too large
_EXPONENT_BIAS, _FRACTION_BITS = 127, 23  # of float32
_ANCHORS_AT_ONCE = 1024  # so that all their classes stay in the cache


def multibox_transform_loc(
    cls_pred: Kind,
    loc_pred: Kind,
    anchor: Data,
    variances: Sequence[float],
    clip: bool = False,
    threshold: float = 0.0,
    keep_background: bool = True,
) -> tuple[Kind, Kind]:
    """Logits ``[B, C, N]``, offsets ``[B, 4N]`` as (x, y, w, h), and xyxy anchors ``[1, N, 4]``.

    Returns float32 boxes ``[B, N, 4]`` as **(ymin, xmin, ymax, xmax)**, and the softmax over C with scores below
    ``threshold`` zeroed. The inputs are NumPy, torch or device tensors, and the results are of the same kind.
    torch's gradients flow through.
    """
    shapes = [list(x.shape if is_device_tensor(x) else np.shape(x)) for x in (cls_pred, loc_pred, anchor)]
    batch, _, count = shapes[0] if len(shapes[0]) == 3 else (0, 0, -1)
    if shapes[1:] != [[batch, 4 * count], [1, count, 4]] or len(variances) != 4:
        raise BadInputError(
            f"expected [B, C, N], [B, 4N], [1, N, 4] and 4 variances, not {shapes} and {len(variances)}"
        )
    if is_device_tensor(cls_pred) and is_device_tensor(loc_pred):
        return _on_device(cls_pred, loc_pred, anchor, variances, clip, threshold, keep_background)
    if is_device_tensor(cls_pred) or is_device_tensor(loc_pred) or is_device_tensor(anchor):
        raise BadInputError("the logits and the offsets must both be on the device, or everything on the host")
    if needs_gradients(cls_pred, loc_pred, anchor):
        return _in_torch(cls_pred, loc_pred, anchor, variances, clip, threshold, keep_background)
    logits, offsets, corners = (np.ascontiguousarray(as_array(x), np.float32) for x in (cls_pred, loc_pred, anchor))
    boxes, scores = np.empty((batch, count, 4), np.float32), np.empty_like(logits)
    _decode(offsets, corners.ravel(), np.array(variances, np.float32), bool(clip), boxes.reshape(batch, 4 * count))
    _softmax(logits, np.float32(threshold), scores)
    if not keep_background:
        scores[:, :1] = 0
    return same_kind(boxes, cls_pred), same_kind(scores, cls_pred)


def _in_torch(
    logits: TorchTensor,
    offsets: TorchTensor,
    anchor: TorchTensor,
    variances: Sequence[float],
    clip: bool,
    threshold: float,
    keep_background: bool,
) -> tuple[TorchTensor, TorchTensor]:
    import torch

    device = next(x.device for x in (logits, offsets, anchor) if needs_gradients(x))
    logits, offsets, anchor = (torch.as_tensor(x, device=device).float() for x in (logits, offsets, anchor))
    centres, sizes = box_convert(anchor, "xyxy", "cxcywh").chunk(2, -1)
    shifts, growths = (offsets.unflatten(1, (-1, 4)) * offsets.new_tensor(variances)).chunk(2, -1)
    moved = torch.cat([centres + shifts * sizes, sizes * growths.exp()], -1)
    boxes = box_convert(moved, "cxcywh", "xyxy")[..., [1, 0, 3, 2]]
    scores = logits.softmax(1)
    dropped = scores < threshold
    if not keep_background:
        dropped[:, :1] = True
    return boxes.clamp(0, 1) if clip else boxes, scores.masked_fill(dropped, 0)


@inlined
def _exp(x: np.float32) -> np.float32:
    """Within two units in the last place. Unlike the C library's, the compiler can vectorise it."""
    held = min(max(x, np.float32(_EXP_LOWEST)), np.float32(_EXP_HIGHEST))
    whole = np.rint(held * np.float32(_LOG2_E))
    rest = held - whole * np.float32(_LN2_HIGH) + whole * np.float32(_LN2_EXCESS)
    series = np.float32(1 / 5040) * rest + np.float32(1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = series * rest + np.float32(coefficient)
    power_of_two = np.int32((np.int32(whole) + np.int32(_EXPONENT_BIAS)) << _FRACTION_BITS).view(np.float32)
    value = series * power_of_two
    unless_tiny = value if x <= _EXP_HIGHEST else x * np.float32(np.inf)  # NaN stays NaN
    return np.float32(0) if x < _EXP_LOWEST else unless_tiny


@compiled_with("contract")
def _decode(
    offsets: NDArray[np.float32],
    anchors: NDArray[np.float32],
    variances: NDArray[np.float32],
    clip: bool,
    boxes: NDArray[np.float32],
) -> None:
    half, (vx, vy, vw, vh) = np.float32(0.5), variances
    lowest, highest = (np.float32(0), np.float32(1)) if clip else (np.float32(-np.inf), np.float32(np.inf))
    for image in range(len(offsets)):
        given, out = offsets[image], boxes[image]
        for n in range(len(anchors) // 4):
            left, top, right, bottom = anchors[4 * n], anchors[4 * n + 1], anchors[4 * n + 2], anchors[4 * n + 3]
            x = (left + right) * half + given[4 * n] * vx * (right - left)
            y = (top + bottom) * half + given[4 * n + 1] * vy * (bottom - top)
            across = (right - left) * half * _exp(given[4 * n + 2] * vw)
            down = (bottom - top) * half * _exp(given[4 * n + 3] * vh)
            out[4 * n], out[4 * n + 1], out[4 * n + 2], out[4 * n + 3] = y - down, x - across, y + down, x + across
        if clip:
            for i in range(len(out)):
                out[i] = lowest if out[i] < lowest else highest if out[i] > highest else out[i]


@compiled_with("contract")
def _softmax(logits: NDArray[np.float32], threshold: np.float32, scores: NDArray[np.float32]) -> None:
    _, classes, count = logits.shape
    for image in range(len(logits)):
        for first in range(0, count, _ANCHORS_AT_ONCE):
            stop = min(first + _ANCHORS_AT_ONCE, count)
            top, total = np.full(stop - first, -np.inf, np.float32), np.zeros(stop - first, np.float32)
            for c in range(classes):
                given = logits[image, c, first:stop]
                for n in range(len(top)):
                    top[n] = max(top[n], given[n])
            for c in range(classes):
                given, out = logits[image, c, first:stop], scores[image, c, first:stop]
                for n in range(len(top)):
                    out[n] = _exp(given[n] - top[n])
                    total[n] += out[n]
            for c in range(classes):
                out = scores[image, c, first:stop]
                for n in range(len(top)):
                    score = out[n] / total[n]
                    out[n] = np.float32(0) if score < threshold else score


class BoxDecoder:
    """Offsets to xyxy boxes on a device, both as planes (see ``boxes``). Calls make no transfer."""

    def __init__(self, device: Device, anchors: Data, variances: Sequence[float]) -> None:
        low, high = halves(to_planes(anchors if is_device_tensor(anchors) else upload(anchors, device, "float32")))
        self.centres, self.sizes, self.half_sizes = (low + high) * 0.5, high - low, (high - low) * 0.5
        self.variances = upload(np.reshape(variances, (1, 4, 1, 1)), device, "float32")

    def __call__(self, offsets: Tensor) -> Tensor:
        ttnn = api(offsets)
        shifts, growths = halves(require_float32(offsets) * self.variances)
        centres, reach = shifts * self.sizes + self.centres, ttnn.exp(growths) * self.half_sizes
        return ttnn.concat([centres - reach, centres + reach], 1)


def class_scores(logits: Tensor) -> Tensor:
    """The softmax down the rows of float32 ``[..., C, N]``, to float32's precision.

    ``ttnn.softmax`` keeps 11 bits, which would tie every confident score, and leave NMS to pick by index.
    """
    ttnn, logits = api(logits), tiled(logits)
    weights = ttnn.exp(logits - ttnn.max(logits, -2, keepdim=True))
    return ttnn.divide(weights, ttnn.mean(weights, -2, keepdim=True) * float(logits.shape[-2]))


def _on_device(
    logits: Tensor,
    offsets: Tensor,
    anchor: Data,
    variances: Sequence[float],
    clip: bool,
    threshold: float,
    keep_background: bool,
) -> tuple[Tensor, Tensor]:
    ttnn, device, (batch, classes, count) = api(logits), device_of(logits), logits.shape
    if is_empty(logits):
        return empty(logits, (batch, count, 4), "float32"), empty(logits, (batch, classes, count), "float32")
    offsets = ttnn.reshape(cast(tiled(offsets), "float32"), (batch, count, 4))
    planes = BoxDecoder(device, anchor, variances)(to_planes(offsets))
    planes = ttnn.concat([narrow(planes, 1, i, 1) for i in (1, 0, 3, 2)], 1)
    scores = class_scores(cast(tiled(logits), "float32"))
    if threshold > 0:
        scores = scores * compare(scores, "ge", float(np.float32(threshold)))
    if not keep_background:
        scores = scores * upload(np.arange(classes).reshape(1, -1, 1) > 0, device, "float32")
    return from_planes(ttnn.clamp(planes, 0.0, 1.0) if clip else planes), scores
