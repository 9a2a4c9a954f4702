"""Whole networks against ONNX Runtime: seeded ones of each family, and the trained files."""

import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import detector_families
from support.command_line import in_process

from ttport.common.images import load_image, sample_photo
from ttport.importer import export_onnx

SIZES = {"shufflenet": 128, "mobilenet-v3": 128, "ssdlite": 320, "fcos": 128, "retinanet": 128}
TRAINED = {
    "ssd/ultraface-slim-320/version-slim-320.onnx": ("--config=ultraface",),
    "onnx/yolox_nano.onnx": ("--config=yolox",),
    "onnx/nanodet_m_320.onnx": ("--config=nanodet",),
    "onnx/yunet_n_dynamic.onnx": ("--config=yunet", "--size=160"),
    "onnx/deimv2_hgnetv2_atto_coco.onnx": ("--config=deim",),
}


def exported(name, folder):
    size = SIZES.get(name, 64)
    photo = torch.tensor(np.array(load_image(sample_photo()).resize((size, size)))).permute(2, 0, 1)[None] / 255
    photos = photo if name in detector_families.FAMILIES else torch.cat([photo, photo.flip(2)])
    return export_onnx(detector_families.seeded(name, photos), folder / f"{name}.onnx", size)


@pytest.mark.parametrize("name", detector_families.FAMILIES)
def test_a_family_passes_with_no_line_written(name, tmp_path):
    run = in_process("verify", exported(name, tmp_path), "--target=emulator")
    assert run.exit_code == 0, run.stdout
    assert "Photos are stretched to" in run.stdout


@pytest.mark.parametrize("name", ["ssdlite", *(pytest.param(x, marks=pytest.mark.slow) for x in ("fcos", "retinanet"))])
def test_torchvisions_detectors_are_cut_before_their_selection(name, tmp_path):
    run = in_process("verify", exported(name, tmp_path), "--target=emulator")
    assert run.exit_code == 0, run.stdout
    assert "The model is cut before NonZero" in run.stdout


@pytest.mark.mock
@pytest.mark.parametrize(
    "name", [x if x == "yolov5" else pytest.param(x, marks=pytest.mark.slow) for x in detector_families.FAMILIES]
)
def test_real_ttnn_accepts_a_family(name, tmp_path):
    run = in_process("check", exported(name, tmp_path), "--no-build")
    assert run.exit_code == 0, run.stdout


@pytest.mark.parametrize("file", TRAINED)
def test_a_preset_finds_the_person_in_the_portrait(file, data):
    given = (data / file, "--target=emulator", *TRAINED[file])
    assert re.search("person|face", in_process("detect", *given).stdout)
    run = in_process("verify", *given)
    assert run.exit_code == 0, run.stdout


def test_a_written_port_is_short_and_passes_its_own_test(data, tmp_path):
    in_process("new", tmp_path / "mine", "--from", data / "onnx" / "yolox_nano.onnx", "--config=yolox")
    assert len((tmp_path / "mine" / "mine_port.py").read_text().splitlines()) < 200
    line = [sys.executable, "-m", "pytest", "-q", "--tt-target=emulator", "mine"]
    run = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout


def test_a_torch_modules_layers_keep_their_names(tmp_path):
    layers = in_process("verify", exported("yolov8-11", tmp_path), "--target=emulator", "--layers").stdout
    assert {"stem.1.0", "qkv.0", "heads.1"} <= set(layers.split())


def test_a_file_without_a_config_is_tuned_by_its_raw_outputs(photos, tmp_path):
    given = (exported("picodet", tmp_path), *photos[:4])
    tuned = in_process("tune", *given, "--stages=2", "--out", plan := tmp_path / "plan.json").stdout
    assert "No detection was compared" in tuned
    assert float(re.search(r"estimated time: ([\d.]+)%", tuned)[1]) < 100
    assert in_process("verify", *given, "--target=emulator", "--precision", plan).exit_code == 0
    assert "multiply-adds" in in_process("bench", given[0], "--target=emulator").stdout
