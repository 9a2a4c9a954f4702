"""Progress and messages, on standard error so that results can be piped."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ttport.common.text import printable as printable

_QUIET_SECONDS = 10  # after which a log is told what is under way


def print_table(rows: Iterable[Sequence[object]], headers: Sequence[str] = ()) -> None:
    from tabulate import tabulate

    cells = [[printable(cell) for cell in row] for row in rows]
    titles = [printable(header) for header in headers]
    style = "simple" if headers else "plain"
    print(tabulate(cells, titles, style, disable_numparse=True))


def complain(error: object) -> None:
    print("ttport:", "\n".join(map(printable, str(error).splitlines())), file=sys.stderr)


class Progress(NamedTuple):
    report: Callable[[str], None]  # what is under way
    advance: Callable[[str], None]  # one more item is done
    resize: Callable[[int], None]  # there are so many in all


@contextlib.contextmanager
def _announcing_compilation(say: Callable[[str], None]) -> Iterator[None]:
    from numba.core import event

    class Listener(event.Listener):  # type: ignore[misc]  # Numba has no types
        said = False

        def on_start(self, _: object) -> None:
            if not self.said:
                self.said = True
                say("Compiling kernels for this machine; later runs reuse them.")

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield


@contextlib.contextmanager
def progress(total: int | None) -> Iterator[Progress]:
    """A bar on a terminal, and a line for each item in a log."""
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    columns = bars.SpinnerColumn(), bars.BarColumn(20), bars.MofNCompleteColumn(), bars.TimeElapsedColumn()
    label = bars.TextColumn("{task.description}", markup=False)
    bar = bars.Progress(*columns, label, console=console, transient=True, disable=not console.is_terminal)
    with bar, _announcing_compilation(console.print):
        task = bar.add_task("loading", total=total)
        last_line = time.monotonic()

        def advance(item: str) -> None:
            nonlocal last_line
            last_line = time.monotonic()
            bar.advance(task)
            if not console.is_terminal:
                (state,) = bar.tasks
                count = f"[{state.completed:g}/{state.total}] " if state.total else ""
                print(count + printable(item), file=sys.stderr, flush=True)

        def report(text: str) -> None:
            nonlocal last_line
            bar.update(task, description=printable(text))
            if not console.is_terminal and time.monotonic() - last_line > _QUIET_SECONDS:
                print(printable(text), file=sys.stderr, flush=True)
                last_line = time.monotonic()

        yield Progress(
            report=report,
            advance=advance,
            resize=lambda count: bar.update(task, total=count),
        )
