"""Running work in a child process, because real ttnn and the simulator end the process on some errors."""

import atexit
import contextlib
import functools
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Literal, TypeVar

from ttport.rules.errors import InexactWarning, TTPortError

Item = TypeVar("Item")
_Ending = tuple[Literal["end", "error"], Exception | None]  # a child's last message
GRACE = 30.0  # seconds in which a child may close its device, before it is killed
_NOTICEABLE = 3.0  # seconds of waiting after which the user is told why
_LONGEST_SUMMARY = 300
_SAY_UNLESS_DONE = (
    "import select, sys\nif not select.select([0], [], [], float(sys.argv[1]))[0]: print(sys.argv[2], file=sys.stderr)"
)


@dataclass
class Process:
    """What this process must see to, if it is a child."""

    is_child: bool = False
    users_stderr: int = 2
    closers: dict[int, Callable[[], None]] = field(default_factory=dict)  # of the devices still open, by their id()
    holds_card: bool = False


this_process = Process()


class _Stopped(BaseException):
    """Unwinds the child's work, as KeyboardInterrupt would."""


class ChildDiedError(TTPortError):
    """The message holds its last words."""


class ChildHungError(TTPortError):
    pass


def in_child(
    generate: Callable[..., Iterator[Item]],
    *arguments: object,
    patience: float | None = None,
    report: Callable[[str], None] | None = None,
) -> Iterator[Item]:
    """Yield what ``generate(*arguments)`` yields in a fresh process, waiting ``patience`` seconds for each item.

    With ``report``, ``generate`` gets a function of that name whose calls are passed back to it.
    The child's own output is kept out of sight unless it dies. However the work ends, it closes its devices.
    """
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory(prefix="ttport-") as folder:
        log = Path(folder, "output")
        log.touch()
        child = context.Process(target=_serve, args=(sender, log, generate, arguments, bool(report)))
        child.start()
        sender.close()
        finished = False
        stop = functools.partial(_stop, child)
        atexit.register(stop)  # after Ctrl-C, a traceback may keep this generator alive to the very end
        try:
            while True:
                if not receiver.poll(patience):
                    raise ChildHungError(f"no answer for {patience:g} s")
                try:
                    kind, item = receiver.recv()
                except EOFError:
                    child.join()
                    raise ChildDiedError(_last_words(log, child.exitcode)) from None
                finished = kind in ("error", "end")
                if kind == "error":
                    raise item
                if kind == "end":
                    return
                if kind == "inexact":
                    from ttport.emulator.events import report_inexact

                    report_inexact(item)
                elif kind == "report" and report:
                    report(item)
                else:
                    yield item
        finally:
            atexit.unregister(stop)
            stop(finished)


def _stop(child: BaseProcess, finished: bool = False) -> None:
    """A card that is left open may need a reset, so the child is asked first. A second Ctrl-C kills it."""
    try:
        if not finished:
            child.terminate()
        child.join(_NOTICEABLE)
        if child.is_alive():
            print("ttport: waiting for the device to close; Ctrl-C stops at once", file=sys.stderr)
            child.join(GRACE)
    finally:
        child.kill()
        child.join()


@contextlib.contextmanager
def announced_if_slow(message: str) -> Iterator[None]:
    """A process of its own keeps the time, as ttnn holds the interpreter's lock while it waits."""
    command = [sys.executable, "-I", "-S", "-c", _SAY_UNLESS_DONE, str(_NOTICEABLE), f"ttport: {message}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=this_process.users_stderr, start_new_session=True):
        yield


def _serve(
    sender: Connection,
    log: Path,
    generate: Callable[..., Iterator[object]],
    arguments: tuple[object, ...],
    reports: bool,
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    this_process.is_child, this_process.users_stderr = True, os.dup(2)
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(output, stream)
    options = {"report": lambda text: sender.send(("report", text))} if reports else {}
    try:
        _on_stop_signals(_unwind)
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        ending = _send_items(sender, functools.partial(generate, *arguments, **options))
        _on_stop_signals(signal.SIG_IGN)
        sender.send(ending)
    except _Stopped:
        pass
    finally:
        for close in list(this_process.closers.values()):
            close()
    if not this_process.holds_card:
        os._exit(0)  # only a card's driver needs the exit handlers, which take seconds


def _send_items(sender: Connection, generate: Callable[[], Iterator[object]]) -> _Ending:
    try:
        with warnings.catch_warnings(record=True) as issued:
            warnings.simplefilter("always", InexactWarning)
            for item in generate():
                for warning in issued:
                    if isinstance(warning.message, InexactWarning):  # on shadow; the rest of the output stays hidden
                        sender.send(("inexact", warning.message))
                issued.clear()
                sender.send(("item", item))
    except (TTPortError, OSError) as error:
        return "error", error
    except Exception as error:
        message = f"ttnn: {summary(error)}" if is_from_ttnn(error) else traceback.format_exc()
        return "error", TTPortError(message)
    return "end", None


def _on_stop_signals(handler: Callable[..., None] | signal.Handlers) -> None:
    signal.signal(signal.SIGTERM, handler)
    if os.name == "posix":
        signal.signal(signal.SIGHUP, handler)  # from a terminal that closes


def _unwind(*_: object) -> None:
    _on_stop_signals(signal.SIG_IGN)
    raise _Stopped


def _exit_with_parent() -> None:
    """A killed parent must not leave a child that holds the device."""
    if parent := multiprocessing.parent_process():
        wait([parent.sentinel])
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
        time.sleep(GRACE)
        os._exit(1)


def is_from_ttnn(error: Exception) -> bool:
    return "TT_FATAL" in str(error) or "TT_THROW" in str(error)


def summary(error: Exception) -> str:
    """One line of an exception from ttnn, without its source path and C++ backtrace."""
    before_trace = re.split(r"backtrace:|\nLocation: ", str(error))[0]
    message = before_trace.split("info:")[-1]
    without_folders = re.sub(r"(?<!\w)/\S+/", "", message)
    line = " ".join(without_folders.split())
    return line[:_LONGEST_SUMMARY] or type(error).__name__


def _last_words(log: Path, exit_code: int | None) -> str:
    output = log.read_text(errors="replace")
    if errors := re.findall(r"\[\d+\] ERROR: (.*)", output):
        return f"the simulator stopped: {errors[-1]}"
    with contextlib.suppress(ValueError):  # unless the code is minus a signal's number
        cause = signal.Signals(-(exit_code or 0))
        return f"the device process died of {cause.name}"
    lines = output.strip().splitlines() or ["no message"]
    return f"the device process exited with status {exit_code}: {lines[-1]}"
