"""Random programs, how they are judged and shrunk, and bug reports."""

import ast

import numpy as np
import pytest
from support.command_line import ttport

from ttport.probes.hunt import campaign, programs
from ttport.probes.hunt.steps import KINDS
from ttport.probes.hunt.verdicts import agreement
from ttport.probes.kit.emulation import emulate
from ttport.probes.kit.probe import Measurement
from ttport.probes.kit.runner import Raw
from ttport.rules.platforms import PLATFORMS

WRONG = """
from ttport.probes import Probe

probe = Probe("mine", "Joins", "They keep every value.")

@probe.case(0, 7, tolerance=0)
def halves(t, offset):
    x = t.normal(32, 64)
    _, second = t.ttnn.split(t.ttnn.to_memory_config(t.up(x), t.ttnn.L1_MEMORY_CONFIG), 32, -1)
    reference = x[:, 32:].copy()
    reference[3, 5] += offset
    return second, reference
"""


def test_a_seed_gives_one_program_and_seeds_reach_every_option():
    drawn = [programs.drawn(seed) for seed in range(1500)]
    assert drawn[5] == programs.drawn(5)
    assert {len(program.steps) for program in drawn} == {1, 2, 3, 4}
    steps = [step for program in drawn for step in program.steps]
    seen = {(step.kind, *option) for step in steps for option in step.options.items()}
    listed = [(name, option, values) for name, kind in KINDS.items() for option, values in kind.choices.items()]
    assert seen == {(name, option, value) for name, option, values in listed for value in values}


def test_shrinking_keeps_only_what_shows_the_finding():
    def shows_it(program):
        has_gelu = any(step.kind == "conv2d" and step.options["activation"] == "gelu" for step in program.steps)
        return has_gelu and program.input["place"] == "L1"

    start = next(p for p in map(programs.drawn, range(3000)) if shows_it(p) and len(p.steps) == 4)
    smallest = programs.shrunk(start, lambda candidates: filter(shows_it, candidates))
    assert str(smallest) == f"{start.seed}: input(place=L1) > conv2d(activation=gelu)"


def values(value, warned=False):
    return Raw(Measurement(np.array([value], np.float32), np.ones(1), "float32"), warned=warned)


@pytest.mark.parametrize(
    ("device", "model", "expected"),
    [
        (values(1), values(1), "same bits"),
        (values(1), values(1, warned=True), "same bits, but warns"),
        (values(1), values(1 + 2**-23), "differs in silence"),
        (values(1), values(2, warned=True), "warns"),
        (values(1), Raw(failure="refused"), "raises"),
        (Raw(failure="crashed"), values(1), "differs in silence"),
        (Raw(failure="refused"), values(1), "accepts what the device refuses"),
        (Raw(failure="not measured"), values(1), "no values on the device"),
    ],
)
def test_agreement(device, model, expected):
    assert agreement(device, model) == expected


def test_an_error_is_right_where_the_device_is_wrong():
    assert agreement(values(9), Raw(failure="refused"), is_device_wrong=True) == "raises, as the device is wrong"


def test_a_hunt_counts_its_programs(tmp_path):
    run = ttport("probe", "--hunt", "2", "--target", "emulator", "--release", "0.76.0", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    assert ["same", "bits", "2"] in [line.split() for line in run.stdout.splitlines()]


def report_of(case, target, folder):
    (folder / "mine.py").write_text(WRONG)
    run = ttport("probe", "mine.py", "--bug-report", case, "--target", target, cwd=folder)
    assert run.returncode == 0, run.stderr
    return folder / run.stdout.strip()


@pytest.mark.parametrize(("case", "status"), [("halves[7]", 1), ("halves[0]", 0)])
def test_a_bug_report_stands_alone_and_fails_only_with_its_case(tmp_path, case, status):
    script = report_of(case, "emulator", tmp_path)
    text = script.read_text()
    imports = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert {getattr(node, "module", node.names[0].name) for node in imports} == {"pathlib", "numpy", "torch", "ttnn"}
    assert "Board: p150 (blackhole, 11x10 cores)" in text
    assert ("at [3, 5]: expected" in text) == bool(status)
    run = ttport("run", "--target", "emulator", str(script), cwd=tmp_path)
    assert (run.returncode, f"{status} of 1024 values differ" in run.stdout) == (status, True)


@pytest.mark.sim
def test_a_bug_report_runs_on_real_ttnn(tmp_path):
    run = ttport("run", "--target", "sim", str(report_of("halves[7]", "sim", tmp_path)), cwd=tmp_path)
    assert (run.returncode, "1 of 1024 values differ" in run.stdout) == (1, True)


def test_an_unknown_case_is_named(tmp_path):
    run = ttport("probe", "P11", "--bug-report", "absent", "--target", "emulator", cwd=tmp_path)
    assert run.returncode != 0
    assert "'absent'" in run.stderr


@pytest.mark.slow
def test_a_finding_is_shrunk_and_written_out(tmp_path):
    strict = "from ttport.probes.hunt import programs; programs.TOLERANCE = 1e-9"  # so that rounding counts as a fault
    run = ttport("probe", "--hunt", "1", "--seed", "38", "--target", "emulator", before=strict, cwd=tmp_path)
    assert run.returncode == 1
    assert "shrunk to 38: input() > conv2d()" in run.stdout
    (script,) = tmp_path.rglob("bug_*.py")
    assert "ttnn.conv2d(" in script.read_text()


@pytest.mark.parametrize(("seed", "on_ttsim"), [(20010, "66b84d3d7d976a64"), (20026, "25ce0416e6ef8a6b")])
def test_a_convolution_on_shards_with_an_idle_channel_core(seed, on_ttsim):
    (case,) = campaign.probe_of([programs.drawn(seed)]).cases.values()
    assert emulate(case, PLATFORMS[0]).digest == on_ttsim
