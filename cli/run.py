"""``ttport run``."""

from pathlib import Path
from typing import Annotated

import typer

from ttport.cli import options


def run(
    script: Annotated[Path, typer.Argument(help="A Python file that imports ttnn.", show_default=False)],
    arguments: Annotated[list[str] | None, typer.Argument(help="The script's own.", show_default=False)] = None,
    target: options.Target = None,
    arch: options.Arch = None,
    release: options.Release = None,
    board: options.Board = None,
    grid: options.Grid = None,
    device_id: options.DeviceId = 0,
    chips: options.Chips = 1,
    traces: Annotated[bool, typer.Option("--traces", help="Give the simulator command queues; it is slower.")] = False,
) -> None:
    """Run a script on a target, by default the emulator, with no ttnn installed. Options go before the script."""
    from ttport.targets import resolve, scripts

    scripts.provide_ttnn(resolve(target, arch, release, board, grid, device_id), chips, traces)
    scripts.run(script, arguments or ())
