"""What a port costs: counts on any target, and times on a card."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from PIL.Image import Image

from ttport.common.images import load_image
from ttport.common.runner import TRACE_REGION_SIZE, Runner
from ttport.models.port import Port
from ttport.models.run import Job, Report, on_target, silent
from ttport.targets import Device, Target, api, close_device
from ttport.targets.calls import intercepted
from ttport.verify.costs.device_counts import Counts, can_count, count_frame
from ttport.verify.costs.matrix_work import Work, work_of
from ttport.verify.costs.timing import Timing, timed


class _Mode(NamedTuple):
    name: str
    traced: bool
    queues: int


_MODES = (_Mode("eager", False, 1), _Mode("traced", True, 1), _Mode("traced, two queues", True, 2))


@dataclass(frozen=True)
class Costs:
    """Of one frame on one chip, between its upload and its download."""

    shape: tuple[int, ...]  # the input's height and width
    work: Work
    counts: Counts | None  # only real ttnn knows its device ops


class Benched(NamedTuple):
    costs: Costs
    timings: dict[str, Timing]  # by mode, from a target that measures time


def costs(port: Port, device: Device, image: Image, in_dram: bool = False) -> Costs:
    ttnn = api(device)
    work: list[Work] = []
    with Runner(port, device, traced=False, in_dram=in_dram) as runner:
        runner.prepare([image])

        def forward() -> None:
            work.clear()  # the first frame may run in part twice, to find where its results fit
            runner.forward()

        with intercepted(ttnn, lambda call: work.append(work_of(call))):
            forward()
            counts = count_frame(ttnn, forward) if can_count(ttnn) else None
    _, height, width, _ = port.frame(image)["pixels"].shape
    return Costs((height, width), sum(work, Work()), counts)


def bench(
    job: Job, target: Target, photo: Path, chips: int, frames: int, in_dram: bool, report: Report = silent
) -> Benched:
    (found,) = on_target(target, _on_device, job, target, photo, chips, frames, in_dram, report=report)
    return found


def _on_device(
    job: Job, target: Target, photo: Path, chips: int, frames: int, in_dram: bool, report: Report
) -> Iterator[Benched]:
    port = job.load()
    image = load_image(photo)
    if target.measures_time:
        device = target.open(chips=chips, trace_region_size=TRACE_REGION_SIZE, num_command_queues=2)
    else:
        device = target.open(chips=chips)
    try:
        report("counting")
        found = Benched(costs(port, device, image, in_dram), timings={})
        if target.measures_time:
            for mode in _MODES:
                report(f"timing: {mode.name}")
                with Runner(port, device, traced=mode.traced, queues=mode.queues, in_dram=in_dram) as runner:
                    found.timings[mode.name] = timed(runner, [image] * chips, frames)
    finally:
        close_device(device)
    yield found
