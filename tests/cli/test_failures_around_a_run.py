"""What goes wrong around a run: each gives one clear message, and leaves nothing half-written."""

import json
import os
import resource
import signal
import subprocess
import sys

import pytest
from support.command_line import ttport
from support.paths import PLANTED

from ttport.common.images import sample_photo
from ttport.targets.child import ChildDiedError, in_child


def started(*arguments, **options):
    line = [sys.executable, "-m", "ttport.cli", *map(str, arguments), "--target=emulator"]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def test_no_network(tmp_path):
    run = ttport("detect", "detr", env={**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)})
    assert (run.returncode, run.stderr.count("\n"), "the hub did not serve it" in run.stderr) == (2, 1, True)


def test_a_full_disk_keeps_the_old_file(tmp_path):
    (out := tmp_path / "found.json").write_text("old")
    assert ttport("detect", PLANTED, "--target=emulator").returncode == 0  # so that no kernel is left to save

    def no_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    run = ttport("detect", PLANTED, "--target=emulator", "--json", out, preexec_fn=no_room)
    assert (run.returncode, f"File too large: '{out}'" in run.stderr) == (2, True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("found.json", "old")]


def test_a_read_only_cache(tmp_path):
    unwritable = (
        "import numba.core.caching as caching\n"
        "def refuse(self): raise PermissionError\n"
        "caching._CacheLocator.ensure_cache_path = refuse"
    )
    run = ttport("detect", "detr", "--size=32", "--target=emulator", before=unwritable)
    assert (run.returncode, run.stderr.count("\n"), "set NUMBA_CACHE_DIR" in run.stderr) == (2, 1, True)


def test_ctrl_c(tmp_path):
    for number in range(100):
        (tmp_path / f"{number}.jpg").symlink_to(sample_photo())
    (out := tmp_path / "found.json").write_text("old")
    with started("detect", "detr", tmp_path, "--size=64", "--json", out) as run:
        next(line for line in run.stderr if line.startswith("[1/100]"))
        run.send_signal(signal.SIGINT)
        assert "Traceback" not in run.communicate()[1]
    assert (run.returncode, out.read_text(), len(list(tmp_path.iterdir()))) == (130, "old", 101)


def test_two_runs_fill_one_cache(tmp_path):
    (script := tmp_path / "add.py").write_text(
        "import numpy as np, ttport.emulator as ttnn\n"
        "x = ttnn.from_torch(np.full((2, 2), 1.5), layout=ttnn.TILE_LAYOUT, device=ttnn.open_device())\n"
        "print((x + x).to_numpy().tolist())"
    )
    shared = {"env": {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}, "stdout": subprocess.PIPE}
    together = [subprocess.Popen([sys.executable, script], **shared) for _ in range(2)]
    outputs = [run.communicate()[0] for run in together] + [subprocess.run([sys.executable, script], **shared).stdout]
    assert [*map(json.loads, outputs)] == [[[3, 3], [3, 3]]] * 3
    assert list((tmp_path / "cache").rglob("*.nbc"))


def dying():
    yield "first"
    print("[123] ERROR: UnsupportedFunctionality: sfpgt", flush=True)
    os._exit(1)


def test_a_simulator_that_dies():
    results = in_child(dying)
    assert next(results) == "first"
    with pytest.raises(ChildDiedError, match="the simulator stopped: UnsupportedFunctionality"):
        next(results)
