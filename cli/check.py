"""``ttport check`` and ``ttport bench``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ttport.cli import options
from ttport.cli.terminal import print_table, printable, progress
from ttport.rules.errors import BadInputError

if TYPE_CHECKING:
    from ttport.verify.costs.device_counts import Counts
    from ttport.verify.lint.mock_run import Checked

_PHOTO = Annotated[Path | None, typer.Option(help="The photo to run. Default: a bundled portrait.")]


def _count_rows(counts: "Counts") -> list[tuple[str, str]]:
    commonest = ", ".join(f"{count} {name}" for name, count in counts.ops.most_common(4))
    peak_l1 = "not measured" if counts.peak_l1 is None else f"{counts.peak_l1 / 1e3:,.0f} kB on a core"
    return [
        ("device ops", f"{counts.op_count} ({commonest})" if commonest else "0"),
        ("layout changes", f"{counts.layout_changes} ({counts.layout_changes / (counts.op_count or 1):.1%})"),
        ("DRAM traffic", f"{counts.dram_bytes / 1e6:,.1f} MB"),
        ("peak L1", peak_l1),
    ]


def _print_checked(found: "Checked") -> None:
    from ttport.verify.lint.broken_rules import described

    if found.breaches:
        print(*map(printable, described(found.breaches)), sep="\n", end="\n\n")
    if found.stop:
        print(f"{printable(found.stop.line)}\n  {found.stop.kind}: {printable(found.stop.reason)}\n")
    counts = found.counts
    if counts.op_count and not (found.stop and found.stop.kind == "refused"):
        peak_dram = f"{counts.peak_dram / 1e6:,.1f} MB"
        transfers = f"{counts.round_trips} ({counts.uploads} uploads, {counts.downloads} downloads)"
        print_table([*_count_rows(counts), ("peak DRAM", peak_dram), ("host round trips", transfers)])
        print()
    print(printable(found.outcome))


def check(
    model: Annotated[str, typer.Argument(help="A port, as for detect, or a script.", show_default=False)],
    arguments: Annotated[list[str] | None, typer.Argument(help="A script's own, after --.", show_default=False)] = None,
    arch: options.Arch = None,
    board: options.Board = None,
    grid: options.Grid = None,
    weights: options.Weights = None,
    size: options.Size = None,
    precision: options.Precision = None,
    photo: _PHOTO = None,
) -> None:
    """Run a port or a script through real ttnn on the mock device. Exits with 1 unless it passes."""
    from ttport.common.images import sample_photo
    from ttport.models import is_script
    from ttport.models.run import Job
    from ttport.targets import resolve
    from ttport.verify.lint.mock_run import check_port, check_script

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
            found = check_port(Job.of(model, weights, size, precision), target, photo or sample_photo(), shown.report)
    print(f"{printable(model)} on {target}\n")
    _print_checked(found)
    raise typer.Exit(found.outcome.exit_status)


def bench(
    model: options.Model,
    target: options.Target = None,
    arch: options.Arch = None,
    release: options.Release = None,
    board: options.Board = None,
    grid: options.Grid = None,
    device_id: options.DeviceId = 0,
    weights: options.Weights = None,
    size: options.Size = None,
    precision: options.Precision = None,
    photo: _PHOTO = None,
    chips: options.Chips = 1,
    frames: Annotated[int, typer.Option(min=1, help="How many to time in each mode, on a card.")] = 100,
    in_dram: Annotated[bool, typer.Option("--in-dram", help="Keep every activation in DRAM, to compare.")] = False,
) -> None:
    """Count a frame's ops, memory traffic and work. On a card, time it too."""
    import platform

    from ttport.common.images import sample_photo
    from ttport.models.run import Job, on_target
    from ttport.targets import resolve
    from ttport.verify.costs.bench import bench as measure

    chosen = resolve(target, arch, release, board, grid, device_id).with_known_grid()
    job = Job.of(model, weights, size, precision)
    with progress(1) as shown:
        given = job, chosen, photo or sample_photo(), chips, frames, in_dram
        ((costs, timings),) = on_target(chosen, measure, *given, report=shown.report)
    print(f"{printable(model)} on {chosen}: one {costs.shape[0]}x{costs.shape[1]} frame on each of {chips} chip(s)\n")
    work = f"{costs.work.times_phases / 1e9:,.2f} G ({costs.work.share_of_hifi4:.0%} of all-HiFi4)"
    count_rows = _count_rows(costs.counts) if costs.counts else []
    print_table([*count_rows, ("multiply-adds x phases", work)])
    if not costs.counts:
        print("\nOps, layout changes, DRAM traffic and peak L1 come from real ttnn: add --target mock.")
    if not timings:
        print("\nOnly a card gives latency and throughput.")
        return
    print(f"\n{frames} batches after a warm-up, with preprocessing and transfers, on a {platform.machine()} host\n")
    rows = [
        (mode, f"{t.median * 1e3:.2f}", f"{t.slowest * 1e3:.2f}", f"{t.photos_per_second:.1f}")
        for mode, t in timings.items()
    ]
    print_table(rows, ("", "median latency, ms", "slowest, ms", "photos per second"))
