"""NMS within each class, of boxes that each have a score for every class, as a YOLO's or RetinaNet's do.

The device takes the boxes with the best scores. All classes share their overlaps, and run their rounds side by side.
"""

import math

import numpy as np

from ttport.common.boxes import require_float32
from ttport.common.gather import select
from ttport.common.memory import place
from ttport.common.nms.device import overlapping, require_limits, settled
from ttport.common.nms.host import batched_nms
from ttport.common.nms.selection import Floats, Indices, Kept, are_in_range
from ttport.common.tensors import Device, Tensor, api, cast, concat, for_each_image, narrow, row_major, tiled, upload
from ttport.common.topk import TopK, top_values
from ttport.rules.errors import BadInputError

_UNDER_ZERO = -(2.0**-100)  # and above any difference of two scores that are in range


class ClassNms:
    """For ``count`` boxes an image. Building it uploads its constants; calls make no transfer, and can be traced.

    ``max_candidates`` boxes and ``rounds`` bound the device's share of the work, and never change the result.
    """

    def __init__(
        self, device: Device, count: int, classes: int, iou_threshold: float, max_candidates: int = 256, rounds: int = 8
    ) -> None:
        require_limits(iou_threshold, max_candidates, rounds)
        self.count, self.classes, self.iou_threshold, self.rounds = count, classes, float(iou_threshold), rounds
        self.top = TopK(device, count, min(max_candidates, count))
        self.everyone = upload(np.ones((1, classes, 1, self.top.k)), device, "float32")

    def __call__(self, planes: Tensor, scores: Tensor) -> Tensor:
        """From xyxy float32 ``[batch, 4, 1, N]`` and ``[batch, 1, N, classes]``, what ``finish_by_class`` reads."""
        ttnn, batch = api(planes), planes.shape[0]
        shapes = tuple(planes.shape), tuple(scores.shape)
        if shapes != ((batch, 4, 1, self.count), (batch, 1, self.count, self.classes)):
            raise BadInputError(f"needs [batch, 4, 1, {self.count}] and [batch, 1, {self.count}, {self.classes}]")
        scores = cast(tiled(scores), "float32")
        ranking = self.top(ttnn.transpose(top_values(scores), -2, -1))
        picked = self.top.pick(ranking, require_float32(planes))
        indices, boxes = narrow(picked, 1, 0, 1), narrow(picked, 1, 1, 4)
        by_class = ttnn.permute(select(ttnn.transpose(scores, -2, -1), ranking.picks), (0, 2, 1, 3))

        # A box beats one that it overlaps if its score leads by more than this. A tie goes to the lower index.
        comes_first = ttnn.lt(ttnn.transpose(indices, -2, -1), indices)
        needed_lead = ttnn.where(overlapping(boxes, self.iou_threshold), comes_first * _UNDER_ZERO, math.inf)
        pairs = place(scores, (batch * self.classes, self.top.k, self.top.k))
        lead = ttnn.subtract(ttnn.transpose(by_class, -2, -1), by_class, memory_config=pairs)
        kept, before = settled(ttnn.gt(lead, needed_lead), for_each_image(self.everyone, batch), self.rounds)
        return row_major(concat([indices, kept, before], 1))


def class_nms(boxes: Floats, scores: Floats, iou_threshold: float, score_threshold: float) -> Kept:
    """On the host, for one image's xyxy ``[N, 4]`` and ``[N, classes]``. A box may be kept in several classes."""
    return _kept(boxes, scores, *_on_host(boxes, scores, iou_threshold, score_threshold), True, False)


def finish_by_class(
    packed: Floats, planes: Floats, scores: Floats, iou_threshold: float, score_threshold: float
) -> list[Kept]:
    """Read the downloaded result and inputs of a ``ClassNms``. Each image's list is that of ``class_nms``."""
    results = []
    for of_best, boxes, own in zip(packed[:, :, 0], planes[:, :, 0].swapaxes(1, 2), scores[:, 0], strict=True):
        passes = _passing(own, score_threshold)
        best = of_best[0].astype(np.int64)
        kept, before = (np.split(of_best[1:], 2)[half].T.astype(bool) & passes[best] for half in (0, 1))
        passing_boxes = passes.any(1)
        overflowed, converged = bool(passing_boxes.sum() > len(best)), np.array_equal(kept, before)
        if converged and not overflowed and are_in_range(boxes, passing_boxes) and are_in_range(own, passes):
            places, labels = np.nonzero(kept)
            indices = best[places]
        else:
            indices, labels = _on_host(boxes, own, iou_threshold, score_threshold)
        results.append(_kept(boxes, own, indices, labels, converged, overflowed))
    return results


def _passing(scores: Floats, score_threshold: float) -> np.ndarray:
    if np.isnan(scores).any() or np.isnan(score_threshold):
        raise BadInputError("the scores or their threshold hold NaN")
    return np.asarray(scores.astype(np.float64) >= score_threshold)


def _on_host(boxes: Floats, scores: Floats, iou_threshold: float, score_threshold: float) -> tuple[Indices, Indices]:
    indices, labels = np.nonzero(_passing(scores, score_threshold))
    kept = batched_nms(boxes[indices], scores[indices, labels], labels, iou_threshold)
    return indices[kept], labels[kept]


def _kept(boxes: Floats, scores: Floats, indices: Indices, labels: Indices, converged: bool, overflowed: bool) -> Kept:
    order = np.lexsort((labels, indices, -scores[indices, labels]))
    indices, labels = indices[order], labels[order]
    return Kept(indices, scores[indices, labels], boxes[indices], labels, converged, overflowed)
