"""Each command as a new process, beside a script that does its job or, failing that, only imports."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.inputs import data
from benchmarks.timing import Row, seconds
from ttport.common.images import sample_photo

HEADERS = ("command", "time", "peer", "time over the peer's")
_LONG_RUN = 20  # seconds
_DETR = f"""
from transformers import pipeline
print(pipeline("object-detection", "facebook/detr-resnet-50")({str(sample_photo())!r}))
"""
PEERS = {"DETR in transformers": _DETR, "import torch": "import torch", "import typer": "import typer"}
FACE = "ultraface-slim --weights {data}/ssd/ultraface-slim-320"
JOBS = {
    "`--help`": "--help",
    "`new`": "new tiny",
    "`doctor`": "doctor",
    "`run`, an empty script": "run empty.py",
    "`detect detr`, the first run": "detect detr --target emulator",
    "`detect detr`": "detect detr --target emulator",
    "`verify detr`": "verify detr --target emulator",
    "`eval detr --size 64`, 126 photos": "eval detr {data}/coco/instances.json --size 64 --target emulator",
    "`detect ultraface-slim`": f"detect {FACE} --target emulator",
    "`detect ultraface-slim`, 126 photos": f"detect {FACE} {{data}}/coco/images --target emulator",
    "`tune ultraface-slim --stages 1`": f"tune {FACE} {{data}}/coco/images --stages 1 --threshold 0.3 --agreement 0.9",
    "`bench ultraface-slim`": f"bench {FACE} --target emulator",
    "`check ultraface-slim`": f"check {FACE}",
    "`probe P5`": "probe P5 --target emulator",
}
PEER_OF = {
    "--help": "import typer",
    "detect detr --target emulator": "DETR in transformers",
    "verify detr --target emulator": "DETR in transformers",
}


def python(*arguments: str, cold: bool = False) -> float:
    """The quicker of two runs. After a long one, warming up would change too little to wait for."""
    first = _one_run(arguments, cold)
    if cold or first >= _LONG_RUN:
        return first
    return min(first, _one_run(arguments, cold))


def _one_run(arguments: Sequence[str], cold: bool) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "empty.py").touch()
        environment = dict(os.environ)
        if cold:
            environment["NUMBA_CACHE_DIR"] = folder
        command = [sys.executable, *arguments]
        return seconds(lambda: subprocess.run(command, capture_output=True, check=True, cwd=folder, env=environment))


def rows(jobs: list[str]) -> Iterator[Row]:
    peers = {name: python("-c", script) for name, script in PEERS.items()}
    for job in jobs:
        words = (word.format(data=data()) for word in JOBS[job].split())
        time = python("-m", "ttport.cli", *words, cold="first run" in job)
        peer = PEER_OF.get(JOBS[job], "import torch")
        yield job, f"{time:.2f} s", peer, f"{time / peers[peer]:.2f}x"
