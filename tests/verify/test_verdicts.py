"""``ttport verify`` passes only what it compared."""

import json
import re
import shutil
import sys
import uuid

import numpy as np
import pytest
import torch
from PIL import Image
from support.command_line import in_process
from torch import nn

from ttport.common.detections import Detections
from ttport.common.images import load_image, normalize, sample_photo
from ttport.common.precision import FLOAT32, Plan
from ttport.common.ttnn_source import unused_script_path
from ttport.common.weights import Weights
from ttport.models.port import Port
from ttport.models.run import Session
from ttport.models.torch_original import TorchOriginal
from ttport.rules.errors import BadInputError
from ttport.verify import check_photo, compare_layers


@pytest.fixture
def verify(tmp_path, monkeypatch):
    """Verifies the port of ``ttport new``, after replacing some of its text."""
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(changes, *arguments):
        folder = tmp_path / f"mine_{uuid.uuid4().hex}"
        in_process("new", folder)
        source = folder / f"{folder.name}_port.py"
        for old, new in changes.items():
            assert source.read_text().count(old) == 1
            source.write_text(source.read_text().replace(old, new))
        finished = in_process("verify", folder, "--target=emulator", *arguments)
        (last,) = re.findall(r"^(?:PASS|FAIL|INCOMPLETE).*", finished.stdout, re.MULTILINE)
        assert finished.exit_code == (0 if last.startswith("PASS") else 1)
        return last, finished.stdout

    return run


def test_the_template_passes_with_detections_stages_and_layers(verify):
    last, printed = verify({}, "--stages", "--layers")
    assert last == "PASS"
    assert int(re.search(r"(\d+) matched", printed)[1]) >= 5
    assert re.search(r"^backbone +0\.9999.* ok$", printed, re.MULTILINE)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("norm=block / 1, ", "", "scores: "),
        ("IMAGENET_STD)[None]", "IMAGENET_STD)[None, ..., ::-1].copy()", "backbone.0.0: "),
        ("Resampling.BILINEAR), IMAGENET", "Resampling.NEAREST), IMAGENET", "backbone.0.0: "),
        ("(side, side))[::-1]", "(side, side))", "detections: "),
        ("corners + boxes[:, :2]", "corners + boxes[:, 1::-1]", "detections: "),
        ("labels, size, threshold)", "labels, size[::-1], threshold)", "detections: "),
    ],
    ids=["no batch norm", "BGR", "resampling", "cells swapped", "offsets swapped", "sides swapped"],
)
def test_a_fault_in_the_templates_port_fails(verify, old, new, fault):
    last, _ = verify({old: new}, "--layers")
    assert last.startswith("FAIL")
    assert fault in last


PORTS_OUTPUTS = '"boxes": ttnn.sigmoid(self.boxes(cells))'
ORIGINALS_OUTPUTS = '"boxes": self.boxes(cells).sigmoid()'
IN_PORT = {PORTS_OUTPUTS: f'{PORTS_OUTPUTS}, "cells": cells'}
IN_ORIGINAL = {ORIGINALS_OUTPUTS: f'{ORIGINALS_OUTPUTS}, "cells": cells'}
WRONG_IN_PORT = {PORTS_OUTPUTS: f'{PORTS_OUTPUTS}, "cells": cells * 2'}
TAP = '(self.scope / "backbone").tap(x)'
OWN_ENDS = "self.module.preprocess, self.module.postprocess"


@pytest.mark.parametrize(
    ("changes", "arguments", "expected"),
    [
        (IN_PORT | IN_ORIGINAL, (), "INCOMPLETE: the output cells has no entry"),
        (WRONG_IN_PORT | IN_ORIGINAL, (), "FAIL: cells: "),
        (IN_PORT, (), "INCOMPLETE: the original has no output cells"),
        (IN_ORIGINAL, (), "PASS, but the port has no output cells"),
        ({}, ("--threshold=1",), "INCOMPLETE: nothing was detected"),
        ({TAP: "pass"}, ("--stages",), "INCOMPLETE: no stage was compared"),
        ({TAP: '(self.scope / "backbone").tap(x.holding(x.tensor * 2))'}, ("--stages",), "FAIL: backbone: "),
        ({TAP: f'{TAP}; (self.scope / "neck").tap(x)'}, ("--stages",), "PASS, but the original has no stage neck"),
        ({OWN_ENDS: "self.preprocess"}, (), r"PASS, but not for detections\(\) or preprocess\(\)"),
    ],
)
def test_what_was_not_compared_is_no_plain_pass(verify, changes, arguments, expected):
    assert re.match(expected, verify(changes, *arguments)[0])


def test_photos_with_nothing_to_detect_are_counted(verify, tmp_path):
    Image.new("RGB", (64, 64), (124, 116, 104)).save(blank := tmp_path / "blank.png")
    assert verify({}, blank, "--threshold=0.82")[0].startswith("INCOMPLETE: nothing was detected")
    assert verify({}, blank, sample_photo(), "--threshold=0.82")[0] == "PASS, but 1 of 2 photos had nothing to detect"


