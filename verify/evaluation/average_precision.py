"""COCO's box metrics."""

import contextlib
import io
import math
from collections.abc import Iterator, Sequence

from ttport.common.boxes import box_convert
from ttport.common.detections import Detections
from ttport.verify.evaluation.coco import Photo

METRICS = ("mAP", "AP50", "AP75", "AP small", "AP medium", "AP large")


def average_precisions(photos: Sequence[Photo], labels: Sequence[int], found: Sequence[Detections]) -> dict[str, float]:
    """In points out of 100. One is NaN if the photos have no object that it counts."""
    from faster_coco_eval import COCO, COCOeval_faster

    images = []
    truths: list[dict[str, object]] = []
    guesses: list[dict[str, object]] = []
    for image_id, (photo, detections) in enumerate(zip(photos, found, strict=True), 1):
        images.append({"id": image_id})
        truths += [{**annotation, "image_id": image_id} for annotation in photo.annotations]
        guesses += _as_results(detections, image_id)
    if not guesses:
        return dict.fromkeys(METRICS, 0.0)
    categories = [{"id": label} for label in labels]
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO({"images": images, "categories": categories, "annotations": truths})
        scorer = COCOeval_faster(truth, truth.loadRes(guesses), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return {name: 100 * value if value >= 0 else math.nan for name, value in zip(METRICS, scorer.stats, strict=False)}


def _as_results(found: Detections, image_id: int) -> Iterator[dict[str, object]]:
    boxes = box_convert(found.boxes, "xyxy", "xywh")
    for label, score, box in zip(found.labels.tolist(), found.scores.tolist(), boxes.tolist(), strict=True):
        yield {"image_id": image_id, "category_id": label, "score": score, "bbox": box}
