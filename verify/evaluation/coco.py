"""Reading a data set in COCO's format."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, TypedDict

import numpy as np

from ttport.common.files import read_json
from ttport.rules.errors import BadInputError

Entry = Mapping[str, Any]  # an object in the user's file, which may hold anything

_OVERHANG = 0.05  # of a photo's side: how far an ordinary box may reach past it


class Annotation(TypedDict):
    id: int
    category_id: int  # the model's label
    bbox: list[float]
    area: float
    iscrowd: int


@dataclass(frozen=True)
class Photo:
    path: Path
    size: tuple[int, int] | None  # as the file states it
    annotations: list[Annotation]


@dataclass(frozen=True)
class DataSet:
    photos: list[Photo]
    labels: list[int]  # those of the model that the data set has
    unknown: list[str]  # categories that the model does not have, and that are left out

    @classmethod
    def read(cls, path: Path, labels: Mapping[int, str], images: Path | None = None) -> "DataSet":
        """Without ``images``, the photos are in a folder of that name beside the file, or near the file."""
        stored = read_json(path)
        if images and not images.is_dir():
            raise BadInputError(f"{images} is not a folder")
        folders = [images] if images else _folders_near(path)
        try:
            return cls._parse(stored, labels, folders, prefer_folders=bool(images))
        except KeyError as error:
            raise BadInputError(f"{path} is not in COCO's format: {error} is missing") from None
        except (TypeError, AttributeError):
            raise BadInputError(f"{path} is not in COCO's format, with lists of images and annotations") from None
        except (ValueError, OverflowError) as error:
            raise BadInputError(f"{path}: {error}") from None

    @classmethod
    def _parse(cls, stored: Entry, labels: Mapping[int, str], folders: list[Path], prefer_folders: bool) -> "DataSet":
        categories = _by_id(stored["categories"], "categories")
        known = _match(categories, labels)
        listed = _by_id(stored["images"], "images")
        paths = _locate({image["file_name"] for image in listed.values()}, folders, prefer_folders)
        photos = {key: Photo(paths[image["file_name"]], _stated_size(image), []) for key, image in listed.items()}
        for number, given in enumerate(stored["annotations"], 1):
            image = _key(given["image_id"])
            category = _key(given["category_id"])
            if image not in photos or category not in categories:
                raise ValueError(f"annotation {number} is for image {image} and category {category}; one is not listed")
            box = _box(given["bbox"])
            if not box:
                raise ValueError(f"annotation {number} has the bbox {given['bbox']}, not x, y, width and height")
            if category in known:
                photos[image].annotations.append(_annotation(given, number, known[category], box))
        _check_box_format(photos.values())
        unknown = [str(category.get("name", key)) for key, category in categories.items() if key not in known]
        return cls(list(photos.values()), sorted(set(known.values())), unknown)


def _folders_near(path: Path) -> list[Path]:
    home = path.parent
    nearby = [home / "images", home]
    if home.absolute().name == "annotations":  # as in COCO's own annotations/instances_val2017.json, beside val2017/
        above = home.absolute().parent
        split = path.stem.rpartition("_")[2]
        nearby += [above / split, above / "images", above]
    return [folder for folder in nearby if folder.is_dir()]


def _stated_size(image: Entry) -> tuple[int, int] | None:
    if image.get("width") and image.get("height"):
        return int(image["width"]), int(image["height"])
    return None


def _annotation(given: Entry, number: int, label: int, box: list[float]) -> Annotation:
    _, _, width, height = box
    area = float(given.get("area") or width * height)
    is_crowd = int(given.get("iscrowd") or 0)
    return Annotation(id=number, category_id=label, bbox=box, area=area, iscrowd=is_crowd)


def _locate(names: Collection[str], folders: list[Path], prefer_folders: bool) -> dict[str, Path]:
    """Each name's file. Tools write paths from other roots, so leading folders are dropped until one is found.

    An ending that two names share is never used, as it would give one the other's photo.
    """
    whole = {name: PurePosixPath(name.replace("\\", "/")) for name in names}
    uses = Counter(ending for path in set(whole.values()) for ending in _endings(path))

    def find(path: PurePosixPath) -> Path:
        endings = [ending for ending in _endings(path) if uses[ending] == 1 or ending == path]
        near = [folder / ending for ending in endings for folder in folders]
        as_written = folders[0] / path
        candidates = [*near, as_written] if prefer_folders else [as_written, *near]
        return next(filter(os.path.isfile, candidates), as_written)

    return {name: find(path) for name, path in whole.items()}


def _endings(path: PurePosixPath) -> list[PurePosixPath]:
    """Relative paths, from the longest down to the file's name."""
    parts = path.relative_to(path.anchor).parts
    return [PurePosixPath(*parts[start:]) for start in range(len(parts))]


def _check_box_format(photos: Collection[Photo]) -> None:
    """Boxes in another format would give a low mAP, and no sign of why."""
    boxes = np.array([annotation["bbox"] for photo in photos for annotation in photo.annotations])
    if not len(boxes):
        return
    if boxes.max() <= 1 + _OVERHANG:
        raise ValueError("every bbox lies in 0..1, as if normalized; COCO's are x, y, width and height in pixels")
    sizes = np.array([photo.size or (np.inf, np.inf) for photo in photos for _ in photo.annotations])
    first, second = boxes[:, :2], boxes[:, 2:]
    fit_as_corners = ((first <= second) & (second <= sizes + 1)).all()
    overflowing = np.count_nonzero((first + second > sizes * (1 + _OVERHANG)).any(1))
    if fit_as_corners and overflowing > max(2, len(boxes) / 4):
        raise ValueError(
            f"{overflowing} of {len(boxes)} boxes run off their photos, but all fit as x1, y1, x2, y2;"
            " COCO's bbox is x, y, width and height"
        )


def _box(given: Iterable[float | str]) -> list[float] | None:
    try:
        box = [float(number) for number in given]
        _, _, width, height = box
    except (TypeError, ValueError):
        return None
    return box if np.isfinite(box).all() and min(width, height) >= 0 else None


def _key(value: object) -> str:
    """7, 7.0 and "7" are one id."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _by_id(items: Sequence[Entry], what: str) -> dict[str, Entry]:
    found = {_key(item["id"]): item for item in items}
    if not found:
        raise ValueError(f"there are no {what}")
    if len(found) < len(items):
        raise ValueError(f"two {what} have one id")
    return found


def _match(categories: Mapping[str, Entry], labels: Mapping[int, str]) -> dict[str, int]:
    """By name, as data sets number their categories in many ways. A model without names is matched by number."""

    def plain(name: object) -> str:
        return " ".join(str(name).replace("_", " ").casefold().split())

    if all(name == f"LABEL_{number}" for number, name in labels.items()):
        known = {str(number): number for number in labels if str(number) in categories}
    else:
        numbers = {plain(name): number for number, name in labels.items()}
        names = {key: plain(category["name"]) for key, category in categories.items()}
        known = {key: numbers[name] for key, name in names.items() if name in numbers}
    if not known:
        raise ValueError(f"no category has a name of the model's, such as {next(iter(labels.values()))!r}")
    return known
