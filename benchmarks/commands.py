"""Each command as a new process, beside the script that users would otherwise run."""

import functools
import os
import subprocess
import sys
import tempfile

from benchmarks.inputs import data, scratch
from benchmarks.timing import seconds
from ttport.common.images import sample_photo

HEADERS = ("command", "time", "peer", "peer's time over it")
_DETR = f"""
from transformers import pipeline
print(pipeline("object-detection", "facebook/detr-resnet-50")({str(sample_photo())!r}))
"""
PEERS = {"transformers' DETR": _DETR, "import torch": "import torch", "import typer": "import typer"}
FACE = "ultraface-slim --weights {data}/ssd/ultraface-slim-320"
JOBS = {
    "--help": ("--help", "import typer"),
    "new": ("new tiny", "import torch"),
    "doctor": ("doctor", "import torch"),
    "detect detr, the first run": ("detect detr --target emulator", "transformers' DETR"),
    "detect detr": ("detect detr --target emulator", "transformers' DETR"),
    "verify detr": ("verify detr --target emulator", "transformers' DETR"),
    "detect ultraface-slim": (f"detect {FACE} --target emulator", "import torch"),
    "detect ultraface-slim, 126 photos": (f"detect {FACE} {{data}}/coco/images --target emulator", "import torch"),
    "tune ultraface-slim": (f"tune {FACE} {{data}}/coco/images --threshold 0.3 --agreement 0.9", "import torch"),
    "bench ultraface-slim": (f"bench {FACE} --target emulator", "import torch"),
    "check ultraface-slim": (f"check {FACE}", "import torch"),
    "eval detr --size 96, 126 photos": (
        "eval detr {data}/coco/instances.json --size 96 --target emulator",
        "import torch",
    ),
    "probe P5": ("probe P5 --target emulator", "import torch"),
    "run, an empty script": (f"run {os.devnull}", "import torch"),
}


def python(*arguments: str, cold: bool = False) -> float:
    with tempfile.TemporaryDirectory(dir=scratch().name) as folder:
        options = {"cwd": folder, "env": os.environ | ({"NUMBA_CACHE_DIR": folder} if cold else {})}
        return seconds(lambda: subprocess.run([sys.executable, *arguments], capture_output=True, check=True, **options))


def warm(*arguments: str) -> float:
    return min(python(*arguments) for _ in range(2))


@functools.cache
def peer_time(name: str) -> float:
    return warm("-c", PEERS[name])


def row(job: str) -> tuple[object, ...]:
    line, peer = JOBS[job]
    arguments = ["-m", "ttport.cli", *(word.format(data=data()) for word in line.split())]
    time = python(*arguments, cold=True) if "first run" in job else warm(*arguments)
    return (
        f"`{job}`" if "," not in job else "`{}`,{}".format(*job.split(",")),
        f"{time:.2f} s",
        peer,
        f"{peer_time(peer) / time:.1f}x",
    )
