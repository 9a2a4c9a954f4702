"""Which line of a user's code made a call."""

import sysconfig
import traceback
from collections.abc import Sequence
from pathlib import Path

_KIT = Path(__file__).resolve().parents[1]
_LIBRARIES = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "scripts")]


def caller(stack: Sequence[traceback.FrameSummary]) -> Path:
    """The file that called an op, given the stack inside a listener."""
    files = [Path(frame.filename).resolve() for frame in reversed(stack)]
    return next(path for path in files if _package_of(path) not in ("emulator", "targets") and "ttnn" not in path.parts)


def users_line(stack: Sequence[traceback.FrameSummary]) -> str:
    """The innermost frame that is the user's own or, failing that, in one of the kit's ports, as place and source."""
    files = [(frame, Path(frame.filename).resolve()) for frame in stack if not frame.filename.startswith("<")]
    own = [frame for frame, path in files if not _package_of(path) and not any(map(path.is_relative_to, _LIBRARIES))]
    in_a_port = [frame for frame, path in files if path.parent.parent == _KIT / "models"]
    frame = (own or in_a_port or stack)[-1]
    return f"{frame.filename}:{frame.lineno}: {frame.line}"


def is_model_code(path: Path) -> bool:
    """Whether a file is a helper's, a port's or the user's own."""
    path = path.resolve()
    package = _package_of(path)
    return package in ("common", "models") if package else not any(map(path.is_relative_to, _LIBRARIES))


def _package_of(path: Path) -> str | None:
    """Which of the kit's packages a file is in. Each has a py.typed, which a checkout's tests do not."""
    if not path.is_relative_to(_KIT):
        return None
    name = path.relative_to(_KIT).parts[0]
    return name if (_KIT / name / "py.typed").exists() else None
