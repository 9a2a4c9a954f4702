"""Running work in a child process, because real ttnn and the simulator end the process on some errors."""

import contextlib
import multiprocessing
import os
import re
import signal
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from ttport.rules.errors import TTPortError


class ChildDiedError(TTPortError):
    """The message holds its last words."""


class ChildHungError(TTPortError):
    pass


def in_child(
    generate: Callable[..., Iterator[Any]],
    *arguments: Any,
    patience: float | None = None,
    report: Callable[[str], None] | None = None,
) -> Iterator[Any]:
    """Yield what ``generate(*arguments)`` yields in a fresh process, waiting ``patience`` seconds for each item.

    With ``report``, ``generate`` gets a function of that name whose calls are passed back to it.
    The child's own output is kept out of sight unless it dies.
    """
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory(prefix="ttport-") as folder:
        log = Path(folder, "output")
        log.touch()
        child = context.Process(target=_serve, args=(sender, log, generate, arguments, bool(report)))
        child.start()
        sender.close()
        try:
            while True:
                if not receiver.poll(patience):
                    raise ChildHungError(f"no answer for {patience:g} s")
                try:
                    kind, item = receiver.recv()
                except EOFError:
                    child.join()
                    raise ChildDiedError(_last_words(log, child.exitcode)) from None
                if kind == "error":
                    raise item
                if kind == "end":
                    return
                if kind == "report" and report:
                    report(item)
                else:
                    yield item
        finally:
            child.kill()
            child.join()


def _serve(
    sender: Connection, log: Path, generate: Callable[..., Iterator[Any]], arguments: tuple[Any, ...], reports: bool
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(output, stream)
    options = {"report": lambda text: sender.send(("report", text))} if reports else {}
    try:
        for item in generate(*arguments, **options):
            sender.send(("item", item))
        sender.send(("end", None))
    except (TTPortError, OSError) as error:
        sender.send(("error", error))
    except Exception as error:
        from_ttnn = "TT_FATAL" in str(error) or "TT_THROW" in str(error)
        sender.send(("error", TTPortError(f"ttnn: {summary(error)}" if from_ttnn else traceback.format_exc())))


def _exit_with_parent() -> None:
    """A killed parent must not leave a child that holds the device."""
    if parent := multiprocessing.parent_process():
        wait([parent.sentinel])
        os._exit(1)


def summary(error: Exception) -> str:
    """One line of an exception from ttnn, without its source path and C++ backtrace."""
    text = str(error).split("backtrace:")[0].split("info:")[-1]
    return " ".join(re.sub(r"(?<!\w)/\S+/", "", text).split())[:300] or type(error).__name__


def _last_words(log: Path, exit_code: int | None) -> str:
    if errors := re.findall(r"\[\d+\] ERROR: (.*)", log.read_text(errors="replace")):
        return f"the simulator stopped: {errors[-1]}"
    with contextlib.suppress(ValueError):
        return f"the device process died of {signal.Signals(-(exit_code or 0)).name}"
    last_line = (log.read_text(errors="replace").strip().splitlines() or ["no message"])[-1]
    return f"the device process exited with status {exit_code}: {last_line}"
