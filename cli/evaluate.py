"""``ttport eval``."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from ttport.cli import options
from ttport.cli.terminal import complain, print_table, printable, progress
from ttport.rules.errors import TTPortError


def evaluate(
    model: options.Model,
    annotations: Annotated[Path, typer.Argument(help="A JSON file in COCO's format.", show_default=False)],
    images: Annotated[Path | None, typer.Option(help="The photos' folder. Default: images/ beside that file.")] = None,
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
    out: Annotated[Path, typer.Option(help="Where each photo's result is kept.")] = Path("eval-results"),
    scheduler: Annotated[str | None, typer.Option(help="A Dask scheduler's address, to use its workers.")] = None,
) -> None:
    """Measure COCO mAP for a port and its original. An interrupted run resumes when it is started again."""
    from ttport.common.files import check_folder
    from ttport.models.run import Job
    from ttport.targets import resolve
    from ttport.verify.evaluation.average_precision import average_precisions
    from ttport.verify.evaluation.coco import DataSet
    from ttport.verify.evaluation.run import detect_all

    chosen = resolve(target, arch, release, board, grid, device_id).with_values()
    check_folder(out)
    job = Job.of(model, weights, size, precision, config=config, outputs=ends)
    port = job.load()
    port.require_detections()
    data = DataSet.read(annotations, port.labels, images)
    pairs = {}
    stated = {photo.path: photo.size for photo in data.photos}
    with progress(len(stated)) as shown:
        for path, result in detect_all(job, port, chosen, list(stated), out, scheduler, unrelated=[annotations]):
            shown.advance(path.name)
            if isinstance(result, TTPortError):
                complain(result)
            elif stated[path] not in (None, result.size):
                complain(f"{path} is {result.size} when upright, but its boxes are for {stated[path]}")
            else:
                pairs[path] = result
    done = [photo for photo in data.photos if photo.path in pairs]
    if done:
        ours = average_precisions(done, data.labels, [pairs[photo.path].port for photo in done])
        theirs = average_precisions(done, data.labels, [pairs[photo.path].original for photo in done])
        print(f"{printable(model)} on {chosen}, {len(done)} of {len(data.photos)} photos\n")
        _print_metrics(ours, theirs)
    if data.unknown:
        print(f"\nLeft out, as the model has no such label: {printable(', '.join(data.unknown))}")
    raise typer.Exit(1 if len(done) < len(data.photos) else 0)


def _print_metrics(ours: Mapping[str, float], theirs: Mapping[str, float]) -> None:
    rows = [(name, f"{ours[name]:.2f}", f"{theirs[name]:.2f}", f"{ours[name] - theirs[name]:+.2f}") for name in ours]
    print_table(rows, ("", "port", "original", "difference"))
