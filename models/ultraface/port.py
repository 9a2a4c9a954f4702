"""UltraFace's side of the port contract."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from ttport.common.detections import Detections
from ttport.common.images import stretch
from ttport.common.nms import finish
from ttport.common.precision import FLOAT32, Plan, Precision
from ttport.common.scope import Scope
from ttport.models.port import Arrays, Port, Tolerance
from ttport.models.ultraface import config
from ttport.models.ultraface.model import UltraFace
from ttport.models.ultraface.reference import Original
from ttport.models.ultraface.weights import load, locate
from ttport.rules.errors import BadInputError


class SlimPort(Port):
    variant = config.SLIM
    plan = Plan(FLOAT32)
    fast_plan = Plan(Precision("HiFi3"))
    input_fold = 2
    threshold = 0.7
    iou_threshold = config.IOU_THRESHOLD
    judged_by_detections = ("selection",)
    tolerances: Mapping[str, Tolerance] = {"scores": Tolerance(0.05, 0.01), "boxes": Tolerance(0.01, 0.002)}

    def __init__(self, weights: str | None = None, size: int | None = None) -> None:
        if size not in (None, config.HEIGHT):
            raise BadInputError(f"UltraFace takes {config.WIDTH}x{config.HEIGHT} only")
        self.source, self.labels = weights, {1: "face"}
        self.weights = load(self.variant, weights)
        if ("base_net.7.shortcut.conv.weight" in self.weights) != (self.variant is config.RFB):
            raise BadInputError(f"{self.weights.source} is not a checkpoint of {self.variant.stem}")

    def preprocess(self, image: Image) -> NDArray[np.float32]:
        pixels = stretch(np.asarray(image), config.HEIGHT, config.WIDTH)[None]
        return np.asarray((pixels - np.float32(config.MEAN)) / config.SCALE, np.float32)

    def model(self, scope: Scope) -> UltraFace:
        return UltraFace(scope)

    def detections(self, outputs: Arrays, size: tuple[int, int], threshold: float) -> Detections:
        (kept,) = finish(outputs["selection"], config.IOU_THRESHOLD, threshold)
        assert kept.boxes is not None
        return Detections.from_unit_boxes(kept.boxes, kept.scores, np.ones(len(kept.scores), int), size, threshold)

    def original(self) -> Original:
        return Original(locate(self.variant, self.source, ".onnx"))


class RfbPort(SlimPort):
    variant = config.RFB
