"""The emulator against ttsim: ``python benchmarks/emulator.py``, with ttnn 0.76.0 on an idle machine."""

import resource
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from PIL import Image
from tabulate import tabulate
from timing import best_times, seconds

from ttport.common.images import load_image, sample_photo
from ttport.common.tensors import download, upload
from ttport.models import load_port
from ttport.models.run import Session
from ttport.targets import api, open_device, resolve
from ttport.targets.child import in_child


def matmul(device: Any) -> Callable[[], np.ndarray]:
    ttnn, rng = api(device), np.random.default_rng(0)
    a, b = (upload(rng.normal(size=shape), device) for shape in ((512, 1024), (1024, 512)))
    config = ttnn.WormholeComputeKernelConfig(math_fidelity=ttnn.MathFidelity.HiFi4)
    return lambda: download(ttnn.matmul(a, b, compute_kernel_config=config))


def detr(device: Any) -> Callable[[], np.ndarray]:
    session, photo = Session(load_port("detr", size=96), device), load_image(sample_photo())
    return lambda: session(photo).outputs["logits"]


JOBS = {"matmul 512x1024x512, HiFi4": matmul, "DETR, --size 96": detr}


def timed(target: str, release: str, job: str) -> Iterator[tuple[float, np.ndarray]]:
    run = JOBS[job](open_device(target, release=release))
    result = run()  # also compiles the kernels and prepares the weights
    yield best_times({job: run})[job] if target == "emulator" else seconds(run), result


def full_size_photo() -> Iterator[tuple[float, float]]:
    session = Session(load_port("detr"), open_device("emulator"))
    photo = load_image(sample_photo()).resize((1333, 800), Image.Resampling.BICUBIC)
    session(photo)
    yield seconds(lambda: session(photo)), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main() -> None:
    release, rows = resolve("sim").platform.release, []
    for job in JOBS:
        ((slow, theirs),), ((fast, ours),) = (in_child(timed, target, release, job) for target in ("sim", "emulator"))
        rows.append((job, f"{slow:.1f} s", f"{fast * 1e3:.0f} ms", f"{slow / fast:.0f}x", np.array_equal(ours, theirs)))
    print(tabulate(rows, ("", "ttsim", "emulator", "ratio", "same bits"), "github"))
    ((time, memory),) = in_child(full_size_photo)
    print(f"\nDETR at 800x1333 on the emulator: {time:.1f} s, peak memory {memory:.2f} GB")


if __name__ == "__main__":
    main()
