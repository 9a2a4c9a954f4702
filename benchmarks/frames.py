"""A full-size photo on the emulator, beside the float32 original in torch or ONNX Runtime."""

import functools
from collections.abc import Iterator

from benchmarks.inputs import port_arguments
from benchmarks.timing import Row, best_times
from ttport.common.images import load_image, sample_photo
from ttport.models import PORTS, load_port
from ttport.models.run import Session
from ttport.targets import open_device

HEADERS = ("port", "emulator", "original", "time over the original's")
JOBS = list(PORTS)


def rows(jobs: list[str]) -> Iterator[Row]:
    photo = load_image(sample_photo())
    for model in jobs:
        port = load_port(*port_arguments(model))
        runs = {"emulator": Session(port, open_device("emulator")), "original": port.original()}
        times = best_times({name: functools.partial(run, photo) for name, run in runs.items()}, rounds=1)
        emulated, original = times.values()
        yield model, f"{emulated:.2f} s", f"{original:.3f} s", f"{emulated / original:.1f}x"
