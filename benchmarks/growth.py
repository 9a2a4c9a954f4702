"""Time and memory at ten times the pixels, boxes or photos."""

import tracemalloc
from collections.abc import Callable, Iterator

from benchmarks import host
from benchmarks.inputs import port_arguments
from benchmarks.timing import Row, best_times
from ttport.common.images import load_image, sample_photo
from ttport.models import load_port
from ttport.models.run import Job, Session, run_photos
from ttport.targets import open_device, resolve

HEADERS = ("job", "time", "peak memory")
Run = Callable[[], object]


def detr(scale: int) -> Run:
    session = Session(load_port("detr", size=round(250 * scale**0.5)), open_device("emulator"))
    photo = load_image(sample_photo())
    return lambda: session(photo)


def large_photo(scale: int) -> Run:
    session = Session(load_port(*port_arguments("ultraface-slim")), open_device("emulator"))
    photo = load_image(sample_photo()).resize((round(3000 * scale**0.5), round(4000 * scale**0.5)))
    return lambda: session(photo)


def many_photos(scale: int) -> Run:
    job = Job(*port_arguments("ultraface-slim"))
    return lambda: sum(1 for _ in run_photos(job, job.load(), resolve("emulator"), [sample_photo()] * 20 * scale))


JOBS: dict[str, Callable[[int], Run]] = {
    "DETR, from --size 250": detr,
    "UltraFace, from a photo of 12 million pixels": large_photo,
    "UltraFace, from 20 photos": many_photos,
    "NMS, from 3,000 boxes": lambda scale: host.nms_calls(3000 * scale, "clustered")["NumPy"],
}


def peak_bytes(run: Run) -> int:
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def rows(jobs: list[str]) -> Iterator[Row]:
    for job in jobs:
        runs = {"usual": JOBS[job](1), "tenfold": JOBS[job](10)}
        times = best_times(runs, rounds=2)
        peaks = {size: peak_bytes(run) for size, run in runs.items()}
        yield job, f"{times['tenfold'] / times['usual']:.1f}x", f"{peaks['tenfold'] / peaks['usual']:.1f}x"
