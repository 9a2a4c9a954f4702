"""``ttport detect``."""

import json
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
    config: options.Config = None,
    ends: options.Outputs = None,
    threshold: options.Threshold = None,
    out: Annotated[Path | None, typer.Option(help="Draw the boxes: a .png, .jpg or .webp file, or a folder.")] = None,
    json_file: Annotated[Path | None, typer.Option("--json", help="Write the detections to this file.")] = None,
) -> None:
    """Find objects in photos."""
    from ttport.cli import outputs
    from ttport.cli.pictures import draw, picture_paths
    from ttport.common.files import check_outputs, write_text
    from ttport.common.images import find_photos, sample_photo
    from ttport.models.run import Job, run_photos
    from ttport.targets import resolve

    chosen = resolve(target, arch, release, board, grid, device_id)
    job = Job.of(model, weights, size, precision, config=config, outputs=ends)
    photos = find_photos(images or [sample_photo()])
    if not chosen.has_values and (out or json_file):
        raise TTPortError("the mock device computes no values, so there is nothing for --out or --json")
    pictures = picture_paths(out, photos) if out else {}
    written = [(path, outputs.DRAWING) for path in pictures.values()]
    check_outputs([*written, (json_file, outputs.DETECTIONS)], [*photos, model, weights, precision, config])

    names = _names(photos)
    rows: list[Row] = []
    unread = undrawn = 0
    with progress(len(photos)) as shown:
        port = job.load()
        port.require_detections()
        lowest = port.threshold if threshold is None else threshold
        for photo, result in zip(photos, run_photos(job, port, chosen, photos, shown.report), strict=True):
            shown.advance(names[photo])
            if isinstance(result, TTPortError):
                complain(result)
                unread += 1
            elif chosen.has_values:
                found = port.detections(result.outputs, result.size, lowest)
                rows += _rows(names[photo], found, port.labels)
                if pictures and not draw(photo, found, port.labels, pictures[photo]):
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


def _table(rows: list[Row]) -> str:
    from tabulate import tabulate

    if not rows:
        return "No detections."
    cells = [(printable(row["image"]), printable(row["label"]), row["score"], *row["box"]) for row in rows]
    headers = ("image", "label", "score", "x1", "y1", "x2", "y2")
    formats = ("", "", ".3f", ".1f", ".1f", ".1f", ".1f")
    return tabulate(cells, headers, floatfmt=formats, disable_numparse=[0, 1])
