"""Running a port and its original over many photos: here or on a Dask cluster, with each result kept as it comes."""

import contextlib
import hashlib
import json
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL.Image import Image

from ttport.common.detections import Detections
from ttport.common.files import read_json, write_text
from ttport.common.images import load_image
from ttport.common.sources import digest
from ttport.models.port import Port, Result, detections_of
from ttport.models.run import Job, Report, Session, on_target
from ttport.rules.errors import BadInputError, MissingExtraError, TTPortError
from ttport.rules.platforms import Platform
from ttport.targets import Target, close_device
from ttport.verify.evaluation import fingerprint

FORMAT_VERSION = 1
LOWEST_SCORE = 0.001
MOST_DETECTIONS = 300  # in one photo; COCO counts up to 100 of each category


class Pair(NamedTuple):
    size: tuple[int, int]
    port: Detections
    original: Detections


Outcome = Pair | TTPortError


class Store:
    """A file for each photo, in a folder that is named after everything else that decides the result."""

    def __init__(self, root: Path, job: Job, port: Port, target: Target, unrelated: Collection[Path] = ()) -> None:
        """``unrelated`` files may lie beside the port or its weights, and do not count among its settings."""
        self.model = fingerprint.of_model(port)
        surroundings = fingerprint.of_surroundings(job, port, [root, *unrelated])
        self.folder = root / digest([self.model, surroundings, job.size, target.name, target.platform])[:16]

    def _path(self, photo: Path) -> Path:
        return self.folder / f"{hashlib.sha256(photo.read_bytes()).hexdigest()[:32]}.json"

    def get(self, photo: Path) -> Pair | None:
        try:
            path = self._path(photo)
        except OSError:  # reported when the photo is run
            return None
        return read_pair(path) if path.exists() else None

    def put(self, photo: Path, pair: Pair) -> None:
        port, original = (np.column_stack([x.boxes, x.scores, x.labels]).tolist() for x in pair[1:])
        stored = {"format": FORMAT_VERSION, "size": pair.size, "port": port, "original": original}
        write_text(self._path(photo), json.dumps(stored))


def read_pair(path: Path) -> Pair:
    stored = read_json(path)
    try:
        if stored["format"] != FORMAT_VERSION:
            raise TTPortError(f"{path} has format {stored['format']}, and this ttport reads {FORMAT_VERSION}")
        lists = [np.array(stored[side], np.float32).reshape(-1, 6) for side in ("port", "original")]
        return Pair(tuple(stored["size"]), *(Detections(x[:, :4], x[:, 4], x[:, 5].astype(int)) for x in lists))
    except (KeyError, TypeError, ValueError):
        raise BadInputError(f"{path} is not a result of eval; delete it, and its photo runs again") from None


class _Both:
    """A port on an open device, and its original."""

    def __init__(self, port: Port, target: Target) -> None:
        self.port, self.original = port, port.original()
        self.device = target.open()
        try:
            self.session = Session(port, self.device)
        except BaseException:
            self.close()
            raise

    def _found(self, run: Callable[[Image], Result], image: Image) -> Detections:
        return detections_of(self.port, run(image), LOWEST_SCORE)[:MOST_DETECTIONS]

    def __call__(self, photo: Path, contents: bytes | None = None) -> Outcome:
        try:
            image = load_image(photo, contents)
        except BadInputError as error:
            return error
        return Pair(image.size, self._found(self.session, image), self._found(self.original, image))

    def close(self) -> None:
        close_device(self.device)


def _here(job: Job, target: Target, photos: Sequence[Path], report: Report) -> Iterator[tuple[Path, Outcome]]:
    with contextlib.closing(_Both(job.load(), target)) as both:
        for photo in photos:
            yield photo, both(photo)


