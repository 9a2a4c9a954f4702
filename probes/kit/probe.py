"""A probe is a claim and the cases that test it."""

import functools
import hashlib
import inspect
import itertools
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ttport.common import sources
from ttport.common.tensors import Device, as_array, download, is_device_tensor
from ttport.probes.kit.rig import Outcome, Rig
from ttport.rules.errors import TTPortError
from ttport.rules.platforms import PLATFORMS, Platform
from ttport.targets.scripts import emulator_as_ttnn

_BUILT_IN = Path(__file__).resolve().parents[1]
Experiment = Callable[..., Outcome]


@dataclass(frozen=True)
class Measurement:
    values: np.ndarray
    reference: np.ndarray
    dtype: str

    @staticmethod
    def of(outcome: Outcome) -> "Measurement":
        result, reference = outcome
        if is_device_tensor(result):
            return Measurement(download(result), reference, result.dtype.name.lower())
        return Measurement(as_array(result), reference, "float32")

    @property
    def digest(self) -> str:
        """Of the shape, the format and every bit of the values. All NaNs count as one."""
        if self.values.dtype.kind == "f":
            canonical = np.where(np.isnan(self.values), np.nan, self.values).astype("<f4")
        else:
            canonical = self.values.astype("<i8")
        return hashlib.sha256(f"{self.values.shape} {self.dtype}".encode() + canonical.tobytes()).hexdigest()[:16]


@dataclass(frozen=True)
class Case:
    experiment: Experiment
    arguments: tuple[object, ...]
    tolerance: float  # the relative RMS error up to which a result is lossy rather than wrong
    probe: "Probe"

    @property
    def name(self) -> str:
        shown = ["x".join(map(str, a)) if isinstance(a, tuple) else str(a) for a in self.arguments]
        if not shown:
            return self.experiment.__name__
        return f"{self.experiment.__name__}[{','.join(shown)}]"

    @property
    def fingerprint(self) -> str:
        """Changes with anything that the experiment may depend on, so that a resumed run never mixes two versions."""
        return sources.digest([self.probe.fingerprint, self.name])[:20]

    @property
    def handle(self) -> "Handle":
        return self if self.probe.is_generated else (self.probe.path, self.name)

    def outcome(self, device: Device) -> Outcome:
        with np.errstate(all="ignore"):
            outcome = self.experiment(Rig(device, self.name), *self.arguments)
        if not isinstance(outcome, tuple | list) or len(outcome) != 2:
            raise TypeError("an experiment returns the device's result and the reference")
        return outcome[0], as_array(outcome[1]).astype(np.float64)

    def run(self, device: Device) -> Measurement:
        return Measurement.of(self.outcome(device))


Handle = Case | tuple[Path, str]  # by which a child process finds a case


class Probe:
    def __init__(self, number: str, title: str, claim: str, recorded_on: Sequence[Platform] = PLATFORMS) -> None:
        """``recorded_on`` is for the kit's own probes. Their ops must warn on the other platforms."""
        self.number, self.title, self.claim, self.recorded_on = number, title, claim, recorded_on
        self.cases: dict[str, Case] = {}
        self.is_generated = False  # then no file holds its cases, and a child process gets them as they are
        self.path = Path(inspect.stack(0)[1].filename).resolve()

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of the kit, the probe's file, the modules that it imports, and the data files beside it."""
        beside = [path for path in sorted(self.path.parent.iterdir()) if path.suffix in sources.SETTINGS_SUFFIXES]
        data = [sources.file_digest(path) for path in beside if path.is_file()]
        kit = sources.kit_code("rules", "emulator", "targets", "common", "probes.kit", "probes.hunt")
        return sources.digest([kit, self.path.name, sources.imported_code(self.path), data])

    def case(self, *rows: object, tolerance: float = 0.01) -> Callable[[Experiment], Experiment]:
        """Register an experiment once per row of arguments. A row is a list, or one argument alone."""
        calls = [tuple(row) if isinstance(row, list) else (row,) for row in rows]

        def register(experiment: Experiment) -> Experiment:
            for arguments in calls or [()]:
                case = Case(experiment, arguments, tolerance, self)
                self.cases[case.name] = case
            return experiment

        return register

    def sweep(self, *axes: Iterable[object], tolerance: float = 0.01) -> Callable[[Experiment], Experiment]:
        """Register an experiment for every combination of the axes' values."""
        return self.case(*map(list, itertools.product(*axes)), tolerance=tolerance)

    def main(self) -> None:
        """Run as ``ttport probe THIS_FILE``, with the script's own arguments.

        It starts afresh, as the script may have imported ttnn before a target was chosen.
        """
        sys.stdout.flush()
        os.execv(sys.executable, [sys.executable, "-m", "ttport.cli", "probe", str(self.path), *sys.argv[1:]])


def own_error(error: BaseException, path: Path) -> str:
    """An exception in a probe's code, with the last line of that code that it passed."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).is_file()]
    own = [frame for frame in frames if Path(frame.filename).resolve().parent == path.resolve().parent]
    where = f"{Path(own[-1].filename).name}:{own[-1].lineno}" if own else path.name
    return f"{where}: {type(error).__name__}: {' '.join(str(error).split())}"


def load(path: Path) -> Probe:
    """As for a script, the modules beside it can be imported."""
    folder = path.resolve().parent
    if folder != _BUILT_IN and sys.path[:1] != [str(folder)]:
        sys.path.insert(0, str(folder))
    known = set(sys.modules)
    try:
        names = runpy.run_path(str(path))
    except Exception as error:
        raise TTPortError(f"cannot load the probe {own_error(error, path)}") from error
    for name in sys.modules.keys() - known:  # another probe's neighbour may have the same name
        if getattr(sys.modules[name], "__file__", None) == str(folder / f"{name}.py"):
            del sys.modules[name]
    probes = [value for value in names.values() if isinstance(value, Probe)]
    if len(probes) != 1:
        raise TTPortError(f"{path} must define one Probe, and defines {len(probes)}")
    return probes[0]


def cases_of(handles: Sequence[Handle]) -> list[Case | None]:
    """None for a case whose name differs from one process to the next."""
    probes = {path: load(path) for path in {handle[0] for handle in handles if isinstance(handle, tuple)}}
    return [probes[handle[0]].cases.get(handle[1]) if isinstance(handle, tuple) else handle for handle in handles]


def built_in() -> dict[str, Probe]:
    probes = [load(path) for path in sorted(_BUILT_IN.glob("p[0-9][0-9]_*.py"))]
    return {probe.number: probe for probe in probes}


def select(names: Iterable[str], platform: Platform | None = None) -> list[Probe]:
    """Probes by number (P5) or by file; all the built-in ones if none is named. To a file, ttnn is the emulator."""
    known, chosen = built_in(), {}
    for name in names:
        if name.upper() in known:
            probe = known[name.upper()]
        elif Path(name).is_file():
            with emulator_as_ttnn(platform or Platform()):
                probe = load(Path(name))
        else:
            raise TTPortError(f"{name!r} is neither a probe ({', '.join(known)}) nor a file")
        chosen[probe.path] = probe
    return list((chosen or known).values())
