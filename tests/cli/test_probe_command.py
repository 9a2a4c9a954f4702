"""Running a user's own probe: crashes, hangs, being killed, and comparing results."""

import json
import re
import subprocess
import sys
import time

import pytest
from support.command_line import in_process, ttport

from ttport.probes.kit import report, results
from ttport.rules.errors import TTPortError

ROUGH = """
import os, pathlib, time
from ttport.probes import Probe

probe = Probe("mine", "Rough", "Nothing goes wrong.")

@probe.case("first", "crash", "gap", "hang", "refuse", "wait", "wrong")
def step(t, what):
    with open("calls", "a") as calls:
        print(what, file=calls)
    if what == "gap":
        print("[12] ERROR: UnsupportedFunctionality: tensix_sfpgt", flush=True)
    if what in ("crash", "gap"):
        os._exit(1)
    while what == "hang" or (what == "wait" and not pathlib.Path("go").exists()):
        time.sleep(0.1)
    x = t.normal(4, 5)
    return t.ttnn.reshape(t.up(x), (7 if what == "refuse" else 5, 4)), x.reshape(5, 4) * (2 if what == "wrong" else 1)
"""
FOLDER = "probe-results/emulator-blackhole-0.81.1"


def test_a_killed_run_resumes_and_each_failure_costs_one_case(tmp_path):
    (tmp_path / "rough.py").write_text(ROUGH)
    arguments, calls = ["probe", "rough.py", "--target", "emulator", "--timeout", "10"], tmp_path / "calls"
    with subprocess.Popen([sys.executable, "-m", "ttport.cli", *arguments], cwd=tmp_path) as run:
        while run.poll() is None and not (calls.exists() and "wait" in calls.read_text()):
            time.sleep(0.05)
        while run.poll() is None and len(list(tmp_path.rglob("*.npz"))) < 5:
            time.sleep(0.05)
        run.kill()
    calls.unlink()
    (tmp_path / "go").touch()

    assert ttport(*arguments, cwd=tmp_path).returncode == 0
    assert calls.read_text().split()[:4] == ["wait", "wait", "wrong", "wrong"]
    found = results.load(tmp_path / FOLDER / "mine.json")
    verdicts = ["exact", "crashed", "not measured", "hung", "refused", "exact", "silently wrong"]
    assert [score.verdict for score in found.cases.values()] == verdicts
    assert (found.target, found.arch, found.ttnn) == ("emulator", "blackhole", "0.81.1")
    assert [path.name for path in (tmp_path / FOLDER).iterdir()] == ["mine.json"]


def test_the_documented_probe_runs_as_a_script(tmp_path):
    example = re.search(r"```python\n(.*?)```", (report.CHECKOUT / "docs" / "probes.md").read_text(), re.S)[1]
    (tmp_path / "mine.py").write_text(example)
    subprocess.run([sys.executable, "mine.py", "--target", "emulator"], cwd=tmp_path, check=True)
    assert [score.verdict for score in results.load(tmp_path / FOLDER / "mine.json").cases.values()] == ["lossy"] * 4


def test_diff_shows_what_a_release_fixed():
    run = ttport(
        "probe", "--diff", *(results.RECORDINGS / f"sim-blackhole-{release}" for release in ("0.76.0", "0.81.1"))
    )
    assert re.search(r"concat\[float32,tile,-1\] +silently wrong \S+ +exact", run.stdout)
    assert "concat[bfloat16" not in run.stdout


def test_a_card_run_ends_with_its_differences_from_the_simulator(tmp_path):
    """There is no card, so Wormhole's recordings stand in for what one measured."""
    before = """
import ttport.targets
from ttport.probes.kit import campaign, results
from ttport.rules.platforms import Platform
ttport.targets.resolve = lambda *_: ttport.targets.Card(Platform("blackhole", "0.76.0"))
campaign.run = lambda *_, **__: {"P5": results.recordings(Platform("wormhole", "0.76.0"))["P5"]}
"""
    ending = ttport("probe", "P5", before=before, cwd=tmp_path).stdout.split("Against the simulator")[1]
    assert re.search(r"cancellation\[HiFi4\+fp32\] +exact +silently wrong", ending)
    assert "fidelity[LoFi] " not in ending


