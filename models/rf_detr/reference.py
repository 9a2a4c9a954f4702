"""The original RF-DETR, in transformers."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from ttport.common.kinds import TorchTensor
from ttport.common.weights import Weights
from ttport.models.port import Result
from ttport.models.pretrained import from_weights
from ttport.models.rf_detr.config import RfDetrConfig, Shapes
from ttport.models.rf_detr.weights import stored
from ttport.models.settings import folder_of, image_settings
from ttport.models.torch_original import as_detections, import_transformers, module_outputs

_STAGE = re.compile(r"backbone\.(projector|backbone\.(embeddings|encoder\.layer\.\d+))|decoder\.layers\.\d+")
_NEAR_TIE = 0.1  # in standard deviations of the objectness: how far a port's choice may be from the original's


def _layer_name(original: str) -> str:
    return original.removeprefix("model.")


def transformers_config(config: RfDetrConfig, **changes: object) -> Any:
    """A config in transformers' words."""
    transformers = import_transformers()
    backbone = transformers.RfDetrDinov2Config(
        hidden_size=64 * config.backbone_heads,
        num_attention_heads=config.backbone_heads,
        image_size=config.positions * config.patch,
        patch_size=config.patch,
        num_windows=config.windows,
        out_indices=list(config.stages),
    )
    settings = {
        "decoder_layers": config.decoder_layers,
        "decoder_self_attention_heads": config.self_attention_heads,
        "decoder_cross_attention_heads": config.cross_attention_heads,
        "decoder_n_points": 2,
        **changes,
    }
    return transformers.RfDetrConfig(backbone_config=backbone, **settings)


class Original:
    def __init__(self, path: Path, config: RfDetrConfig, weights: Weights) -> None:
        """transformers reads the user's files itself. It cannot read the options in a training checkpoint."""
        transformers = import_transformers()
        folder, shapes = folder_of(path), Shapes.of(weights)
        options = {**image_settings(folder).stored, "size": {"height": config.resolution, "width": config.resolution}}
        self.processor = transformers.RfDetrImageProcessor.from_dict(options)
        if (folder / "config.json").exists():
            settings = transformers.RfDetrConfig.from_pretrained(folder)
        else:
            settings = transformers_config(
                config,
                d_model=shapes.width,
                decoder_ffn_dim=shapes.feed_forward_width,
                decoder_n_points=shapes.samples // config.cross_attention_heads,
            )
        settings.num_labels = shapes.classes
        settings.num_queries = shapes.queries
        settings.group_detr = shapes.groups
        self.model = from_weights(transformers.RfDetrForObjectDetection, settings, stored(path))
        self.selected = config.selected
        self.model.model.num_queries = self.model.config.num_queries = config.queries

    def layers(self, image: Image, names: Collection[str]) -> Mapping[str, list[np.ndarray]]:
        with module_outputs(self.model, names.__contains__, _layer_name) as kept:
            self(image)
        return kept

    def __call__(self, image: Image, proposals: np.ndarray | None = None) -> Result:
        """With ``proposals``, those patches get the queries, in that order."""
        import torch

        objectness: list[np.ndarray] = []
        side = self.processor.size["height"] // self.model.config.backbone_config.patch_size
        inside = np.abs((np.arange(side) + 0.5) / side - 0.5) < 0.49

        def choose(_module: object, _inputs: object, logits: TorchTensor) -> TorchTensor:
            if objectness:  # the head is called again, on the chosen patches
                return logits
            objectness.append(np.where(np.outer(inside, inside).ravel(), logits[0].amax(-1).numpy(), -np.inf))
            if proposals is None:
                return logits
            forced = torch.zeros_like(logits)
            forced[0, proposals, 0] = torch.arange(len(proposals), 0.0, -1)
            return forced

        with (
            torch.no_grad(),
            module_outputs(self.model, _STAGE.fullmatch, _layer_name) as kept,
            self.model.model.enc_out_class_embed[0].register_forward_hook(choose),
        ):
            found = self.model(**self.processor(images=image, return_tensors="pt"))
        stages = {
            name: x.transpose(0, 2, 3, 1) if x.ndim == 4 else x.reshape(1, 1, -1, x.shape[-1])
            for name, (x,) in kept.items()
        }
        scores = stages["objectness"] = objectness[0].reshape(1, 1, 1, -1)
        outputs = {"logits": found.logits, "scores": found.logits.sigmoid(), "boxes": found.pred_boxes}
        arrays = {name: tensor[:, None].numpy() for name, tensor in outputs.items()}
        ranked = torch.tensor(scores).topk(found.logits.shape[1])[1].numpy()
        arrays["proposals"] = ranked if proposals is None else proposals.reshape(ranked.shape)

        def aligned_to(actual: Result) -> Result:
            """Each rank has its own learned query, so two near-equal proposals that trade places change both results.

            Where the port's order differs by no more than that, the original is run again in the port's order.
            """
            chosen, values = np.nan_to_num(actual.outputs["proposals"]).astype(np.int64).ravel(), objectness[0]
            gaps = np.abs(values.take(chosen, mode="clip") - values[ranked.ravel()])
            fair = len(set(chosen)) == len(chosen) and gaps.max() <= _NEAR_TIE * values[values > -np.inf].std()
            return self(image, chosen) if fair else result

        (decoded,) = self.processor.post_process_object_detection(
            found, threshold=0, target_sizes=[image.size[::-1]], top_k=self.selected
        )
        result = Result(image.size, arrays, stages, as_detections(decoded, image.size), aligned_to)
        return result
