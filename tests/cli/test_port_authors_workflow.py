"""A port author's commands, on ports that are not in the kit."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from planted_port import PlantedPort
from support.command_line import in_process
from support.command_line import ttport as command
from support.paths import CHECKOUT, PLANTED, USER_CODE

import ttport.emulator as emulator
from ttport.common.images import load_image, sample_photo
from ttport.common.precision import Plan, Precision
from ttport.models import load_port
from ttport.models.run import Session
from ttport.rules.errors import BadInputError, TTPortError
from ttport.targets import Sim, open_device, resolve
from ttport.targets.calls import intercepted
from ttport.verify import compare_layers
from ttport.verify.replay import recording
from ttport.verify.replay.differences import replay_ops


def walk_the_tutorial(folder, wanted):
    page = (CHECKOUT / "docs" / "tutorial.md").read_text()
    outputs, port = [], folder / "shapes" / "shapes_port.py"
    for kind, block in re.findall(r"```(sh|diff)\n(.*?)```", page, re.DOTALL):
        if kind == "diff":
            old, new = ("".join(line[1:] for line in block.splitlines(True) if line[0] != sign) for sign in "+-")
            assert port.read_text().count(old) == 1
            port.write_text(port.read_text().replace(old, new))
            continue
        for line in filter(re.compile(wanted).search, block.splitlines()):
            program, *arguments = shlex.split(line, comments=True)
            started = [sys.executable, "-B", "-m", program.replace("ttport", "ttport.cli"), *arguments]
            run = subprocess.run(started, cwd=folder, capture_output=True, text=True)
            assert run.returncode == line.endswith("# fails"), run.stdout + run.stderr
            outputs.append(run.stdout)
    return outputs


def test_the_tutorial(data, tmp_path):
    shutil.copy(data / "onnx" / "yolox_nano.onnx", tmp_path)
    _, detected, *_, failed, passed, _, _, tested = walk_the_tutorial(tmp_path, "new|detect|verify|pytest|export")
    assert "person" in detected
    assert "2 passed" in tested
    assert "First layer over 1.0%: classes" in failed
    assert "First layer over 1.0%: none" in passed
    assert not re.search(r" 0 expected|no detections", passed)
    assert (tmp_path / "nano.html").exists()


@pytest.mark.mock
def test_the_tutorials_check_and_estimate(data, tmp_path):
    shutil.copy(data / "onnx" / "yolox_nano.onnx", tmp_path)
    _, checked, estimated, _ = walk_the_tutorial(tmp_path, "new|check|estimate")
    assert "estimated FPS" in estimated
    assert re.search(r"device ops +[1-9].*peak L1 +[1-9].*round trips +0 .*PASS", checked, re.DOTALL)


@pytest.mark.parametrize(
    ("fault", "layer"),
    [
        ("", None),
        ("transposed", "mix"),
        ("grid", "sampler"),
        ("padding", "attention"),
        ("fidelity", "widen"),
        ("epsilon", "norm"),
    ],
)
def test_a_planted_fault_is_pinned_to_its_layer(fault, layer, device, monkeypatch):
    monkeypatch.setenv("PLANTED", fault)
    found = compare_layers(PlantedPort(), device, load_image(sample_photo()))
    print(found.summary())
    assert [row.name for row in found.layers] == ["stem", "sampler", "mix", "norm", "attention", "widen", "head"]
    assert [row.name for row in found.layers if row.own > found.limit] == ([layer] if layer else [])
    assert (found.first, found.first or found.worst) == (found.worst if layer else None, found.worst)
    if fault == "transposed":
        assert found.layers[-1].carried > 0.1


@pytest.mark.parametrize("model", ["detr", "ultraface-rfb", "rf-detr"])
def test_every_layer_of_the_kits_ports_is_matched_and_within_the_limit(model, device, request):
    weights = {"detr": lambda: None, "rf-detr": lambda: request.getfixturevalue("rf_detr_weights")}.get(
        model, lambda: request.getfixturevalue("face_weights")[model]
    )()
    port = load_port(model, weights, {"detr": 96, "rf-detr": 112}.get(model))
    found = compare_layers(port, device, load_image(sample_photo()))
    print(len(found.layers), found.summary())
    assert found.faults == []
    assert len(found.layers) > 50
    assert len(found.unmatched) <= 5


def test_a_device_defect_is_saved_as_a_script(tmp_path):
    port, photo = PlantedPort(), load_image(sample_photo())

    def defect(call):
        call.first_result.overwrite(2 * call.first_result.values)

    session, target, script = Session(port, open_device("emulator")), resolve("emulator"), tmp_path / "op.py"
    sound = replay_ops(port, recording.record(emulator, lambda: session(photo)), target, photo, script)
    assert (sound.differing, sound.first, script.exists()) == (0, None, False)
    with intercepted(emulator, defect, ["conv2d"]):
        calls = recording.record(emulator, lambda: session(photo))
    found = replay_ops(port, calls, target, photo, script)
    assert (found.ops, found.differing) == (sound.ops, 1)
    assert "ttnn.conv2d, in stem" in found.first
    assert "ttport" not in script.read_text().split('"""')[2]
    assert "blackhole p150" in script.read_text().split('"""')[1]
    for name in ["emulator"] if Sim.missing(target.platform.chip) else ["emulator", "sim"]:
        run = command("run", "--target", name, script)
        assert (run.returncode, run.stdout.split()[0]) == (0, "100.0000%"), run.stderr


