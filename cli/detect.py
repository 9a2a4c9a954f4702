"""``ttport detect``."""

import json
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

from ttport.cli import options
from ttport.cli.terminal import complain, printable, progress
from ttport.rules.errors import TTPortError

if TYPE_CHECKING:
    from ttport.common.detections import Detections

_LONGEST_STEM = 235  # bytes; a file's name may have 255, and a number and suffixes follow


class Row(TypedDict):
    image: str
    label: str
    category_id: int
    score: float
    box: list[float]


def detect(
    model: options.Model,
    images: options.Images = None,
    target: options.Target = None,
    arch: options.Arch = None,
    release: options.Release = None,
    board: options.Board = None,
    grid: options.Grid = None,
    device_id: options.DeviceId = 0,
    weights: options.Weights = None,
    size: options.Size = None,
    precision: options.Precision = None,
    threshold: options.Threshold = None,
    out: Annotated[Path | None, typer.Option(help="Draw the boxes: a .png, .jpg or .webp file, or a folder.")] = None,
    json_file: Annotated[Path | None, typer.Option("--json", help="Write the detections to this file.")] = None,
) -> None:
    """Find objects in photos."""
    from ttport.cli import outputs
    from ttport.common.files import check_outputs, write_text
    from ttport.common.images import find_photos, sample_photo
    from ttport.models.run import Job, run_photos
    from ttport.targets import resolve

    chosen = resolve(target, arch, release, board, grid, device_id)
    job = Job.of(model, weights, size, precision)
    photos = find_photos(images or [sample_photo()])
    if not chosen.has_values and (out or json_file):
        raise TTPortError("the mock device computes no values, so there is nothing for --out or --json")
    pictures = _picture_paths(out, photos) if out else {}
    written = [(path, outputs.DRAWING) for path in pictures.values()]
    check_outputs([*written, (json_file, outputs.DETECTIONS)], [*photos, weights, precision])

    names = _names(photos)
    rows: list[Row] = []
    unread = undrawn = 0
    with progress(len(photos)) as shown:
        port = job.load()
        lowest = port.threshold if threshold is None else threshold
        for photo, result in zip(photos, run_photos(job, port, chosen, photos, shown.report), strict=True):
            shown.advance(names[photo])
            if isinstance(result, TTPortError):
                complain(result)
                unread += 1
            elif chosen.has_values:
                found = _rows(names[photo], port.detections(result.outputs, result.size, lowest), port.labels)
                rows += found
                if pictures and not _draw(photo, found, pictures[photo]):
                    undrawn += 1
    if unread < len(photos):
        try:
            print(f"{printable(model)} on {chosen}")
            print(_table(rows) if chosen.has_values else "ttnn accepted every op. The mock device computes no values.")
        finally:  # a closed pipe must not cost the file
            if json_file:
                write_text(json_file, json.dumps(rows, indent=1) + "\n")
    raise typer.Exit(1 if unread or undrawn else 0)


def _rows(image: str, found: "Detections", labels: Mapping[int, str]) -> list[Row]:
    columns = found.labels.tolist(), found.scores.tolist(), found.boxes.tolist()
    return [
        Row(image=image, label=labels[label], category_id=label, score=score, box=box)
        for label, score, box in zip(*columns, strict=True)
    ]


def _names(photos: list[Path]) -> dict[Path, str]:
    """File names, or whole paths for photos that share one."""
    uses = Counter(photo.name for photo in photos)
    return {photo: photo.name if uses[photo.name] == 1 else str(photo) for photo in photos}


def _picture_paths(out: Path, photos: list[Path]) -> dict[Path, Path]:
    from ttport.cli.outputs import PICTURE_FORMATS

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
        paths[photo] = out / f"{stem}.boxes{number if number > 1 else ''}.png"
    return paths


def _draw(photo: Path, rows: list[Row], path: Path) -> bool:
    """Whether it worked. A picture that cannot be written is reported, and does not end the run."""
    from ttport.cli.outputs import PICTURE_FORMATS, drawing_mark
    from ttport.common.files import atomic_write
    from ttport.common.images import draw_boxes, load_image

    boxes = [row["box"] for row in rows]
    captions = [f"{printable(row['label'])} {row['score']:.2f}" for row in rows]
    try:
        picture = draw_boxes(load_image(photo), boxes, captions, [row["category_id"] for row in rows])
        with atomic_write(path) as file:
            picture.save(file, PICTURE_FORMATS[path.suffix.lower()], exif=drawing_mark())
    except (OSError, ValueError) as error:
        complain(f"cannot write {path}: {getattr(error, 'strerror', None) or error}")
        return False
    return True


def _table(rows: list[Row]) -> str:
    from tabulate import tabulate

    if not rows:
        return "No detections."
    cells = [(printable(row["image"]), printable(row["label"]), row["score"], *row["box"]) for row in rows]
    headers, formats = ("image", "label", "score", "x1", "y1", "x2", "y2"), ("", "", ".3f", *[".1f"] * 4)
    return tabulate(cells, headers, floatfmt=formats, disable_numparse=[0, 1])
