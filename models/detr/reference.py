"""The original DETR, in transformers."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from ttport.common.images import fit_size
from ttport.models.detr.config import DetrConfig
from ttport.models.detr.weights import layer_name, stored
from ttport.models.port import Result
from ttport.models.pretrained import from_weights
from ttport.models.settings import folder_of, image_settings
from ttport.models.torch_original import as_detections, import_transformers, module_outputs

_STAGE = re.compile(r"backbone\.layer\d|input_projection|(en|de)coder\.layers\.\d+")


class Original:
    def __init__(self, path: Path, config: DetrConfig, resized: bool = False) -> None:
        """transformers reads the user's files itself. Only if the port was ``resized`` does it take the port's size."""
        transformers = import_transformers()
        options = dict(image_settings(folder_of(path)).stored)
        if resized:
            options["size"] = {"shortest_edge": config.shortest_side, "longest_edge": config.longest_side}
            options.pop("max_size", None)
        self.processor = transformers.DetrImageProcessorPil.from_dict(options)
        weights = stored(path)
        settings = transformers.DetrConfig.from_pretrained(folder_of(path))
        settings.num_labels = len(weights["class_labels_classifier.weight"]) - 1
        self.model = from_weights(transformers.DetrForObjectDetection, settings, weights)

    def _inputs(self, image: Image) -> Any:
        """transformers would shrink a sliver to no pixels at all, where the port keeps one line."""
        sides = self.processor.size
        if round(sides["longest_edge"] * min(image.size) / max(image.size)) > 0:
            return self.processor(images=image, return_tensors="pt")
        width, height = fit_size(image.size, sides["shortest_edge"], sides["longest_edge"])
        return self.processor(images=image, size={"height": height, "width": width}, return_tensors="pt")

    def __call__(self, image: Image) -> Result:
        import torch

        with torch.no_grad(), module_outputs(self.model, _STAGE.fullmatch, layer_name) as kept:
            found = self.model(**self._inputs(image))
        stages = {name: x.transpose(0, 2, 3, 1) if x.ndim == 4 else x[:, None] for name, (x,) in kept.items()}
        outputs = {"logits": found.logits, "scores": found.logits.softmax(-1), "boxes": found.pred_boxes}
        arrays = {name: tensor[:, None].numpy() for name, tensor in outputs.items()}
        (decoded,) = self.processor.post_process_object_detection(found, threshold=0, target_sizes=[image.size[::-1]])
        return Result(image.size, arrays, stages, as_detections(decoded, image.size))

    def layers(self, image: Image, names: Collection[str]) -> Mapping[str, list[np.ndarray]]:
        with module_outputs(self.model, names.__contains__, layer_name) as kept:
            self(image)
        return kept
