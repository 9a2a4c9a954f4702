"""Run the sample family by family, going on after any case that ends the process, and print the shares."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import pytest
import typer
from tabulate import tabulate

from benchmarks.metal.sampling import FAILURES, failures_in, read_log

TESTS = "tests/ttnn/unit_tests"
FAMILIES = {
    "convolution": ["operations/conv/test_conv[2_]*.py", "operations/conv/test_prepare*.py"],
    "pooling, sampling": ["operations/pool/test_*.py"],
    "matmul": ["operations/matmul/test_[al]*.py", "operations/matmul/test_matmul.py"],
    "norms, softmax": ["operations/fused/test_[b-ceg-s]*.py"],
    "reductions, top-k": ["operations/reduce/test_*.py"],
    "elementwise": ["operations/eltwise/test_*.py"],
    "data movement": ["operations/data_movement/test_*.py"],
    "tensor basics": [
        *(f"base_functionality/test_{name}.py" for name in ("as_tensor", "chunk", "copy", "deallocate", "expand")),
        *(f"base_functionality/test_{name}.py" for name in ("getitem", "item", "narrow", "roll", "view")),
        *(f"base_functionality/test_{name}*.py" for name in ("dump", "reshape", "*squeeze", "tilize_un", "to_")),
    ],
}
OUTCOMES = ("passed", "inexact", "failed", "crashed", "refused", "on ttsim too", "skipped")
SHARES = ("pass, of all", "pass, of valid", "inexact, of valid")
LEGEND = """
refused: real ttnn raises the error itself, or lacks the name. on ttsim too: the case also fails on the simulator.
The valid cases are all those that ran, but for these two kinds."""


def main(
    checkout: Path,
    families: Annotated[list[str] | None, typer.Argument(help="Starts of their names. Default: all.")] = None,
    target: str = "shadow",
    per_file: int = 8,
    seed: int = 0,
    conftest: Annotated[bool, typer.Option(help="Use tt-metal's own fixtures.")] = True,
    ttsim: Annotated[bool, typer.Option(help="Run each case that fails on the simulator too.")] = False,
    logs: Annotated[Path, typer.Option(help="Each case's outcome. A run resumes from them.")] = Path("metal-results"),
) -> None:
    logs.mkdir(parents=True, exist_ok=True)
    rows = {}
    for family, patterns in FAMILIES.items():
        if families and not family.startswith(tuple(families)):
            continue
        files = [path for pattern in patterns for path in sorted((checkout / TESTS).resolve().glob(pattern))]
        log = (logs / f"{family.split()[0].strip(',')}-{target}-{seed}.jsonl").resolve()
        second_log = log.with_suffix(".ttsim.jsonl")
        options = [f"--sample-size={per_file}", f"--sample-seed={seed}"]
        if not conftest:
            options.append("--noconftest")
        _run_until_done([f"--tt-target={target}", *options, *map(str, files)], checkout, log)
        if ttsim and (failures := failures_in(log)):
            failing_files = sorted({str(checkout.resolve() / case.partition("::")[0]) for case in failures})
            options += ["--tt-target=sim", f"--sample-failures-of={log}"]
            _run_until_done([*options, *failing_files], checkout, second_log)
        on_ttsim = {case: entry["outcome"] for case, entry in read_log(second_log).items()}
        rows[family] = Counter(_outcome(entry["outcome"], on_ttsim.get(case)) for case, entry in read_log(log).items())
    rows["all"] = sum(rows.values(), Counter[str]())
    table = [[name, *(counts[outcome] for outcome in OUTCOMES), *_shares(counts)] for name, counts in rows.items()]
    print(tabulate(table, ["family", *OUTCOMES, *SHARES], "github"))
    print(LEGEND)


def _outcome(here: str, on_ttsim: str | None) -> str:
    """A refusal counts as a failure if the simulator runs the case."""
    if here == "refused":
        return "failed" if on_ttsim == "passed" else here
    return "on ttsim too" if here in FAILURES and on_ttsim in FAILURES else here


def _run_until_done(arguments: list[str], checkout: Path, log: Path) -> None:
    # Not this checkout's root, whose models/ would hide tt-metal's.
    paths = [str(checkout.resolve()), str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")]
    command = [sys.executable, "-m", "pytest", "-p", "sampling", "-p", "no:cacheprovider"]
    command += ["-o", "addopts=", "--import-mode=importlib", "--continue-on-collection-errors", "--tb=no", *arguments]
    command.append(f"--sample-log={log}")
    command.append(f"--rootdir={checkout.resolve()}")  # from inside, ttnn would take the checkout's kernels for its own
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    while True:
        before = len(read_log(log))
        status = subprocess.run(command, cwd=log.parent, env=environment, stdout=subprocess.DEVNULL).returncode
        ended_normally = status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        if ended_normally or len(read_log(log)) == before:
            return


def _shares(counts: Counter[str]) -> list[str]:
    ran = counts.total() - counts["skipped"]
    valid = ran - counts["refused"] - counts["on ttsim too"]
    passed = counts["passed"] + counts["inexact"]
    fractions = (passed, ran), (passed, valid), (counts["inexact"], valid)
    return [f"{part / whole:.1%}" if whole else "" for part, whole in fractions]


typer.run(main)
