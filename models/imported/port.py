"""The side of the port contract that every imported port shares. Its folder comes from ``importer.writing``."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from ttport.common import weights as checkpoints
from ttport.common.detections import Detections
from ttport.common.feature_map import FeatureMap
from ttport.common.files import read_json
from ttport.common.nms import class_nms
from ttport.common.precision import FLOAT32, Plan
from ttport.common.scope import Inspector, Observer
from ttport.common.tensors import Device, Tensor
from ttport.importer import folder as files
from ttport.importer.folder import Feed
from ttport.models.imported.decoders import DECODERS, Listed
from ttport.models.imported.settings import Settings
from ttport.models.port import Arrays, Model, Port, Tolerance
from ttport.rules.errors import BadInputError

if TYPE_CHECKING:
    from ttport.importer.onnx_file import Runtime
    from ttport.models.onnx_original import OnnxOriginal

LOWEST_SCORE = 0.001  # that NMS looks at


class ImportedPort(Port):
    """It takes one photo at a time on each chip, at the size that it was written for."""

    folder: Path
    plan = Plan(FLOAT32)
    input_dtype = "float32"
    output_tolerance: ClassVar[Tolerance] = Tolerance(0.05, 0.01)

    def __init__(self, weights: str | None = None, size: int | None = None) -> None:
        facts = read_json(self.folder / files.GRAPH)
        if not isinstance(facts, dict) or facts.get("format") != files.FORMAT:
            raise BadInputError(f"{self.folder / files.GRAPH} is not of format {files.FORMAT}")
        self.feed = Feed(**facts["feed"])
        self.size = self.feed.width, self.feed.height
        if weights or size not in (None, min(self.size)):
            raise BadInputError("this port is for one file and size; write another with ttport new --from")
        self.settings = Settings.read(self.folder / files.SETTINGS)
        self.weights = checkpoints.load(self.folder / files.WEIGHTS)
        self.labels, self.threshold = self.settings.label_names, self.settings.threshold
        self.iou_threshold = self.settings.iou_threshold
        self.input_fold, self.detects = facts["input_fold"], self.settings.decoder is not None
        self.output_shapes: Mapping[str, list[int]] = facts["outputs"]
        self.tolerances = dict.fromkeys(self.output_shapes, self.output_tolerance)
        self.judged_by_detections = [name for name in facts["selections"] if name not in self.output_shapes]
        self._selections, self._layers = facts["selections"], facts["layers"]
        self.notes = [self.settings.described(self.size), *facts["notes"]]
        if self.detects and (self.folder / files.SELECTION).exists():
            self.notes.append("For boxes, ONNX Runtime runs the rest of the model on the host.")

    def preprocess(self, image: Image) -> NDArray[np.float32]:
        return self.settings.pixels(image, self.size)

    def build(
        self,
        device: Device,
        plan: Plan | None = None,
        observer: Observer | None = None,
        inspector: Inspector | None = None,
    ) -> Model:
        model = super().build(device, plan, observer, inspector)

        def of_one_photo(images: FeatureMap) -> dict[str, Tensor]:
            if (images.batch, images.width, images.height) != (1, *self.size):
                raise BadInputError(f"an imported port takes one photo of {self.size[0]}x{self.size[1]} on each chip")
            return model(images)

        return of_one_photo

    def detections(self, outputs: Arrays, size: tuple[int, int], threshold: float) -> Detections:
        self.require_detections()
        assert self.settings.decoder is not None
        raw = {name: outputs[name].reshape(shape) for name, shape in self.output_shapes.items()}
        found = DECODERS[self.settings.decoder](self._selection(raw) if self._selection else raw, self.size)
        if not isinstance(found, Listed):
            if (classes := found.scores.shape[1]) != max(self.labels) + 1:
                raise BadInputError(f"the model has {classes} classes, and the settings name {max(self.labels) + 1}")
            scores = np.where(np.isin(np.arange(classes), list(self.labels)), found.scores, np.float32(0))
            kept = class_nms(found.boxes, scores, self.iou_threshold, max(threshold, LOWEST_SCORE))
            found = Listed(found.boxes[kept.indices], kept.scores, np.asarray(kept.labels))
        return self.in_photo(found, size, threshold)

    def in_photo(self, found: Listed, size: tuple[int, int], threshold: float) -> Detections:
        if found.labels.max(initial=0) > max(self.labels):
            raise BadInputError(f"the model gave the label {found.labels.max()}, which the settings do not name")
        boxes = self.settings.unit_boxes(found.boxes, size, self.size)
        every = Detections.from_unit_boxes(boxes, found.scores, found.labels, size, threshold)
        return every[np.isin(every.labels, list(self.labels))]

    @functools.cached_property
    def _selection(self) -> "Runtime | None":
        if not (self.folder / files.SELECTION).exists():
            return None
        from ttport.importer import onnx_file

        return onnx_file.Runtime(onnx_file.load(self.folder / files.SELECTION))

    def onnx_inputs(self, image: Image) -> Arrays:
        return self.feed.arrays(self.preprocess(image))

    def original(self) -> "OnnxOriginal":
        from ttport.models.onnx_original import OnnxOriginal

        return OnnxOriginal(
            self.folder / files.ORIGINAL,
            self.onnx_inputs,
            outputs=list(self.output_shapes),
            layers=self._layers,
            selections=self._selections,
        )
