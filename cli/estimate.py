"""``ttport estimate``."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ttport.cli import options
from ttport.cli.counts import megabytes
from ttport.cli.terminal import print_table, printable, progress
from ttport.rules.errors import BadInputError

if TYPE_CHECKING:
    from ttport.estimator.estimate import Estimate
    from ttport.estimator.profiles import Profile


def estimate(
    model: Annotated[str, typer.Argument(help="A port, a script, or a .csv profile.", show_default=False)],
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
    top: Annotated[int, typer.Option(min=1, help="How many of the costliest to list.")] = 8,
    constants: Annotated[Path | None, typer.Option(help="Use these, from --fit. Default: the shipped ones.")] = None,
    fit: Annotated[Path | None, typer.Option(help="Fit the constants to this profile, and write them here.")] = None,
    json_file: Annotated[Path | None, typer.Option("--json", help="Write the estimate to this file.")] = None,
    report: Annotated[Path | None, typer.Option(help="Write it, with a plot, as one HTML page.")] = None,
) -> None:
    """Estimate how long a card takes, and where the time goes."""
    from ttport.cli import outputs
    from ttport.common.files import check_outputs, write_text
    from ttport.common.images import sample_photo
    from ttport.estimator import dry_runs
    from ttport.estimator.constants import Constants
    from ttport.estimator.estimate import Estimate
    from ttport.estimator.model import CostModel
    from ttport.estimator.profiles import read_profile
    from ttport.models import is_script
    from ttport.models.run import Job
    from ttport.targets import resolve

    path, profile = Path(model), None
    is_profile = path.suffix.lower() == ".csv"
    is_port = not is_profile and not is_script(path)
    options.require_fitting_options(model, is_port, arguments, [weights, size, precision, config, ends, photo])
    if fit and not is_profile:
        raise BadInputError("--fit needs a profile, with times that a card measured")
    written = [(json_file, outputs.ESTIMATE), (report, outputs.REPORT), (fit, outputs.CONSTANTS)]
    check_outputs(written, [model, weights, precision, config, photo, constants])
    known = Constants.load(constants)
    if is_profile:
        profile = read_profile(path, board, arch)
        platform = profile.platform
        found = Estimate.of_profile(profile, CostModel(platform, known))
    else:
        platform = resolve("mock", arch, board=board, grid=grid).platform
        with progress(None) as shown:
            if is_port:
                job = Job.of(model, weights, size, precision, config=config, outputs=ends)
                launches = dry_runs.launches_of_port(job, platform, photo or sample_photo(), shown.report)
            else:
                launches = dry_runs.launches_of_script(path, arguments or (), platform)
        if not launches:
            raise BadInputError(f"{model} ran no op on the device")
        found = Estimate.of(launches, CostModel(platform, known))

    title = f"{printable(model)} on a {platform.board}"
    summary = _summary(found, profile, is_port)
    if json_file:
        write_text(json_file, json.dumps(_as_json(found, profile, platform.board), indent=1) + "\n")
    if report:
        from ttport.verify.reporting.html_page import write_estimate

        write_estimate(report, title, summary, found)
    print(f"{title}\n")
    print_table(summary)
    _print_parts(found, top)
    if fit and profile:
        from ttport.estimator import fitting

        fitting.fit([[profile]], known).save(fit)
        print(f"\nConstants that are fitted to this profile are in {printable(fit)}; pass them as --constants.")


def _summary(found: "Estimate", profile: "Profile | None", is_port: bool) -> list[tuple[str, str]]:
    low, high = found.range_ms
    rows = [("estimated kernel time", f"{found.ms:,.3f} ms ({low:,.3f} to {high:,.3f})")]
    if is_port:
        rows.append(("estimated FPS", f"{1e3 / found.ms:,.0f} ({1e3 / high:,.0f} to {1e3 / low:,.0f}), by that alone"))
    if profile:
        measured = sum(profile.measured_ns) / 1e6
        chips = f", summed over {profile.chips} chips" if profile.chips > 1 else ""
        rows.append(("measured kernel time", f"{measured:,.3f} ms{chips}; the estimate is {found.ms / measured:.2f}x"))
        rows.append(("PM IDEAL", f"{profile.ideal_ns / 1e6:,.3f} ms"))
        if profile.untimed:
            rows.append(("left out", f"{profile.untimed} ops without a measured time"))
    return [
        *rows,
        (
            "extrapolated (*)",
            f"{found.extrapolated_share:.0%} of the estimate, for ops and formats that no profile has",
        ),
        ("device ops", f"{len(found.costs):,}"),
        ("DRAM traffic", megabytes(round(found.dram_bytes))),
        ("matrix cycles", f"{found.matrix_cycles / 1e6:,.3f} million on the busiest cores"),
    ]


def _print_parts(found: "Estimate", top: int) -> None:
    from ttport.estimator.estimate import REMEDIES

    bounds = {}
    for title, parts in found.breakdowns().items():
        rows = []
        for part in parts[:top]:
            mark = "*" if part.is_extrapolated else ""
            rows.append((f"{part.ms:.3f}{mark}", f"{part.ms / found.ms:.0%}", part.ops, part.bound, part.name))
            bounds[part.bound] = REMEDIES[part.bound]
        print()
        print_table(rows, ("est. ms", "share", "ops", "bound by", title))
    print()
    print_table(bounds.items(), ("bound by", "try"))


def _as_json(found: "Estimate", profile: "Profile | None", board: str) -> dict[str, object]:
    low, high = found.range_ms
    stored: dict[str, object] = {"format": 1, "board": board, "estimated_ms": found.ms, "low_ms": low, "high_ms": high}
    if profile:
        stored |= {"measured_ms": sum(profile.measured_ns) / 1e6, "pm_ideal_ms": profile.ideal_ns / 1e6}
    stored |= {"ops": len(found.costs), "dram_bytes": round(found.dram_bytes), "matrix_cycles": found.matrix_cycles}
    for title, parts in found.breakdowns().items():
        stored[f"by_{title.replace(' ', '_')}"] = [part._asdict() for part in parts]
    return stored
