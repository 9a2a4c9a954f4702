"""DETR's checkpoint, under the names that this port gives its layers."""

from pathlib import Path

from ttport.common import weights

HUB_NAME = "facebook/detr-resnet-50"
FILES = ("config.json", "preprocessor_config.json", "model.safetensors")


def layer_name(original: str) -> str:
    """The checkpoint's or transformers' name, without the wrappers around the backbone and the feed-forward layers."""
    return original.replace("conv_encoder.", "").replace("model.", "").replace(".mlp.", ".")


def load(path: Path) -> weights.Weights:
    stored = weights.load(path)
    return weights.Weights({layer_name(name): array for name, array in stored.items()}, stored.source)
