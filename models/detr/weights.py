"""DETR's checkpoint, under the names that this port gives its layers."""

import re
from pathlib import Path

from ttport.common import weights

HUB_NAME = "facebook/detr-resnet-50"
_RESNET_RENAMES = {  # from transformers' own ResNet to timm's
    "embedder.embedder.convolution": "conv1",
    "embedder.embedder.normalization": "bn1",
    "shortcut.convolution": "downsample.0",
    "shortcut.normalization": "downsample.1",
    **{f"layer.{n}.convolution": f"conv{n + 1}" for n in range(3)},
    **{f"layer.{n}.normalization": f"bn{n + 1}" for n in range(3)},
}


def layer_name(original: str) -> str:
    """The checkpoint's or transformers' name, without the wrappers around the backbone and the feed-forward layers."""
    name = original.replace("conv_encoder.", "").replace("model.", "").replace(".mlp.", ".")
    if name.startswith("backbone."):
        name = re.sub(r"encoder\.stages\.(\d)(\.layers(?=\.))?", lambda stage: f"layer{int(stage[1]) + 1}", name)
        for theirs, ours in _RESNET_RENAMES.items():
            name = name.replace(theirs, ours)
    return name


def stored(path: Path) -> weights.Weights:
    """Under transformers' names."""
    return weights.load(path).without_prefix("model.")  # as Lightning saves it


def load(path: Path) -> weights.Weights:
    found = stored(path)
    return weights.Weights({layer_name(name): array for name, array in found.items()}, found.source)


def first_layers(found: weights.Weights, encoder: int, decoder: int) -> weights.Weights:
    """A config may use fewer layers than the checkpoint has."""
    unused = [f"encoder.layers.{n}." for n in range(encoder, found.count("encoder.layers"))]
    unused += [f"decoder.layers.{n}." for n in range(decoder, found.count("decoder.layers"))]
    used = {name: array for name, array in found.items() if not name.startswith(tuple(unused))}
    return weights.Weights(used, found.source)