@pytest.mark.parametrize(
    ("release", "expected"), [("0.76.0", "PASS, but rule float32-max is broken"), ("0.81.1", "PASS")]
)
def test_a_rule_that_check_would_fail_is_named_with_its_line(verify, release, expected):
    changes = {'        return {"scores": ttnn': '        ttnn.max(cells, dim=-1)\n        return {"scores": ttnn'}
    last, printed = verify(changes, "--release", release)
    assert last == expected
    assert bool(re.search(r"_port.py:\d+: ttnn.max\(cells.*\n.*float32-max", printed)) == (last != "PASS")


def test_a_report_takes_any_label_and_inside_out_boxes_and_names_the_board(verify, tmp_path):
    changes = {'"circle", "square", "triangle"': r'"a\nb", "\x00<i>", "\udc80"', "4 * boxes[:, 2:]": "-boxes[:, 2:]"}
    photo = shutil.copy(sample_photo(), tmp_path / "two\nlines.jpg")
    last, _ = verify(changes, photo, "--board=n300", "--report", report := tmp_path / "report.html")
    page = report.read_text()
    assert last.startswith("FAIL")
    assert re.search(r"<title>FAIL: .*n300", page)
    assert r"<h3>two\nlines.jpg</h3>" in page
    verify({}, "--threshold=1", "--report", report)
    assert "<title>INCOMPLETE: " in report.read_text()


@pytest.mark.parametrize(
    "line",
    [
        "verify detr --augment steps.json --report steps.json",
        "verify detr --report photo.jpg",
        "verify detr --precision plan.json --report plan.json",
        "tune detr photo.jpg --out steps.json",
        "tune detr photo.jpg --precision plan.json --out plan.json",
    ],
)
def test_no_output_replaces_an_input_or_another_kind_of_file(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(sample_photo(), "photo.jpg")
    Plan().save(tmp_path / "plan.json")
    (tmp_path / "steps.json").write_text(json.dumps({"HorizontalFlip": {}}))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(BadInputError, match=r"one of the inputs|exists and is not"):
        in_process(*line.split())
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_reproducer_replaces_neither_a_script_nor_its_arrays(tmp_path):
    for name in ("op.py", "op_2.npz"):
        (tmp_path / name).touch()
    assert unused_script_path(tmp_path / "op.py") == tmp_path / "op_3.py"


class Pyramid(nn.Module):
    """One head on three levels, of which the last two have the same size."""

    def __init__(self):
        super().__init__()
        self.levels = nn.ModuleList(nn.Conv2d(3, 32, 3, stride, 1) for stride in (2, 4, 4))
        self.head = nn.Conv2d(32, 32, 3, padding=1)

    def forward(self, images):
        outputs = [self.head(level(images)) for level in self.levels]
        return {f"level{number}": x.flatten(2).mT for number, x in enumerate(outputs)}


class PyramidPort(Port):
    plan = Plan(FLOAT32)
    input_dtype = "float32"

    def __init__(self, order, strides=(2, 4, 4), wrong_level=None):
        torch.manual_seed(0)
        self.module, self.order, self.strides, self.wrong_level = Pyramid(), order, strides, wrong_level
        self.weights = Weights(self.module.state_dict(), "seeds")

    def preprocess(self, image):
        return normalize(image.resize((32, 32)), (0.5,) * 3, (0.25,) * 3)[None]

    def model(self, scope):
        levels = [(scope / "levels" / n).conv(stride=stride, padding=1) for n, stride in enumerate(self.strides)]
        head = (scope / "head").conv(padding=1)

        def level(images, number):
            x = levels[number](images)
            x = x.holding(x.tensor * 1.2) if number == self.wrong_level else x
            return (scope / "head").tap(head(x)).tensor

        return lambda images: {f"level{number}": level(images, number) for number in self.order}

    def detections(self, outputs, size, threshold):
        return Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int))

    def original(self):
        return TorchOriginal(self.module, self.preprocess)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
@pytest.mark.parametrize("wrong_level", [None, 0, 2])
def test_every_call_of_a_shared_head_is_compared_in_any_order(order, wrong_level, device):
    port, photo = PyramidPort(order, wrong_level=wrong_level), load_image(sample_photo())
    found = compare_layers(port, device, photo)
    heads = [row for row in found.layers if row.name.startswith("head")]
    wrong = [level == wrong_level for level in order]
    assert [row.own > found.limit for row in heads] == wrong
    assert (len(found.layers), found.unmatched, found.misfits) == (6, [], [])
    verdict = check_photo(port, Session(port, device, stages=True)(photo), port.original()(photo))
    assert [bool(check.fault) for check in verdict.checks if check.name.startswith("head")] == wrong


def test_a_layer_of_the_wrong_size_is_not_skipped(device):
    found = compare_layers(PyramidPort((0, 1, 2), strides=(2, 4, 8)), device, load_image(sample_photo()))
    assert found.outcome.word == "INCOMPLETE"
    assert "levels.2" in found.misfits
