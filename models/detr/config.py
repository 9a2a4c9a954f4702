"""What a DETR checkpoint's JSON files say beyond the shapes of its weights."""

from dataclasses import dataclass
from pathlib import Path

from PIL.Image import Resampling

from ttport.common.weights import Weights
from ttport.models.settings import Settings, image_settings, mean_and_std, require_plain_resize
from ttport.rules.errors import BadInputError

_SHORTEST_SIDE, _LONGEST_SIDE = 800, 1333
_TIMM_DEPTHS = {  # the plain bottleneck ResNets
    "resnet26": [2, 2, 2, 2],
    "resnet50": [3, 4, 6, 3],
    "resnet101": [3, 4, 23, 3],
    "resnet152": [3, 8, 36, 3],
    "resnet200": [3, 24, 36, 3],
    "wide_resnet50_2": [3, 4, 6, 3],
    "wide_resnet101_2": [3, 4, 23, 3],
}
_ALIASES = {
    "num_hidden_layers": "encoder_layers",
    "num_attention_heads": "encoder_attention_heads",
    "hidden_size": "d_model",
}


@dataclass(frozen=True)
class DetrConfig:
    encoder_heads: int
    decoder_heads: int
    encoder_layers: int
    decoder_layers: int
    labels: dict[int, str]
    shortest_side: int
    longest_side: int
    resample: Resampling
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def read(cls, folder: Path, weights: Weights, size: int | None = None) -> "DetrConfig":
        """``size`` replaces the short side, and scales the limit on the long one with it."""
        model = model_settings(folder)
        classes = len(weights["class_labels_classifier.weight"]) - 1
        queries, width = weights["query_position_embeddings.weight"].shape
        model.match(
            num_queries=queries,
            d_model=width,
            num_labels=classes,
            encoder_ffn_dim=len(weights["encoder.layers.0.fc1.weight"]),
            decoder_ffn_dim=len(weights["decoder.layers.0.fc1.weight"]),
        )
        _check_backbone(model, [weights.count(f"backbone.layer{number}") for number in (1, 2, 3, 4)])
        encoder_layers, decoder_layers = weights.count("encoder.layers"), weights.count("decoder.layers")

        images = image_settings(folder)
        require_plain_resize(images)
        shortest, longest = _sides(images)
        if size is not None and not 32 <= size <= shortest:
            raise BadInputError(f"the size must be from 32 to {shortest} pixels, not {size}")
        if (resample := images.get("resample", Resampling.BILINEAR)) not in list(Resampling):
            raise images.refusal("resample", "it must be one of Pillow's filters, 0 to 5")
        mean, std = mean_and_std(images)
        return cls(
            encoder_heads=model.heads("encoder_attention_heads", 8, width),
            decoder_heads=model.heads("decoder_attention_heads", 8, width),
            encoder_layers=model.count("encoder_layers", encoder_layers, most=encoder_layers),
            decoder_layers=model.count("decoder_layers", decoder_layers, most=decoder_layers),
            labels=model.labels(classes),
            shortest_side=size or shortest,
            longest_side=round(longest * (size or shortest) / shortest),
            resample=Resampling(resample),
            mean=mean,
            std=std,
        )


def model_settings(folder: Path) -> Settings:
    """config.json, once the options that need no weights to judge have passed."""
    model = Settings.read(folder / "config.json")
    model.require(
        model_type="detr", activation_function="relu", position_embedding_type="sine", dilation=False, num_channels=3
    )
    stored = dict(model.stored)
    for alias, key in _ALIASES.items():
        if alias in model and stored.setdefault(key, model.get(alias)) != model.get(alias):
            raise model.refusal(key, f"it contradicts {alias}={model.get(alias)!r}, another name for it")
    return Settings(model.source, stored)


def _check_backbone(model: Settings, depths: list[int]) -> None:
    """timm's ResNet or transformers' own, with stride 32. Several other networks have the same weights."""
    backbone, changes = model.section("backbone_config"), model.section("backbone_kwargs")
    for options in (backbone, changes):
        options.require(output_stride=32, num_channels=3, in_chans=3)
    if backbone.get("model_type") == "resnet" or not (backbone.stored or model.flag("use_timm_backbone", True)):
        backbone.require(
            layer_type="bottleneck", hidden_act="relu", downsample_in_first_stage=False, downsample_in_bottleneck=False
        )
        backbone.match(depths=depths)
        return
    backbone.require(model_type="timm_backbone")
    naming = backbone if "backbone" in backbone else model
    name = str(naming.get("backbone", "resnet50")).removeprefix("timm/").partition(".")[0]
    if name not in _TIMM_DEPTHS:
        raise naming.refusal("backbone", f"this port needs one of {', '.join(_TIMM_DEPTHS)}")
    if _TIMM_DEPTHS[name] != depths:
        raise naming.refusal("backbone", f"the weights have {depths} blocks")


def _sides(images: Settings) -> tuple[int, int]:
    if "size" not in images:
        return _SHORTEST_SIDE, _LONGEST_SIDE
    if not isinstance(images.get("size"), dict):
        return images.count("size", _SHORTEST_SIDE), images.count("max_size", _LONGEST_SIDE)
    sides = images.section("size")
    if "shortest_edge" not in sides or "longest_edge" not in sides:
        raise images.refusal("size", "this port needs a shortest_edge and a longest_edge")
    return sides.count("shortest_edge", _SHORTEST_SIDE), sides.count("longest_edge", _LONGEST_SIDE)