def test_the_report_is_one_file_and_keeps_text_as_text(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANTED", "epsilon")
    photo = shutil.copy(sample_photo(), tmp_path / "<script>alert(1)<.jpg")
    assert in_process("verify", PLANTED, photo, "--target=emulator", "--report", tmp_path / "r.html").exit_code == 1
    tags, texts, page = [], [], HTMLParser()
    page.handle_starttag, page.handle_data = lambda tag, pairs: tags.append((tag, dict(pairs))), texts.append
    page.feed((tmp_path / "r.html").read_text())
    assert photo.name in texts
    assert "norm: its own error is over 1.0%" in texts
    assert not {"script", "link", "b"} & {tag for tag, _ in tags}
    assert [fields["src"][:11] for _, fields in tags if "src" in fields] == ["data:image/"] * 3


def test_a_port_is_found_by_file_module_or_class(tmp_path, monkeypatch):
    for name in (str(PLANTED), "planted_port", "planted_port:PlantedPort", f"{PLANTED}:PlantedPort"):
        assert type(load_port(name)) is PlantedPort
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "needy.py").write_text("import no_such_package")
    (tmp_path / "half.py").write_text("from ttport.models.port import Port\nclass Half(Port): pass")
    (tmp_path / "json.py").write_text("")
    for name, message in (
        ("planted_port:Other", "0 ports named Other"),
        (tmp_path / "needy.py", "no_such_package"),
        (tmp_path / "half.py", "Half lacks .*preprocess"),
        (tmp_path / "json.py", "already called json"),
        (tmp_path / "none.py", "unknown model"),
    ):
        with pytest.raises(TTPortError, match=message):
            load_port(str(name))


def test_another_models_plan_is_refused(tmp_path):
    Plan(layers={"base_net.0.0": Precision()}).save(plan := tmp_path / "plan.json")
    with pytest.raises(BadInputError, match="for another model"):
        in_process("verify", PLANTED, "--target=emulator", "--precision", plan)


