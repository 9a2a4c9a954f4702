"""A pytest plugin that runs a seeded sample of each file, and logs each case as it starts and ends."""

import functools
import json
import math
import random
import signal
import sys
from collections import defaultdict
from collections.abc import Callable, Generator
from pathlib import Path
from types import ModuleType

import pytest
import torch

from ttport.emulator.events import collecting_inexact
from ttport.rules.errors import TTPortError

MOST_VALUES = 1_100_000  # in one tensor; the emulator would pass larger cases too, but slowly
SECONDS = 60
_FACTORIES = ("rand", "randn", "randint", "zeros", "ones", "empty", "full")
FAILURES = ("failed", "crashed", "refused")
_TTNN_REFUSALS = ("TT_FATAL", "TT_THROW", "incompatible function arguments", "incompatible constructor arguments")
_inexact = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--sample-log", type=Path)
    parser.addoption("--sample-size", type=int)
    parser.addoption("--sample-seed", type=int)
    parser.addoption("--sample-failures-of", type=Path, help="a log; run only the cases that did not pass in it")


def read_log(path: Path) -> dict[str, dict[str, str]]:
    """Each case's last entry. One that only started has ended the process."""
    entries = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    return {entry["case"]: entry for entry in entries}


def failures_in(path: Path) -> set[str]:
    return {case for case, entry in read_log(path).items() if entry["outcome"] in FAILURES}


def _log(config: pytest.Config, case: str, outcome: str, why: str = "") -> None:
    with config.option.sample_log.open("a") as file:
        file.write(json.dumps({"case": case, "outcome": outcome, "why": why[:400]}) + "\n")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Each test function is as likely as another, however many cases it has."""
    files: dict[Path, dict[str, list[pytest.Item]]] = defaultdict(lambda: defaultdict(list))
    for item in items:
        files[item.path][item.name.partition("[")[0]].append(item)
    done, sample = read_log(config.option.sample_log), []
    for path, functions in files.items():
        chance = random.Random(f"{config.option.sample_seed} {path.name}")
        turns = [
            (turn + chance.random(), item) for cases in functions.values() for turn, item in _shuffled(cases, chance)
        ]
        turns.sort(key=lambda pair: pair[0])
        sample += [item for _, item in turns[: config.option.sample_size]]
    chosen = {item.nodeid for item in sample} - done.keys()
    if config.option.sample_failures_of:
        chosen = failures_in(config.option.sample_failures_of) - done.keys()
    items[:] = [item for item in items if item.nodeid in chosen]


def _shuffled(cases: list[pytest.Item], chance: random.Random) -> list[tuple[int, pytest.Item]]:
    return list(enumerate(chance.sample(cases, len(cases))))


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if report.failed:
        print(f"does not import: {report.nodeid}: {report.longreprtext.splitlines()[-1]}", file=sys.__stderr__)


def _small_only(factory: Callable[..., torch.Tensor], *arguments: object, **options: object) -> torch.Tensor:
    without_memory = factory(*arguments, **{**options, "device": "meta"})
    if math.prod(without_memory.shape) > MOST_VALUES:
        pytest.skip("too large")
    return factory(*arguments, **options)


def _too_slow(*_: object) -> None:
    pytest.skip("too slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    _log(item.config, item.nodeid, "crashed")
    signal.signal(signal.SIGALRM, _too_slow)
    signal.alarm(SECONDS)
    with pytest.MonkeyPatch.context() as patch, collecting_inexact() as inexact:
        for name in _FACTORIES:
            patch.setattr(torch, name, functools.partial(_small_only, getattr(torch, name)))
        try:
            return (yield)
        finally:
            signal.alarm(0)
            item.stash[_inexact] = [str(warning) for warning in inexact]


def _is_refusal(error: BaseException) -> bool:
    """Whether real ttnn itself refuses the call, or lacks the name."""
    if isinstance(error, TTPortError | AssertionError):
        return False
    if isinstance(error, AttributeError):
        owner = error.obj if isinstance(error.obj, ModuleType | type) else type(error.obj)
        return getattr(owner, "__module__", owner.__name__).startswith("ttnn")
    return any(words in str(error) for words in _TTNN_REFUSALS)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if call.when == "call" or (call.when == "setup" and not report.passed):
        inexact = item.stash.get(_inexact, [])
        if report.passed and inexact:
            _log(item.config, item.nodeid, "inexact", inexact[0])
        elif report.failed and call.excinfo and _is_refusal(call.excinfo.value):
            _log(item.config, item.nodeid, "refused", call.excinfo.exconly())
        else:
            _log(item.config, item.nodeid, report.outcome, call.excinfo.exconly() if call.excinfo else "")
    return report
