"""``ttport export``."""

from pathlib import Path
from typing import Annotated

import typer

from ttport.cli import options
from ttport.cli.terminal import printable, progress
from ttport.rules.errors import BadInputError


def export(
    model: options.Model,
    folder: Annotated[Path, typer.Argument(help="The folder to write.", show_default=False)],
    target: Annotated[str | None, typer.Option(help="shadow or emulator. Default: shadow, where it is ready.")] = None,
    arch: options.Arch = None,
    release: options.Release = None,
    board: options.Board = None,
    grid: options.Grid = None,
    weights: options.Weights = None,
    size: options.Size = None,
    precision: options.Precision = None,
    config: options.Config = None,
    ends: options.Outputs = None,
    photo: options.Photo = None,
) -> None:
    """Write a port as plain ttnn, with its weights, tests and demo. Exits with 1 if it fails against the original."""
    from ttport.common.images import sample_photo
    from ttport.exporter.folder import export as write
    from ttport.models.run import Job
    from ttport.targets import resolve
    from ttport.targets.devices import name_for_scripts

    if target not in (None, "shadow", "emulator"):
        raise BadInputError("an export is recorded on shadow or on the emulator")
    chosen = resolve(target or name_for_scripts(release) or "emulator", arch, release, board, grid)
    job = Job.of(model, weights, size, precision, config=config, outputs=ends)
    with progress(None) as shown:
        found = write(job, chosen, photo or sample_photo(), folder, shown.advance)
    print(printable(f"Wrote {folder}. On {chosen}, its model has every bit of the port's outputs."))
    if found.in_dram and not chosen.runs_real_ttnn:
        print("Every activation is in DRAM: only shadow knows what fits L1.")
    for line in (*found.gaps, f"Against the original, on one photo: {found.outcome}"):
        print(printable(line))
    raise typer.Exit(1 if found.outcome.failures else 0)
