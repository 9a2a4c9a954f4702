"""What shadow adds to a warm frame of a port, in time and memory: ``python -m benchmarks.shadow MODEL``."""

import functools
import mmap
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import typer
from tabulate import tabulate

from ttport.common.images import load_image, sample_photo
from ttport.models import load_port
from ttport.models.run import Session
from ttport.targets import Emulator, close_device, resolve

_WARM_UP_FRAMES = 3


def main(model: str, weights: str | None = None, frames: int = 100) -> None:
    shadow, port, photo = resolve("shadow"), load_port(model, weights), load_image(sample_photo())
    devices = shadow.open(), Emulator(shadow.platform).open()
    on_shadow, on_emulator = (functools.partial(Session(port, device), photo) for device in devices)
    for _ in range(_WARM_UP_FRAMES):
        found, expected = on_shadow().outputs, on_emulator().outputs
    same_bits = all(np.array_equal(found[name], expected[name]) for name in expected)

    memory_before = _resident_megabytes()
    turns = [(_cpu_seconds(on_shadow), _cpu_seconds(on_emulator)) for _ in range(frames)]
    slow, fast = map(statistics.median, zip(*turns, strict=True))
    row = [str(shadow), slow, fast, slow / fast, same_bits, memory_before, _resident_megabytes()]
    headers = ["target", "CPU s a frame", "on the emulator", "ratio", "same bits", "MB before", f"after {frames}"]
    print(tabulate([row], headers, "github", floatfmt=".3f"))
    for device in devices:
        close_device(device)


def _cpu_seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def _resident_megabytes() -> int:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * mmap.PAGESIZE // 10**6


if __name__ == "__main__":
    typer.run(main)
