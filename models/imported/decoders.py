"""From the raw outputs of the common families to boxes, on the host.

A decoder gets each output in the original's shape and the input's (width, height). Boxes are xyxy, in its pixels.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ttport.common.boxes import box_convert
from ttport.common.decoding import AnchorGrid, Distributions, decode_centres, decode_distances
from ttport.rules.errors import BadInputError

Outputs = Mapping[str, np.ndarray]
Size = tuple[int, int]
_STRIDES = ((8, 16, 32), (8, 16, 32, 64))


class Candidates(NamedTuple):
    """They still need NMS within each class."""

    boxes: np.ndarray  # [N, 4]
    scores: np.ndarray  # [N, classes]


class Listed(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray


def _require(condition: object, outputs: Outputs, needed: str) -> None:
    if not condition:
        shapes = ", ".join(f"{name!r} {list(values.shape)}" for name, values in outputs.items())
        raise BadInputError(f"the decoder needs {needed}, and the model gives {shapes}")


def _rows(outputs: Outputs, needed: str) -> np.ndarray:
    """Of the first output. Any others are for training."""
    first = next(iter(outputs.values()))
    _require(first.ndim == 3 and min(first.shape[1:]) > 4, outputs, needed)
    return np.asarray(first[0])


def grid_for(count: int, size: Size, offset: float = 0.0) -> AnchorGrid:
    for strides in _STRIDES:
        grid = AnchorGrid.of(size[1], size[0], strides, offset)
        if grid.points.shape[-1] == count:
            return grid
    raise BadInputError(f"the model gives {count} rows, which are not the cells of {size} at strides from 8 on")


def _planes(rows: np.ndarray) -> np.ndarray:
    return rows.T[None, :, None]


def _boxes(planes: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(planes[0, :, 0].T)


def _yolox(outputs: Outputs, size: Size) -> Candidates:
    rows = _rows(outputs, "one output [1, cells, 5 + classes]")
    return Candidates(
        _boxes(decode_centres(_planes(rows[:, :4]), grid_for(len(rows), size))), rows[:, 4:5] * rows[:, 5:]
    )


def _yolov5(outputs: Outputs, size: Size) -> Candidates:
    rows = _rows(outputs, "one output [1, boxes, 5 + classes]")
    return Candidates(box_convert(rows[:, :4], "cxcywh", "xyxy"), rows[:, 4:5] * rows[:, 5:])


def _yolov8(outputs: Outputs, size: Size) -> Candidates:
    rows = _rows(outputs, "one output [1, 4 + classes, boxes]").T
    return Candidates(box_convert(rows[:, :4], "cxcywh", "xyxy"), rows[:, 4:])


def _yolov10(outputs: Outputs, size: Size) -> Listed:
    rows = _rows(outputs, needed := "one output [1, boxes, 6]")
    _require(rows.shape[1] == 6, outputs, needed)
    return Listed(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64))


def _lists(outputs: Outputs, size: Size) -> Listed:
    """By their names, or else in torchvision's order."""
    names = ("boxes", "scores", "labels")
    found = [outputs[name] for name in names] if outputs.keys() >= set(names) else list(outputs.values())
    is_whole = len(found) == 3 and found[0].shape[-1] == 4 and found[0].size == 4 * found[1].size == 4 * found[2].size
    _require(is_whole, outputs, "the outputs boxes, scores and labels")
    boxes, scores, labels = found
    if scores.dtype.kind == "i":
        scores, labels = labels, scores
    return Listed(boxes.reshape(-1, 4), scores.ravel(), labels.ravel().astype(np.int64))


def _distributions(outputs: Outputs, size: Size) -> Candidates:
    """NanoDet's and PicoDet's: each level's scores, and then each level's bins."""
    arrays, levels = list(outputs.values()), len(outputs) // 2
    rows = [array.shape[:2] for array in arrays if array.ndim == 3]
    is_paired = levels and len(rows) == len(arrays) and rows[:levels] == rows[levels:] and arrays[-1].shape[2] % 4 == 0
    _require(is_paired, outputs, "scores [1, cells, classes] for each level, and then [1, cells, 4 * bins] for each")
    scores, logits = (np.concatenate(part, 1) for part in (arrays[:levels], arrays[levels:]))
    distances = Distributions(logits.shape[2] // 4)(logits[None])
    return Candidates(_boxes(decode_distances(distances, grid_for(scores.shape[1], size, 0.5))), scores[0])


def _yunet(outputs: Outputs, size: Size) -> Candidates:
    parts = ("cls", "obj", "bbox")
    names = [[f"{part}_{stride}" for stride in _STRIDES[0]] for part in parts]
    _require(outputs.keys() >= {name for part in names for name in part}, outputs, "cls, obj and bbox at each stride")
    classes, objects, rows = (np.concatenate([outputs[name][0] for name in part]) for part in names)
    scores = np.sqrt(classes.clip(0, 1) * objects.clip(0, 1))
    return Candidates(_boxes(decode_centres(_planes(rows), grid_for(len(rows), size))), scores)


def _ssd(outputs: Outputs, size: Size) -> Candidates:
    _require(outputs.keys() >= {"scores", "boxes"}, outputs, "scores [1, N, classes], and boxes [1, N, 4] in 0..1")
    return Candidates(outputs["boxes"][0] * np.array(size * 2, np.float32), outputs["scores"][0])


DECODERS: Mapping[str, Callable[[Outputs, Size], Candidates | Listed]] = {
    "yolox": _yolox,
    "yolov5": _yolov5,
    "yolov8": _yolov8,
    "yolov10": _yolov10,
    "lists": _lists,
    "distributions": _distributions,
    "yunet": _yunet,
    "ssd": _ssd,
}
