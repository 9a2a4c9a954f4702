"""How well two detectors' lists agree."""

from dataclasses import astuple, dataclass

import numpy as np

from ttport.common.detections import Detections, match

MIN_IOU = 0.5
# A detection whose twin scores just under the threshold is unmatched, but no sign of a fault.
THRESHOLD_MARGIN = 0.15


@dataclass(frozen=True)
class Agreement:
    """Counts and sums, so that those of several photos add up."""

    found: int = 0
    expected: int = 0
    matched: int = 0
    near_threshold: int = 0
    iou_sum: float = 0.0
    score_error_sum: float = 0.0

    def __add__(self, other: "Agreement") -> "Agreement":
        return Agreement(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def count(self) -> int:
        """Of the side that has more."""
        return max(self.found, self.expected)

    @property
    def share(self) -> float:
        """The share that matches, on the side where it is lower."""
        return self.matched / self.count if self.count else 1.0

    @property
    def unexplained(self) -> int:
        return self.found + self.expected - 2 * self.matched - self.near_threshold

    @property
    def mean_iou(self) -> float:
        return self.iou_sum / self.matched if self.matched else 1.0

    @property
    def mean_score_error(self) -> float:
        return self.score_error_sum / self.matched if self.matched else 0.0

    def __str__(self) -> str:
        if not self.count:
            return "no detections on either side"
        text = f"{self.matched} matched, of {self.found} found and {self.expected} expected ({self.share:.1%})"
        if self.near_threshold:
            text += f"; {self.near_threshold} more differ only by crossing the threshold"
        if self.matched:
            text += f"; mean IoU {self.mean_iou:.4f}, mean score error {self.mean_score_error:.4f}"
        return text


def agreement(found: Detections, expected: Detections, threshold: float) -> Agreement:
    """Match by label and IoU. Give both lists down to ``THRESHOLD_MARGIN`` below ``threshold``."""
    ours, theirs = found.reaching(threshold), expected.reaching(threshold)
    rows, columns, ious = match(ours, theirs, MIN_IOU)
    ours_near = _count_near_misses(ours, rows, expected, threshold)
    theirs_near = _count_near_misses(theirs, columns, found, threshold)
    score_errors = np.abs(ours.scores[rows] - theirs.scores[columns])
    return Agreement(
        found=len(ours),
        expected=len(theirs),
        matched=len(rows),
        near_threshold=ours_near + theirs_near,
        iou_sum=float(ious.sum()),
        score_error_sum=float(score_errors.sum()),
    )


def _count_near_misses(kept: Detections, matched: np.ndarray, other: Detections, threshold: float) -> int:
    """Of those that are not ``matched``, the ones whose twin in ``other`` scores just under the threshold."""
    unmatched = kept[np.setdiff1d(np.arange(len(kept)), matched)]
    over_threshold = len(other.reaching(threshold))
    just_under = other.reaching(threshold - THRESHOLD_MARGIN)[over_threshold:]
    rows, _, _ = match(unmatched, just_under, MIN_IOU)
    return len(rows)
