"""RF-DETR's checkpoints, under the names that transformers gives its layers."""

import re
from pathlib import Path

import numpy as np

from ttport.common import weights
from ttport.models.rf_detr.config import SIZES
from ttport.models.settings import HUB_FILES

_RENAMES = {
    r"^(model\.)?(transformer\.)?": "",
    r"^backbone\.0\.encoder\.encoder": "backbone.backbone",
    r"^backbone\.0\.projector\.stages\.0\.0": "backbone.projector.projector_layer",
    r"^backbone\.0\.projector\.stages\.0\.1": "backbone.projector.layer_norm",
    r"\.m\.(\d+)\.": r".bottlenecks.\1.",
    r"\.cv(\d)\.": r".conv\1.",
    r"\.bn\.": ".norm.",
    r"attention\.attention\.([qkv])\w+": r"attention.\1_proj",
    r"attention\.output\.dense": "attention.o_proj",
    r"self_attn\.out_proj": "self_attn.o_proj",
    r"^(decoder\.layers\.\d+)\.norm1": r"\1.self_attn_layer_norm",
    r"^(decoder\.layers\.\d+)\.norm2": r"\1.cross_attn_layer_norm",
    r"^(decoder\.layers\.\d+)\.norm3": r"\1.layer_norm",
    r"^(decoder\.layers\.\d+)\.linear": r"\1.mlp.fc",
    r"^decoder\.norm": "decoder.layernorm",
    r"^refpoint_embed": "reference_point_embed",
}


def locate(source: str | None) -> Path:
    """A size's name stands for Roboflow's model on the hub."""
    source = source or "base"
    if source in SIZES and not Path(source).exists():
        source = f"Roboflow/rf-detr-{source}"
    return weights.locate(source, *HUB_FILES)


def stored(path: Path) -> weights.Weights:
    """Under Roboflow's names, or transformers'."""
    return weights.load(path).without_prefix("model.")  # as Lightning saves it


def load(path: Path) -> weights.Weights:
    found, arrays = stored(path), {}
    for name, array in found.items():
        for pattern, replacement in _RENAMES.items():
            name = re.sub(pattern, replacement, name)
        if "in_proj_" in name:
            for letter, part in zip("qkv", np.split(array, 3), strict=True):
                arrays[name.replace("in_proj_", f"{letter}_proj.")] = part
        else:
            arrays[name] = array
    return weights.Weights(arrays, found.source, found.extras)
