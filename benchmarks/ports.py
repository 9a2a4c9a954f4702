"""Whole ports on the emulator against ttsim, from a photo in memory to the outputs on the host."""

from collections.abc import Iterator
from typing import Any

from benchmarks.inputs import port_arguments
from benchmarks.timing import Row, against_the_simulator, timed_on
from ttport.common.images import load_image, sample_photo
from ttport.models import load_port
from ttport.models.run import Session
from ttport.targets import open_device

HEADERS = ("port", "--size", "ttsim", "emulator", "ratio", "same bits")
JOBS = {"detr": 96, "ultraface-slim": None, "ultraface-rfb": None, "rf-detr": 112}


def one_photo(target: str, release: str, model: str) -> Iterator[tuple[float, Any]]:
    session = Session(load_port(*port_arguments(model), JOBS[model]), open_device(target, release=release))
    photo = load_image(sample_photo())
    yield timed_on(target, lambda: session(photo).outputs)


def rows(jobs: list[str]) -> Iterator[Row]:
    for model in jobs:
        (race,) = against_the_simulator(one_photo, model)
        times = f"{race.simulator:.1f} s", f"{race.emulator * 1e3:.0f} ms"
        yield model, JOBS[model] or "full", *times, f"{race.ratio:.0f}x", race.same_bits
