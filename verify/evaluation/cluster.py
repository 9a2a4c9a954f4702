"""Running photos on the workers of a Dask cluster."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType

from ttport.models.port import Port
from ttport.models.run import Job
from ttport.rules.errors import BadInputError, MissingExtraError, TTPortError
from ttport.rules.platforms import Platform
from ttport.targets import Target
from ttport.verify.evaluation import fingerprint
from ttport.verify.evaluation.pairs import Pair, PairDetector, PhotoResult

_PHOTOS_PER_WORKER = 2  # one that runs, and the next


@dataclass(frozen=True)
class Task:
    """What a worker loads."""

    job: Job
    target: Target
    model: str  # the fingerprint that its port must have


class Cluster:
    """However a run ends, closing this makes the workers close their devices."""

    def __init__(self, scheduler: str) -> None:
        try:
            import distributed
        except ImportError:
            raise MissingExtraError('--scheduler needs Dask: pip install ".[cluster]"') from None
        self._dask: ModuleType = distributed
        self._client = self._dask.Client(scheduler)

    def close(self) -> None:
        with self._client:
            self._client.run(_worker_release, on_error="ignore")

    def with_known_grid(self, target: Target) -> Target:
        """A worker is asked, as this machine's own card may be a worker's."""
        if target.grid_is_known:
            return target
        platform = self._client.submit(_worker_platform, target, pure=False).result()
        return replace(target, platform=platform, grid_is_known=True)

    def detect(self, task: Task, photos: Sequence[Path]) -> Iterator[PhotoResult]:
        """Photos are sent as bytes, a few at a time. Dask runs a lost worker's photos again elsewhere."""
        waiting = deque(photos)
        running: dict[object, Path] = {}  # by their futures
        try:
            while waiting or running:
                if waiting and len(running) < self._capacity():
                    photo = waiting.popleft()
                    try:
                        contents = photo.read_bytes()
                    except OSError as error:
                        yield photo, BadInputError(f"cannot read {photo}: {error.strerror}")
                    else:
                        future = self._client.submit(_worker_detect, task, photo, contents, pure=False)
                        running[future] = photo
                else:
                    yield from self._take_finished(running)
        finally:
            self._client.cancel(list(running))  # or a waiting photo would open a device again

    def _capacity(self) -> int:
        workers = len(self._client.nthreads())
        return _PHOTOS_PER_WORKER * max(workers, 1)

    def _take_finished(self, running: dict[object, Path]) -> Iterator[PhotoResult]:
        for future in self._dask.wait(list(running), return_when="FIRST_COMPLETED").done:
            photo = running.pop(future)
            try:
                yield photo, future.result()
            except self._dask.KilledWorker:
                yield photo, TTPortError(f"every worker that ran {photo} died")


@dataclass
class _Worker:
    """What a Dask worker's process keeps between photos. Its threads share one device."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    detector: PairDetector | None = None
    task: Task | None = None  # that the detector was loaded for
    first_code: dict[type[Port], str] = field(default_factory=dict)  # Python never imports a module again

    def detector_for(self, task: Task) -> PairDetector:
        if self.detector and self.task == task:
            return self.detector
        self.release()
        port = task.job.load()
        code = fingerprint.of_code(port)
        name = task.job.model
        if self.first_code.setdefault(type(port), code) != code:
            raise TTPortError(f"the code of {name} has changed since a worker loaded it; restart the workers")
        if fingerprint.of_model(port) != task.model:
            raise TTPortError(f"a worker has other code, weights or settings for {name} than this machine")
        self.detector = PairDetector(port, task.target.for_worker())
        self.task = task
        return self.detector

    def release(self) -> None:
        detector = self.detector
        self.detector = None
        if detector:
            detector.close()


_worker = _Worker()


def _worker_platform(target: Target) -> Platform:
    with _worker.lock:
        _worker.release()
        return target.for_worker().opened_platform()


def _worker_detect(task: Task, photo: Path, contents: bytes) -> Pair | TTPortError:
    with _worker.lock:
        detector = _worker.detector_for(task)
        return detector(photo, contents)


def _worker_release() -> None:
    with _worker.lock:
        _worker.release()
