"""Run the PCC test of each of tt-metal's vision models, unchanged: ``python -m benchmarks.metal.models CHECKOUT``.

This folder has no ``__init__.py``, with which it would hide tt-metal's own ``models`` from the tests.
"""

import csv
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated
from xml.etree import ElementTree

import typer
from tabulate import tabulate

_LONGEST_CAUSE = 100
_OUTCOMES = {"error": "failed", "failure": "failed", "skipped": "skipped"}  # by the tags of pytest's report


@dataclass(frozen=True)
class Model:
    name: str
    task: str
    board: str  # and its grid, if that is not the usual one
    test: str
    cases: str  # as for pytest's -k


def models_in(checkout: Path) -> list[Model]:
    with Path(__file__).with_name("tests.csv").open() as file:
        listed = [Model(**row) for row in csv.DictReader(file)]
    return [model for model in listed if (checkout / model.test.partition("::")[0]).exists()]


@dataclass(frozen=True)
class Bench:
    checkout: Path
    folder: Path  # the working directory
    logs: Path
    timeout: float
    hashes_ops: bool

    def log(self, model: Model, target: str, suffix: str = "log") -> Path:
        return self.logs / f"{model.name}-{target}.{suffix}"


def main(
    checkout: Path,
    names: Annotated[list[str] | None, typer.Argument(help="Default: all that the checkout has.")] = None,
    target: str = "shadow",
    against: Annotated[str | None, typer.Option(help="Another target, with which to compare each op's bits.")] = None,
    timeout: Annotated[float, typer.Option(help="Seconds for each run.")] = 600,
    logs: Annotated[Path, typer.Option(help="Each test's output.")] = Path("metal-results"),
) -> None:
    known = {model.name: model for model in models_in(checkout)}
    if not known or not known.keys() >= set(names or ()):
        raise typer.BadParameter(f"the models in {checkout} are: {', '.join(known) or 'none'}")
    logs.mkdir(parents=True, exist_ok=True)
    rows = []
    # The tests read and write under models/. In the checkout itself, ttnn would take its kernels for its own.
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(checkout / "models", Path(folder, "models"), symlinks=True)
        bench = Bench(checkout.resolve(), Path(folder), logs.resolve(), timeout, hashes_ops=against is not None)
        for model in map(known.__getitem__, names or known):
            start = time.monotonic()
            outcome, remark = _run(model, target, bench)
            seconds = round(time.monotonic() - start)
            if against and outcome.startswith("passed"):
                remark = _compared(model, target, against, bench)
            rows.append([model.name, model.task, model.board, outcome, seconds, remark])
            print(f"{model.name}: {outcome}", file=sys.stderr)
    print(tabulate(rows, ["model", "task", "board", "outcome", "seconds", "remark"], "github"))


def _run(model: Model, target: str, bench: Bench) -> tuple[str, str]:
    """The outcome, and the cause of any other than a pass."""
    log, report = bench.log(model, target), bench.folder / f"{model.name}-{target}.xml"
    board, _, grid = model.board.partition(" ")
    command = [sys.executable, "-m", "pytest", "-p", "seeded_weights", "-p", "no:cacheprovider", "-o", "addopts="]
    command += ["--import-mode=importlib", f"--rootdir={bench.checkout}", f"--junitxml={report}", "--tb=short", "-sx"]
    command += [f"--tt-target={target}", f"--tt-board={board}"]
    if grid:
        command.append(f"--tt-grid={grid}")
    if bench.hashes_ops:
        digests = bench.log(model, target, "ops")
        digests.write_text("")
        command += ["-p", "op_digests", f"--op-digests={digests}"]
    command += ["-k", model.cases, str(bench.checkout / model.test)]
    paths = [str(bench.checkout), str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "PYTEST_TIMEOUT": "0"}
    with log.open("w") as file:
        try:
            subprocess.run(command, cwd=bench.folder, env=environment, stdout=file, stderr=file, timeout=bench.timeout)
        except subprocess.TimeoutExpired:
            return "timed out", f"over {bench.timeout:g} s"
    if not report.exists():
        return "crashed", f"see {log.name}"
    outcome, cause = _outcome_in(report)
    if outcome == "passed" and b"InexactWarning" in log.read_bytes():
        return "passed, inexact", ""
    return outcome, cause


def _compared(model: Model, target: str, other: str, bench: Bench) -> str:
    outcome, _ = _run(model, other, bench)
    ours, theirs = (bench.log(model, name, "ops").read_text().splitlines() for name in (target, other))
    equal = [mine == its for mine, its in zip(ours, theirs, strict=False)]
    summary = f"{outcome} on {other}; {sum(equal)} of {max(len(ours), len(theirs))} ops have its bits"
    if all(equal):
        return summary
    first_other, _, _ = ours[equal.index(False)].rpartition(" ")
    return f"{summary}; the first that differs is {first_other}"


def _outcome_in(report: Path) -> tuple[str, str]:
    cases = list(ElementTree.parse(report).iter("testcase"))
    for case in cases:
        for entry in case:
            if entry.tag in _OUTCOMES:
                raised = re.findall(r"^E +(\S.*)", entry.text or "", re.MULTILINE)
                cause = raised[0] if raised else entry.get("message", "")
                return _OUTCOMES[entry.tag], cause.removeprefix("ttport.rules.errors.")[:_LONGEST_CAUSE]
    return ("passed", "") if cases else ("failed", "no case was selected")


if __name__ == "__main__":
    typer.run(main)
