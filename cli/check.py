"""``ttport check``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ttport.cli import options
from ttport.cli.counts import count_rows, megabytes
from ttport.cli.terminal import print_table, printable, progress
from ttport.rules.errors import BadInputError

if TYPE_CHECKING:
    from ttport.verify.lint.checked import Checked


def check(
    model: Annotated[str, typer.Argument(help="A port, as for detect, or a script.", show_default=False)],
    arguments: Annotated[list[str] | None, typer.Argument(help="A script's own, after --.", show_default=False)] = None,
    arch: options.Arch = None,
    board: options.Board = None,
    grid: options.Grid = None,
    weights: options.Weights = None,
    size: options.Size = None,
    precision: options.Precision = None,
    config: options.Config = None,
    ends: options.Outputs = None,
    photo: options.Photo = None,
) -> None:
    """Run a port or a script through real ttnn on the mock device. Exits with 1 unless it passes."""
    from ttport.common.images import sample_photo
    from ttport.models import is_script
    from ttport.models.run import Job
    from ttport.targets import resolve
    from ttport.verify.lint.port import check_port
    from ttport.verify.lint.script import check_script

    script = is_script(Path(model))
    if script and any(given is not None for given in (weights, size, precision, photo)):
        raise BadInputError("--weights, --size, --precision and --photo are for a port; a script's own go after --")
    if arguments and not script:
        raise BadInputError(f"{model} is a port, and takes no arguments such as {arguments[0]!r}")
    target = resolve("mock", arch, board=board, grid=grid)
    with progress(1) as shown:
        shown.report("building kernels")
        if script:
            found = check_script(Path(model), arguments or (), target, shown.report)
        else:
            job = Job.of(model, weights, size, precision, config=config, outputs=ends)
            found = check_port(job, target, photo or sample_photo(), shown.report)
    print(f"{printable(model)} on {target}\n")
    _print_checked(found)
    raise typer.Exit(found.outcome.exit_status)


def _print_checked(found: "Checked") -> None:
    from ttport.verify.lint.broken_rules import described

    if found.breaches:
        print(*map(printable, described(found.breaches)), sep="\n", end="\n\n")
    if found.stop:
        print(f"{printable(found.stop.line)}\n  {found.stop.kind}: {printable(found.stop.reason)}\n")
    if found.has_counts:
        counts = found.counts
        transfers = f"{counts.round_trips} ({counts.uploads} uploads, {counts.downloads} downloads)"
        print_table([*count_rows(counts), ("peak DRAM", megabytes(counts.peak_dram)), ("host round trips", transfers)])
        print()
    print(printable(found.outcome))
