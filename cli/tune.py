"""``ttport tune``."""

import random
from pathlib import Path
from typing import Annotated

import typer

from ttport.cli import options
from ttport.cli.terminal import complain, printable, progress
from ttport.rules.errors import TTPortError


def tune(
    model: options.Model,
    images: Annotated[list[Path], typer.Argument(help="Photos, or folders of them.", show_default=False)],
    out: Annotated[Path, typer.Option(help="The plan to write, for --precision.")] = Path("precision.json"),
    agreement: Annotated[float, typer.Option(min=0, max=1, help="The share of detections to keep.")] = 0.98,
    search: Annotated[int, typer.Option(min=1, help="The most photos to search on.")] = 16,
    confirm: Annotated[int, typer.Option(min=1, help="The most other photos to confirm on.")] = 32,
    stages: Annotated[
        int, typer.Option(min=1, help="Into how many groups to split the layers, down to one each.")
    ] = 16,
    seed: Annotated[int, typer.Option(help="For picking the photos.")] = 0,
    arch: options.Arch = None,
    release: options.Release = None,
    weights: options.Weights = None,
    size: options.Size = None,
    precision: options.Precision = None,
    threshold: options.Threshold = None,
) -> None:
    """Search on the emulator for the cheapest precision that keeps the original's detections."""
    from ttport.common.files import check_destinations
    from ttport.common.images import find_photos, load_image
    from ttport.models.run import Job
    from ttport.targets import resolve
    from ttport.verify.tune import tune as search_plan

    chosen, candidates, photos, unread = resolve("emulator", arch, release), find_photos(images), list[Path](), 0
    check_destinations([out], candidates)
    random.Random(seed).shuffle(candidates)
    while candidates and len(photos) < search + confirm:
        try:
            load_image(photo := candidates.pop())
            photos.append(photo)
        except TTPortError as error:
            complain(error)
            unread += 1
    if len(photos) < 2:
        raise TTPortError("tune needs two photos or more: some to search on, and others to confirm on")
    split = max(1, len(photos) * search // (search + confirm))
    with progress(None) as shown:
        port = Job.of(model, weights, size, precision).load()
        found = search_plan(
            port, chosen.open(), photos[:split], photos[split:], agreement, threshold, stages, shown.advance
        )
    found.plan.save(out)
    print(f"{printable(model)} on {chosen}")
    print(f"multiply-adds times phases: {found.work.share_of_hifi4:.1%} of all-HiFi4", end="")
    print(f", from {found.work_before.share_of_hifi4:.1%}")
    print(f"on {split} searched photos: {found.searched:.1%}, over thresholds around the real one")
    print(f"on {len(photos) - split} other photos: {found.confirmed}")
    if found.rejected:
        print(f"Those photos turned down {found.rejected} cheaper plans, so their figure is a little optimistic.")
    print(f"The plan is in {printable(out)}; pass it as --precision.")
    raise typer.Exit(int(bool(unread)))
