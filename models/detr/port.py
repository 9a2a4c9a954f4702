"""DETR's side of the port contract."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from PIL import Image

from ttport.common.boxes import box_convert
from ttport.common.detections import Detections
from ttport.common.images import fit_size, normalize
from ttport.common.precision import FLOAT32, Plan, Precision
from ttport.common.scope import Scope
from ttport.common.weights import locate
from ttport.models.detr import weights as checkpoint
from ttport.models.detr.config import DetrConfig
from ttport.models.detr.model import Detr
from ttport.models.detr.reference import Original
from ttport.models.port import Arrays, Port, Tolerance


class DetrPort(Port):
    plan = Plan(FLOAT32, {"backbone.conv1": Precision(weights="float32")})  # pooling takes bfloat16 only
    input_dtype = "float32"  # rounding the pixels to bfloat16 would be the largest error in the model
    tolerances: ClassVar[Mapping[str, Tolerance]] = {
        "logits": Tolerance(0.08, 0.01),
        "scores": Tolerance(0.3, 0.001),  # the worst of 40 photos has 20%
        "boxes": Tolerance(0.15, 0.005),
    }

    def __init__(self, weights: str | None = None, size: int | None = None) -> None:
        self.path = locate(weights or checkpoint.HUB_NAME, *checkpoint.FILES)
        self.config = DetrConfig.read(self.path if self.path.is_dir() else self.path.parent, size)
        self.weights = checkpoint.load(self.path)
        classes = len(self.weights["class_labels_classifier.weight"]) - 1
        self.labels = {number: self.config.labels.get(number, f"LABEL_{number}") for number in range(classes)}

    def preprocess(self, image: Image.Image) -> np.ndarray:
        size = fit_size(image.size, self.config.shortest_side, self.config.longest_side)
        return normalize(image.resize(size, Image.Resampling.BILINEAR), self.config.mean, self.config.std)[None]

    def model(self, scope: Scope) -> Detr:
        return Detr(scope, self.config)

    def detections(self, outputs: Arrays, size: tuple[int, int], threshold: float) -> Detections:
        scores, boxes = outputs["scores"][0, 0, :, :-1], box_convert(outputs["boxes"][0, 0], "cxcywh", "xyxy")
        return Detections.from_unit_boxes(boxes, scores.max(-1), scores.argmax(-1), size, threshold)

    def original(self) -> Original:
        return Original(self.path, self.config)
