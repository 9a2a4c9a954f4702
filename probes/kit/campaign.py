"""A whole run of probes: measure, score, and save."""

import contextlib
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from ttport.common.files import check_outputs
from ttport.probes.kit import runner
from ttport.probes.kit.probe import Probe
from ttport.probes.kit.results import RESULTS_FILE, Results, folder_name, score
from ttport.rules.errors import BadInputError
from ttport.targets import Target


def outputs_in(folder: Path, target: Target) -> Path:
    return folder / f"outputs-{folder_name(target)}"


def run(
    probes: Sequence[Probe],
    target: Target,
    folder: Path,
    *,
    patience: float = runner.DEFAULT_PATIENCE,
    keep_outputs: bool = False,
    on_case: Callable[[str], None] = lambda _: None,
) -> dict[str, Results]:
    """Write each probe's results into ``folder``. Until all are written, raw outputs wait there for a resumed run."""
    for probe in probes:
        if not re.fullmatch(r"\w[^/\\\0]*", str(probe.number)):
            raise BadInputError(f"{probe.path} calls its probe {probe.number!r}, which cannot name a file")
    check_outputs([(folder / f"{probe.number}.json", RESULTS_FILE) for probe in probes])
    outputs = outputs_in(folder, target)
    for case in runner.measure(probes, target, outputs, patience):
        on_case(case.name)
    results, raw_files = {}, list[Path]()
    for probe in probes:
        paths = {name: runner.raw_path(outputs, case) for name, case in probe.cases.items()}
        scores = {name: score(case, runner.read(paths[name]), target) for name, case in probe.cases.items()}
        results[probe.number] = Results.of(probe.number, target, scores)
        results[probe.number].save(folder)
        raw_files += paths.values()
    if not keep_outputs:
        for path in raw_files:
            path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # not empty, if another probe's run is still unfinished
            outputs.rmdir()
    return results
