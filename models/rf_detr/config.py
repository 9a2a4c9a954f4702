"""RF-DETR's sizes, and what a checkpoint's JSON files say beyond the shapes of its weights."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ttport.common.files import read_json
from ttport.common.images import IMAGENET_MEAN, IMAGENET_STD
from ttport.rules.errors import BadInputError


@dataclass(frozen=True)
class RfDetrConfig:
    resolution: int
    patch: int
    windows: int  # along each side
    stages: tuple[int, ...]  # after how many layers features are taken; the layers of these numbers see all windows
    decoder_layers: int
    positions: int  # along each side of the stored position table
    backbone_heads: int = 6
    self_attention_heads: int = 8
    cross_attention_heads: int = 16
    queries: int = 300
    backbone_epsilon: float = 1e-6
    projector_epsilon: float = 1e-5
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    labels: Mapping[int, str] = field(default_factory=dict)

    @property
    def side(self) -> int:
        """In patches."""
        return self.resolution // self.patch

    def at(self, size: int | None) -> "RfDetrConfig":
        """For a smaller input. With fewer patches than queries, every patch becomes one."""
        step, size = self.patch * self.windows, self.resolution if size is None else size
        if size % step or not step <= size <= self.resolution:
            raise BadInputError(f"the size must be a multiple of {step}, up to {self.resolution}, not {size}")
        return dataclasses.replace(self, resolution=size, queries=min(self.queries, (size // self.patch) ** 2))


SIZES = {
    "nano": RfDetrConfig(384, 16, 2, (3, 6, 9, 12), 2, 24),
    "small": RfDetrConfig(512, 16, 2, (3, 6, 9, 12), 3, 32),
    "base": RfDetrConfig(560, 14, 4, (2, 5, 8, 11), 3, 37),
    "medium": RfDetrConfig(576, 16, 2, (3, 6, 9, 12), 4, 36),
    "large": RfDetrConfig(704, 16, 2, (3, 6, 9, 12), 4, 44),
}
_SUPPORTED = {
    "model_type": "rf_detr",
    "activation_function": "silu",
    "decoder_activation_function": "relu",
    "num_feature_levels": 1,
}
_SUPPORTED_BACKBONE = {"hidden_act": "gelu", "use_swiglu_ffn": False, "apply_layernorm": True}


def read(folder: Path, weights: Mapping[str, np.ndarray]) -> RfDetrConfig:
    """The row that has the weights' shapes, with whatever the folder's files say in place of its values."""
    embeddings = "backbone.backbone.embeddings"
    patch = weights[f"{embeddings}.patch_embeddings.projection.weight"].shape[-1]
    positions = round((weights[f"{embeddings}.position_embeddings"].shape[1] - 1) ** 0.5)
    layers = len({name.split(".")[2] for name in weights if name.startswith("decoder.layers.")})
    shapes, path = (patch, positions, layers), folder / "config.json"
    row = next((row for row in SIZES.values() if (row.patch, row.positions, row.decoder_layers) == shapes), None)
    if not path.exists():
        if row is None:
            raise BadInputError(f"the weights are of none of the sizes {', '.join(SIZES)}, and there is no {path}")
        return row

    model = read_json(path)
    backbone = model.get("backbone_config") or {}
    for given, supported in ((model, _SUPPORTED), (backbone, _SUPPORTED_BACKBONE)):
        for key, wanted in supported.items():
            if given.get(key, wanted) != wanted:
                raise BadInputError(f"{path} has {key}={given[key]!r}; this port needs {wanted!r}")
    path = folder / "preprocessor_config.json"
    images = read_json(path) if path.exists() else {}
    row = row or dataclasses.replace(SIZES["base"], resolution=patch * positions)
    sides = images.get("size") or {"height": row.resolution, "width": row.resolution}
    if not isinstance(sides, dict) or sides.get("height", 0) != sides.get("width"):
        raise BadInputError(f"{path} has size={sides}; this port needs an equal height and width")
    return RfDetrConfig(
        sides["height"],
        patch,
        backbone.get("num_windows", row.windows),
        tuple(backbone.get("out_indices", row.stages)),
        layers,
        positions,
        backbone.get("num_attention_heads", row.backbone_heads),
        model.get("decoder_self_attention_heads", row.self_attention_heads),
        model.get("decoder_cross_attention_heads", row.cross_attention_heads),
        model.get("num_queries", row.queries),
        backbone.get("layer_norm_eps", row.backbone_epsilon),
        model.get("layer_norm_eps", row.projector_epsilon),
        tuple(images.get("image_mean", row.mean)),
        tuple(images.get("image_std", row.std)),
        {int(number): name for number, name in model.get("id2label", {}).items()},
    )
