"""A probe's case as a bug report for Tenstorrent: a script that needs only ttnn and torch."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ttport.common.ttnn_source import OPENING, Source, unused_script_path
from ttport.probes.kit.probe import Case, Handle, Measurement, cases_of
from ttport.probes.kit.runner import opened_for_probes
from ttport.probes.kit.transcript import Transcript
from ttport.rules.errors import TTPortError
from ttport.targets import Mock, Target, api
from ttport.targets.calls import intercepted
from ttport.targets.child import ChildDiedError, ChildHungError, in_child
from ttport.targets.transfer import to_numpy

_WORST_SHOWN = 5
_LONGEST_STEM = 60
_READING = """
actual = ttnn.to_torch({result}).double().numpy()
ttnn.close_device(device)
"""
_COMPARISON = """expected = arrays["expected"]
if actual.size != expected.size:
    raise SystemExit(f"the shape is {{actual.shape}}, and should be {{expected.shape}}")
actual = actual.reshape(expected.shape)
wrong = (actual != expected) & ~np.isnan(expected)  # NaN marks a value that is not judged
error = np.linalg.norm((actual - expected)[wrong]) / (np.linalg.norm(expected[np.isfinite(expected)]) or 1)
print(f"{{wrong.sum()}} of {{wrong.size}} values differ; relative RMS error {{error:.3g}}, allowed {tolerance}")
raise SystemExit(0 if error <= {tolerance} else 1)
"""
_REPETITION = """# The values above were worked out on the host. This is the last tensor that was read for them.
is_repeated = np.array_equal(actual, arrays["last_read"], equal_nan=True)
print("the same values as in the report" if is_repeated else "other values than in the report")
raise SystemExit(1 if is_repeated else 0)
"""


@dataclass(frozen=True)
class _Run:
    lines: list[str]
    inputs: dict[str, np.ndarray]
    result: str  # the variable of the tensor that the case returns, or of the last one that it read
    result_values: np.ndarray
    measured: Measurement


def write(case: Case, target: Target, folder: Path, patience: float, predicted: np.ndarray | None = None) -> Path:
    """The script expects the case's reference or, bit for bit, the ``predicted`` values."""
    if not target.has_values:
        raise TTPortError(f"a bug report holds the actual values, and {target.name} has none")
    try:
        run, death = _run_on(target, case, patience), None
    except (ChildDiedError, ChildHungError) as error:  # the mock device runs no kernel, and so gets to the end
        run, death = _run_on(Mock(target.platform), case, patience), str(error)
    expected = run.measured.reference if predicted is None else predicted
    arrays = {"expected": expected} if death else {"expected": expected, "actual": run.measured.values}
    ending = _COMPARISON.format(tolerance=case.tolerance if predicted is None else 0)
    if not death and not np.array_equal(run.result_values.ravel(), run.measured.values.ravel(), equal_nan=True):
        ending, arrays["last_read"] = _REPETITION, run.result_values

    about = [f"{case.name}, of {case.probe.title}", "", *_conditions(target), ""]
    about.append("Expected: the values of " + ("a float64 reference" if predicted is None else "ttport's emulator"))
    about += [f"Actual: no result ({death})"] if death else _worst_values(expected, run.measured.values)
    about += ["", "The inputs and these values are in the .npz file of the same name. It exits with 1 while it fails."]
    header = "\n".join(f"# {line}".rstrip() for line in "\n".join(about).splitlines())
    body = "\n".join(run.lines) + "\n" + _READING.format(result=run.result) + ending
    source = Source()
    source.arrays = run.inputs
    stem = re.sub(r"\W+", "_", f"bug_{case.name}")[:_LONGEST_STEM].rstrip("_")
    path = unused_script_path(folder / f"{stem}.py")
    source.save(path, f"{header}\n\n{OPENING.format(device_id=target.device_id)}\n\n{body}", **arrays)
    return path


def _conditions(target: Target) -> list[str]:
    platform = target.platform
    columns, rows = platform.grid
    versions = {"ttnn": platform.release, "SFPI": target.sfpi_version(), "simulator": target.simulator_version()}
    return [
        f"Board: {platform.board} ({platform.arch}, {columns}x{rows} cores), on {target.name}",
        "Versions: " + ", ".join(f"{name} {version}" for name, version in versions.items() if version),
    ]


def _worst_values(expected: np.ndarray, actual: np.ndarray) -> list[str]:
    if expected.shape != actual.shape:
        return [f"Actual: the shape {actual.shape}, not {expected.shape}"]
    is_wrong = (actual != expected) & ~np.isnan(expected)
    with np.errstate(invalid="ignore"):
        distance = np.where(is_wrong, np.nan_to_num(np.abs(actual - expected), nan=np.inf), 0)
    lines = [f"Actual: {is_wrong.sum()} of {is_wrong.size} values differ"]
    for place in np.argsort(-distance, axis=None, kind="stable")[: min(_WORST_SHOWN, is_wrong.sum())]:
        index = tuple(map(int, np.unravel_index(place, expected.shape)))
        lines.append(f"  at {list(index)}: expected {expected[index]:.9g}, actual {actual[index]:.9g}")
    return lines


def _run_on(target: Target, case: Case, patience: float) -> _Run:
    (run,) = in_child(_transcribed, target, case.handle, patience=patience)
    return run


def _transcribed(target: Target, handle: Handle) -> Iterator[_Run]:
    device = opened_for_probes(target)
    (case,) = cases_of([handle])
    if case is None:
        raise TTPortError("this case's arguments print differently in each process; give plain values")
    transcript = Transcript(device)
    with intercepted(api(device), transcript.hear):
        outcome = case.outcome(device)
    tensor = outcome[0] if isinstance(outcome[0], transcript.tensor_type) else transcript.last_read
    name = transcript.name_of(tensor)
    if tensor is None or name is None:
        raise TTPortError(f"the result of {case.name} comes from no op of ttnn, so no script can repeat it")
    yield _Run(transcript.lines, transcript.arrays, name, to_numpy(tensor), Measurement.of(outcome))
