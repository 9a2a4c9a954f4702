"""detect and verify, as users run them."""

import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image
from support.command_line import ttport

from ttport.common.detections import Detections
from ttport.common.images import sample_photo
from ttport.verify import agreement


def test_detect_needs_no_torch_and_one_bad_photo_loses_nothing(tmp_path):
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
        shutil.copy(sample_photo(), tmp_path / folder / "same name.JPG")
    (tmp_path / "a" / "notes.txt").write_text("not a photo")
    (tmp_path / "b" / "broken\x1b[2J.png").write_text("not one either")
    Image.new("RGB", (900, 1)).save(tmp_path / "a" / "line.png")
    blocked = "sys.modules.update(torch=None, ttnn=None, transformers=None)"
    arguments = ["detect", "detr", "a", "b", "--target=emulator", "--size=224", "--json=found.json", "--out=drawn"]
    run = ttport(*arguments, before=blocked, cwd=tmp_path)

    assert run.returncode == 1
    assert "left out of 'a', as hidden, folders or not photos: 'notes.txt'" in run.stderr
    assert "broken\\x1b[2J.png is not an image" in run.stderr
    assert "emulator (blackhole p150, ttnn 0.81.1)" in run.stdout
    rows = json.loads((tmp_path / "found.json").read_text())
    people = [row for row in rows if row["label"] == "person" and "same" in row["image"]]
    assert [(row["image"], row["category_id"]) for row in people] == [(f"{f}/same name.JPG", 1) for f in "ab"]
    assert list(people[0]) == ["image", "label", "category_id", "score", "box"]
    np.testing.assert_allclose(people[0]["box"], [0, 41, 512, 598], atol=20)
    assert len(list((tmp_path / "drawn").iterdir())) == 3


def test_one_pixel_and_an_accent_in_an_ascii_locale(tmp_path):
    shutil.copy(sample_photo(), tmp_path / "café.jpg")
    Image.new("L", (1, 1)).save(tmp_path / "dot.TIF")
    narrow = {**os.environ, "PYTHONIOENCODING": "ascii"}
    run = ttport("detect", "detr", tmp_path, "--target=emulator", "--size=128", env=narrow)
    assert (run.returncode, "caf\\xe9.jpg  person" in run.stdout, "[2/2] dot.TIF" in run.stderr) == (0, True, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("detect yolo", "choose from detr"),
        ("detect detr --size 5000", "from 32 to 800"),
        ("detect detr photo.jpg --out photo.jpg", "would be overwritten"),
        ("detect detr --weights ./nowhere", "not a file or folder"),
        ("detect detr --target sim", "pip install|ttsim/releases|tenstorrent/sfpi"),
        ("verify detr --target emulator --against emulator", "with itself"),
        ("verify detr --target emulator --augment photo.jpg", "photo.jpg"),
        ("probe P99", "neither a probe"),
    ],
)
def test_a_mistake_gets_one_line(arguments, message, tmp_path):
    shutil.copy(sample_photo(), tmp_path / "photo.jpg")
    run = ttport(*arguments.split(), cwd=tmp_path, env={**os.environ, "TTPORT_SIM_DIR": str(tmp_path)})
    complaint = run.stderr.partition("ttport:")[2]  # on a slow machine, a line of progress may come first
    assert (run.returncode, complaint.count("\n")) == (2, 1)
    assert any(part in run.stderr for part in message.split("|"))


def test_verify_passes_on_augmented_photos_from_a_seed_and_fails_on_a_broken_port(face_weights, data, tmp_path):
    config = tmp_path / "augment.yaml"
    config.write_bytes(
        "\ufeffHorizontalFlip:\r\nRotate: {limit: 10, p: 1}\r\nGaussNoise: {std_range: 2e-2}\r\n".encode()
    )
    arguments = ("verify", "ultraface-slim", data / "coco/images/000000005001.jpg", "--target", "emulator")
    arguments += ("--weights", face_weights["ultraface-slim"])
    first, again, other = (ttport(*arguments, "--augment", config, "--copies", 2, "--seed", seed) for seed in (1, 1, 2))
    assert (first.returncode, first.stdout.split()[-1]) == (0, "PASS")
    assert "3 photos" in first.stdout
    assert first.stdout == again.stdout != other.stdout

    broken = ttport(*arguments, before="import ttport.models.ultraface.config as c; c.VARIANCES = (0.1, 0.1, 0.1, 0.1)")
    assert broken.returncode == 1
    assert "FAIL: boxes" in broken.stdout


def test_agreement_counts_both_sides_and_knows_a_near_miss():
    def found(*rows):
        table = np.array(rows)
        return Detections(table[:, :1] + [0, 0, 10, 10], table[:, 1], table[:, 2])

    ours = found((0, 0.9, 1), (0, 0.8, 1), (50, 0.7, 2), (100, 0.51, 1))
    theirs = found((1, 0.8, 1), (50, 0.7, 3), (100, 0.49, 1))
    agreed = agreement(ours, theirs, 0.5)
    assert (agreed.matched, agreed.share, agreed.near_threshold, agreed.unexplained) == (1, 0.25, 1, 3)
    assert agreed.mean_iou == pytest.approx(81 / 119)
