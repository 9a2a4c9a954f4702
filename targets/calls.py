"""Watching the ops that code calls, on real ttnn or the emulator."""

import contextlib
import functools
import sysconfig
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from ttport.rules.errors import InexactWarning


class Call(NamedTuple):
    op: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    result: Any

    def argument(self, position: int, *names: str) -> Any:
        """One that may be given by position or by name; None if it is not given."""
        if position < len(self.arguments):
            return self.arguments[position]
        return next((self.options[name] for name in names if name in self.options), None)

    @property
    def first_result(self) -> Any:
        return self.result[0] if isinstance(self.result, tuple | list) else self.result


def emulated_ops() -> list[str]:
    """Without those that users registered."""
    from ttport.emulator.registry import OPS

    return sorted(name for name, function in OPS.items() if not function.__module__.endswith(".custom"))


@contextlib.contextmanager
def intercepted(ttnn: Any, handle: Callable[[Call], object], names: Iterable[str] | None = None) -> Iterator[None]:
    """Give ``handle`` each finished call of these ops, by default the emulator's, but not those that ops make."""
    busy = False

    def call(name: str, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        nonlocal busy
        if busy:
            return function(*arguments, **options)
        busy = True
        try:
            result = function(*arguments, **options)
            handle(Call(name, arguments, options, result))
            return result
        finally:
            busy = False

    with contextlib.ExitStack() as patches:
        for name in emulated_ops() if names is None else names:
            if owner := next((at for at in (ttnn, ttnn.transformer, ttnn.experimental) if hasattr(at, name)), None):
                patches.enter_context(patch.object(owner, name, functools.partial(call, name, getattr(owner, name))))
        yield


@contextlib.contextmanager
def inexact_calls() -> Iterator[list[InexactWarning]]:
    """Collect, and do not show, the emulator's warnings that a result is inexact or unverified."""
    found: list[InexactWarning] = []
    with warnings.catch_warnings():
        warnings.simplefilter("always", InexactWarning)
        show = warnings.showwarning

        def keep(message: Any, *others: Any, **options: Any) -> None:
            found.append(message) if isinstance(message, InexactWarning) else show(message, *others, **options)

        warnings.showwarning = keep
        yield found


def users_line(stack: Sequence[traceback.FrameSummary]) -> str:
    """The innermost frame that is the user's own or, failing that, in one of the kit's ports, as place and source."""
    kit = Path(__file__).resolve().parents[1]
    folders = [kit / name for name in ("cli", "verify", "models", "probes", "common", "targets", "emulator")]
    folders += [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "scripts")]
    files = [(frame, Path(frame.filename).resolve()) for frame in stack if not frame.filename.startswith("<")]
    own = [frame for frame, path in files if not any(map(path.is_relative_to, folders))]
    frame = (own or [frame for frame, path in files if path.parent.parent == kit / "models"] or stack)[-1]
    return f"{frame.filename}:{frame.lineno}: {frame.line}"
