"""``ttport probe``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ttport.cli import options
from ttport.cli.terminal import print_table, printable, progress
from ttport.rules.errors import TTPortError

if TYPE_CHECKING:
    from ttport.probes import Probe
    from ttport.probes.kit.results import Results, Score
    from ttport.targets import Target

_MESSAGE_WIDTH = 70
_LAST_SEED = 2**31


def probe(
    probes: Annotated[list[str] | None, typer.Argument(help="Numbers such as P9, or files. Default: all.")] = None,
    target: options.Target = None,
    arch: options.Arch = None,
    release: options.Release = None,
    board: options.Board = None,
    grid: options.Grid = None,
    device_id: options.DeviceId = 0,
    out: Annotated[Path, typer.Option(help="Results go to a subfolder named after the target.")] = Path(
        "probe-results"
    ),
    timeout: Annotated[float, typer.Option(min=1, help="Seconds after which a case counts as hung.")] = 600,
    keep_outputs: Annotated[
        bool, typer.Option("--keep-outputs", help="Keep each case's arrays, and reuse them.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Test the emulator and PROBES.md against the recordings.")
    ] = False,
    report: Annotated[
        bool, typer.Option("--report", help="Write PROBES.md from the recordings, in a checkout.")
    ] = False,
    diff: Annotated[tuple[Path, Path] | None, typer.Option(metavar="A B", help="Compare two sets of results.")] = None,
    hunt: Annotated[int | None, typer.Option(min=1, metavar="COUNT", help="Run so many random programs.")] = None,
    seed: Annotated[int, typer.Option(min=0, max=_LAST_SEED, help="Of the first program of a hunt.")] = 0,
    shrink: Annotated[bool, typer.Option(help="Shrink each finding of a hunt to a small script.")] = True,
    bug_report: Annotated[
        str | None, typer.Option(metavar="CASE", help="Write a case as a script that needs only ttnn and torch.")
    ] = None,
) -> None:
    """Measure how ttnn's ops behave. An interrupted run resumes when it is started again."""
    from ttport.probes.kit import report as pages
    from ttport.probes.kit.probe import select
    from ttport.probes.kit.results import load_set
    from ttport.targets import resolve

    if diff:
        _show_differences(load_set(diff[0]), load_set(diff[1]), [str(path) for path in diff])
    elif report:
        if not pages.in_checkout():
            raise TTPortError("--report writes into a checkout of ttport; install one with pip install -e")
        pages.write()
    elif check:
        _check(select(probes or []))
    else:
        chosen = resolve(target, arch, release, board, grid, device_id).with_known_grid()
        if hunt and (probes or bug_report):
            raise TTPortError("--hunt makes its own cases: give it no probe and no --bug-report")
        if hunt:
            _hunt(range(seed, seed + hunt), chosen, out, timeout, shrink)
        elif bug_report:
            _write_bug_report(select(probes or [], chosen.platform), bug_report, chosen, out, timeout)
        else:
            _run(select(probes or [], chosen.platform), chosen, out, timeout, keep_outputs)


def _hunt(seeds: range, target: "Target", out: Path, timeout: float, shrink: bool) -> None:
    from ttport.probes.hunt.campaign import Hunt
    from ttport.probes.hunt.verdicts import AGREEMENTS
    from ttport.probes.kit.results import folder_name

    hunt = Hunt(target, out / folder_name(target), timeout)
    with progress(len(seeds)) as shown:
        shown.report(f"hunting on {target}")
        trials = hunt.run(seeds, shown.advance)
    names = [model.name for model in hunt.models]
    rows = [(kind, *(sum(trial.agreements[name] == kind for trial in trials) for name in names)) for kind in AGREEMENTS]
    print_table(rows, (f"against {target.name}", *names))
    findings = [(trial.program, finding) for trial in trials for finding in trial.findings]
    for program, finding in findings:
        print(f"\n{finding}: {program}", flush=True)
        if shrink:
            smallest = hunt.shrunk(program, finding)
            print(f"  shrunk to {smallest}\n  {printable(hunt.write_script(smallest, finding))}")
    print(f"\nResults from {target} are in {printable(hunt.folder)}")
    raise typer.Exit(1 if findings else 0)


