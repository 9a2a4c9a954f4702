"""NMS from stock ttnn ops on static shapes.

With candidates in order and ``beats[i, j]`` set where a better ``i`` overlaps ``j`` too much, a candidate survives if
no survivor beats it. Repeating that from "all survive" settles one more link of every chain in each round, and a
round that changes nothing proves the result.
"""

import numpy as np

from ttport.common.boxes import overlap_and_union, require_float32, to_planes
from ttport.common.linear import matmul
from ttport.common.nms.selection import Selection
from ttport.common.precision import Precision
from ttport.common.tensors import Device, Tensor, api, cast, for_each_image, narrow, tiled, upload
from ttport.common.topk import Ranking, TopK, top_values
from ttport.rules.errors import BadInputError

MAX_CANDIDATES = 2048
_COUNTING = Precision("LoFi", activations="float32")  # zeros and ones need one phase, and their sums are exact


class DeviceNms:
    """For ``count`` items an image. Building it uploads its constants; calls make no transfer, and can be traced."""

    def __init__(
        self, device: Device, count: int, iou_threshold: float, max_candidates: int = 512, rounds: int = 8
    ) -> None:
        if not 0 <= iou_threshold <= 1 or rounds < 1 or not 0 < max_candidates <= MAX_CANDIDATES:
            raise BadInputError(
                f"needs an IoU threshold in 0..1, a round or more, and 1 to {MAX_CANDIDATES} candidates"
            )
        k = min(max_candidates, count)
        self.top, self.iou_threshold, self.rounds = TopK(device, count, k), float(iou_threshold), rounds
        self.better = upload(np.triu(np.ones((1, 1, k, k)), 1), device, "float32")
        self.ones = upload(np.ones((1, 1, 1, k)), device, "float32")
        self.nothing = upload(np.full((1, 1, 1, 1), np.nan), device, "float32")

    def __call__(self, boxes: Tensor, scores: Tensor, labels: Tensor | None = None) -> Selection:
        """xyxy float32 ``[batch, N, 4]``, and ``[batch, N]``. With labels, boxes suppress only their own class."""
        return self.from_planes(to_planes(boxes), self._row(scores), None if labels is None else self._row(labels))

    def from_planes(self, planes: Tensor, scores: Tensor, labels: Tensor | None = None) -> Selection:
        """The same for ``[batch, 4, 1, N]`` and float32 ``[batch, 1, 1, N]``."""
        ttnn = api(planes)
        self._check(scores, planes, (4, 1, self.top.count))
        ranking = self.top(scores)
        picked = self.top.pick(ranking, require_float32(planes), *([] if labels is None else [labels]))
        boxes = narrow(picked, 1, 1, 4)
        # Like torchvision, compare the float32 IoU with the float64 threshold.
        limit = np.float32(self.iou_threshold)
        limit = np.nextafter(limit, np.float32(0)) if float(limit) > self.iou_threshold else limit
        beats = _quotient_above(*overlap_and_union(boxes, boxes), limit)
        if labels is not None:
            classes = narrow(picked, 1, 5, 1)
            beats = beats * ttnn.eq(ttnn.transpose(classes, -2, -1), classes, memory_config=beats.memory_config())
        return self._suppress(beats, scores, ranking, picked)

    def from_ious(self, ious: Tensor, scores: Tensor) -> Selection:
        """From overlaps ``[batch, N, N]``, compared in their own format. The row is the higher-scoring item."""
        ttnn, scores = api(ious), self._row(scores)
        self._check(scores, ious, (self.top.count,) * 2)
        ranking, over = self.top(scores), ttnn.gt(ttnn.unsqueeze(tiled(ious), 1), self.iou_threshold)
        columns = matmul(over, ranking.picks, precision=_COUNTING)
        beats = matmul(ttnn.transpose(ranking.picks, -2, -1), columns, precision=_COUNTING)
        return self._suppress(beats, scores, ranking, self.top.pick(ranking))

    def from_masks(self, masks: Tensor, scores: Tensor) -> Selection:
        """From ``[batch, N, H, W]``, whose pixels are set where they are above 0.5."""
        ttnn, scores = api(masks), self._row(scores)
        self._check(scores, masks, (self.top.count, *tuple(masks.shape)[-2:]))
        if masks.shape[-2] * masks.shape[-1] > 2**23:
            raise BadInputError("masks of more than 2**23 pixels cannot be counted exactly")
        ranking = self.top(scores)
        pixels = ttnn.reshape(ttnn.gt(tiled(masks), 0.5), (masks.shape[0], 1, self.top.count, -1))
        best = matmul(ttnn.transpose(ranking.picks, -2, -1), pixels, precision=Precision("LoFi"))
        overlap = matmul(best, best, transpose_b=True, precision=_COUNTING)
        area = top_values(overlap)  # no mask overlaps another by more than its own area
        beats = _quotient_above(overlap, area + ttnn.transpose(area, -2, -1) - overlap, np.float32(self.iou_threshold))
        return self._suppress(beats, scores, ranking, self.top.pick(ranking))

    def _row(self, values: Tensor) -> Tensor:
        if len(values.shape) != 2 or values.shape[1] != self.top.count:
            raise BadInputError(f"scores and labels must be [batch, {self.top.count}], not {list(values.shape)}")
        return api(values).reshape(cast(tiled(values), "float32"), (-1, 1, 1, self.top.count))

    def _check(self, scores: Tensor, items: Tensor, shape: tuple[int, ...]) -> None:
        if tuple(items.shape) != (scores.shape[0], *shape) or tuple(scores.shape)[1:] != (1, 1, self.top.count):
            raise BadInputError(
                f"shapes do not match: {list(items.shape)}, and {self.top.count} scores {list(scores.shape)}"
            )

    def _suppress(self, beats: Tensor, scores: Tensor, ranking: Ranking, picked: Tensor) -> Selection:
        ttnn, k = api(beats), self.top.k
        beats, best = beats * self.better, narrow(ranking.values, -1, 0, k)
        before = kept = ones = for_each_image(self.ones, best.shape[0])
        for _ in range(self.rounds):
            before, kept = kept, ttnn.eq(matmul(kept, beats, precision=_COUNTING), 0.0)
        runner_up = narrow(ranking.values, -1, k, 1) if k < self.top.count else self.nothing
        nan_scores = ttnn.sum(ttnn.ne(scores, scores), -1, keepdim=True)
        packed = ttnn.concat([best, kept, before, ones * runner_up, ones * nan_scores, picked], 1)
        return Selection(packed, beats, self.iou_threshold)


