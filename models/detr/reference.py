"""The original DETR, in transformers."""

import re
from pathlib import Path
from typing import Any

from PIL.Image import Image

from ttport.common import weights
from ttport.models.detr.config import DetrConfig
from ttport.models.detr.weights import layer_name
from ttport.models.port import Arrays, Result
from ttport.rules.errors import MissingExtraError

_STAGE = re.compile(r"backbone\.layer\d|input_projection|(en|de)coder\.layers\.\d+")


class Original:
    def __init__(self, path: Path, config: DetrConfig) -> None:
        try:
            import timm  # noqa: F401  (transformers builds the backbone with it)
            import transformers
        except ImportError:
            raise MissingExtraError('the original needs transformers and timm: pip install ".[reference]"') from None
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.processor = transformers.DetrImageProcessorPil(
            size={"shortest_edge": config.shortest_side, "longest_edge": config.longest_side},
            image_mean=list(config.mean),
            image_std=list(config.std),
        )
        self.model = _from_checkpoint(transformers, path).float().eval()
        self.stages: Arrays = {}
        for name, module in self.model.named_modules():
            if _STAGE.fullmatch(stage := layer_name(name)):
                module.register_forward_hook(lambda _module, _inputs, output, stage=stage: self._keep(stage, output))

    def _keep(self, stage: str, output: Any) -> None:
        self.stages[stage] = (output.permute(0, 2, 3, 1) if output.ndim == 4 else output[:, None]).numpy().copy()

    def __call__(self, image: Image) -> Result:
        import torch

        self.stages = {}
        with torch.no_grad():
            found = self.model(**self.processor(images=image, return_tensors="pt"))
        outputs = {"logits": found.logits, "scores": found.logits.softmax(-1), "boxes": found.pred_boxes}
        return Result(image.size, {name: tensor[:, None].numpy() for name, tensor in outputs.items()}, self.stages)


def _from_checkpoint(transformers: Any, path: Path) -> Any:
    if path.is_dir():
        return transformers.DetrForObjectDetection.from_pretrained(path)
    import torch

    state = {name: torch.tensor(array) for name, array in weights.load(path).items()}
    config = transformers.DetrConfig.from_pretrained(path.parent)
    return transformers.DetrForObjectDetection.from_pretrained(None, config=config, state_dict=state)
