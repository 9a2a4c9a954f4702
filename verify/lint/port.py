"""Running a port through real ttnn on the mock device."""

from collections.abc import Iterator
from pathlib import Path

from ttport.common.executor import Executor
from ttport.common.images import load_image
from ttport.models.run import Job, Report, on_target, silent
from ttport.targets import Target, api
from ttport.verify.costs.device_counts import count_frame
from ttport.verify.lint.broken_rules import watching_rules
from ttport.verify.lint.checked import Checked
from ttport.verify.lint.stops import stop_at_error


def check_port(job: Job, target: Target, photo: Path, report: Report = silent) -> Checked:
    """The counts are those of the second frame, between its upload and its download."""
    (found,) = on_target(target, _run_port, job, target, photo, report=report)
    return found


def _run_port(job: Job, target: Target, photo: Path, report: Report) -> Iterator[Checked]:
    port = job.load()
    device = target.open()
    ttnn = api(device)
    pixels = port.preprocess(load_image(photo))
    found = Checked(needs_one_trace=True)
    try:
        with watching_rules(ttnn) as breaches:
            found.breaches = breaches  # those before a refusal count too
            model = port.build(device, observer=lambda name, _: report(name))
            run = Executor(model, device, port)
            inputs = run.upload(pixels)
            run(inputs)
        dram = ttnn.get_memory_view(device, ttnn.BufferType.DRAM)
        found.counts = count_frame(ttnn, lambda: run(inputs))
        found.counts.peak_dram += dram.total_bytes_allocated_per_bank * dram.num_banks
        found.counts.round_trips = max(found.counts.downloads, found.counts.uploads)
    except Exception as error:
        found.stop = stop_at_error(error, ttnn)
    yield found
