"""``ttport check``."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ttport.cli import options
from ttport.cli.counts import count_rows, megabytes
from ttport.cli.terminal import print_table, printable, progress

if TYPE_CHECKING:
    from ttport.verify.lint.checked import Checked
    from ttport.verify.lint.stops import Stop

_CORES_PER_BUILD = 4  # ttnn compiles a program's kernels side by side
_MOST_BUILDS = 8  # each holds the model in memory


def check(
    model: Annotated[str, typer.Argument(help="A port, as for detect, or a script.", show_default=False)],
    arguments: options.ScriptArguments = None,
    arch: options.Arch = None,
    board: options.Board = None,
    grid: options.Grid = None,
    weights: options.Weights = None,
    size: options.Size = None,
    precision: options.Precision = None,
    config: options.Config = None,
    ends: options.Outputs = None,
    photo: options.Photo = None,
    build: Annotated[bool, typer.Option(help="After the dry run, build every kernel too.")] = True,
    jobs: Annotated[int | None, typer.Option(min=1, help="Processes that build. Default: one in 4 cores.")] = None,
) -> None:
    """Run a port or a script through real ttnn on the mock device. Exits with 1 unless it passes."""
    from ttport.common.images import sample_photo
    from ttport.models import is_script
    from ttport.models.run import Job
    from ttport.targets import Mock, resolve
    from ttport.targets.dry import Dry
    from ttport.verify.lint.port import build_port, check_port
    from ttport.verify.lint.script import check_script

    script = is_script(Path(model))
    options.require_fitting_options(model, not script, arguments, (weights, size, precision, config, ends, photo))
    job = None if script else Job.of(model, weights, size, precision, config=config, outputs=ends)
    target = resolve("mock", arch, board=board, grid=grid)
    platform, photo = target.platform, photo or sample_photo()
    with progress(1) as shown:
        shown.report("dry run")
        if job:
            found = check_port(job, platform, photo, shown.report)
        else:
            found = check_script(Path(model), arguments or (), Dry(platform))
    print(f"{printable(model)} on {target}\n")
    _print_checked(found)
    if build and found.has_counts:
        print(f"Dry run: {printable(found.outcome)}", flush=True)
        with progress(1) as shown:
            shown.report("building kernels")
            if job:
                workers = jobs or max((os.cpu_count() or 1) // _CORES_PER_BUILD, 1)
                stop = build_port(job, platform, photo, min(workers, _MOST_BUILDS), shown.report)
            else:
                stop = check_script(Path(model), arguments or (), Mock(platform)).stop
        if stop and stop != found.stop:
            found.stop = stop
            _print_stop(stop)
        found.is_dry = False
    print("Steps: dry run" if found.is_dry else "Steps: dry run, kernel build")
    print(printable(found.outcome))
    raise typer.Exit(found.outcome.exit_status)


def _print_stop(stop: "Stop") -> None:
    print(f"{printable(stop.line)}\n  {stop.kind}: {printable(stop.reason)}\n")


def _print_checked(found: "Checked") -> None:
    from ttport.verify.lint.broken_rules import described

    if found.breaches:
        print(*map(printable, described(found.breaches)), sep="\n", end="\n\n")
    if found.stop:
        _print_stop(found.stop)
    if found.has_counts:
        counts = found.counts
        transfers = f"{counts.round_trips} ({counts.uploads} uploads, {counts.downloads} downloads)"
        print_table([*count_rows(counts), ("peak DRAM", megabytes(counts.peak_dram)), ("host round trips", transfers)])
        print()
