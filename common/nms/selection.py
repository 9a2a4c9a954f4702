"""The fixed-size result of device NMS, and reading it on the host."""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ttport.common.nms.host import batched_nms, nms_from_ious
from ttport.common.tensors import Tensor, download
from ttport.rules.errors import BadInputError

# The planes of the packed result, [batch, planes, 1, k]. Boxes, and then labels, follow where there are any.
SCORE, KEPT, KEPT_BEFORE, RUNNER_UP, NAN_SCORES, INDEX, BOXES = range(7)
LABEL = BOXES + 4


class NmsOverflowWarning(UserWarning):
    """More candidates passed the score threshold than fit, so a list may lack its lowest scores."""


@dataclass(frozen=True)
class Kept:
    """One image's survivors, by falling score. The list is exact whether or not the device converged."""

    indices: np.ndarray
    scores: np.ndarray
    boxes: np.ndarray | None
    labels: np.ndarray | None
    converged: bool  # if not, the host finished the job
    overflowed: bool  # if so, it is exact only down to the best score that was left out


class Selection(NamedTuple):
    """On the device: the best candidates, which of them survive, and what the flags are read from."""

    packed: Tensor
    beats: Tensor  # which candidate suppresses which; downloaded only to finish a list that has no boxes
    iou_threshold: float

    def read(self, score_threshold: float = -np.inf) -> list[Kept]:
        """Download, and keep the scores that reach the threshold."""
        return finish(download(self.packed), self.iou_threshold, score_threshold, self.beats)


def finish(
    packed: np.ndarray, iou_threshold: float, score_threshold: float = -np.inf, beats: Tensor | None = None
) -> list[Kept]:
    """Read a downloaded result. No box affects a better one, so only those that pass need to have converged."""
    results = []
    for image, planes in enumerate(packed[:, :, 0]):
        if planes[NAN_SCORES, 0]:
            raise BadInputError("the scores hold NaN")
        runner_up = float(planes[RUNNER_UP, 0])
        planes = planes[:, planes[SCORE].astype(np.float64) >= score_threshold]
        boxes = planes[BOXES:LABEL].T if len(planes) > BOXES else None
        labels = planes[LABEL].astype(np.int64) if len(planes) > LABEL else None
        if boxes is not None and not (np.abs(boxes) < 2.0**127).all():
            raise BadInputError("the boxes hold NaN or infinity")

        converged, count = np.array_equal(planes[KEPT], planes[KEPT_BEFORE]), planes.shape[1]
        if converged:
            kept = np.flatnonzero(planes[KEPT])
        elif boxes is not None:
            kept = batched_nms(boxes, planes[SCORE], labels, iou_threshold)
        else:
            kept = nms_from_ious(download(beats)[image, 0, :count, :count], planes[SCORE], 0.5)
        overflowed = runner_up >= score_threshold  # NaN when nothing was left out
        if overflowed:
            message = f"more than {count} candidates pass the threshold; scores up to {runner_up:.4g} may be missing"
            warnings.warn(message, NmsOverflowWarning, stacklevel=2)
        boxes, labels = (None if x is None else x[kept] for x in (boxes, labels))
        results.append(
            Kept(planes[INDEX, kept].astype(np.int64), planes[SCORE, kept], boxes, labels, converged, overflowed)
        )
    return results
