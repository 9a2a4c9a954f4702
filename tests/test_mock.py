"""Real ttnn on its mock device: it compiles every kernel, and refuses what a card would. Each test has a process."""

import contextlib
import subprocess
import sys

import numpy as np
import pytest
from generated_calls import outcome
from PIL import Image

from ttport.common.nms import DeviceNms
from ttport.common.tensors import upload
from ttport.models import load_port
from ttport.models.run import Session
from ttport.targets import api, open_device, resolve
from ttport.targets.child import in_child

pytestmark = pytest.mark.mock


@contextlib.contextmanager
def device_ops(ttnn, mode="NORMAL"):
    names = []
    ttnn.graph.begin_graph_capture(getattr(ttnn.graph.RunMode, mode))
    yield names
    started = [
        node["params"]["name"] for node in ttnn.graph.end_graph_capture() if node["node_type"] == "function_start"
    ]
    names += [name for name in started if name.endswith("Operation")]


def output_shapes(model, weights, arch, sizes):
    session = Session(load_port(model, weights), open_device("mock", arch=arch))
    for size in sizes:
        yield {name: values.shape for name, values in session(Image.new("RGB", size)).outputs.items()}


@pytest.mark.parametrize(
    ("arch", "size"),
    [
        ("blackhole", (1333, 800)),
        pytest.param("wormhole", (800, 1333), marks=pytest.mark.slow),
        pytest.param("blackhole", (800, 1333), marks=pytest.mark.slow),
        pytest.param("wormhole", (1333, 800), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_detr_fits_at_full_size(arch, size):
    shapes = {"logits": (1, 1, 100, 92), "scores": (1, 1, 100, 92), "boxes": (1, 1, 100, 4)}
    assert list(in_child(output_shapes, "detr", None, arch, [size])) == [shapes]


@pytest.mark.parametrize("arch", [pytest.param("blackhole", marks=pytest.mark.slow), "wormhole"])
@pytest.mark.parametrize("model", ["ultraface-slim", "ultraface-rfb"])
def test_ultraface_fits(model, arch, face_weights):
    assert list(in_child(output_shapes, model, face_weights[model], arch, [(320, 240)])) == [
        {"selection": (1, 10, 1, 512)}
    ]


def nms_op_counts(count):
    device = open_device("mock")
    suppress = DeviceNms(device, count, 0.3)
    boxes, scores = (upload(np.zeros(shape), device, "float32") for shape in ((1, count, 4), (1, count)))
    for labels in (None, scores):
        with device_ops(api(device), "NO_DISPATCH") as names:
            suppress(boxes, scores, labels)
        yield len(names)


TWO_SORTS = pytest.mark.xfail(raises=AssertionError, reason="over 2,048 scores are sorted in two stages")


@pytest.mark.parametrize("count", [1024, pytest.param(4420, marks=TWO_SORTS)])
def test_device_nms_takes_under_100_device_ops(count):
    plain, by_class = in_child(nms_op_counts, count)
    print("device ops:", plain, by_class)
    assert 0 < plain < by_class < 100


def real_outcomes(count):
    device = open_device("mock")
    for seed in range(count):
        with device_ops(api(device), "NO_DISPATCH"):
            found = outcome(seed, device)
        yield found


def test_emulator_refuses_what_ttnn_refuses():
    emulator = open_device("emulator", release=resolve("mock").platform.release)
    pairs = [(real, outcome(seed, emulator)) for seed, real in enumerate(in_child(real_outcomes, 560))]
    compared = [(real, emulated) for real, emulated in pairs if emulated[1] != "not modelled"]
    refusals = sum(real[1] == "refused" for real, _ in compared)
    print("compared:", len(compared), "refused:", refusals)
    differing = [f"{real} != {emulated[1:]}" for real, emulated in compared if real[1] != emulated[1]]
    assert not differing, "\n".join(differing)
    assert len(compared) >= 500
    assert refusals >= 100


def test_opening_a_device_is_silent_and_leaves_no_files(tmp_path):
    script = "from ttport.targets import *; close_device(open_device('mock')); print('done')"
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, run.stdout, run.stderr, list(tmp_path.iterdir())) == (0, "done\n", "", [])
