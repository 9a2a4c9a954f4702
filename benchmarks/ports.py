"""Whole ports on the emulator against ttsim, from a photo in memory to the outputs on the host."""

from collections.abc import Iterator

from benchmarks.inputs import port_arguments
from benchmarks.timing import Row, Timed, against_the_simulator, timed_on
from ttport.common.images import load_image, sample_photo
from ttport.models import load_port
from ttport.models.run import Session
from ttport.targets import Target

HEADERS = ("port", "--size", "ttsim", "emulator", "ratio", "same bits")
JOBS = {"detr": 96, "ultraface-slim": None, "ultraface-rfb": None, "rf-detr": 112, "yolox": None, "deimv2": None}


def one_photo(target: Target, model: str) -> Iterator[Timed]:
    session = Session(load_port(*port_arguments(model), JOBS[model]), target.open())
    photo = load_image(sample_photo())
    time, result = timed_on(target, lambda: session(photo))
    yield time, list(result.outputs.values())


def rows(jobs: list[str]) -> Iterator[Row]:
    for model in jobs:
        (race,) = against_the_simulator(one_photo, model)
        times = f"{race.simulator:.1f} s", f"{race.emulator * 1e3:.0f} ms"
        yield model, JOBS[model] or "full", *times, f"{race.ratio:.0f}x", race.same_bits
