"""The original UltraFace: the authors' ONNX file in ONNX Runtime, with OpenCV's resize and torchvision's NMS."""

import functools
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np
from PIL.Image import Image

from ttport.common.detections import Detections
from ttport.models.port import Result
from ttport.models.ultraface import config
from ttport.rules.errors import BadInputError, MissingExtraError


class Original:
    def __init__(self, path: Path) -> None:
        try:
            import cv2
            import onnxruntime
            import torch
            import torchvision
        except ImportError as error:
            raise MissingExtraError(f'the original needs {error.name}: pip install ".[reference]"') from None
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        self.open = functools.partial(
            onnxruntime.InferenceSession, sess_options=options, providers=["CPUExecutionProvider"]
        )
        self.path = path
        try:
            self.session = self.open(path)
        except Exception as error:  # ONNX Runtime's errors share no base
            raise BadInputError(f"{path} is truncated, or not an ONNX model") from error
        self.resize = cv2.resize
        self.nms: Callable[[np.ndarray, np.ndarray], np.ndarray] = lambda *arrays: torchvision.ops.nms(
            *map(torch.tensor, arrays), config.IOU_THRESHOLD
        ).numpy()

    def _input(self, image: Image) -> dict[str, np.ndarray]:
        pixels = self.resize(np.asarray(image), (config.WIDTH, config.HEIGHT)) - np.float32(config.MEAN)
        return {"input": (pixels / config.SCALE).transpose(2, 0, 1)[None]}

    def layers(self, image: Image, names: Collection[str]) -> dict[str, list[np.ndarray]]:
        """The graph's nodes have numbers only, but their weights keep the modules' names."""
        try:
            import onnx
        except ImportError:
            raise MissingExtraError('comparing layers needs onnx: pip install ".[reference]"') from None
        model = onnx.load(self.path)
        outputs = {
            name.removesuffix(".weight"): node.output[0] for node in model.graph.node for name in node.input[1:2]
        }
        wanted = {name: outputs[name] for name in names if name in outputs}
        model.graph.output.extend(onnx.ValueInfoProto(name=output) for output in wanted.values())
        values = self.open(model.SerializeToString()).run(list(wanted.values()), self._input(image))
        return {name: [x] for name, x in zip(wanted, values, strict=True)}

    def __call__(self, image: Image) -> Result:
        classes, boxes = self.session.run(["scores", "boxes"], self._input(image))
        scores, boxes = classes[0, :, 1], boxes[0]
        kept = self.nms(boxes, scores)
        found = Detections.from_unit_boxes(boxes[kept], scores[kept], np.ones(len(kept), int), image.size, 0)
        return Result(image.size, {}, {"scores": scores[None, None, None], "boxes": boxes.T[None, :, None]}, found)
