"""The kinds of file that the commands write. An output may replace only a file of its own kind."""

import re
from pathlib import Path

from ttport.common.files import Kind, read_json

PICTURE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
DRAWN_BY = "ttport detect"  # in a picture's EXIF tag for the software that made it
_SOFTWARE_TAG = 0x0131
_DETECTION_KEYS = {"image", "label", "category_id", "score", "box"}
_REPORT_OPENING = re.compile(rb"<!doctype html>.*default-src 'none'; img-src data:.*<title>[A-Z]{4}", re.DOTALL)


def _holds_detections(path: Path) -> bool:
    stored = read_json(path)
    if not isinstance(stored, list):
        return isinstance(stored, dict) and not stored
    return all(isinstance(row, dict) and row.keys() == _DETECTION_KEYS for row in stored)


def _holds_plan(path: Path) -> bool:
    stored = read_json(path)
    return isinstance(stored, dict) and (not stored or stored.keys() >= {"format", "default", "layers"})


def _holds_estimate(path: Path) -> bool:
    stored = read_json(path)
    return isinstance(stored, dict) and (not stored or "estimated_ms" in stored)


def _holds_constants(path: Path) -> bool:
    stored = read_json(path)
    return isinstance(stored, dict) and stored.keys() >= {"format", "constants"}


def _holds_report(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_REPORT_OPENING.match(file.read(1000)))


def _holds_drawing(path: Path) -> bool:
    from PIL import Image

    try:
        with Image.open(path) as picture:
            return picture.getexif().get(_SOFTWARE_TAG) == DRAWN_BY
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False


def drawing_mark() -> bytes:
    """The EXIF data that tells a picture with boxes from a user's photo."""
    from PIL import Image

    exif = Image.Exif()
    exif[_SOFTWARE_TAG] = DRAWN_BY
    return exif.tobytes()


DETECTIONS = Kind("a list of detections from ttport", _holds_detections, (".json",))
PLAN = Kind("a precision plan", _holds_plan, (".json",))
ESTIMATE = Kind("an estimate from ttport", _holds_estimate, (".json",))
CONSTANTS = Kind("a cost model's constants", _holds_constants, (".json",))
REPORT = Kind("a report from ttport", _holds_report, (".html",))
DRAWING = Kind("a picture that ttport drew", _holds_drawing, tuple(PICTURE_FORMATS))
