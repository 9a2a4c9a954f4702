"""The original UltraFace: the authors' ONNX file in ONNX Runtime, with OpenCV's resize and torchvision's NMS."""

from pathlib import Path

import numpy as np
from PIL.Image import Image

from ttport.common.detections import Detections
from ttport.models.port import Result
from ttport.models.ultraface import config
from ttport.rules.errors import MissingExtraError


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
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.resize = cv2.resize
        self.nms = lambda *arrays: torchvision.ops.nms(*map(torch.tensor, arrays), config.IOU_THRESHOLD).numpy()

    def __call__(self, image: Image) -> Result:
        pixels = (
            self.resize(np.asarray(image), (config.WIDTH, config.HEIGHT)) - np.float32(config.MEAN)
        ) / config.SCALE
        classes, boxes = self.session.run(["scores", "boxes"], {"input": pixels.transpose(2, 0, 1)[None]})
        scores, boxes = classes[0, :, 1], boxes[0]
        kept = self.nms(boxes, scores)
        found = Detections.from_unit_boxes(boxes[kept], scores[kept], np.ones(len(kept), int), image.size, 0)
        return Result(image.size, {}, {"scores": scores[None, None, None], "boxes": boxes.T[None, :, None]}, found)
