"""What a port costs: counts on any target, and times on a card."""

import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from PIL.Image import Image

from ttport.common.images import load_image
from ttport.common.runner import TRACE_REGION_SIZE, Runner
from ttport.common.tensors import Device, api
from ttport.models.port import Port
from ttport.models.run import Job, Report
from ttport.targets import Target, close_device
from ttport.targets.calls import intercepted
from ttport.verify.costs.device_counts import Counts, count_frame
from ttport.verify.costs.matrix_work import Work, work_of

_MODES = {"eager": (False, 1), "traced": (True, 1), "traced, two queues": (True, 2)}


class Timing(NamedTuple):
    """From photos in memory to outputs on the host, preprocessing included."""

    median: float  # seconds for one batch, with nothing else under way
    slowest: float
    photos_per_second: float  # with each batch prepared while the one before it runs


@dataclass(frozen=True)
class Costs:
    """Of one frame on one chip, between its upload and its download."""

    shape: tuple[int, ...]
    work: Work
    counts: Counts | None  # only real ttnn knows its device ops


def costs(port: Port, device: Device, image: Image, in_dram: bool = False) -> Costs:
    ttnn, counts = api(device), None
    work: list[Work] = []
    with Runner(port, device, traced=False, in_dram=in_dram) as runner:
        runner.prepare([image])

        def forward() -> None:
            work.clear()  # the first frame may run in part twice, to find where its results fit
            runner.forward()

        with intercepted(ttnn, lambda call: work.append(work_of(call))):
            forward()
            if hasattr(ttnn, "graph"):
                counts = count_frame(ttnn, forward)
    return Costs(port.frame(image)["pixels"].shape[1:3], sum(work, Work()), counts)


def timed(runner: Runner, batch: list[Image], frames: int) -> Timing:
    runner(batch)  # it compiles, and captures the trace
    latencies = []
    for _ in range(frames):
        start = time.perf_counter()
        runner(batch)
        latencies.append(time.perf_counter() - start)
    start = time.perf_counter()
    photos = sum(map(len, runner.stream([batch] * frames)))
    return Timing(statistics.median(latencies), max(latencies), photos / (time.perf_counter() - start))


def bench(
    job: Job, target: Target, photo: Path, chips: int, frames: int, in_dram: bool, report: Report
) -> Iterator[tuple[Costs, dict[str, Timing]]]:
    port, image = job.load(), load_image(photo)
    if target.name == "card":
        device = target.open(chips=chips, trace_region_size=TRACE_REGION_SIZE, num_command_queues=2)
        modes = _MODES
    else:
        device = target.open(chips=chips)
        modes = {}
    timings = {}
    try:
        report("counting")
        found = costs(port, device, image, in_dram)
        for mode, (traced, queues) in modes.items():
            report(f"timing: {mode}")
            with Runner(port, device, traced=traced, queues=queues, in_dram=in_dram) as runner:
                timings[mode] = timed(runner, [image] * chips, frames)
    finally:
        close_device(device)
    yield found, timings
