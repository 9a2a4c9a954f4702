"""Running a port and its original on one photo."""

from pathlib import Path
from typing import NamedTuple

from ttport.common.detections import Detections
from ttport.common.images import load_image
from ttport.models.port import Port, Result, detections_of
from ttport.models.run import Session
from ttport.rules.errors import BadInputError, TTPortError
from ttport.targets import Target, close_device

LOWEST_SCORE = 0.001
MOST_DETECTIONS = 300  # in one photo; COCO counts up to 100 of each category


class Pair(NamedTuple):
    size: tuple[int, int]
    port: Detections
    original: Detections


PhotoResult = tuple[Path, Pair | TTPortError]


class PairDetector:
    """A port on an open device, and its original."""

    def __init__(self, port: Port, target: Target) -> None:
        self.port = port
        self._original = port.original()
        self._device = target.open()
        try:
            self._session = Session(port, self._device)
        except BaseException:
            self.close()
            raise

    def __call__(self, photo: Path, contents: bytes | None = None) -> Pair | TTPortError:
        try:
            image = load_image(photo, contents)
        except BadInputError as error:
            return error
        ours = self._best(self._session(image))
        theirs = self._best(self._original(image))
        return Pair(image.size, ours, theirs)

    def close(self) -> None:
        close_device(self._device)

    def _best(self, result: Result) -> Detections:
        return detections_of(self.port, result, LOWEST_SCORE)[:MOST_DETECTIONS]
