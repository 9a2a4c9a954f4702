"""``ttport run``."""

from pathlib import Path
from typing import Annotated

import typer

from ttport.cli import options
from ttport.rules.errors import TTPortError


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

    chosen = resolve(target, arch, release, board, grid, device_id)
    if device_id and chosen.alone().device_id:
        raise TTPortError(f"device {device_id} cannot be made the only one; the script must give ttnn that id")
    scripts.provide_ttnn(chosen, chips, traces)
    scripts.run(script, arguments or ())
