"""``ttport verify``."""

import enum
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ttport.cli import options
from ttport.cli.terminal import complain, print_table, printable, progress
from ttport.rules.errors import TTPortError

if TYPE_CHECKING:
    from ttport.verify.reporting.findings import Findings


class Against(enum.Enum):
    ORIGINAL = "original"
    EMULATOR = "emulator"


def verify(
    model: options.Model,
    images: options.Images = None,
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
    threshold: options.Threshold = None,
    against: Annotated[Against, typer.Option(help="The emulator must match bit for bit.")] = Against.ORIGINAL,
    stages: Annotated[bool, typer.Option("--stages", help="Compare the stages inside the model too.")] = False,
    layers: Annotated[bool, typer.Option("--layers", help="Find the layer at fault, on the first photo.")] = False,
    report: Annotated[Path | None, typer.Option(help="Write all that, with pictures, as one HTML page.")] = None,
    augment: Annotated[Path | None, typer.Option(help="Add augmented copies, by this JSON or YAML config.")] = None,
    copies: Annotated[int, typer.Option(min=1, max=1000, help="Augmented copies of each photo.")] = 4,
    seed: Annotated[int, typer.Option(min=0, help="For the augmentation.")] = 0,
) -> None:
    """Compare a port with the original model, or a real target with the emulator. Exits with 1 unless it passes."""
    from ttport.cli import outputs
    from ttport.common.files import check_outputs
    from ttport.common.images import find_photos, sample_photo
    from ttport.models.run import Job
    from ttport.targets import resolve
    from ttport.verify.reporting.findings import examine

    photos = find_photos(images or [sample_photo()])
    check_outputs([(report, outputs.REPORT)], [*photos, model, weights, precision, config, augment])
    chosen = resolve(target, arch, release, board, grid, device_id).with_known_grid()
    job = Job.of(model, weights, size, precision, stages, config=config, outputs=ends)
    title = f"{printable(model)} on {chosen} against the {against.value}"
    with tempfile.TemporaryDirectory(prefix="ttport-") as scratch:
        with progress(len(photos)) as shown:
            if augment:
                from ttport.verify.comparison.augmented_photos import write_copies

                shown.report("augmenting")
                photos += list(write_copies(photos, augment, copies, seed, Path(scratch)))
                shown.resize(len(photos))

            def on_photo(photo: Path, verdict: object) -> None:
                shown.advance(photo.name)
                if isinstance(verdict, TTPortError):
                    complain(verdict)

            found = examine(
                job,
                chosen,
                photos,
                against_emulator=against is Against.EMULATOR,
                threshold=threshold,
                by_layer=layers or (report is not None and against is Against.ORIGINAL),
                report=shown.report,
                on_photo=on_photo,
            )
        port = job.load()
        _print_findings(title, found, port.notes)
        if report and found.verdicts:
            from ttport.verify.reporting.html_page import write

            write(report, title, found, port.labels)
    raise typer.Exit(found.outcome.exit_status)


def _print_findings(title: str, found: "Findings", notes: Sequence[str]) -> None:
    if len(found.verdicts) > 1:
        title += f", the worst of {len(found.verdicts)} photos"
    if found.verdicts:
        print(f"{title}\n\n{found.total}\n")
    if found.layers:
        rows = [
            (row.name, f"{row.carried:.2%}", f"{row.own:.2%}", "over" if row.own > found.layers.limit else "")
            for row in found.layers.layers
        ]
        print_table(rows, ("layer", "carried forward", "own error", ""))
        print()
    for line in (*notes, *found.notes, found.outcome):
        print(printable(line))
    faulty = [photo.name for photo, verdict in found.verdicts.items() if verdict.has_faulty_output]
    if faulty and len(found.verdicts) + found.unread > 1:
        print("on:", printable(", ".join(faulty)))
