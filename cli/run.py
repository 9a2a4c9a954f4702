"""``ttport run``."""

import sys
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
    golden: Annotated[
        bool, typer.Option("--golden", help="On shadow, let ttnn's golden functions stand in for missing ops.")
    ] = False,
) -> None:
    """Run a script on a card, else on shadow if it is ready, else on the emulator. Options go before the script."""
    from ttport.targets import resolve, scripts
    from ttport.targets.devices import name_for_scripts

    preferred = None if target else name_for_scripts(release)
    chosen = resolve(target or preferred, arch, release, board, grid, device_id)
    if golden:
        chosen = chosen.with_golden()
    if preferred:
        print(f"ttport: running on {chosen}", file=sys.stderr)
    if device_id and chosen.alone().device_id:
        raise TTPortError(f"device {device_id} cannot be made the only one; the script must give ttnn that id")
    scripts.provide_ttnn(chosen, chips, traces)
    scripts.run(script, arguments or ())
