"""Running a port or a script through real ttnn on the mock device."""

import ast
import contextlib
import re
import tempfile
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Literal

from ttport.common.feature_map import FeatureMap
from ttport.common.images import load_image
from ttport.common.runner import Placement
from ttport.models.run import Job, Report, on_target, silent
from ttport.rules.errors import TTPortError
from ttport.targets import Target, api, scripts
from ttport.targets.child import ChildDiedError, in_child, summary
from ttport.targets.source_lines import users_line
from ttport.verify.costs.device_counts import Counts, count_frame, counted
from ttport.verify.lint.broken_rules import Breach, serious, watching_rules
from ttport.verify.outcome import Outcome

_TTNNS_WORDS = re.compile("TT_FATAL|TT_THROW|incompatible function arguments")
_TEST_NAME = re.compile("test_|Test[A-Z]")


@dataclass(frozen=True)
class Stop:
    """What ended a run before its last line."""

    kind: Literal["refused", "stopped", "exited"]  # by ttnn; by any other error; with status 0
    line: str
    reason: str


@dataclass
class Checked:
    counts: Counts = field(default_factory=Counts)
    breaches: Counter[Breach] = field(default_factory=Counter)
    stop: Stop | None = None
    tests_left_out: list[str] = field(default_factory=list)
    needs_one_trace: bool = False

    @property
    def outcome(self) -> Outcome:
        found = Outcome(failures=serious(self.breaches))
        if self.stop and self.stop.kind == "refused":
            return Outcome(failures=["ttnn refused an op"]) + found
        if self.stop and self.stop.kind == "stopped":
            return found + Outcome(gaps=["it stopped early, so no later op was checked"])
        if self.stop:
            found.caveats.append("only up to its exit")
        if self.tests_left_out:
            found.gaps.append(f"{self.tests_left_out[0]} was not called; run tests with pytest --tt-target mock")
        if self.counts.refused_ops:
            found.gaps.append(f"ttnn refused {self.counts.refused_ops[0]}, and the error was caught")
        elif not self.counts.op_count:
            found.gaps.append("no op ran on the device")
        if self.needs_one_trace and self.counts.round_trips:
            found.caveats.append("each frame has transfers, so it cannot be traced")
        return found


def check_port(job: Job, target: Target, photo: Path, report: Report = silent) -> Checked:
    """The counts are those of the second frame, between its upload and its download."""
    (found,) = on_target(target, _run_port, job, target, photo, report=report)
    return found


def check_script(path: Path, arguments: Sequence[str], target: Target, report: Report = silent) -> Checked:
    """A script that ran any op is run a second time, as the dry run that shows its peak L1."""
    (found,) = in_child(_run_script, path, arguments, target, "NORMAL")
    found.tests_left_out = _uncalled_tests(path)
    if not found.counts.op_count or (found.stop and found.stop.kind == "refused"):
        return found
    report("measuring L1")
    with contextlib.suppress(ChildDiedError):  # the verdict stands, and the peak is shown as not measured
        (dry,) = in_child(_run_script, path, arguments, target, "NO_DISPATCH")
        if dry.stop == found.stop and dry.counts.op_count:
            found.counts.peak_l1 = dry.counts.peak_l1
    return found


def _run_port(job: Job, target: Target, photo: Path, report: Report) -> Iterator[Checked]:
    port, device = job.load(), target.open()
    pixels = port.preprocess(load_image(photo))
    ttnn, placed = api(device), Placement()
    found = Checked(needs_one_trace=True)
    try:
        with watching_rules(ttnn) as found.breaches:
            model = port.build(device, observer=lambda name, _: report(name))
            images = FeatureMap.upload(pixels, device, port.input_dtype)
            placed(lambda: model(images))
        dram = ttnn.get_memory_view(device, ttnn.BufferType.DRAM)
        found.counts = count_frame(ttnn, lambda: placed(lambda: model(images)))
        found.counts.peak_dram += dram.total_bytes_allocated_per_bank * dram.num_banks
        found.counts.round_trips = max(found.counts.downloads, found.counts.uploads)
    except Exception as error:
        found.stop = _stop_at_error(error, ttnn)
    yield found


def _run_script(
    path: Path, arguments: Sequence[str], target: Target, mode: Literal["NORMAL", "NO_DISPATCH"]
) -> Iterator[Checked]:
    ttnn, found = scripts.provide_ttnn(target), Checked()
    with (
        tempfile.TemporaryFile("w+", errors="replace") as complaints,
        contextlib.redirect_stderr(complaints),
        watching_rules(ttnn) as found.breaches,
        counted(ttnn, mode) as found.counts,
    ):
        try:
            scripts.run(path, arguments)
        except SystemExit as ending:
            complaints.seek(0)
            found.stop = _stop_at_exit(ending, complaints.read())
        except BaseException as error:  # pytest's skip and fail are no Exception
            found.stop = _stop_at_error(error, ttnn)
    yield found


def _stop_at_error(error: BaseException, ttnn: ModuleType) -> Stop:
    stack = traceback.extract_tb(error.__traceback__)
    line, message = users_line(stack), summary(RuntimeError(str(error) or type(error).__name__))
    raised_in_ttnn = Path(stack[-1].filename).is_relative_to(ttnn.__path__[0])
    if raised_in_ttnn or isinstance(error, TTPortError) or _TTNNS_WORDS.search(str(error)):
        return Stop("refused", line, message)
    if str(error):
        message = f"{type(error).__name__}: {message}"
    if isinstance(error, AssertionError):
        message += " (every value on the mock device is zero)"
    return Stop("stopped", line, message)


def _stop_at_exit(ending: SystemExit, complaints: str) -> Stop:
    line = users_line(traceback.extract_tb(ending.__traceback__))
    if ending.code in (None, 0):
        return Stop("exited", line, "with status 0")
    if not isinstance(ending.code, int):
        return Stop("stopped", line, str(ending.code))
    last_complaint = complaints.strip().splitlines()[-1:]
    return Stop("stopped", line, "; ".join([f"it exited with status {ending.code}", *last_complaint]))


def _uncalled_tests(path: Path) -> list[str]:
    """Functions and classes that pytest would collect, and that the script itself never uses."""
    tree = ast.parse(path.read_bytes())
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    defined = [node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    return [name for name in defined if _TEST_NAME.match(name) and name not in used]
