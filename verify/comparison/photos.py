"""Verifying a port on a list of photos."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from PIL.Image import Image

from ttport.common.images import load_image
from ttport.models.port import Result
from ttport.models.run import Job, Report, Session, run_photos, silent
from ttport.rules.errors import TTPortError
from ttport.targets import Emulator, Target
from ttport.verify.comparison.verdict import Verdict, check_photo


def verify_photos(
    job: Job,
    target: Target,
    photos: Sequence[Path],
    against_emulator: bool = False,
    threshold: float | None = None,
    report: Report = silent,
) -> Iterator[Verdict | TTPortError]:
    """A verdict for each photo, or the error that made it unreadable."""
    target.with_values()
    if against_emulator and not target.can_check_emulator:
        raise TTPortError("comparing the emulator with itself shows nothing; add --target sim or --target card")
    if against_emulator:
        target = target.with_known_grid()
    port = job.load()
    job = dataclasses.replace(job, stages=job.stages or tuple(port.tolerances))
    expect: Callable[[Image], Result]
    if against_emulator:
        device = Emulator(target.platform).open()
        expect = Session(port, device, stages=job.stages)
    else:
        expect = port.original()
    for photo, result in zip(photos, run_photos(job, port, target, photos, report), strict=True):
        if isinstance(result, TTPortError):
            yield result
        else:
            report("running the emulator" if against_emulator else "running the original")
            yield check_photo(port, result, expect(load_image(photo)), threshold, exact=against_emulator)