def test_check_fails_on_a_stale_page(tmp_path):
    (tmp_path / "pyproject.toml").touch()
    moved = f"import pathlib, ttport.probes.kit.report as report; report.CHECKOUT = pathlib.Path({str(tmp_path)!r})"
    assert ttport("probe", "--report", before=moved).returncode == 0
    assert ttport("probe", "P11", "--check", before=moved).returncode == 0
    (tmp_path / "PROBES.md").write_text("edited")
    run = ttport("probe", "P11", "--check", before=moved)
    assert (run.returncode, "PROBES.md is stale" in run.stdout) == (1, True)


def test_format_1_opens_whole_and_a_later_one_is_named(tmp_path):
    score = {
        "verdict": "lossy",
        "message": "m",
        "pcc": 0.5,
        "rrmse": 0.1,
        "max_ulps": 2.0,
        "bias": -0.1,
        "bad_values": 1,
    }
    score |= {"repeats": True, "equal_to_emulator": 1.0, "emulator": "refused", "digest": "00"}
    stored = {"format": 1, "probe": "P1", "target": "card", "arch": "wormhole", "ttnn": "0.76.0", "sfpi": "7.67.0"}
    stored |= {"simulator": None, "cases": {"a[b]": score}}
    (path := tmp_path / "P1.json").write_text(json.dumps(stored), "utf-8-sig")
    results.load(path).save(tmp_path)
    assert json.loads(path.read_text()) == {**stored, "format": 2, "board": "n150", "grid": None}
    path.write_text(json.dumps({**stored, "target": "sim"}))
    assert results.load(path).grid == (8, 9)  # the simulator then had every core
    path.write_text(json.dumps({**stored, "format": 3}))
    with pytest.raises(TTPortError, match="format 3"):
        results.load(path)


OWN = """
import numpy as np
import ttnn
from neighbour import SCALE
from ttport.probes import Probe

probe = Probe("own", "Own", "It holds.")

@probe.case("scaled", "nan", "mistake", "refused")
def step(t, what):
    x = t.normal(4, 5)
    if what == "mistake":
        raise RuntimeError("as torch raises for a wrong shape")
    result = ttnn.reshape(ttnn.neg(t.up(x)), (7 if what == "refused" else 4, 5))
    return result, -x * (np.nan if what == "nan" else SCALE)
"""


def own_verdicts(folder, target):
    run = ttport("probe", "code/own.py", f"--target={target}", "--keep-outputs", cwd=folder)
    assert run.returncode == 1, run.stderr
    (path,) = folder.glob("probe-results/*/own.json")
    cases = results.load(path).cases
    assert cases["step[mistake]"].message.startswith("own.py:13: RuntimeError: as torch")
    return [score.verdict for score in cases.values()]


@pytest.fixture
def own(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/own.py").write_text(OWN)
    (tmp_path / "code/neighbour.py").write_text("SCALE = 1")
    return tmp_path


def test_a_probe_with_imports_and_mistakes_of_its_own(own):
    assert own_verdicts(own, "emulator") == ["exact", "not judged", "broken", "refused"]
    (own / "code/neighbour.py").write_text("SCALE = 1.5")
    assert own_verdicts(own, "emulator")[0] == "silently wrong"


@pytest.mark.sim
def test_its_import_of_ttnn_is_the_target_and_then_the_emulator(own):
    assert own_verdicts(own, "sim") == ["exact", "not judged", "broken", "refused"]
    (path,) = own.glob("probe-results/*/own.json")
    assert results.load(path).cases["step[scaled]"].equal_to_emulator == 1


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.py": "import absent"}, "a.py:1: ModuleNotFoundError"),
        ({"a.py": "p = Probe('../up', '', '')"}, "cannot name a file"),
        ({"a.py": "p = Probe('same', '', '')", "b.py": "p = Probe('same', '', '')"}, "two outputs"),
    ],
)
def test_a_probe_that_cannot_be_run_or_saved_is_named(files, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name, text in files.items():
        (tmp_path / name).write_text(f"from ttport.probes import Probe; {text}")
    with pytest.raises(TTPortError, match=cause):
        in_process("probe", *files, "--target=emulator")
