"""Running a port or a script through real ttnn on the mock device."""

import contextlib
import inspect
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ttport.common.conv import FeatureMap
from ttport.common.images import load_image
from ttport.common.runner import Placement
from ttport.models.run import Job, Report
from ttport.rules.catalogue import Rule
from ttport.rules.errors import TTPortError
from ttport.targets import Target, api, scripts
from ttport.targets.calls import Call, intercepted, users_line
from ttport.targets.child import summary
from ttport.verify import lint
from ttport.verify.graph import Counts, counted

_HELPERS = Path(inspect.getfile(Placement)).parent


@dataclass
class Checked:
    counts: Counts = field(default_factory=Counts)
    rules: Counter[tuple[Rule, str]] = field(default_factory=Counter)  # calls, by rule and source line
    refusal: str | None = None  # the first; the run cannot go on without that op's result

    @property
    def faults(self) -> list[str]:
        wrong = dict.fromkeys(rule.id for rule, _ in self.rules if rule.verdict != "lossy")
        return ["ttnn refused an op"] * bool(self.refusal) + [f"rule {name} is broken" for name in wrong]


@contextlib.contextmanager
def _watched(ttnn: Any, target: Target) -> Iterator[Checked]:
    found = Checked()

    def look(call: Call) -> None:
        for rule in lint.broken_rules(call, target.platform):
            # The helpers first make such a call safe, in ways that its arguments do not show.
            stack = traceback.extract_stack()[:-2]
            if rule.verdict == "lossy" or not Path(stack[-1].filename).is_relative_to(_HELPERS):
                found.rules[rule, users_line(stack)] += 1

    try:
        with intercepted(ttnn, look, lint.OPS):
            yield found
    except (RuntimeError, TypeError, TTPortError) as error:
        if isinstance(error, TypeError) and "incompatible function arguments" not in str(error):
            raise
        found.refusal = f"{users_line(traceback.extract_tb(error.__traceback__))}\n{summary(error)}"


def check_port(job: Job, target: Target, photo: Path, report: Report) -> Iterator[Checked]:
    """The counts are those of the second frame, between its upload and its download."""
    port, device = job.load(), target.open()
    ttnn, pixels, placed = api(device), port.preprocess(load_image(photo)), Placement()
    with _watched(ttnn, target) as found:
        model = port.build(device, observer=lambda name, _: report(name))
        images = FeatureMap.upload(pixels, device, port.input_dtype)
        placed(lambda: model(images))
        found.rules.clear()
        memory = ttnn.get_memory_view(device, ttnn.BufferType.DRAM)
        with counted(ttnn) as found.counts:
            placed(lambda: model(images))
        found.counts.peak_dram += memory.total_bytes_allocated_per_bank * memory.num_banks
        found.counts.round_trips = max(found.counts.downloads, found.counts.uploads)
    yield found


def check_script(path: Path, arguments: Sequence[str], target: Target, report: Report) -> Iterator[Checked]:
    ttnn = scripts.provide_ttnn(target)
    # A script's own checks of its values fail here, as every value is zero.
    with (
        _watched(ttnn, target) as found,
        counted(ttnn) as found.counts,
        contextlib.suppress(SystemExit, AssertionError),
    ):
        scripts.run(path, arguments)
    yield found
