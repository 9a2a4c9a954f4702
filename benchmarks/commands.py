"""Each command as a new process, beside a script that does the same job where there is one."""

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
_YOLOX = f"""
import os, numpy, onnxruntime, PIL.Image
pixels = numpy.array(PIL.Image.open({str(sample_photo())!r}).resize((416, 416)), numpy.float32).transpose(2, 0, 1)
session = onnxruntime.InferenceSession(os.environ["TTPORT_DATA"] + "/onnx/yolox_nano.onnx")
print(session.run(None, {{session.get_inputs()[0].name: pixels[None]}}))
"""
PEERS = {"DETR in transformers": _DETR, "YOLOX in ONNX Runtime": _YOLOX}
YOLOX = "{data}/onnx/yolox_nano.onnx --config yolox"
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
    "`new --from yolox_nano.onnx`": f"new nano --from {YOLOX}",
    "`detect yolox_nano.onnx`": f"detect {YOLOX} --target emulator",
    "`verify yolox_nano.onnx --layers`": f"verify {YOLOX} --layers --target emulator",
    "`export yolox_nano.onnx`": f"export {YOLOX} nano",
    "`check yolox_nano.onnx --no-build`": f"check {YOLOX} --no-build",
    "`check detr --no-build`": "check detr --no-build",
    "`estimate detr`": "estimate detr",
    "`probe P5`": "probe P5 --target emulator",
}
PEER_OF = {
    "detect detr --target emulator": "DETR in transformers",
    f"detect {YOLOX} --target emulator": "YOLOX in ONNX Runtime",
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
    peers = {name: python("-c", PEERS[name]) for name in {PEER_OF.get(JOBS[job]) for job in jobs} if name}
    for job in jobs:
        words = (word.format(data=data()) for word in JOBS[job].split())
        time = python("-m", "ttport.cli", *words, cold="first run" in job)
        peer = PEER_OF.get(JOBS[job], "")
        yield job, f"{time:.2f} s", peer, f"{time / peers[peer]:.2f}x" if peer else ""
