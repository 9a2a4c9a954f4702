"""Running code that says ``import ttnn`` on any target."""

import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ttport.rules.errors import TTPortError
from ttport.targets.devices import Target


def provide_ttnn(target: Target, chips: int = 1, traced: bool = False) -> Any:
    """Make ``import ttnn`` give this target for the rest of the process, and return that module."""
    if target.device_id:
        target = target.alone()
    if target.name != "emulator":
        return target.import_ttnn(chips, traced)
    from ttport.emulator import alias

    alias.install(target.platform)
    return sys.modules["ttnn"]


def run(path: Path, arguments: Sequence[str] = ()) -> None:
    """As ``python PATH ARGUMENTS`` would."""
    if not path.is_file():
        raise TTPortError(f"{path} is not a file")
    sys.argv = [str(path), *arguments]
    sys.path.insert(0, str(path.resolve().parent))
    runpy.run_path(str(path), run_name="__main__")
