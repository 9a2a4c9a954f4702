"""Measuring a probe's cases in a child process, so that a crash or a hang costs one case.

Each raw result is saved as soon as it arrives. A later run on the same folder takes up where this one stopped.
"""

import re
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ttport.common.files import atomic_write
from ttport.emulator.events import collecting_inexact
from ttport.probes.kit.probe import Case, Handle, Measurement, Probe, cases_of, own_error
from ttport.probes.kit.verdicts import BROKEN, Verdict
from ttport.rules.errors import DeviceDefectError, NotModelledError, RefusedError
from ttport.targets import Device, Target, close_device
from ttport.targets.child import ChildDiedError, ChildHungError, in_child, is_from_ttnn, summary
from ttport.targets.scripts import provide_ttnn

DEFAULT_PATIENCE = 600.0
# The simulator's own gaps, which say nothing about the op. It lacks Wormhole's float32 path into the accumulator.
_SIMULATOR_GAP = re.compile(r"(Unsupported|Unimplemented|Untested)Functionality|MissingSpecification|unpack_to_dst=0")


@dataclass(frozen=True)
class Raw:
    """What the device did with a case: values, or a failure with its message."""

    measurement: Measurement | None = None
    repeats: bool = False
    failure: Verdict | None = None
    message: str = ""
    warned: bool = False  # that the values are inexact, as only an emulated target does


def raw_path(folder: Path, case: Case) -> Path:
    return folder / f"{case.fingerprint}.npz"


def save(path: Path, raw: Raw) -> None:
    fields = vars(raw.measurement) if raw.measurement else {}
    with atomic_write(path) as file:
        np.savez(file, repeats=raw.repeats, warned=raw.warned, failure=raw.failure or "", message=raw.message, **fields)


def read(path: Path) -> Raw:
    with np.load(path) as saved:
        if "values" not in saved:
            return Raw(failure=saved["failure"].item(), message=saved["message"].item())
        measured = Measurement(saved["values"], saved["reference"], saved["dtype"].item())
        return Raw(measured, repeats=saved["repeats"].item(), warned=bool(saved.get("warned")))


def measure(
    probes: Sequence[Probe], target: Target, folder: Path, patience: float = DEFAULT_PATIENCE
) -> Iterator[Case]:
    """Fill ``folder`` with a raw result for every case, and yield each case once it has one."""
    pending = []
    for probe in probes:
        for case in probe.cases.values():
            path = raw_path(folder, case)
            if path.exists() and read(path).failure != BROKEN:
                yield case
            else:
                pending.append(case)
    while pending:
        wanted = [case.handle for case in pending]
        results = in_child(_run_cases, target, wanted, patience=patience)
        next(results)  # a device that does not open is no case's fault
        for raw in _until_death(results):
            if not pending:  # it died while closing the device
                break
            case = pending.pop(0)
            save(raw_path(folder, case), raw)
            yield case


def _until_death(results: Iterator[Raw]) -> Iterator[Raw]:
    try:
        yield from results
    except ChildHungError as error:
        yield Raw(failure="hung", message=str(error))
    except ChildDiedError as error:
        is_gap = _SIMULATOR_GAP.search(str(error))
        yield Raw(failure="not measured" if is_gap else "crashed", message=str(error))


def opened_for_probes(target: Target) -> Device:
    """From then on, a probe's own "import ttnn" gives this target."""
    device = target.open()
    if not target.runs_real_ttnn:
        provide_ttnn(target)
    return device


def _run_cases(target: Target, wanted: list[Handle]) -> Iterator[Raw]:
    """An empty result, once the device is open, and then one for each case."""
    device = opened_for_probes(target)
    cases = cases_of(wanted)
    yield Raw()
    for case in cases:
        if case:
            yield run_case(case, device)
        else:
            yield Raw(failure=BROKEN, message="its arguments print differently in each process; give plain values")
        device.clear_program_cache()  # cached convolutions hold device memory, which later cases would miss
    close_device(device)


def run_case(case: Case, device: Device) -> Raw:
    try:
        with collecting_inexact() as warned:
            first, second = case.run(device), case.run(device)
    except NotModelledError as error:
        return Raw(failure="not measured", message=summary(error))
    except Exception as error:
        if _is_refusal(error):
            return Raw(failure="refused", message=summary(error))
        return Raw(failure=BROKEN, message=own_error(error, case.probe.path))
    return Raw(first, repeats=np.array_equal(first.values, second.values, equal_nan=True), warned=bool(warned))


def _is_refusal(error: Exception) -> bool:
    """Whether ttnn or the emulator raised it. torch's errors are of the same types."""
    if isinstance(error, RefusedError | DeviceDefectError) or is_from_ttnn(error):
        return True
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(module.startswith("ttnn.") for module in modules)
