"""RF-DETR's side of the port contract."""

from collections.abc import Mapping

import numpy as np
from PIL.Image import Image

from ttport.common.boxes import box_convert
from ttport.common.detections import Detections
from ttport.common.images import interpolate, normalize
from ttport.common.precision import FLOAT32, Plan, Precision
from ttport.common.scope import Scope
from ttport.common.topk import topk
from ttport.common.weights import Weights
from ttport.models.port import Arrays, Port, Tolerance
from ttport.models.rf_detr import config
from ttport.models.rf_detr import weights as checkpoint
from ttport.models.rf_detr.model import RfDetr
from ttport.models.rf_detr.reference import Original
from ttport.models.settings import folder_of


class RfDetrPort(Port):
    plan = Plan(FLOAT32)
    fast_plan = Plan(Precision("HiFi2"))
    input_dtype = "float32"
    tolerances: Mapping[str, Tolerance] = {
        "objectness": Tolerance(0.02, 0.01),
        "logits": Tolerance(0.05, 0.01),
        "scores": Tolerance(0.1, 0.01),
        "boxes": Tolerance(0.05, 0.005),
    }
    judged_by_detections = ("proposals",)

    def __init__(self, weights: str | None = None, size: int | None = None) -> None:
        self.path = checkpoint.locate(weights)
        self.weights: Weights = checkpoint.load(self.path)
        self.config = config.read(folder_of(self.path), self.weights).at(size)
        self.input_fold = self.config.patch
        classes = range(len(self.weights["class_embed.weight"]))
        self.labels = {number: self.config.labels.get(number, f"LABEL_{number}") for number in classes}

    def preprocess(self, image: Image) -> np.ndarray:
        pixels = interpolate(np.asarray(image), self.config.resolution, self.config.resolution)
        return normalize(pixels, self.config.mean, self.config.std)[None]

    def model(self, scope: Scope) -> RfDetr:
        return RfDetr(scope, self.config)

    def detections(self, outputs: Arrays, size: tuple[int, int], threshold: float) -> Detections:
        """As in the original, the best pairs of query and class count, so one query can give several labels."""
        scores, boxes = outputs["scores"][0, 0], box_convert(outputs["boxes"][0, 0], "cxcywh", "xyxy")
        best, places = topk(scores.ravel(), min(self.config.selected or len(scores), scores.size))
        queries, labels = np.divmod(places, scores.shape[1])
        return Detections.from_unit_boxes(boxes[queries], best, labels, size, threshold)

    def original(self) -> Original:
        return Original(self.path, self.config, self.weights)