@dataclass
class _Worker:
    """What a Dask worker's process keeps between photos. Its threads share one device."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    both: _Both | None = None
    loaded_for: tuple[Job, Target, str] | None = None
    first_code: dict[type[Port], str] = field(default_factory=dict)  # Python never imports a module again

    def load(self, job: Job, target: Target, model: str) -> _Both:
        self.release()
        port = job.load()
        code = fingerprint.of_code(port)
        if self.first_code.setdefault(type(port), code) != code:
            raise TTPortError(f"the code of {job.model} has changed since a worker loaded it; restart the workers")
        if fingerprint.of_model(port) != model:
            raise TTPortError(f"a worker has other code, weights or settings for {job.model} than this machine")
        self.both, self.loaded_for = _Both(port, target.for_worker()), (job, target, model)
        return self.both

    def release(self) -> None:
        both, self.both, self.loaded_for = self.both, None, None
        if both:
            both.close()


_worker = _Worker()


def _worker_platform(target: Target) -> Platform:
    with _worker.lock:
        _worker.release()
        return target.for_worker().opened_platform()


def _worker_detect(job: Job, target: Target, model: str, photo: Path, contents: bytes) -> Outcome:
    with _worker.lock:
        both = _worker.both if _worker.loaded_for == (job, target, model) else None
        return (both or _worker.load(job, target, model))(photo, contents)


def _worker_release() -> None:
    with _worker.lock:
        _worker.release()


@contextlib.contextmanager
def _connected(scheduler: str) -> Iterator[Any]:
    """However the run ends, the workers close their devices."""
    try:
        import distributed
    except ImportError:
        raise MissingExtraError('--scheduler needs Dask: pip install ".[cluster]"') from None
    with distributed.Client(scheduler) as client:
        try:
            yield client
        finally:
            client.run(_worker_release, on_error="ignore")


def _on_cluster(
    client: Any, job: Job, target: Target, model: str, photos: Sequence[Path]
) -> Iterator[tuple[Path, Outcome]]:
    """Photos are sent as bytes, a few for each worker at a time. Dask runs a lost worker's tasks again elsewhere."""
    import distributed

    waiting, running = deque(photos), dict[Any, Path]()
    try:
        while waiting or running:
            if waiting and len(running) < 2 * max(len(client.nthreads()), 1):
                photo = waiting.popleft()
                try:
                    contents = photo.read_bytes()
                except OSError as error:
                    yield photo, BadInputError(f"cannot read {photo}: {error.strerror}")
                else:
                    running[client.submit(_worker_detect, job, target, model, photo, contents, pure=False)] = photo
                continue
            for future in distributed.wait(list(running), return_when="FIRST_COMPLETED").done:
                photo = running.pop(future)
                try:
                    yield photo, future.result()
                except distributed.KilledWorker:
                    yield photo, TTPortError(f"every worker that ran {photo} died")
    finally:
        client.cancel(list(running))  # or a waiting photo would open a device again


def detect_all(
    job: Job,
    port: Port,
    target: Target,
    photos: Sequence[Path],
    root: Path,
    scheduler: str | None = None,
    unrelated: Collection[Path] = (),
) -> Iterator[tuple[Path, Outcome]]:
    """Each photo once, in no fixed order. Those that an earlier run finished under ``root`` are not run again."""
    with _connected(scheduler) if scheduler else contextlib.nullcontext() as client:
        if client and not target.grid_is_known:  # this machine's own card may be a worker's
            platform = client.submit(_worker_platform, target, pure=False).result()
            target = replace(target, platform=platform, grid_is_known=True)
        target = target.with_known_grid()
        store, pending = Store(root, job, port, target, unrelated), []
        for photo in dict.fromkeys(photos):
            if kept := store.get(photo):
                yield photo, kept
            else:
                pending.append(photo)
        if not pending:
            return
        if client:
            fresh = _on_cluster(client, job, target, store.model, pending)
        else:
            fresh = on_target(target, _here, job, target, pending)
        for photo, outcome in fresh:
            if isinstance(outcome, Pair):
                store.put(photo, outcome)
            yield photo, outcome
