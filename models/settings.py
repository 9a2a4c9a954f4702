"""The options in a checkpoint's files. Each one that changes a result is obeyed, or refused by name."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ttport.common.files import read_json
from ttport.common.images import IMAGENET_MEAN, IMAGENET_STD
from ttport.rules.errors import BadInputError

HUB_FILES = ("config.json", "preprocessor_config.json", "*processor_config.json", "model.safetensors")


@dataclass(frozen=True)
class Settings:
    """One JSON object. Null means the default; but as in transformers, for a flag it means false."""

    source: object
    stored: Mapping[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Settings":
        stored = read_json(path)
        if not isinstance(stored, dict):
            raise BadInputError(f"{path} is not a JSON object of settings")
        return cls(path, stored)

    def __contains__(self, key: str) -> bool:
        return self.stored.get(key) is not None

    def get(self, key: str, default: Any = None) -> Any:
        return self.stored[key] if key in self else default

    def refusal(self, key: str, needed: str) -> BadInputError:
        return BadInputError(f"{self.source} has {key}={self.stored.get(key)!r}; {needed}")

    def require(self, **supported: object) -> None:
        """Options of which the port implements one value."""
        for key, wanted in supported.items():
            if self.get(key, wanted) != wanted:
                raise self.refusal(key, f"this port needs {wanted!r}")

    def match(self, **in_weights: object) -> None:
        """Options that the weights' shapes show too."""
        for key, found in in_weights.items():
            if self.get(key, found) != found:
                raise self.refusal(key, f"the weights have {found!r}")

    def section(self, key: str) -> "Settings":
        if not isinstance(inner := self.get(key, {}), Mapping):
            raise self.refusal(key, "it must be an object")
        return Settings(f"{key} in {self.source}", inner)

    def flag(self, key: str, default: bool) -> bool:
        if (value := self.stored.get(key, default)) not in (True, False, None):
            raise self.refusal(key, "it must be true or false")
        return bool(value)

    def positive(self, key: str, default: float) -> float:
        if not _is_number(value := self.get(key, default)) or value <= 0:
            raise self.refusal(key, "it must be a number above 0")
        return float(value)

    def count(self, key: str, default: int, most: float = math.inf) -> int:
        """``most`` is how many the weights have."""
        if not _is_number(value := self.get(key, default)) or value < 1 or value != int(value):
            raise self.refusal(key, "it must be a whole number above 0")
        if value > most:
            raise self.refusal(key, f"the weights have {most}")
        return int(value)

    def heads(self, key: str, default: int, width: int) -> int:
        if width % (heads := self.count(key, default)):
            raise self.refusal(key, f"it must divide the width, {width}")
        return heads

    def per_channel(self, key: str, default: tuple[float, ...]) -> tuple[float, ...]:
        value = self.get(key, default)
        values = tuple(value) if isinstance(value, list | tuple) else (value,) * 3
        if len(values) != 3 or not all(map(_is_number, values)):
            raise self.refusal(key, "it must be one number, or three")
        return values

    def labels(self, classes: int) -> dict[int, str]:
        """Those that have a name of their own."""
        names = self.section("id2label").stored
        if names and names.keys() != set(map(str, range(classes))):
            raise BadInputError(
                f"{self.source} has {len(names)} labels in id2label; the weights need the ids 0 to {classes - 1}"
            )
        return {int(number): str(name) for number, name in names.items() if name != f"LABEL_{number}"}


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def folder_of(checkpoint: Path) -> Path:
    return checkpoint if checkpoint.is_dir() else checkpoint.parent


def image_settings(folder: Path) -> Settings:
    """The image processor's, from where transformers looks for them. A folder may have none."""
    whole, alone = folder / "processor_config.json", folder / "preprocessor_config.json"
    if whole.exists() and "image_processor" in (processor := Settings.read(whole)):
        return processor.section("image_processor")
    return Settings.read(alone) if alone.exists() else Settings(alone, {})


def require_plain_resize(images: Settings) -> None:
    """Refuse a processor that would crop, pad or keep the photo's size."""
    if "Detr" not in str(images.get("image_processor_type", "Detr")):
        raise images.refusal("image_processor_type", "this port needs one of DETR's family")
    if not images.flag("do_resize", True):
        raise images.refusal("do_resize", "this port needs True")
    if images.flag("do_pad", True):
        images.require(pad_size=None)


def mean_and_std(images: Settings) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """For ``images.normalize``, which divides by 255: with any other rescaling, or none, folded in."""
    mean: tuple[float, ...] = (0, 0, 0)
    std: tuple[float, ...] = (1, 1, 1)
    if images.flag("do_normalize", True):
        mean = images.per_channel("image_mean", IMAGENET_MEAN)
        std = images.per_channel("image_std", IMAGENET_STD)
    if 0 in std:
        raise images.refusal("image_std", "it must not be 0")
    factor = images.positive("rescale_factor", 1 / 255) if images.flag("do_rescale", True) else 1
    gain = 255 * factor
    return tuple(value / gain for value in mean), tuple(value / gain for value in std)
