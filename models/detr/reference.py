"""The original DETR, in transformers."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from ttport.common import weights
from ttport.models.detr.config import DetrConfig
from ttport.models.detr.weights import layer_name
from ttport.models.port import Result
from ttport.models.torch_original import import_transformers, module_outputs

_STAGE = re.compile(r"backbone\.layer\d|input_projection|(en|de)coder\.layers\.\d+")


class Original:
    def __init__(self, path: Path, config: DetrConfig) -> None:
        transformers = import_transformers()
        self.processor = transformers.DetrImageProcessorPil(
            size={"shortest_edge": config.shortest_side, "longest_edge": config.longest_side},
            image_mean=list(config.mean),
            image_std=list(config.std),
        )
        self.model = _from_checkpoint(transformers, path).float().eval()

    def __call__(self, image: Image) -> Result:
        import torch

        with torch.no_grad(), module_outputs(self.model, _STAGE.fullmatch, layer_name) as kept:
            found = self.model(**self.processor(images=image, return_tensors="pt"))
        stages = {name: x.transpose(0, 2, 3, 1) if x.ndim == 4 else x[:, None] for name, (x,) in kept.items()}
        outputs = {"logits": found.logits, "scores": found.logits.softmax(-1), "boxes": found.pred_boxes}
        return Result(image.size, {name: tensor[:, None].numpy() for name, tensor in outputs.items()}, stages)

    def layers(self, image: Image, names: Collection[str]) -> Mapping[str, list[np.ndarray]]:
        with module_outputs(self.model, names.__contains__, layer_name) as kept:
            self(image)
        return kept


def _from_checkpoint(transformers: Any, path: Path) -> Any:
    if path.is_dir():
        return transformers.DetrForObjectDetection.from_pretrained(path)
    import torch

    state = {name: torch.tensor(array) for name, array in weights.load(path).items()}
    config = transformers.DetrConfig.from_pretrained(path.parent)
    return transformers.DetrForObjectDetection.from_pretrained(None, config=config, state_dict=state)
