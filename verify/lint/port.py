"""Running a port through real ttnn on the mock device: first as a dry run, and then with its kernels."""

import contextlib
import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ttport.common.executor import Executor
from ttport.common.images import load_image
from ttport.models.run import Job, Report, on_target, silent
from ttport.rules.errors import TTPortError
from ttport.rules.platforms import Platform
from ttport.targets import Mock, api
from ttport.targets.dry import Dry
from ttport.verify.costs.device_counts import counted_by_call
from ttport.verify.lint.broken_rules import watching_rules
from ttport.verify.lint.checked import Checked
from ttport.verify.lint.stops import Stop, stop_at_error


def check_port(job: Job, platform: Platform, photo: Path, report: Report = silent) -> Checked:
    """A dry run. The counts are those of the second frame, between its upload and its download."""
    (found,) = on_target(Dry(platform), _dry_run, job, platform, photo, report=report)
    return found


def build_port(job: Job, platform: Platform, photo: Path, workers: int, report: Report = silent) -> Stop | None:
    """One frame with every kernel built. The other workers each build a share of them into ttnn's cache meanwhile."""

    def build_ahead(worker: int) -> None:
        target = Dry(platform, builds=(worker, workers - 1))
        with contextlib.suppress(TTPortError):  # the whole frame meets the same error, and reports it
            list(on_target(target, _one_frame, job, target, photo))

    with ThreadPoolExecutor(workers) as pool:
        for worker in range(workers - 1):
            pool.submit(build_ahead, worker)
        (stop,) = on_target(Mock(platform), _one_frame, job, Mock(platform), photo, report=report)
    return stop


def _dry_run(job: Job, platform: Platform, photo: Path, report: Report) -> Iterator[Checked]:
    port = job.load()
    device = Dry(platform).open()
    ttnn = api(device)
    pixels = port.preprocess(load_image(photo))
    found = Checked(needs_one_trace=True, is_dry=True)
    try:
        with watching_rules(ttnn) as breaches:
            found.breaches = breaches  # those before a refusal count too
            run = Executor(port.build(device, observer=lambda name, _: report(f"dry run: {name}")), device, port)
            inputs = run.upload(pixels)
            run(inputs)
        with counted_by_call(ttnn) as found.counts:
            run(inputs)
        found.counts.round_trips = max(found.counts.downloads, found.counts.uploads)
    except Exception as error:
        found.stop = stop_at_error(error, ttnn)
    yield found


def _one_frame(job: Job, target: Mock, photo: Path, report: Report) -> Iterator[Stop | None]:
    port = job.load()
    device = target.open()
    numbers = itertools.count(1)
    model = port.build(device, inspector=lambda layer, _: report(f"building layer {next(numbers)}: {layer.name}"))
    try:
        run = Executor(model, device, port)
        run(run.upload(port.preprocess(load_image(photo))))
    except Exception as error:
        yield stop_at_error(error, api(device))
    else:
        yield None