def _quotient_above(top: Tensor, bottom: Tensor, limit: np.float32) -> Tensor:
    """Whether the correctly rounded ``top / bottom`` is above ``limit``. The device's own division is not that exact.

    It is where ``top > m * bottom``, with ``m`` halfway to the next float32. Cut into halves of 12 bits, ``m`` and
    ``bottom`` have exact products, and the subtractions are exact whenever the answer is close (Dekker, 1971).
    """
    ttnn = api(top)
    middle = (float(limit) + float(np.nextafter(limit, np.float32(2)))) / 2
    fraction, exponent = np.frexp(middle)
    m_high = float(np.ldexp(np.rint(fraction * 2**12), exponent - 12))
    m_low = middle - m_high
    bottom = ttnn.maximum(bottom, top)  # swapped corners make an area negative, and then there is no overlap
    spread = bottom * float(2**12 + 1)
    high = spread - (spread - bottom)
    low = bottom - high
    return ttnn.gt(top - high * m_high - low * m_high - high * m_low, low * m_low)


def device_nms(
    boxes: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None, **limits: int
) -> Selection:
    """One call of a ``DeviceNms``; ``limits`` are its ``max_candidates`` and ``rounds``."""
    return DeviceNms(boxes.device(), scores.shape[-1], iou_threshold, **limits)(boxes, scores, labels)
