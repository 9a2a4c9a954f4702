"""No command's output replaces an input, another output, or a file of another kind."""

import json
import os
import shutil
import stat
from pathlib import Path

import pytest
from PIL import Image
from support.command_line import in_process
from support.paths import PLANTED

from ttport.cli import outputs
from ttport.common.files import check_folder, check_outputs, write_text
from ttport.common.images import sample_photo
from ttport.common.precision import Plan
from ttport.rules.errors import BadInputError, TTPortError


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.jpg", "b.jpg"):
        shutil.copy(sample_photo(), name)
    Path("w.pth").write_bytes(b"PK\3\4 weights")
    Path("a.yaml").write_text("HorizontalFlip: {p: 1}")
    Path("coco.json").write_text('{"images": []}')
    Path("results.json").write_text('[{"image_id": 1, "category_id": 1, "bbox": [0, 0, 1, 1], "score": 1}]')
    Path("page.html").write_text("<!doctype html><title>MINE</title>")
    Plan().save(Path("plan.json"))
    Path("link.png").symlink_to("a.jpg")
    os.link("a.jpg", "twin.jpg")
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("detect --json a.jpg b.jpg", "a.jpg exists and is not a list of detections"),
        ("detect --out b.jpg", "b.jpg exists and is not a picture that ttport drew"),
        ("detect --weights w.pth --json w.pth", "one of the inputs"),
        ("detect --precision plan.json --json plan.json", "one of the inputs"),
        ("detect a.jpg --out link.png", r"one of the inputs \(a.jpg\)"),
        ("detect a.jpg --out twin.jpg", r"one of the inputs \(a.jpg\)"),
        ("detect --out x.png --json ./new/../x.png", "two outputs"),
        ("detect --out x --json x", "two outputs"),
        ("detect --out w.pth", "neither a folder nor"),
        ("detect --json coco.json", "not a list of detections"),
        ("detect --json results.json", "not a list of detections"),
        ("detect --json a.jpg/found.json", "Not a directory"),
        ("detect --json .", "is a folder"),
        (f"detect --json new/{'x' * 300}.json", "too long"),
        ("verify --augment a.yaml --report a.yaml", "one of the inputs"),
        ("verify --report page.html", "not a report"),
        ("tune a.jpg b.jpg --out coco.json", "not a precision plan"),
        ("eval coco.json --out coco.json", "cannot write in coco.json"),
    ],
    ids=lambda value: value[:50],
)
def test_a_clash_is_refused_before_the_model_is_even_loaded(home, arguments, cause):
    before = {path: path.read_bytes() for path in home.iterdir()}
    command, *rest = arguments.split()
    with pytest.raises(TTPortError, match=cause):
        in_process(command, "no_such_model", *rest)
    assert {path: path.read_bytes() for path in home.iterdir()} == before


@pytest.mark.parametrize("picture", ["x.png", "x.jpg", "x.webp"])
def test_a_second_run_replaces_its_own_outputs_and_keeps_their_modes(home, picture):
    arguments = ("detect", PLANTED, "a.jpg", "--target=emulator", "--out", picture, "--json=found.json")
    in_process(*arguments, "--threshold=1")
    modes = {picture: 0o640, "found.json": 0o600}
    for name, mode in modes.items():
        Path(name).chmod(mode)
    assert in_process(*arguments).exit_code == 0
    assert len(json.loads(Path("found.json").read_text())) == 40
    assert {name: stat.S_IMODE(Path(name).stat().st_mode) for name in modes} == modes


def test_long_names_get_pictures_of_their_own(home):
    names = [f"{stem}.jpg" for stem in ("x" * 246, "x" * 245 + "y", "é" * 125)]
    for name in names:
        shutil.copy("a.jpg", name)
    assert in_process("detect", PLANTED, *names, "--target=emulator", "--out=drawn", "--json=found.json").exit_code == 0
    assert len(list(Path("drawn").iterdir())) == 3
    assert {row["image"] for row in json.loads(Path("found.json").read_text())} == set(names)


def test_a_picture_that_cannot_be_saved_does_not_cost_the_detections(home):
    Image.new("RGB", (17000, 1)).save("wide.png")  # wider than WebP allows
    run = in_process("detect", PLANTED, "wide.png", "--target=emulator", "--out=x.webp", "--json=found.json")
    assert (run.exit_code, "cannot write x.webp" in run.stderr) == (1, True)
    assert json.loads(Path("found.json").read_text())
    assert not Path("x.webp").exists()


def test_a_link_is_written_through_and_a_stream_is_appended_to(home, capfd):
    Path("link.json").symlink_to("plan.json")
    check_outputs([(Path("link.json"), outputs.PLAN), (Path("/dev/stdout"), outputs.DETECTIONS)])
    check_folder(Path("not/made"))
    write_text(Path("link.json"), "new")
    assert (Path("link.json").is_symlink(), Path("plan.json").read_text(), Path("not").exists()) == (True, "new", False)
    os.write(1, b"before ")
    write_text(Path("/dev/stdout"), "after")
    assert capfd.readouterr().out == "before after"


def test_a_read_only_file_is_not_replaced(home, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # a mode would not stop root
    with pytest.raises(BadInputError, match="read-only"):
        check_outputs([(Path("plan.json"), outputs.PLAN)])
