"""Who hears of each call, and of results that are inexact. Each thread has its own listeners."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator

from ttport.rules.calls import Call
from ttport.rules.errors import InexactWarning

Listener = Callable[[Call], object]


class Events(threading.local):
    """The calls of one module: the emulator, or real ttnn."""

    def __init__(self) -> None:
        self.listeners: list[Listener] = []
        self.is_muted = False

    @contextlib.contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        self.listeners.append(listener)
        try:
            yield
        finally:
            self.listeners.remove(listener)

    @contextlib.contextmanager
    def muted(self) -> Iterator[None]:
        """For the calls that an op or a listener makes itself."""
        before, self.is_muted = self.is_muted, True
        try:
            yield
        finally:
            self.is_muted = before

    def report(self, call: Call) -> None:
        if self.listeners and not self.is_muted:
            with self.muted():
                for listener in self.listeners:
                    listener(call)


class _Collectors(threading.local):
    def __init__(self) -> None:
        self.stack: list[list[InexactWarning]] = []


EVENTS = Events()
_collectors = _Collectors()


@contextlib.contextmanager
def collecting_inexact() -> Iterator[list[InexactWarning]]:
    """Collect, and do not issue, the emulator's warnings that a result is inexact or unverified."""
    found: list[InexactWarning] = []
    _collectors.stack.append(found)
    try:
        yield found
    finally:
        _collectors.stack.pop()


def report_inexact(warning: InexactWarning) -> None:
    if _collectors.stack:
        _collectors.stack[-1].append(warning)
    else:
        warnings.warn(warning, stacklevel=3)
