"""What an ONNX file does not say: how a photo is prepared, what the labels are, and how outputs become boxes."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image, Resampling

from ttport.common.coco import COCO_CATEGORIES, COCO_LABELS
from ttport.common.files import read_json
from ttport.common.images import stretch
from ttport.common.letterbox import Letterbox
from ttport.models.imported.decoders import DECODERS
from ttport.rules.errors import BadInputError

FORMAT = 1
_RESIZES = ("stretch", "antialiased-stretch", "letterbox", "centred-letterbox")
_LABEL_SETS = {"coco": dict(enumerate(COCO_LABELS)), "coco91": COCO_CATEGORIES}

_RAW_BGR = {"channels": "bgr", "std": 1}
_ULTRALYTICS = {"resize": "centred-letterbox", "labels": "coco", "threshold": 0.25}
_IMAGENET = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
_IMAGENET_BGR = {"channels": "bgr", **{name: values[::-1] for name, values in _IMAGENET.items()}}
PRESETS: Mapping[str, Mapping[str, Any]] = {
    "yolox": {**_RAW_BGR, "resize": "letterbox", "decoder": "yolox", "labels": "coco", "threshold": 0.3},
    "yolov5": {**_ULTRALYTICS, "decoder": "yolov5"},
    "yolov8": {**_ULTRALYTICS, "decoder": "yolov8", "iou_threshold": 0.7},
    "yolov10": {**_ULTRALYTICS, "decoder": "yolov10"},
    "deim": {"resize": "antialiased-stretch", "decoder": "lists", "labels": "coco"},
    "nanodet": {**_IMAGENET_BGR, "decoder": "distributions", "labels": "coco", "threshold": 0.35, "iou_threshold": 0.6},
    "picodet": {**_IMAGENET, "decoder": "distributions", "labels": "coco", "threshold": 0.4, "iou_threshold": 0.6},
    "yunet": {**_RAW_BGR, "resize": "letterbox", "decoder": "yunet", "labels": ["face"], "iou_threshold": 0.3},
    "ultraface": {
        "mean": 127,
        "std": 128,
        "decoder": "ssd",
        "labels": ["", "face"],
        "threshold": 0.7,
        "iou_threshold": 0.3,
    },
    "torchvision": {"decoder": "lists", "labels": "coco91"},
}


@dataclass(frozen=True)
class Settings:
    resize: str = "stretch"
    channels: str = "rgb"
    mean: float | Sequence[float] = 0  # of 8-bit values, in the order of ``channels``
    std: float | Sequence[float] = 255
    decoder: str | None = None
    labels: str | Sequence[str] = ()
    threshold: float = 0.5
    iou_threshold: float = 0.45
    size: Sequence[int] | None = None  # height and width
    inputs: Mapping[str, Any] = field(default_factory=dict)
    outputs: Sequence[str] = ()

    def __post_init__(self) -> None:
        choices = {"resize": _RESIZES, "channels": ("rgb", "bgr"), "decoder": (None, *DECODERS)}
        for name, known in choices.items():
            if getattr(self, name) not in known:
                raise BadInputError(f"{name} must be one of {', '.join(filter(None, known))}")
        checks = {
            "mean must be one number or three": _are_numbers(self.mean, (1, 3)),
            "std must be one number or three, above 0": _are_numbers(self.std, (1, 3)) and np.min(self.std) > 0,
            "the thresholds must be from 0 to 1": all(_is_share(x) for x in (self.threshold, self.iou_threshold)),
            "size must be [height, width]": self.size is None or _are_all(self.size, int, count=2),
            "labels must be coco, coco91 or a list of names": self.labels in tuple(_LABEL_SETS)
            or _are_all(self.labels, str),
            "a decoder needs labels": bool(self.labels) or not self.decoder,
            "outputs must be a list of names": _are_all(self.outputs, str),
            "inputs must give numbers for each name": isinstance(self.inputs, Mapping)
            and all(map(_are_numbers, self.inputs.values())),
        }
        for demand, holds in checks.items():
            if not holds:
                raise BadInputError(demand)

    @classmethod
    def read(cls, given: str | Path | None) -> "Settings":
        """A preset's name, or a JSON file of fields, which may change a "preset"."""
        if given is None or given in PRESETS:
            return cls(**PRESETS[str(given)]) if given else cls()
        if not Path(given).is_file():
            raise BadInputError(f"{given} is neither a file nor a preset: {', '.join(PRESETS)}")
        stored = read_json(Path(given))
        try:
            if not isinstance(stored, dict):
                raise BadInputError("it must hold an object")
            if stored.pop("format", FORMAT) != FORMAT:
                raise BadInputError(f"this ttport reads format {FORMAT}")
            preset = stored.pop("preset", None)
            if preset not in (None, *PRESETS):
                raise BadInputError(f"the presets are {', '.join(PRESETS)}")
            known = [field.name for field in dataclasses.fields(cls)]
            if strangers := stored.keys() - set(known):
                raise BadInputError(f"it has {min(strangers)!r}; the settings are preset, {', '.join(known)}")
            if stored.get("decoder") and not preset and not {"resize", "channels", "mean", "std"} <= stored.keys():
                raise BadInputError("a decoder needs a preset, or all of resize, channels, mean and std")
            return cls(**{**PRESETS.get(preset, {}), **stored})
        except BadInputError as error:
            raise BadInputError(f"{given} does not hold usable settings: {error}") from None

    def at(self, size: int | None, outputs: Sequence[str] = ()) -> "Settings":
        """With a square input of that size, and those outputs, where they are given."""
        sides = self.size if size is None else (size, size)
        return dataclasses.replace(self, size=sides, outputs=tuple(outputs or self.outputs))

    @property
    def label_names(self) -> dict[int, str]:
        """An empty name is a background, or a number that is not in use."""
        if isinstance(self.labels, str):
            return dict(_LABEL_SETS[self.labels])
        return {number: name for number, name in enumerate(self.labels) if name}

    def pixels(self, image: Image, size: tuple[int, int]) -> NDArray[np.float32]:
        """NHWC, for an input of ``size``, (width, height)."""
        resized = self._resized(image, size)
        ordered = resized[..., ::-1] if self.channels == "bgr" else resized
        scaled = (ordered - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        return np.asarray(scaled, np.float32)[None]

    def _resized(self, image: Image, size: tuple[int, int]) -> np.ndarray:
        if self.resize == "antialiased-stretch":
            return np.asarray(image.resize(size, Resampling.BILINEAR))
        if self.resize == "stretch":
            return stretch(np.asarray(image), *size[::-1])
        return self._letterbox(image.size, size)(np.asarray(image))

    def unit_boxes(self, boxes: np.ndarray, photo: tuple[int, int], size: tuple[int, int]) -> np.ndarray:
        """From xyxy in pixels of the input, to shares of the photo."""
        if self.resize.endswith("stretch"):
            return np.asarray(boxes / np.array(size * 2, np.float32))
        return np.asarray(self._letterbox(photo, size).to_photo(boxes) / np.array(photo * 2, np.float32))

    def _letterbox(self, photo: tuple[int, int], size: tuple[int, int]) -> Letterbox:
        return Letterbox(photo, size, centred=self.resize == "centred-letterbox")

    def described(self, size: tuple[int, int]) -> str:
        fitted = "stretched" if self.resize.endswith("stretch") else "letterboxed"
        scaling = f"(value - {self.mean}) / {self.std}"
        return f"Photos are {fitted} to {size[0]}x{size[1]}, in {self.channels.upper()}, as {scaling}."


def _are_all(values: object, kind: type, count: int | None = None) -> bool:
    if not isinstance(values, list | tuple):
        return False
    return all(type(value) is kind for value in values) and count in (None, len(values))


def _are_numbers(values: Any, counts: Sequence[int] = ()) -> bool:
    try:
        array = np.array(values)
    except ValueError:
        return False
    has_the_count = not counts or (array.ndim <= 1 and array.size in counts)
    return array.dtype.kind in "iuf" and bool(np.isfinite(array).all()) and has_the_count


def _is_share(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value <= 1
