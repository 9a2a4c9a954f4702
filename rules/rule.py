"""A rule: one thing that the device does wrong, where it does, and how to tell that a call runs into it."""

import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from ttport.rules.calls import Call
from ttport.rules.errors import DeviceDefectError
from ttport.rules.platforms import Platform

Verdict = Literal["silently wrong", "lossy", "refused", "crashed"]
InEmulator = Literal["gives the same bits", "raises", "refuses too", "warns", "does not model the op"]


@dataclass(frozen=True)
class Rule:
    id: str
    _: KW_ONLY
    avoid: str
    remedy: str
    probe: str
    case: str  # the one that shows it best
    also: tuple[str, ...] = ()  # other cases of the same fault; * stands for any text
    verdict: Verdict = "silently wrong"
    in_emulator: InEmulator = "gives the same bits"
    arch: str | None = None
    releases: str = ""  # a version specifier, such as "<0.81.1"
    ops: tuple[str, ...] = ()  # none, if no single call shows the fault
    when: Callable[[Call], bool] = lambda _: True
    is_certain: Callable[[Call], bool] = lambda _: True  # otherwise the emulator warns, in place of raising
    reads_result: bool = False  # so ``when`` cannot be asked of a call that gave none

    def applies(self, platform: Platform) -> bool:
        """On an unrecorded release, nothing is known to be fixed."""
        if self.arch not in (None, platform.arch):
            return False
        return not platform.recorded or platform.has_release(self.releases)

    def is_broken_by(self, call: Call) -> bool:
        if call.op not in self.ops or call.platform is None:
            return False
        return self.applies(call.platform) and self.when(call)

    def covers(self, case: str) -> bool:
        patterns = (re.escape(name).replace(r"\*", ".*") for name in (self.case, *self.also))
        return any(re.fullmatch(pattern, case) for pattern in patterns)

    @property
    def error(self) -> DeviceDefectError:
        return DeviceDefectError(self.id, f"the device gives garbage for: {self.avoid}. Instead: {self.remedy}")
