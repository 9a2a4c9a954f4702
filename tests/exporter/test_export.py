"""``ttport export``: the folder that it writes, that folder's own tests, and what it will not overwrite."""

import ast
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from support.command_line import in_process
from support.paths import PLANTED

from ttport.rules.errors import BadInputError

ALLOWED = {"ttnn", "torch", "numpy", "PIL", "safetensors", "pytest", "tt", *sys.stdlib_module_names}


def run(*arguments, cwd):
    return subprocess.run([sys.executable, "-m", *map(str, arguments)], cwd=cwd, capture_output=True, text=True)


@pytest.fixture(scope="module")
def folder(face_weights, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "faces"
    given = ("ultraface-slim", path, "--weights", face_weights["ultraface-slim"], "--target=emulator")
    assert "every bit of the port's outputs" in in_process("export", *given).stdout
    return path


def test_it_passes_its_own_tests_and_its_demo_finds_the_face(folder):
    tests = run("pytest", "--tt-target=emulator", folder, cwd=folder.parent)
    assert "2 passed" in tests.stdout, tests.stdout
    demo = run("ttport.cli", "run", "--target=emulator", "demo/demo.py", cwd=folder)
    assert demo.stdout.startswith("face "), demo.stderr


def test_its_pcc_test_fails_for_outputs_of_the_wrong_scale(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "faces")
    reference = safetensors.numpy.load_file(path := copy / "tests" / "reference.safetensors")
    scaled = {name: values * np.float32(1.2) for name, values in reference.items() if name.startswith("output.")}
    safetensors.numpy.save_file(reference | scaled, path)
    assert "1 failed" in run("pytest", "--tt-target=emulator", copy / "tests" / "test_pcc.py", cwd=tmp_path).stdout


def test_it_imports_only_what_tt_metal_has(folder):
    nodes = [node for path in folder.rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    names |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    assert "ttnn" in names
    assert {name.partition(".")[0] for name in names} <= ALLOWED


def test_its_code_names_each_defect_and_passes_ruff(folder):
    assert "# Avoids " in (folder / "tt" / "model.py").read_text()
    pytest.importorskip("ruff")
    checked = run("ruff", "check", "--isolated", "--select=E,F,W", "--line-length=120", "--no-cache", cwd=folder)
    assert checked.returncode == 0, checked.stdout


def test_only_an_untouched_export_is_replaced(tmp_path):
    given = ("export", PLANTED, out := tmp_path / "out", "--target=emulator")
    for _ in range(2):
        assert in_process(*given).exit_code == 0
    for name in ("notes.txt", "tt/model.py"):
        (out / name).write_text("mine")
        with pytest.raises(BadInputError, match=name):
            in_process(*given)
        assert (out / name).read_text() == "mine"
        (out / name).unlink()


@pytest.mark.mock
def test_an_export_from_shadow_has_an_estimate_and_passes_there(tmp_path):
    out = tmp_path / "out"
    assert in_process("export", PLANTED, out, "--target=shadow").exit_code == 0
    assert "The estimate of its kernel time" in (out / "README.md").read_text()
    tests = run("pytest", "--tt-target=shadow", out, cwd=tmp_path)
    assert "2 passed" in tests.stdout, tests.stdout
