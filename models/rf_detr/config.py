"""RF-DETR's sizes, and what a checkpoint says beyond the shapes of its weights."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ttport.common.images import IMAGENET_MEAN, IMAGENET_STD
from ttport.common.weights import Weights
from ttport.models.settings import Settings, image_settings, mean_and_std, require_plain_resize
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
    selected: int | None = None  # how many pairs of query and class count; None is as many as there are queries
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
_HEAD_WIDTH = 64  # in every DINOv2
_COCO_IDS = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


@dataclass(frozen=True)
class Shapes:
    """What the weights show."""

    patch: int
    positions: int
    backbone_width: int
    backbone_layers: int
    width: int
    feed_forward_width: int
    decoder_layers: int
    groups: int  # training runs several sets of queries; inference runs the first
    queries: int
    samples: int  # for each query: heads times points
    classes: int

    @classmethod
    def of(cls, weights: Weights) -> "Shapes":
        embeddings = "backbone.backbone.embeddings"
        filters = weights[f"{embeddings}.patch_embeddings.projection.weight"]
        rows, width = weights["query_feat.weight"].shape
        groups = max(weights.count("enc_output"), 1)
        return cls(
            patch=filters.shape[-1],
            positions=round((weights[f"{embeddings}.position_embeddings"].shape[1] - 1) ** 0.5),
            backbone_width=len(filters),
            backbone_layers=weights.count("backbone.backbone.encoder.layer"),
            width=width,
            feed_forward_width=len(weights["decoder.layers.0.mlp.fc1.weight"]),
            decoder_layers=weights.count("decoder.layers"),
            groups=groups,
            queries=rows // groups,
            samples=len(weights["decoder.layers.0.cross_attn.attention_weights.weight"]),
            classes=len(weights["class_embed.weight"]),
        )


class Stated(NamedTuple):
    """One field of ``RfDetrConfig``, and the option that gives it."""

    name: str
    value: object
    settings: Settings
    key: str


def read(folder: Path, weights: Weights) -> RfDetrConfig:
    """The size that has the weights' shapes, with whatever the checkpoint and the folder's files say in its place."""
    shapes, path = Shapes.of(weights), folder / "config.json"
    options = list(_from_training(weights, shapes))
    if path.exists():
        options += _from_transformers(Settings.read(path), weights, shapes)
    images = image_settings(folder)
    options += _from_processor(images)
    stated = _agreed(options)

    known = {(row.patch, row.positions, row.decoder_layers): row for row in SIZES.values()}
    row = known.get((shapes.patch, shapes.positions, shapes.decoder_layers))
    if row is None and not path.exists() and not stated.keys() >= {"windows", "stages"}:
        raise BadInputError(f"the weights are of none of the sizes {', '.join(SIZES)}, and there is no {path}")
    row = row or dataclasses.replace(
        SIZES["base"],
        resolution=shapes.patch * shapes.positions,
        patch=shapes.patch,
        positions=shapes.positions,
        decoder_layers=shapes.decoder_layers,
    )
    mean, std = mean_and_std(images)
    usual: dict[str, Any] = {"queries": shapes.queries, "backbone_heads": shapes.backbone_width // _HEAD_WIDTH}
    return dataclasses.replace(row, mean=mean, std=std, **(usual | stated))


def _agreed(options: list[Stated]) -> dict[str, Any]:
    first: dict[str, Stated] = {}
    for option in options:
        if option.key not in option.settings:
            continue
        other = first.setdefault(option.name, option)
        if other.value != option.value:
            raise option.settings.refusal(option.key, f"it contradicts {other.key} in {other.settings.source}")
    return {name: option.value for name, option in first.items()}


def _counts(settings: Settings, **keys: str) -> Iterator[Stated]:
    for name, key in keys.items():
        yield Stated(name, settings.count(key, 1), settings, key)


def _stages(settings: Settings, key: str, shapes: Shapes) -> Stated:
    known = {name: n for n in range(1, shapes.backbone_layers + 1) for name in (str(n), f"stage{n}")}
    given = settings.get(key, [1])
    stages = [known.get(str(stage), 0) for stage in given] if isinstance(given, list | tuple) else []
    if not stages or 0 in stages or stages != sorted(set(stages)):
        raise settings.refusal(key, f"this port needs rising layers from 1 to {shapes.backbone_layers}")
    return Stated("stages", tuple(stages), settings, key)


def _from_training(weights: Weights, shapes: Shapes) -> Iterator[Stated]:
    """Roboflow's training code saves its options in the checkpoint: as arguments, and lately as a config too."""
    stored: dict[str, object] = {}
    for key in ("hyper_parameters", "args", "model_config"):
        if isinstance(section := weights.extras.get(key), Mapping):
            stored.update({name: value for name, value in section.items() if value is not None})
    stored.setdefault("class_names", weights.extras.get("class_names"))
    model = Settings(weights.source, stored)
    model.require(two_stage=True, bbox_reparam=True, lite_refpoint_refine=True, layer_norm=True, decoder_norm="LN")
    model.require(projector_scale=["P4"], num_channels=3, backbone_lora=False, num_decoder_registers=0)
    model.require(segmentation_head=False, use_grouppose_keypoints=False, dual_projector=False)
    if model.get("encoder") not in (None, "dinov2_windowed_small", "dinov2_windowed_base"):
        raise model.refusal("encoder", "this port needs dinov2_windowed_small or dinov2_windowed_base")
    model.match(patch_size=shapes.patch, hidden_dim=shapes.width, dec_layers=shapes.decoder_layers)
    model.match(dec_n_points=shapes.samples // model.heads("ca_nheads", 16, shapes.width))
    model.heads("sa_nheads", 1, shapes.width)
    model.count("num_queries", 1, most=shapes.queries)
    yield from _counts(model, resolution="resolution", windows="num_windows", queries="num_queries")
    yield from _counts(model, self_attention_heads="sa_nheads", cross_attention_heads="ca_nheads")
    yield from _counts(model, selected="num_select")
    yield _stages(model, "out_feature_indexes", shapes)
    if names := model.get("class_names"):
        yield Stated("labels", _numbered(model, names, shapes.classes), model, "class_names")


def _numbered(model: Settings, given: object, classes: int) -> dict[int, str]:
    """From 0, but for the released models, which keep the gaps in COCO's ids."""
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or len(names) > classes:
        raise model.refusal("class_names", f"it must be a list of at most {classes} names")
    is_coco = len(names) == len(_COCO_IDS) and (names[0], names[-1]) == ("person", "toothbrush")
    numbers = _COCO_IDS if is_coco and classes > _COCO_IDS[-1] else range(len(names))
    return dict(zip(numbers, map(str, names), strict=True))


def _from_transformers(model: Settings, weights: Weights, shapes: Shapes) -> Iterator[Stated]:
    backbone = model.section("backbone_config")
    model.require(model_type="rf_detr", activation_function="silu", decoder_activation_function="relu")
    model.require(num_feature_levels=1)
    backbone.require(model_type="rf_detr_dinov2", hidden_act="gelu", use_swiglu_ffn=False, apply_layernorm=True)
    backbone.require(reshape_hidden_states=True, num_channels=3)
    model.match(
        d_model=shapes.width,
        decoder_ffn_dim=shapes.feed_forward_width,
        decoder_layers=shapes.decoder_layers,
        decoder_n_points=shapes.samples // model.heads("decoder_cross_attention_heads", 16, shapes.width),
        c2f_num_blocks=weights.count("backbone.projector.projector_layer.bottlenecks"),
        attention_bias="decoder.layers.0.self_attn.q_proj.bias" in weights,
    )
    backbone.match(
        hidden_size=shapes.backbone_width,
        patch_size=shapes.patch,
        qkv_bias="backbone.backbone.encoder.layer.0.attention.q_proj.bias" in weights,
    )
    model.count("num_queries", 1, most=shapes.queries)
    model.heads("decoder_self_attention_heads", 1, shapes.width)
    backbone.heads("num_attention_heads", 1, shapes.backbone_width)
    yield from _counts(model, queries="num_queries", self_attention_heads="decoder_self_attention_heads")
    yield from _counts(model, cross_attention_heads="decoder_cross_attention_heads")
    yield from _counts(backbone, windows="num_windows", backbone_heads="num_attention_heads")
    yield Stated("projector_epsilon", model.positive("layer_norm_eps", 1), model, "layer_norm_eps")
    yield Stated("backbone_epsilon", backbone.positive("layer_norm_eps", 1), backbone, "layer_norm_eps")
    taken = [_stages(backbone, key, shapes) for key in ("out_indices", "out_features") if key in backbone]
    yield from taken
    if stages := _agreed(taken).get("stages"):
        backbone.require(window_block_indexes=[n for n in range(max(stages)) if n not in stages])
    if labels := model.labels(shapes.classes):
        yield Stated("labels", labels, model, "id2label")


def _from_processor(images: Settings) -> Iterator[Stated]:
    require_plain_resize(images)
    images.require(resample=2)  # bilinear
    if not images.flag("do_rescale", True):  # the original would resize whole numbers, and then fail
        raise images.refusal("do_rescale", "this port needs True")
    if "size" in images:
        sides = images.get("size")
        if not isinstance(sides, dict) or (sides.get("height") or 0) != sides.get("width"):
            raise images.refusal("size", "this port needs an equal height and width")
        yield Stated("resolution", images.section("size").count("height", 1), images, "size")
