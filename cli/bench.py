"""``ttport bench``."""

import platform
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

import typer

from ttport.cli import options
from ttport.cli.counts import count_rows
from ttport.cli.terminal import print_table, printable, progress

if TYPE_CHECKING:
    from ttport.verify.costs.bench import Costs
    from ttport.verify.costs.timing import Timing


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
    config: options.Config = None,
    ends: options.Outputs = None,
    photo: options.Photo = None,
    chips: options.Chips = 1,
    frames: Annotated[int, typer.Option(min=1, help="How many to time in each mode, on a card.")] = 100,
    in_dram: Annotated[bool, typer.Option("--in-dram", help="Keep every activation in DRAM, to compare.")] = False,
) -> None:
    """Count a frame's ops, memory traffic and work. On a card, time it too."""
    from ttport.common.images import sample_photo
    from ttport.models.run import Job
    from ttport.targets import resolve
    from ttport.verify.costs.bench import bench as measure

    chosen = resolve(target, arch, release, board, grid, device_id).with_known_grid()
    job = Job.of(model, weights, size, precision, config=config, outputs=ends)
    with progress(1) as shown:
        costs, timings = measure(job, chosen, photo or sample_photo(), chips, frames, in_dram, shown.report)
    height, width = costs.shape
    print(f"{printable(model)} on {chosen}: one {height}x{width} frame on each of {chips} chip(s)\n")
    _print_costs(costs)
    if timings:
        _print_timings(timings, frames)
    else:
        print("\nOnly a card gives latency and throughput.")


def _print_costs(costs: "Costs") -> None:
    work = f"{costs.work.times_phases / 1e9:,.2f} G ({costs.work.share_of_hifi4:.0%} of all-HiFi4)"
    rows = count_rows(costs.counts) if costs.counts else []
    print_table([*rows, ("multiply-adds x phases", work)])
    if not costs.counts:
        print("\nOps, layout changes, DRAM traffic and peak L1 come from real ttnn: add --target mock.")


def _print_timings(timings: Mapping[str, "Timing"], frames: int) -> None:
    print(f"\n{frames} batches after a warm-up, with preprocessing and transfers, on a {platform.machine()} host\n")
    rows = [
        (mode, f"{timing.median * 1e3:.2f}", f"{timing.slowest * 1e3:.2f}", f"{timing.photos_per_second:.1f}")
        for mode, timing in timings.items()
    ]
    print_table(rows, ("", "median latency, ms", "slowest, ms", "photos per second"))
