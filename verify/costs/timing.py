"""Latency and throughput of a runner, by the host's clock."""

import statistics
import time
from typing import NamedTuple

from PIL.Image import Image

from ttport.common.runner import Runner


class Timing(NamedTuple):
    """From photos in memory to outputs on the host, preprocessing included."""

    median: float  # seconds for one batch, with nothing else under way
    slowest: float
    photos_per_second: float  # with each batch prepared while the one before it runs


def timed(runner: Runner, batch: list[Image], frames: int) -> Timing:
    runner(batch)  # it compiles, and captures the trace
    latencies = []
    for _ in range(frames):
        start = time.perf_counter()
        runner(batch)
        latencies.append(time.perf_counter() - start)
    start = time.perf_counter()
    photos = sum(map(len, runner.stream([batch] * frames)))
    seconds = time.perf_counter() - start
    return Timing(statistics.median(latencies), max(latencies), photos / seconds)