def _write_bug_report(probes: list["Probe"], name: str, target: "Target", out: Path, timeout: float) -> None:
    from ttport.probes.kit import bug_report
    from ttport.probes.kit.results import folder_name

    having = [probe for probe in probes if name in probe.cases]
    if len(having) != 1:
        numbers = ", ".join(probe.number for probe in having or probes)
        raise TTPortError(f"{len(having)} probes have a case {name!r} (of {numbers}); name one that has it")
    print(printable(bug_report.write(having[0].cases[name], target, out / folder_name(target), timeout)))


def _run(probes: list["Probe"], target: "Target", out: Path, timeout: float, keep_outputs: bool) -> None:
    from ttport.probes.kit import campaign
    from ttport.probes.kit.results import folder_name
    from ttport.probes.kit.verdicts import BROKEN, NOT_JUDGED

    folder = out / folder_name(target)
    with progress(sum(len(probe.cases) for probe in probes)) as shown:
        shown.report(f"probing {target}")
        results = campaign.run(
            probes, target, folder, patience=timeout, keep_outputs=keep_outputs, on_case=shown.advance
        )
    rows = []
    verdicts = set()
    for number, found in results.items():
        for name, score in found.cases.items():
            rows.append((number, name, score, _emulators_bits(score), _message(score)))
            verdicts.add(score.verdict)
    print_table(rows, ("probe", "case", "verdict", "emulator's bits", ""))
    print(f"\nResults from {target} are in {printable(folder)}")
    if target.is_silicon:
        _compare_with_simulator(results, target)
    if verdicts & {BROKEN, NOT_JUDGED}:
        raise typer.Exit(1)


def _emulators_bits(score: "Score") -> str:
    if score.equal_to_emulator is None:
        return score.emulator or ""
    return f"{score.equal_to_emulator:.2%}"


def _message(score: "Score") -> str:
    """Whole if the probe itself is broken, as its author needs it."""
    from ttport.probes.kit.verdicts import BROKEN

    message = score.message or ""
    return message if score.verdict == BROKEN else message[:_MESSAGE_WIDTH]


def _compare_with_simulator(results: dict[str, "Results"], target: "Target") -> None:
    from ttport.probes.kit.results import recordings
    from ttport.rules.platforms import Platform

    nearest = Platform(target.platform.arch, target.platform.followed_release)
    simulated = recordings(nearest)
    if not simulated.keys() & results.keys():
        return
    print(f"\nAgainst the simulator's recordings ({nearest}):")
    if nearest.grid != target.platform.grid:
        print("The card has another grid, so ops that ttnn splits by it may have other bits.")
    _show_differences(simulated, results, ["simulator", "card"])


def _show_differences(first: dict[str, "Results"], second: dict[str, "Results"], titles: list[str]) -> None:
    from ttport.probes.kit.results import differences

    if not first.keys() & second.keys():
        raise TTPortError("the two sets have no probe in common")
    if rows := list(differences(first, second)):
        print_table(rows, ("probe", "case", *titles))
    print(f"{len(rows)} cases differ, in {', '.join(number for number in first if number in second)}.")


def _check(probes: list["Probe"]) -> None:
    from ttport.probes.kit import audit, report
    from ttport.probes.kit.results import recordings
    from ttport.rules.platforms import PLATFORMS

    if unrecorded := [probe.path for probe in probes if probe.number not in recordings(PLATFORMS[0])]:
        raise TTPortError(f"--check needs recordings, and {unrecorded[0]} has none")
    found = []
    with progress(len(probes)) as shown:
        for probe in probes:
            for platform in PLATFORMS:
                found += [f"{probe.number} ({platform}) {text}" for text in audit.problems(probe, platform)]
            shown.advance(probe.number)
    if not found and report.in_checkout():
        found = [f"{path} is stale: run ttport probe --report" for path in report.stale_pages()]
    print("\n".join(found) or "The emulator and the rules agree with every recording.")
    raise typer.Exit(1 if found else 0)
