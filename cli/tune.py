"""``ttport tune``."""

import hashlib
import itertools
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ttport.cli import options
from ttport.cli.terminal import complain, printable, progress
from ttport.rules.errors import TTPortError

if TYPE_CHECKING:
    from ttport.verify.tuning.confirmation import Tuned


def tune(
    model: options.Model,
    images: Annotated[list[Path], typer.Argument(help="Photos, or folders of them.", show_default=False)],
    out: Annotated[Path, typer.Option(help="The plan to write, for --precision.")] = Path("precision.json"),
    agreement: Annotated[float, typer.Option(min=0, max=1, help="The share of detections to keep.")] = 0.98,
    search: Annotated[int, typer.Option(min=1, help="The most photos to search on.")] = 16,
    confirm: Annotated[
        int | None, typer.Option(min=1, help="The most other photos to confirm on. Default: as many as it takes.")
    ] = None,
    stages: Annotated[
        int, typer.Option(min=1, help="Into how many groups to split the layers, down to one each.")
    ] = 16,
    seed: Annotated[int, typer.Option(help="For picking the photos.")] = 0,
    arch: options.Arch = None,
    release: options.Release = None,
    board: options.Board = None,
    grid: options.Grid = None,
    weights: options.Weights = None,
    size: options.Size = None,
    precision: options.Precision = None,
    config: options.Config = None,
    ends: options.Outputs = None,
    threshold: options.Threshold = None,
) -> None:
    """Search on the emulator for the fastest precision, by the cost model, that keeps the original's detections."""
    from ttport.cli import outputs
    from ttport.common.files import check_outputs
    from ttport.common.images import find_photos
    from ttport.models.run import Job
    from ttport.targets import resolve
    from ttport.verify.tuning.confirmation import tune as search_plan

    chosen = resolve("emulator", arch, release, board, grid)
    candidates = find_photos(images)
    check_outputs([(out, outputs.PLAN)], [*candidates, model, weights, precision, config])
    if len(candidates) < 3:
        raise TTPortError("tune needs three photos or more: some to search on, and others to confirm on")
    random.Random(seed).shuffle(candidates)
    unread: list[Path] = []
    photos = _distinct_readable(candidates, unread)
    a_third = len(candidates) // 3
    searching = list(itertools.islice(photos, min(search, a_third)))
    others = itertools.islice(photos, confirm)
    with progress(None) as shown:
        port = Job.of(model, weights, size, precision, config=config, outputs=ends).load()
        found = search_plan(port, chosen.open(), searching, others, agreement, threshold, stages, shown.advance)
    found.plan.save(out)
    print(f"{printable(model)} on {chosen}")
    _print_tuned(found, port.detects)
    print(f"The plan is in {printable(out)}; pass it as --precision.")
    raise typer.Exit(1 if unread else 0)


def _distinct_readable(photos: Sequence[Path], unread: list[Path]) -> Iterator[Path]:
    """A copy of a searched photo could confirm nothing. The unreadable are reported, and added to ``unread``."""
    from ttport.common.images import load_image

    seen: dict[bytes, Path] = {}
    for photo in photos:
        try:
            digest = hashlib.sha256(load_image(photo).tobytes()).digest()
        except TTPortError as error:
            complain(error)
            unread.append(photo)
            continue
        if digest in seen:
            complain(f"{photo} is left out, as it has the same pixels as {seen[digest]}")
            continue
        seen[digest] = photo
        yield photo


def _print_tuned(found: "Tuned", detects: bool) -> None:
    from ttport.verify.tuning.confirmation import CONFIDENCE, RISK

    now, before = found.work.share_of_hifi4, found.work_before.share_of_hifi4
    share = found.work.microseconds / found.work_before.microseconds
    print(f"estimated time: {share:.1%} of the port's own plan's; ttport estimate gives it in ms")
    print(f"multiply-adds times phases: {now:.1%} of all-HiFi4, from {before:.1%}")
    for rejection in found.rejections:
        print(f"turned down, at {printable(rejection)}")
    if found.work == found.work_before:
        print("No faster plan holds.")
    searched, confirmed = found.searched, found.confirmed
    if not detects:
        print(
            f"Its raw outputs pass verify on {len(searched.nearby)} searched and {len(confirmed.nearby)} other photos."
        )
        print("No detection was compared: --config says how to decode them.")
        return
    print(f"on {len(searched.nearby)} searched photos: {searched.verdict.detections}")
    print(f"on {len(confirmed.nearby)} other photos: {confirmed.verdict.detections}")
    print(f"  with {CONFIDENCE:.0%} confidence, by that count alone: at least {confirmed.lowest_share(RISK):.1%}")
    lowest, highest = found.thresholds
    print(
        f"  averaged over thresholds from {lowest:.2f} to {highest:.2f}: {confirmed.nearby_share:.1%}, "
        f"and with {CONFIDENCE:.0%} confidence at least {confirmed.lowest_nearby_share(RISK):.1%}"
    )