def test_a_plan_of_format_1_opens_as_editors_save_it(tmp_path):
    text = '{"format": 1, "default": {"fidelity": "HiFi2"}, "layers": {\n "a.0": {"weights": "bfloat8_b"}\n}}\n'
    expected, path = Plan(Precision("HiFi2"), {"a.0": Precision(weights="bfloat8_b")}), tmp_path / "plan.json"
    for saved in (text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16")):
        path.write_bytes(saved)
        assert Plan.load(path) == expected
    expected.save(path)
    assert Plan.load(path) == expected
    for change, message in (
        ({"format": 2}, "format 2"),
        ({"default": {"fidelty": "LoFi"}}, "fidelty"),
        ({"layers": []}, "plan.json"),
    ):
        path.write_text(json.dumps({**json.loads(text), **change}))
        with pytest.raises(BadInputError, match=message):
            Plan.load(path)


SCRIPT = """\
import sys
import numpy as np, torch, ttnn
device = ttnn.open_device(device_id=0)
def up(*shape):
    return ttnn.from_torch(torch.ones(shape), ttnn.bfloat16, device=device)
samples = ttnn.grid_sample(up(1, 4, 4, 32), up(1, 2, 2, 2))
again = ttnn.from_torch(ttnn.to_torch(samples), device=device)
if sys.argv[1:]:
    ttnn.grid_sample(up(1, 4, 4, 20), up(1, 2, 2, 2))
assert ttnn.to_torch(again).mean() == 0.25
print(device.arch().name, __name__)
"""


def test_run_gives_a_script_the_emulator_and_names_its_line(tmp_path):
    (script := tmp_path / "mine.py").write_text(SCRIPT)
    assert command("run", "--target=emulator", "--arch=wormhole", script).stdout == "WORMHOLE_B0 __main__\n"
    refused = command("run", "--target=emulator", script, "--odd")
    assert refused.returncode == 2
    assert re.search(r"multiple of 32\n  at .*mine.py:9: ttnn.grid_sample", refused.stderr)


@pytest.mark.mock
def test_check_names_a_scripts_broken_rules_round_trips_and_refusals(tmp_path):
    (script := tmp_path / "mine.py").write_text(SCRIPT)
    broken, refused = command("check", script), command("check", script, "odd")
    assert (broken.returncode, refused.returncode) == (1, 1)
    assert re.search(r"mine.py:6: samples = .*\n  silently wrong \(bfloat16-grid\)", broken.stdout)
    assert re.search(r"device ops +1 .*round trips +1 \(3 uploads, 2 downloads", broken.stdout, re.DOTALL)
    assert re.search(r"mine.py:9: .*\n  refused: .*divisible", refused.stdout)


def test_a_users_own_op_runs_and_is_marked_unverified(tmp_path):
    (tmp_path / "own_op.py").write_text(
        "import ttport.emulator as ttnn, planted_port\n"
        "ttnn.register_op('experimental.twice', lambda x, by: by * x)\n"
        "class Mine(planted_port.PlantedPort):\n"
        "    def model(self, scope):\n"
        "        forward = super().model(scope)\n"
        "        return lambda x: {'rows': ttnn.experimental.twice(forward(x)['rows'] * 0.5, by=2)}\n"
    )
    shutil.copy(PLANTED, tmp_path)
    run = command("verify", "own_op", "--target=emulator", "--report=r.html", cwd=tmp_path)
    note = "ttnn.experimental.twice is a user"
    assert (run.returncode, note in run.stdout, note in (tmp_path / "r.html").read_text()) == (0, True, True)


def test_the_pytest_plugin_changes_nothing_without_its_option(tmp_path):
    (tmp_path / "test_plain.py").write_text(
        "import sys, pytest\n"
        "def test_nothing(request):\n"
        "    assert not {'ttnn', 'numba'} & sys.modules.keys()\n"
        "    for name in ('device', 'device_params', 'mesh_device'):\n"
        "        pytest.raises(pytest.FixtureLookupError, request.getfixturevalue, name)\n"
    )
    run = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in run.stdout, run.stdout


def test_calls_in_the_style_of_tt_metals_tests_run_unchanged(tmp_path):
    shutil.copy(USER_CODE / "metal_style.py", tmp_path / "test_style.py")
    (tmp_path / "conftest.py").write_text("import ttnn")
    started = [sys.executable, "-m", "pytest", "-q", "--tt-target", "emulator", "--tt-arch", "wormhole"]
    run = subprocess.run(started, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
    assert int(re.search(r"(\d+) passed", run.stdout)[1]) >= 50
    assert "skipped" not in run.stdout
