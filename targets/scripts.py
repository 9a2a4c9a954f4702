"""Running code that says ``import ttnn`` on any target."""

import contextlib
import runpy
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

from ttport.rules.errors import TTPortError
from ttport.rules.platforms import Platform
from ttport.targets.emulator import Emulator
from ttport.targets.target import Target


def provide_ttnn(target: Target, chips: int = 1, traced: bool = False) -> ModuleType:
    """Make ``import ttnn`` give this target for the rest of the process, and return that module."""
    if target.device_id:
        target = target.alone()
    return target.import_ttnn(chips, traced)


@contextlib.contextmanager
def emulator_as_ttnn(platform: Platform) -> Iterator[None]:
    """Inside it, ``import ttnn`` gives the emulator, even where real ttnn is installed or imported."""
    hidden = _forget_ttnn()
    try:
        Emulator(platform).import_ttnn()
        yield
    finally:
        _forget_ttnn()
        sys.modules.update(hidden)


def _forget_ttnn() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name == "ttnn" or name.startswith("ttnn.")}


def run(path: Path, arguments: Sequence[str] = ()) -> None:
    """As ``python PATH ARGUMENTS`` would."""
    if not path.is_file():
        raise TTPortError(f"{path} is not a file")
    sys.argv = [str(path), *arguments]
    sys.path.insert(0, str(path.resolve().parent))
    runpy.run_path(str(path), run_name="__main__")
