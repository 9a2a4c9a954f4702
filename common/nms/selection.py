"""The fixed-size result of device NMS, and reading it on the host."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ttport.common.nms.host import batched_nms, nms_from_ious, nms_from_masks
from ttport.common.tensors import Tensor, download
from ttport.rules.errors import BadInputError

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]

# The planes of the packed result, [batch, planes, 1, N]. The first three are about the best candidates, in order, and
# hold UNUSED after them. The others are about all N, so that the host can finish any list from the one download.
KEPT, KEPT_BEFORE, INDEX, SCORE, DETAILS = range(5)
UNUSED = -1
# The details are four coordinates and perhaps a label; or a count of NaN overlaps; or, for masks, nothing.
LABEL = DETAILS + 4
_MAX_LABEL = 2**24  # from here on, float32 takes neighbours for one class
_SMALLEST, _LARGEST = 2.0**-30, 2.0**50  # the device's areas neither underflow nor overflow between these coordinates


@dataclass(frozen=True)
class Kept:
    """One image's survivors, by falling score. The list is always the host's; the flags only say who made it."""

    indices: Indices
    scores: Floats
    boxes: Floats | None
    labels: Indices | None
    converged: bool  # whether the device's rounds settled every chain of overlaps
    overflowed: bool  # whether more scores passed the threshold than the device takes


class Selection(NamedTuple):
    """On the device: which of the best candidates survive, and what the host needs to finish any other list."""

    packed: Tensor
    overlaps: Tensor | None  # of from_ious and from_masks, in place of boxes; downloaded only to finish a list
    iou_threshold: float

    def read(self, score_threshold: float = -np.inf) -> list[Kept]:
        """Download, and keep the scores that reach the threshold."""
        return finish(download(self.packed), self.iou_threshold, score_threshold, self.overlaps)


def finish(
    packed: Floats, iou_threshold: float, score_threshold: float = -np.inf, overlaps: Tensor | Floats | None = None
) -> list[Kept]:
    """Read a downloaded ``Selection.packed``. Its ``overlaps`` may be downloaded too, or still on the device."""
    if np.isnan(score_threshold):
        raise BadInputError("the score threshold is NaN")
    results = []
    for image, planes in enumerate(packed[:, :, 0]):
        candidates = _Candidates(planes, score_threshold)
        if candidates.settled_on_device():
            kept = candidates.kept_on_device()
        elif candidates.boxes is not None:
            kept = candidates.kept_by_boxes(candidates.boxes, iou_threshold)
        elif overlaps is None:
            raise BadInputError("finishing a list without boxes needs the selection's overlaps: pass them to finish")
        else:
            overlaps = overlaps if isinstance(overlaps, np.ndarray) else download(overlaps)
            kept = candidates.kept_by_overlaps(overlaps[image, 0], iou_threshold)
        results.append(candidates.only(kept))
    return results


class _Candidates:
    """One image's planes. No box affects a better one, so only those that pass the threshold matter."""

    def __init__(self, planes: Floats, score_threshold: float) -> None:
        self.scores = planes[SCORE]
        self.boxes = planes[DETAILS:LABEL].T if len(planes) >= LABEL else None
        self.labels = planes[LABEL] if len(planes) > LABEL else None
        self.from_ious = len(planes) == DETAILS + 1
        if np.isnan(self.scores).any():
            raise BadInputError("the scores hold NaN")
        if self.from_ious and planes[DETAILS].any():
            raise BadInputError("the overlaps hold NaN")
        if self.labels is not None and not (np.abs(self.labels) < _MAX_LABEL).all():
            raise BadInputError(f"labels on the device must be numbers below {_MAX_LABEL:,}")
        self.passing = np.flatnonzero(self.scores.astype(np.float64) >= score_threshold)
        room = np.count_nonzero(planes[INDEX] != UNUSED)
        self.best = planes[:SCORE, : min(room, len(self.passing))]
        self.overflowed = bool(len(self.passing) > room)
        self.converged = np.array_equal(self.best[KEPT], self.best[KEPT_BEFORE])

    def settled_on_device(self) -> bool:
        if self.overflowed or not self.converged:
            return False
        if _any_below(self.scores[self.passing], float(np.finfo(np.float32).tiny)):  # the device reads these as zero
            return False
        if self.boxes is None:
            return True
        return are_in_range(self.boxes, self.passing)

    def kept_on_device(self) -> Indices:
        return np.array(self.best[INDEX, self.best[KEPT] != 0], np.int64)

    def kept_by_boxes(self, boxes: Floats, iou_threshold: float) -> Indices:
        labels = None if self.labels is None else self.labels[self.passing]
        kept: Indices = batched_nms(boxes[self.passing], self.scores[self.passing], labels, iou_threshold)
        return self.passing[kept]

    def kept_by_overlaps(self, overlaps: Floats, iou_threshold: float) -> Indices:
        """From zeros and ones, a row for each item: the items that it overlaps too much, or its mask's pixels."""
        rows, scores = overlaps[self.passing], self.scores[self.passing]
        if self.from_ious:
            kept = nms_from_ious(rows[:, self.passing], scores, 0.5)
        else:
            kept = nms_from_masks(rows[:, None], scores, iou_threshold)
        return np.asarray(self.passing[kept])

    def only(self, kept: Indices) -> Kept:
        boxes = None if self.boxes is None else self.boxes[kept]
        labels = None if self.labels is None else self.labels[kept].astype(np.int64)
        return Kept(kept, self.scores[kept], boxes, labels, self.converged, self.overflowed)


def are_in_range(values: Floats, passing: Indices | NDArray[np.bool_]) -> bool:
    """Whether the device's arithmetic is exact for those that pass. One that is not finite spoils them all."""
    return bool((np.abs(values) < _LARGEST).all()) and not _any_below(values[passing], _SMALLEST)


def _any_below(values: Floats, smallest: float) -> bool:
    """Whether any is closer to zero than ``smallest``, without being zero."""
    return bool(((values != 0) & (np.abs(values) < smallest)).any())
