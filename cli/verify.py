"""``ttport verify``."""

import enum
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from ttport.cli import options
from ttport.cli.terminal import complain, printable, progress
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
    threshold: options.Threshold = None,
    against: Annotated[Against, typer.Option(help="The emulator must match bit for bit.")] = Against.original,
    stages: Annotated[bool, typer.Option("--stages", help="Compare the stages inside the model too.")] = False,
    augment: Annotated[Path | None, typer.Option(help="Add augmented copies, by this JSON or YAML config.")] = None,
    copies: Annotated[int, typer.Option(min=1, max=1000, help="Augmented copies of each photo.")] = 4,
    seed: Annotated[int, typer.Option(min=0, help="For the augmentation.")] = 0,
) -> None:
    """Compare a port with the original model, or a real target with the emulator. Exits with 1 on failure."""
    from ttport.common.images import find_photos, sample_photo
    from ttport.models.run import Job
    from ttport.targets import resolve
    from ttport.verify import Verdict, verify_photos

    chosen, photos = resolve(target, arch, release), find_photos(images or [sample_photo()])
    job, total, unread, faulty = Job(model, weights, size, stages), Verdict(), 0, []
    with tempfile.TemporaryDirectory(prefix="ttport-") as scratch, progress(len(photos)) as shown:
        if augment:
            from ttport.verify.augmented import write_copies

            shown.report("augmenting")
            photos += list(write_copies(photos, augment, copies, seed, Path(scratch)))
            shown.resize(len(photos))
        verdicts = verify_photos(job, chosen, photos, against is Against.emulator, threshold, shown.report)
        for photo, verdict in zip(photos, verdicts, strict=True):
            shown.advance(photo.name)
            if isinstance(verdict, TTPortError):
                complain(verdict)
                unread += 1
                continue
            total += verdict
            faulty += [printable(photo.name)] * any(check.fault for check in verdict.checks)
    if unread < len(photos):
        count = len(photos) - unread
        print(f"{model} on {chosen} against the {against.value}" + f", the worst of {count} photos" * (count > 1))
        print(f"\n{total}\n")
    faults = total.faults + [f"{unread} of {len(photos)} photos could not be read"] * bool(unread)
    print(f"FAIL: {'; '.join(faults)}" if faults else "PASS")
    if faulty and len(photos) > 1:
        print("on:", ", ".join(faulty))
    raise typer.Exit(1 if faults else 0)
