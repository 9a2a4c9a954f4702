"""``ttport detect``."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from ttport.cli import options
from ttport.cli.terminal import complain, printable, progress
from ttport.rules.errors import TTPortError

_PICTURE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}


def detect(
    model: options.Model,
    images: options.Images = None,
    target: options.Target = None,
    arch: options.Arch = None,
    release: options.Release = None,
    weights: options.Weights = None,
    size: options.Size = None,
    precision: options.Precision = None,
    threshold: options.Threshold = None,
    out: Annotated[Path | None, typer.Option(help="Draw the boxes: a .png, .jpg or .webp file, or a folder.")] = None,
    json_file: Annotated[Path | None, typer.Option("--json", help="Write the detections to this file.")] = None,
) -> None:
    """Find objects in photos."""
    from ttport.common.files import check_destinations, write_text
    from ttport.common.images import find_photos, sample_photo
    from ttport.models.run import Job, run_photos
    from ttport.targets import resolve

    chosen, job = resolve(target, arch, release), Job.of(model, weights, size, precision)
    photos = find_photos(images or [sample_photo()])
    if not chosen.has_values and (out or json_file):
        raise TTPortError("the mock device computes no values, so there is nothing for --out or --json")
    pictures, names = _picture_paths(out, photos) if out else {}, _names(photos)
    check_destinations([*pictures.values(), *filter(None, [json_file])], photos)

    rows: list[dict[str, Any]] = []
    failures = 0
    with progress(len(photos)) as shown:
        port = job.load()
        for photo, result in zip(photos, run_photos(job, port, chosen, photos, shown.report), strict=True):
            shown.advance(names[photo])
            if isinstance(result, TTPortError):
                complain(result)
                failures += 1
            elif chosen.has_values:
                found = port.detections(result.outputs, result.size, port.threshold if threshold is None else threshold)
                new = [
                    {
                        "image": names[photo],
                        "label": port.labels[label],
                        "category_id": label,
                        "score": score,
                        "box": box,
                    }
                    for label, score, box in zip(
                        *(x.tolist() for x in (found.labels, found.scores, found.boxes)), strict=True
                    )
                ]
                rows += new
                if pictures:
                    _draw(photo, new, pictures[photo])
    if failures < len(photos):
        print(f"{model} on {chosen}")
        print(_table(rows) if chosen.has_values else "ttnn accepted every op. The mock device computes no values.")
        if json_file:
            write_text(json_file, json.dumps(rows, indent=1) + "\n")
    raise typer.Exit(1 if failures else 0)


def _names(photos: list[Path]) -> dict[Path, str]:
    """File names, or whole paths for photos that share one."""
    uses = Counter(photo.name for photo in photos)
    return {photo: photo.name if uses[photo.name] == 1 else str(photo) for photo in photos}


def _picture_paths(out: Path, photos: list[Path]) -> dict[Path, Path]:
    if out.suffix.lower() in _PICTURE_FORMATS and not out.is_dir():
        if len(photos) > 1:
            raise TTPortError(f"--out {out} is one file, but there are {len(photos)} photos; give a folder")
        return {photos[0]: out}
    paths: dict[Path, Path] = {}
    uses: Counter[str] = Counter()
    for photo in photos:
        uses[photo.stem.casefold()] += 1
        number = uses[photo.stem.casefold()]
        paths[photo] = out / f"{photo.stem}.boxes{number if number > 1 else ''}.png"
    return paths


def _draw(photo: Path, rows: list[dict[str, Any]], path: Path) -> None:
    from ttport.common.files import atomic_write
    from ttport.common.images import draw_boxes, load_image

    captions = [f"{printable(row['label'])} {row['score']:.2f}" for row in rows]
    picture = draw_boxes(
        load_image(photo), [row["box"] for row in rows], captions, [row["category_id"] for row in rows]
    )
    with atomic_write(path) as file:
        picture.save(file, _PICTURE_FORMATS[path.suffix.lower()])


def _table(rows: list[dict[str, Any]]) -> str:
    from tabulate import tabulate

    if not rows:
        return "No detections."
    cells = [(printable(row["image"]), printable(row["label"]), row["score"], *row["box"]) for row in rows]
    headers, formats = ("image", "label", "score", "x1", "y1", "x2", "y2"), ("", "", ".3f", *[".1f"] * 4)
    return tabulate(cells, headers, floatfmt=formats, disable_numparse=[0, 1])
