"""What ended a run before its last line, and whether that was ttnn's doing."""

import re
import traceback
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Literal

from ttport.rules.errors import TTPortError
from ttport.targets.child import summary
from ttport.targets.dry import L1OverflowError
from ttport.targets.source_lines import users_line

_TTNNS_WORDS = re.compile("TT_FATAL|TT_THROW|incompatible function arguments")


@dataclass(frozen=True)
class Stop:
    """What ended a run before its last line."""

    kind: Literal["refused", "stopped", "exited"]  # by ttnn; by any other error; with status 0
    line: str
    reason: str


def stop_at_error(error: BaseException, ttnn: ModuleType) -> Stop:
    stack = traceback.extract_tb(error.__traceback__)
    line = users_line(stack)
    message = summary(RuntimeError(str(error) or type(error).__name__))
    raised_in_ttnn = Path(stack[-1].filename).is_relative_to(ttnn.__path__[0])
    if raised_in_ttnn or isinstance(error, TTPortError | L1OverflowError) or _TTNNS_WORDS.search(str(error)):
        return Stop("refused", line, message)
    if str(error):
        message = f"{type(error).__name__}: {message}"
    if isinstance(error, AssertionError):
        message += " (every value on the mock device is zero)"
    return Stop("stopped", line, message)


def stop_at_exit(ending: SystemExit, complaints: str) -> Stop:
    line = users_line(traceback.extract_tb(ending.__traceback__))
    if ending.code in (None, 0):
        return Stop("exited", line, "with status 0")
    if not isinstance(ending.code, int):
        return Stop("stopped", line, str(ending.code))
    last_complaint = complaints.strip().splitlines()[-1:]
    return Stop("stopped", line, "; ".join([f"it exited with status {ending.code}", *last_complaint]))
