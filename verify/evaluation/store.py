"""Keeping each photo's detections on disk, so that a run resumes."""

import hashlib
import json
from collections.abc import Collection
from pathlib import Path

import numpy as np

from ttport.common.detections import Detections
from ttport.common.files import read_json, write_text
from ttport.common.sources import digest
from ttport.models.port import Port
from ttport.models.run import Job
from ttport.rules.errors import BadInputError, TTPortError
from ttport.targets import Target
from ttport.verify.evaluation import fingerprint
from ttport.verify.evaluation.pairs import Pair

FORMAT_VERSION = 1
_COLUMNS = 6  # x1, y1, x2, y2, score and label


class Store:
    """A file for each photo, in a folder that is named after everything else that decides the result."""

    def __init__(self, root: Path, job: Job, port: Port, target: Target, unrelated: Collection[Path] = ()) -> None:
        """``unrelated`` files may lie beside the port or its weights, and do not count among its settings."""
        self.model = fingerprint.of_model(port)
        surroundings = fingerprint.of_surroundings(job, port, [root, *unrelated])
        settings = digest([self.model, surroundings, job.size, target.name, target.platform])
        self.folder = root / settings[:16]

    def _path(self, photo: Path) -> Path:
        contents = hashlib.sha256(photo.read_bytes()).hexdigest()
        return self.folder / f"{contents[:32]}.json"

    def get(self, photo: Path) -> Pair | None:
        try:
            path = self._path(photo)
        except OSError:  # reported when the photo is run
            return None
        return read_pair(path) if path.exists() else None

    def put(self, photo: Path, pair: Pair) -> None:
        stored = {
            "format": FORMAT_VERSION,
            "size": pair.size,
            "port": _as_rows(pair.port),
            "original": _as_rows(pair.original),
        }
        write_text(self._path(photo), json.dumps(stored))


def read_pair(path: Path) -> Pair:
    stored = read_json(path)
    try:
        if stored["format"] != FORMAT_VERSION:
            raise TTPortError(f"{path} has format {stored['format']}, and this ttport reads {FORMAT_VERSION}")
        return Pair(tuple(stored["size"]), _from_rows(stored["port"]), _from_rows(stored["original"]))
    except (KeyError, TypeError, ValueError):
        raise BadInputError(f"{path} is not a result of eval; delete it, and its photo runs again") from None


def _as_rows(found: Detections) -> list[list[float]]:
    rows: list[list[float]] = np.column_stack([found.boxes, found.scores, found.labels]).tolist()
    return rows


def _from_rows(rows: list[list[float]]) -> Detections:
    table = np.array(rows, np.float32).reshape(-1, _COLUMNS)
    return Detections(boxes=table[:, :4], scores=table[:, 4], labels=table[:, 5].astype(int))
