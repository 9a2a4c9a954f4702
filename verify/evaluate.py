"""Running a port and its original over many photos: here or on a Dask cluster, with each result kept as it comes."""

import functools
import hashlib
import inspect
import json
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ttport.common.detections import Detections
from ttport.common.files import read_json, write_text
from ttport.common.images import load_image
from ttport.models.port import Port, detections_of
from ttport.models.run import Job, Session, on_target
from ttport.rules.errors import BadInputError, MissingExtraError, TTPortError
from ttport.targets import Target

FORMAT_VERSION = 1
LOWEST_SCORE = 0.001
MOST_DETECTIONS = 300  # in one photo; COCO counts up to 100 of each category
_one_photo_at_a_time = threading.Lock()  # a worker's threads share one device


class Pair(NamedTuple):
    size: tuple[int, int]
    port: Detections
    original: Detections


Outcome = Pair | TTPortError


class Store:
    """A file for each photo, in a folder that is named after everything else that decides the result."""

    def __init__(self, root: Path, job: Job, port: Port, target: Target) -> None:
        code = [path.read_bytes() for path in sorted(Path(inspect.getfile(type(port))).parent.glob("*.py"))]
        digest = hashlib.sha256(repr((version("ttport"), type(port), code, job.size, port.plan, target)).encode())
        for name, values in sorted(port.weights.items()):
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(values).data)
        self.folder = root / digest.hexdigest()[:16]

    def _path(self, photo: Path) -> Path:
        return self.folder / f"{hashlib.sha256(photo.read_bytes()).hexdigest()[:32]}.json"

    def get(self, photo: Path) -> Pair | None:
        if not photo.is_file() or not (path := self._path(photo)).exists():
            return None
        stored = read_json(path)
        if stored["format"] != FORMAT_VERSION:
            raise BadInputError(f"{path} has format {stored['format']}, and this ttport reads {FORMAT_VERSION}")
        lists = [np.array(stored[side], np.float32).reshape(-1, 6) for side in ("port", "original")]
        return Pair(tuple(stored["size"]), *(Detections(x[:, :4], x[:, 4], x[:, 5].astype(int)) for x in lists))

    def put(self, photo: Path, pair: Pair) -> None:
        port, original = (np.column_stack([x.boxes, x.scores, x.labels]).tolist() for x in pair[1:])
        stored = {"format": FORMAT_VERSION, "size": pair.size, "port": port, "original": original}
        write_text(self._path(photo), json.dumps(stored))


@functools.lru_cache(1)
def _loaded(job: Job, target: Target) -> tuple[Session, Callable[..., Any]]:
    port = job.load()
    return Session(port, target.open()), port.original()


def _detect(job: Job, target: Target, photo: Path, contents: bytes | None = None) -> Outcome:
    try:
        image = load_image(photo, contents)
    except BadInputError as error:
        return error
    with _one_photo_at_a_time:
        session, original = _loaded(job, target)
        found = (detections_of(session.port, run(image), LOWEST_SCORE)[:MOST_DETECTIONS] for run in (session, original))
        return Pair(image.size, *found)


def _here(job: Job, target: Target, photos: Sequence[Path], report: Any) -> Iterator[tuple[Path, Outcome]]:
    try:
        yield from ((photo, _detect(job, target, photo)) for photo in photos)
    finally:
        _loaded.cache_clear()


def _on_cluster(job: Job, target: Target, photos: Sequence[Path], scheduler: str) -> Iterator[tuple[Path, Outcome]]:
    """Photos are sent as bytes, a few for each worker at a time. Dask runs a lost worker's tasks again elsewhere."""
    try:
        import distributed
    except ImportError:
        raise MissingExtraError('--scheduler needs Dask: pip install ".[cluster]"') from None
    with distributed.Client(scheduler) as client:
        waiting, running = deque(photos), dict[Any, Path]()
        while waiting or running:
            if waiting and len(running) < 2 * max(len(client.nthreads()), 1):
                photo = waiting.popleft()
                try:
                    running[client.submit(_detect, job, target, photo, photo.read_bytes(), pure=False)] = photo
                except OSError as error:
                    yield photo, BadInputError(f"cannot read {photo}: {error.strerror}")
                continue
            for future in distributed.wait(list(running), return_when="FIRST_COMPLETED").done:
                photo = running.pop(future)
                try:
                    yield photo, future.result()
                except distributed.KilledWorker:
                    yield photo, TTPortError(f"every worker that ran {photo} died")


def detect_all(
    job: Job, port: Port, target: Target, photos: Sequence[Path], root: Path, scheduler: str | None = None
) -> Iterator[tuple[Path, Outcome]]:
    """Each photo once, in no fixed order. Those that an earlier run finished under ``root`` are not run again."""
    store, pending = Store(root, job, port, target), []
    for photo in dict.fromkeys(photos):
        if kept := store.get(photo):
            yield photo, kept
        else:
            pending.append(photo)
    if not pending:
        return
    fresh = (
        _on_cluster(job, target, pending, scheduler) if scheduler else on_target(target, _here, job, target, pending)
    )
    for photo, outcome in fresh:
        if isinstance(outcome, Pair):
            store.put(photo, outcome)
        yield photo, outcome
