"""NMS from stock ttnn ops on static shapes.

With candidates in order and ``beats[i, j]`` set where a better ``i`` overlaps ``j`` too much, a candidate survives if
no survivor beats it. Repeating that from "all survive" settles one more link of every chain in each round, and a
round that changes nothing proves the result. The device does so for a fixed number of the best candidates, in a fixed
number of rounds. Reading the result finishes on the host any frame that needs more of either.
"""

import numpy as np

from ttport.common.boxes import overlap_and_union, require_float32, to_planes
from ttport.common.linear import matmul
from ttport.common.memory import place
from ttport.common.nms.selection import DETAILS, UNUSED, Selection
from ttport.common.padding import pad
from ttport.common.precision import COUNTING, Precision
from ttport.common.tensors import (
    Device,
    Tensor,
    api,
    cast,
    device_of,
    empty,
    for_each_image,
    narrow,
    row_major,
    tiled,
    upload,
)
from ttport.common.topk import TopK, top_values
from ttport.rules.errors import BadInputError

MAX_CANDIDATES = 2048


class DeviceNms:
    """For ``count`` items an image. Building it uploads its constants; calls make no transfer, and can be traced.

    ``max_candidates`` and ``rounds`` bound the device's share of the work, and never change the result.
    """

    def __init__(
        self, device: Device, count: int, iou_threshold: float, max_candidates: int = 512, rounds: int = 8
    ) -> None:
        require_limits(iou_threshold, max_candidates, rounds)
        self.count, self.iou_threshold, self.rounds = int(count), float(iou_threshold), rounds
        if self.count == 0:
            return
        k = min(max_candidates, self.count)
        self.top = TopK(device, self.count, k)
        self.better = upload(np.triu(np.ones((1, 1, k, k)), 1), device, "float32")
        self.ones = upload(np.ones((1, 1, 1, k)), device, "float32")

    def __call__(self, boxes: Tensor, scores: Tensor, labels: Tensor | None = None) -> Selection:
        """xyxy float32 ``[batch, N, 4]``, and ``[batch, N]``. With labels, boxes suppress only their own class."""
        if self.count == 0:
            return self._nothing(scores, details=4 if labels is None else 5)
        return self.from_planes(to_planes(boxes), self._row(scores), None if labels is None else self._row(labels))

    def from_planes(self, planes: Tensor, scores: Tensor, labels: Tensor | None = None) -> Selection:
        """The same for ``[batch, 4, 1, N]`` and ``[batch, 1, 1, N]``."""
        ttnn = api(planes)
        self._check(scores, planes, (4, 1, self.count))
        if self.count == 0:
            return self._nothing(scores, details=4 if labels is None else 5)
        scores, details = _as_float32(scores), [require_float32(planes)]
        if labels is not None:
            self._check(scores, labels, (1, 1, self.count))
            details.append(_as_float32(labels))
        picked = self.top.pick(self.top(scores), *details)
        boxes = narrow(picked, 1, 1, 4)
        beats = overlapping(boxes, self.iou_threshold)
        if labels is not None:
            classes = narrow(picked, 1, 5, 1)
            beats = beats * ttnn.eq(ttnn.transpose(classes, -2, -1), classes, memory_config=beats.memory_config())
        return Selection(self._packed(beats, narrow(picked, 1, 0, 1), scores, *details), None, self.iou_threshold)

    def from_ious(self, ious: Tensor, scores: Tensor) -> Selection:
        """From overlaps ``[batch, N, N]``, compared in their own format. The row is the higher-scoring item."""
        if self.count == 0:
            return self._nothing(scores, details=1)
        ttnn, scores = api(ious), self._row(scores)
        self._check(scores, ious, (self.count, self.count))
        ranking, ious = self.top(scores), ttnn.unsqueeze(tiled(ious), 1)
        over = ttnn.gt(ious, self.iou_threshold)
        columns = matmul(over, ranking.picks, precision=COUNTING)
        beats = matmul(ttnn.transpose(ranking.picks, -2, -1), columns, precision=COUNTING)
        nans = ttnn.sum(cast(ttnn.ne(ious, ious), "float32"), -2, keepdim=True)
        return Selection(self._packed(beats, self.top.pick(ranking), scores, nans), over, self.iou_threshold)

    def from_masks(self, masks: Tensor, scores: Tensor) -> Selection:
        """From ``[batch, N, H, W]``, whose pixels are set where they are above 0.5."""
        if self.count == 0:
            return self._nothing(scores, details=0)
        ttnn, scores = api(masks), self._row(scores)
        self._check(scores, masks, (self.count, *tuple(masks.shape)[-2:]))
        if masks.shape[-2] * masks.shape[-1] > 2**23:
            raise BadInputError("masks of more than 2**23 pixels cannot be counted exactly")
        ranking = self.top(scores)
        pixels = ttnn.reshape(ttnn.gt(tiled(masks), 0.5), (masks.shape[0], 1, self.count, -1))
        best = matmul(ttnn.transpose(ranking.picks, -2, -1), pixels, precision=Precision("LoFi"))
        overlap = matmul(best, best, transpose_b=True, precision=COUNTING)
        area = top_values(overlap)  # no mask overlaps another by more than its own area
        beats = _quotient_above(overlap, area + ttnn.transpose(area, -2, -1) - overlap, np.float32(self.iou_threshold))
        return Selection(self._packed(beats, self.top.pick(ranking), scores), pixels, self.iou_threshold)

    def _row(self, values: Tensor) -> Tensor:
        if len(values.shape) != 2 or values.shape[1] != self.count:
            raise BadInputError(f"scores and labels must be [batch, {self.count}], not {list(values.shape)}")
        return api(values).reshape(_as_float32(values), (-1, 1, 1, self.count))

    def _check(self, scores: Tensor, items: Tensor, shape: tuple[int, ...]) -> None:
        if tuple(items.shape) != (scores.shape[0], *shape) or tuple(scores.shape)[1:] != (1, 1, self.count):
            raise BadInputError(
                f"shapes do not match: {list(items.shape)}, and {self.count} scores {list(scores.shape)}"
            )

    def _nothing(self, scores: Tensor, details: int) -> Selection:
        if scores.shape[-1]:
            raise BadInputError(f"this NMS was built for no items, not {scores.shape[-1]}")
        packed = empty(scores, (scores.shape[0], DETAILS + details, 1, 0), "float32")
        return Selection(packed, None, self.iou_threshold)

    def _packed(self, beats: Tensor, indices: Tensor, *of_all: Tensor) -> Tensor:
        """Run the rounds, and lay out the planes that ``selection`` reads."""
        ttnn, batch = api(beats), beats.shape[0]
        kept, before = settled(beats * self.better, for_each_image(self.ones, batch), self.rounds)
        of_best = ttnn.concat([kept, before, indices], 1)
        if self.top.k < self.count:
            of_best = pad(of_best, (0, 0, 0, self.count - self.top.k), UNUSED)
        planes = [of_best, *of_all]
        shape = (batch, sum(x.shape[1] for x in planes), 1, self.count)
        # In tiles, each plane's one row would be downloaded with 31 rows of padding.
        return row_major(ttnn.concat(planes, 1, memory_config=place(of_best, shape)))


