"""A whole run of probes: measure, score, and save."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from ttport.probes.kit import runner
from ttport.probes.kit.probe import Probe
from ttport.probes.kit.results import Results, folder_name, score
from ttport.targets import Target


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
    outputs = folder / f"outputs-{folder_name(target)}"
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
        if outputs.exists() and not any(outputs.glob("*.npz")):  # else another probe's run is still unfinished
            shutil.rmtree(outputs)
    return results
