"""What a detector found in one photo, and how well two such lists agree."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ttport.common.boxes import box_iou
from ttport.rules.errors import BadInputError


@dataclass(frozen=True)
class Detections:
    """By falling score. Boxes are xyxy, in pixels of the upright photo."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    @classmethod
    def from_unit_boxes(
        cls, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, size: tuple[int, int], threshold: float
    ) -> "Detections":
        """From xyxy in 0..1 of a photo's ``size``, (width, height): those that reach ``threshold``, clipped to it."""
        if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
            raise BadInputError("the model gave NaN or infinite scores or boxes")
        order = np.argsort(-scores, kind="stable")
        pixels = boxes[order].clip(0, 1) * np.array([*size, *size], np.float32)
        return cls(pixels, scores[order], labels[order]).reaching(threshold)

    def reaching(self, threshold: float) -> "Detections":
        return self[self.scores.astype(np.float64) >= threshold]

    def __getitem__(self, kept: np.ndarray | slice) -> "Detections":
        return Detections(self.boxes[kept], self.scores[kept], self.labels[kept])

    def __len__(self) -> int:
        return len(self.scores)


def match(
    a: Detections, b: Detections, min_iou: float = 0.5
) -> tuple[NDArray[np.int64], NDArray[np.int64], np.ndarray]:
    """One-to-one pairs of one label and at least ``min_iou``, with the most overlap: both indices, and the IoU."""
    from scipy.optimize import linear_sum_assignment

    iou = box_iou(a.boxes, b.boxes)
    iou = np.where((a.labels[:, None] == b.labels) & (iou >= min_iou), iou, 0)
    rows, columns = linear_sum_assignment(iou, maximize=True)
    paired = iou[rows, columns] > 0
    return rows[paired], columns[paired], iou[rows, columns][paired]
