"""Running a port and its original over many photos, with each result kept as it comes."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from ttport.models.port import Port
from ttport.models.run import Job, Report, on_target
from ttport.targets import Target
from ttport.verify.evaluation.cluster import Cluster, Task
from ttport.verify.evaluation.pairs import Pair, PairDetector, PhotoResult
from ttport.verify.evaluation.store import Store


def detect_all(
    job: Job,
    port: Port,
    target: Target,
    photos: Sequence[Path],
    root: Path,
    scheduler: str | None = None,
    unrelated: Collection[Path] = (),
) -> Iterator[PhotoResult]:
    """Each photo once, in no fixed order. Those that an earlier run finished under ``root`` are not run again."""
    with contextlib.ExitStack() as stack:
        cluster = None
        if scheduler:
            cluster = stack.enter_context(contextlib.closing(Cluster(scheduler)))
            target = cluster.with_known_grid(target)
        target = target.with_known_grid()
        store = Store(root, job, port, target, unrelated)
        pending = []
        for photo in dict.fromkeys(photos):
            if kept := store.get(photo):
                yield photo, kept
            else:
                pending.append(photo)
        if not pending:
            return
        if cluster:
            fresh = cluster.detect(Task(job, target, store.model), pending)
        else:
            fresh = on_target(target, _detect_here, job, target, pending)
        for photo, result in fresh:
            if isinstance(result, Pair):
                store.put(photo, result)
            yield photo, result


def _detect_here(job: Job, target: Target, photos: Sequence[Path], report: Report) -> Iterator[PhotoResult]:
    with contextlib.closing(PairDetector(job.load(), target)) as detector:
        for photo in photos:
            yield photo, detector(photo)
