"""What a DETR checkpoint's JSON files say beyond the shapes of its weights."""

from dataclasses import dataclass
from pathlib import Path

from ttport.common.files import read_json
from ttport.common.images import IMAGENET_MEAN, IMAGENET_STD
from ttport.rules.errors import BadInputError

_SUPPORTED = {"model_type": "detr", "activation_function": "relu", "position_embedding_type": "sine", "dilation": False}
_LONGEST_SIDE = 1333


@dataclass(frozen=True)
class DetrConfig:
    encoder_heads: int
    decoder_heads: int
    labels: dict[int, str]
    shortest_side: int
    longest_side: int
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def read(cls, folder: Path, size: int | None = None) -> "DetrConfig":
        """``size`` replaces the short side, and scales the limit on the long one with it."""
        model = read_json(folder / "config.json")
        for key, wanted in _SUPPORTED.items():
            if model.get(key, wanted) != wanted:
                raise BadInputError(f"{folder / 'config.json'} has {key}={model[key]!r}; this port needs {wanted!r}")
        path = folder / "preprocessor_config.json"
        images = read_json(path) if path.exists() else {}
        sides = images.get("size", 800)
        if isinstance(sides, int):
            sides = {"shortest_edge": sides, "longest_edge": images.get("max_size") or _LONGEST_SIDE}
        if not (sides.get("shortest_edge") and sides.get("longest_edge")):
            raise BadInputError(f"{path} has size={sides}; this port needs a shortest_edge and a longest_edge")
        shortest, longest = sides["shortest_edge"], sides["longest_edge"]
        if size is not None and not 32 <= size <= shortest:
            raise BadInputError(f"the size must be from 32 to {shortest} pixels, not {size}")
        return cls(
            model.get("encoder_attention_heads", 8),
            model.get("decoder_attention_heads", 8),
            {int(number): name for number, name in model.get("id2label", {}).items()},
            size or shortest,
            round(longest * (size or shortest) / shortest),
            tuple(images.get("image_mean", IMAGENET_MEAN)),
            tuple(images.get("image_std", IMAGENET_STD)),
        )
