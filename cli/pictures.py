"""The pictures of ``ttport detect --out``: their names, and drawing them."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from ttport.cli.outputs import PICTURE_FORMATS, drawing_mark
from ttport.cli.terminal import complain, printable
from ttport.common.detections import Detections
from ttport.common.files import atomic_write
from ttport.common.images import draw_boxes, load_image
from ttport.rules.errors import TTPortError

_LONGEST_STEM = 235  # bytes; a file's name may have 255, and a number and suffixes follow


def picture_paths(out: Path, photos: Sequence[Path]) -> dict[Path, Path]:
    if out.suffix.lower() in PICTURE_FORMATS and not out.is_dir():
        if len(photos) > 1:
            raise TTPortError(f"--out {out} is one file, but there are {len(photos)} photos; give a folder")
        return {photos[0]: out}
    if out.is_file():
        raise TTPortError(f"--out {out} exists, and is neither a folder nor a .png, .jpg or .webp file")
    paths: dict[Path, Path] = {}
    uses: Counter[str] = Counter()
    for photo in photos:
        stem = photo.stem
        while len(os.fsencode(stem)) > _LONGEST_STEM:
            stem = stem[:-1]
        uses[stem.casefold()] += 1
        number = uses[stem.casefold()]
        name = f"{stem}.boxes.png" if number == 1 else f"{stem}.boxes{number}.png"
        paths[photo] = out / name
    return paths


def draw(photo: Path, found: Detections, labels: Mapping[int, str], path: Path) -> bool:
    """Whether it worked. A picture that cannot be written is reported, and does not end the run."""
    names = [printable(labels[label]) for label in found.labels.tolist()]
    captions = [f"{name} {score:.2f}" for name, score in zip(names, found.scores.tolist(), strict=True)]
    try:
        picture = draw_boxes(load_image(photo), found.boxes.tolist(), captions, found.labels.tolist())
        with atomic_write(path) as file:
            picture.save(file, PICTURE_FORMATS[path.suffix.lower()], exif=drawing_mark())
    except (OSError, ValueError) as error:
        complain(f"cannot write {path}: {getattr(error, 'strerror', None) or error}")
        return False
    return True
