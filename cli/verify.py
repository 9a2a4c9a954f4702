"""``ttport verify``."""

import enum
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from ttport.cli import options
from ttport.cli.terminal import complain, print_table, printable, progress
from ttport.rules.errors import TTPortError

Against = enum.Enum("Against", {"original": "original", "emulator": "emulator"})


def verify(
    model: options.Model,
    images: options.Images = None,
    target: options.Target = None,
    arch: options.Arch = None,
    release: options.Release = None,
    weights: options.Weights = None,
    size: options.Size = None,
    precision: options.Precision = None,
    threshold: options.Threshold = None,
    against: Annotated[Against, typer.Option(help="The emulator must match bit for bit.")] = Against.original,
    stages: Annotated[bool, typer.Option("--stages", help="Compare the stages inside the model too.")] = False,
    layers: Annotated[bool, typer.Option("--layers", help="Find the layer at fault, on the first photo.")] = False,
    report: Annotated[Path | None, typer.Option(help="Write all that, with pictures, as one HTML page.")] = None,
    augment: Annotated[Path | None, typer.Option(help="Add augmented copies, by this JSON or YAML config.")] = None,
    copies: Annotated[int, typer.Option(min=1, max=1000, help="Augmented copies of each photo.")] = 4,
    seed: Annotated[int, typer.Option(min=0, help="For the augmentation.")] = 0,
) -> None:
    """Compare a port with the original model, or a real target with the emulator. Exits with 1 on failure."""
    from ttport.common.files import check_destinations, unused_path
    from ttport.common.images import find_photos, sample_photo
    from ttport.models.run import Job
    from ttport.targets import resolve
    from ttport.targets.calls import inexact_calls
    from ttport.verify import Verdict, verify_layers, verify_photos

    chosen, photos = resolve(target, arch, release), find_photos(images or [sample_photo()])
    check_destinations(filter(None, [report]), photos)
    job, verdicts, by_layer = Job.of(model, weights, size, precision, stages), {}, None
    with tempfile.TemporaryDirectory(prefix="ttport-") as scratch:
        with progress(len(photos)) as shown, inexact_calls() as inexact:
            if augment:
                from ttport.verify.augmented import write_copies

                shown.report("augmenting")
                photos += list(write_copies(photos, augment, copies, seed, Path(scratch)))
                shown.resize(len(photos))
            outcomes = verify_photos(job, chosen, photos, against is Against.emulator, threshold, shown.report)
            for photo, outcome in zip(photos, outcomes, strict=True):
                shown.advance(photo.name)
                if isinstance(outcome, TTPortError):
                    complain(outcome)
                else:
                    verdicts[photo] = outcome
            if verdicts and (layers or (report and against is Against.original)):
                script = unused_path(Path("differing_op.py"))
                by_layer = verify_layers(job, chosen, next(iter(verdicts)), script, shown.report)

        total, unread = sum(verdicts.values(), Verdict()), len(photos) - len(verdicts)
        title = f"{printable(model)} on {chosen} against the {against.value}"
        notes = [*(by_layer.summary() if by_layer else []), *dict.fromkeys(f"Note: {warning}" for warning in inexact)]
        faults = total.faults + (by_layer.faults if by_layer else [])
        faults += [f"{unread} of {len(photos)} photos could not be read"] * bool(unread)
        if verdicts:
            print(title + f", the worst of {len(verdicts)} photos" * (len(verdicts) > 1), total, sep="\n\n", end="\n\n")
        if by_layer:
            rows = [
                (row.name, f"{row.carried:.2%}", f"{row.own:.2%}", "over" * (row.own > by_layer.limit))
                for row in by_layer.layers
            ]
            print_table(rows, ("layer", "carried forward", "own error", ""))
            print()
        print(*map(printable, notes), f"FAIL: {'; '.join(faults)}" if faults else "PASS", sep="\n")
        faulty = [photo.name for photo, verdict in verdicts.items() if any(check.fault for check in verdict.checks)]
        if faulty and len(photos) > 1:
            print("on:", printable(", ".join(faulty)))
        if report and verdicts:
            from ttport.verify.report import write

            write(report, title, faults, notes, verdicts, job.load().labels, by_layer)
    raise typer.Exit(1 if faults else 0)
