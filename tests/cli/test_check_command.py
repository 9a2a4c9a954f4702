"""``ttport check`` on real ttnn: what it says of a script that does not run to its end, and its peak L1."""

import re

import pytest
from support.command_line import in_process
from support.paths import PLANTED

from ttport.rules.errors import BadInputError
from ttport.targets import Mock, resolve
from ttport.targets.child import in_child
from ttport.targets.dry import Dry
from ttport.targets.graphs import started_op
from ttport.verify.costs import device_counts
from ttport.verify.lint.script import _run_script

OPENING = """\
import sys, torch, ttnn
device = ttnn.open_device(device_id=0)
x = ttnn.from_torch(torch.ones(1024, 1024), ttnn.bfloat16, layout=ttnn.TILE_LAYOUT, device=device)
"""
WITH_AN_OP = "from opening import *\ny = ttnn.matmul(x, x)\n"
NAMES = ("Pool2D", "MatmulDeviceOperation", "ttnn.matmul", "Tensor::reshape")
ENDINGS = {
    "": ("PASS", None),
    "sys.exit(0)": ("PASS, but only up to its exit", "status 0"),
    "assert ttnn.to_torch(y).mean() == 1024": ("INCOMPLETE: it stopped early", "every value on the mock device"),
    "sys.exit(1)": ("INCOMPLETE: it stopped early", "status 1"),
    "sys.exit('no weights')": ("INCOMPLETE: it stopped early", "no weights"),
    "import argparse; argparse.ArgumentParser().error('needs --size')": ("INCOMPLETE", "status 2; .*needs --size"),
    "torch.ones(2) @ torch.ones(3)": ("INCOMPLETE: it stopped early", "RuntimeError"),
    "import pytest; pytest.skip('no card')": ("INCOMPLETE: it stopped early", "no card"),
    "ttnn.create_sharded_memory_config((32, 32), None, None)": ("FAIL: ttnn refused an op", "."),
    "ttnn.grid_sample(x, x)": ("FAIL: ttnn refused an op", "."),
    "try: ttnn.grid_sample(x, x)\nexcept RuntimeError: pass": (
        "INCOMPLETE: ttnn refused (GridSample|grid_sample)",
        None,
    ),
    "ttnn.matmul(x, x, memory_config=ttnn.L1_MEMORY_CONFIG, nonsense=1)": ("FAIL: ttnn refused an op", "."),
}


def run_in_one_process(scripts, target):
    for script in scripts:
        yield from _run_script(script, (), target(resolve("mock").platform))


@pytest.mark.mock
@pytest.mark.parametrize(("target", "clean"), [(Mock, "PASS"), (Dry, "PASS, but no kernel was built")])
def test_only_a_script_that_runs_an_op_and_reaches_its_end_passes(target, clean, tmp_path):
    (tmp_path / "opening.py").write_text(OPENING)
    texts = [WITH_AN_OP + ending for ending in ENDINGS] + ["from opening import *"]
    scripts = [tmp_path / f"script{number}.py" for number in range(len(texts))]
    for script, text in zip(scripts, texts, strict=True):
        script.write_text(text)
    *ended, idle = in_child(run_in_one_process, scripts, target)
    assert str(ended[0].outcome) == clean
    for found, (ending, (outcome, reason)) in zip(ended, ENDINGS.items(), strict=True):
        assert re.match(outcome, str(found.outcome)), (ending, found.stop)
        assert bool(found.stop) == bool(reason), ending
        if reason:
            assert re.search(reason, found.stop.reason)
            assert found.stop.line.endswith(f".py:3: {ending}")
    assert str(idle.outcome) == "INCOMPLETE: no op ran on the device"


@pytest.mark.mock
def test_peak_l1_has_the_ops_buffers_and_a_file_of_tests_does_not_pass(tmp_path):
    (script := tmp_path / "test_mine.py").write_text(OPENING + "ttnn.matmul(x, x)\ndef test_more(device): pass")
    run = in_process("check", script)
    assert re.search(r"on mock \(blackhole p150.*peak L1 +53 kB.*peak DRAM +4.2 MB", run.stdout, re.DOTALL)
    assert run.stdout.splitlines()[-1].startswith("INCOMPLETE: test_more was not called")
    assert run.exit_code == 1


@pytest.mark.mock
def test_an_overflow_of_l1_is_found_before_any_kernel_is_built(tmp_path):
    hoard = "kept = [ttnn.add(x, x, memory_config=ttnn.L1_MEMORY_CONFIG) for _ in range(120)]"
    (script := tmp_path / "mine.py").write_text(OPENING + hoard)
    run = in_process("check", script)
    assert "Out of Memory" in run.stdout
    assert run.stdout.splitlines()[-2:] == ["Steps: dry run", "FAIL: ttnn refused an op"]


@pytest.mark.mock
def test_the_verdict_says_which_steps_ran():
    dry = in_process("check", PLANTED, "--no-build").stdout.splitlines()
    assert dry[-2:] == ["Steps: dry run", "PASS, but no kernel was built"]


@pytest.mark.mock
@pytest.mark.slow
def test_two_processes_build_a_ports_kernels():
    built = in_process("check", PLANTED, "--jobs=2").stdout.splitlines()
    assert built[-3:] == ["Dry run: PASS, but no kernel was built", "Steps: dry run, kernel build", "PASS"]


@pytest.mark.parametrize(("dry_tensors", "peak"), [(100, 170), (160, None)])
def test_peak_l1_is_not_that_of_a_dry_run_with_other_placements(dry_tensors, peak):
    counts = device_counts.Counts(peak_l1_tensors=100)
    counts.take_peak_l1(device_counts.Counts(peak_l1_tensors=dry_tensors, peak_l1=170))
    assert counts.peak_l1 == peak


def test_an_op_counts_whatever_ttnn_calls_it():
    assert [started_op({"node_type": "function_start", "params": {"name": name}}) for name in NAMES] == [
        "Pool2D",
        "Matmul",
        None,
        None,
    ]


def test_an_option_that_would_be_ignored_is_refused(tmp_path):
    (script := tmp_path / "mine.py").write_text("")
    with pytest.raises(BadInputError, match="for a port"):
        in_process("check", script, "--size=64")
    with pytest.raises(BadInputError, match="takes no arguments"):
        in_process("check", PLANTED, "photo.jpg")
