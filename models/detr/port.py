"""DETR's side of the port contract."""

from collections.abc import Mapping

import numpy as np
from PIL import Image

from ttport.common.boxes import box_convert
from ttport.common.detections import Detections
from ttport.common.images import fit_size, normalize
from ttport.common.padding import key_mask
from ttport.common.position import sine_positions
from ttport.common.precision import FLOAT32, Plan, Precision
from ttport.common.resize import source_pixels
from ttport.common.scope import Scope
from ttport.common.weights import locate
from ttport.models.detr import weights as checkpoint
from ttport.models.detr.config import DetrConfig, model_settings
from ttport.models.detr.model import Detr
from ttport.models.detr.reference import Original
from ttport.models.port import Arrays, Port, Tolerance
from ttport.models.settings import HUB_FILES, folder_of

_STRIDE = 32


class DetrPort(Port):
    plan = Plan(FLOAT32)
    fast_plan = Plan(Precision("HiFi2"))
    input_dtype = "float32"  # rounding the pixels to bfloat16 would be the largest error in the model
    input_fold = 2
    tolerances: Mapping[str, Tolerance] = {
        "logits": Tolerance(0.08, 0.01),
        "scores": Tolerance(0.3, 0.001),  # the worst of 126 photos has 20%
        "boxes": Tolerance(0.15, 0.005),
    }

    def __init__(self, weights: str | None = None, size: int | None = None) -> None:
        self.size = size
        self.path = locate(weights or checkpoint.HUB_NAME, *HUB_FILES)
        model_settings(folder_of(self.path))  # refuses another model before its weights are read
        stored = checkpoint.load(self.path)
        self.config = DetrConfig.read(folder_of(self.path), stored, size)
        self.canvas = (self.config.longest_side,) * 2  # height and width, for a runner
        self.weights = checkpoint.first_layers(stored, self.config.encoder_layers, self.config.decoder_layers)
        classes = len(self.weights["class_labels_classifier.weight"]) - 1
        self.labels = {number: self.config.labels.get(number, f"LABEL_{number}") for number in range(classes)}

    def preprocess(self, image: Image.Image) -> np.ndarray:
        return self._resized(image, fit_size(image.size, self.config.shortest_side, self.config.longest_side))

    def _resized(self, image: Image.Image, size: tuple[int, int]) -> np.ndarray:
        return normalize(image.resize(size, self.config.resample), self.config.mean, self.config.std)[None]

    def frame(self, image: Image.Image) -> Arrays:
        """The photo in the top left corner of the canvas, as the original pads a batch. It shrinks if it must."""
        size = np.array(fit_size(image.size, self.config.shortest_side, self.config.longest_side))
        width, height = np.rint(size * min(1, *(self.canvas[::-1] / size))).astype(int).clip(1).tolist()
        pixels = np.zeros((1, *self.canvas, 3), np.float32)
        pixels[:, :height, :width] = self._resized(image, (width, height))

        steps = (source_pixels(side, -(-side // _STRIDE), "nearest", False) for side in self.canvas)
        rows, columns = (at < side for at, side in zip(steps, (height, width), strict=True))
        channels = self.weights["query_position_embeddings.weight"].shape[1]
        valid = np.outer(rows, columns).ravel()
        positions = np.zeros((1, 1, len(valid), channels), np.float32)
        positions[0, 0, valid] = sine_positions(rows.sum(), columns.sum(), channels)
        return {"pixels": pixels, "positions": positions, "mask": key_mask(valid[None])}

    def model(self, scope: Scope) -> Detr:
        return Detr(scope, self.config)

    def detections(self, outputs: Arrays, size: tuple[int, int], threshold: float) -> Detections:
        scores = outputs["scores"][0, 0, :, :-1]
        boxes = box_convert(outputs["boxes"][0, 0], "cxcywh", "xyxy")
        return Detections.from_unit_boxes(boxes, scores.max(-1), scores.argmax(-1), size, threshold)

    def original(self) -> Original:
        return Original(self.path, self.config, resized=self.size is not None)