def _as_float32(values: Tensor) -> Tensor:
    return cast(tiled(values), "float32")


def overlapping(boxes: Tensor, iou_threshold: float) -> Tensor:
    """For every pair of xyxy planes. Like torchvision, it compares the float32 IoU with the float64 threshold."""
    limit = np.float32(iou_threshold)
    if float(limit) > iou_threshold:
        limit = np.nextafter(limit, np.float32(0))
    return _quotient_above(*overlap_and_union(boxes, boxes), limit)


def settled(beats: Tensor, everyone: Tensor, rounds: int) -> tuple[Tensor, Tensor]:
    """Who survives the last round, and the one before."""
    before = kept = everyone
    for _ in range(rounds):
        before, kept = kept, api(beats).eq(matmul(kept, beats, precision=COUNTING), 0.0)
    return kept, before


def require_limits(iou_threshold: float, max_candidates: int, rounds: int) -> None:
    if not 0 <= iou_threshold <= 1 or rounds < 1 or not 0 < max_candidates <= MAX_CANDIDATES:
        raise BadInputError(f"needs an IoU threshold in 0..1, a round or more, and 1 to {MAX_CANDIDATES} candidates")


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
    return DeviceNms(device_of(boxes), scores.shape[-1], iou_threshold, **limits)(boxes, scores, labels)
