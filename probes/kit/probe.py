"""A probe is a claim and the cases that test it."""

import ast
import hashlib
import inspect
import itertools
import runpy
import sys
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import numpy as np

from ttport.common.tensors import Device, download
from ttport.probes.kit.rig import Outcome, Rig
from ttport.rules.errors import TTPortError

Experiment = Callable[..., Outcome]


@dataclass(frozen=True)
class Measurement:
    values: np.ndarray
    reference: np.ndarray
    dtype: str


@dataclass(frozen=True)
class Case:
    experiment: Experiment
    arguments: tuple[Any, ...]
    tolerance: float  # the relative RMS error up to which a result is lossy rather than wrong

    @property
    def name(self) -> str:
        shown = ["x".join(map(str, a)) if isinstance(a, tuple) else str(a) for a in self.arguments]
        return self.experiment.__name__ + (f"[{','.join(shown)}]" if shown else "")

    @property
    def fingerprint(self) -> str:
        """Changes with the experiment's code, so that a resumed run never mixes two versions."""
        body = ast.parse(textwrap.dedent(inspect.getsource(self.experiment))).body[0].body  # type: ignore[attr-defined]
        return hashlib.sha256(f"{self.name} {[*map(ast.unparse, body)]}".encode()).hexdigest()[:20]

    def run(self, device: Device) -> Measurement:
        with np.errstate(all="ignore"):
            result, reference = self.experiment(Rig(device, self.name), *self.arguments)
        if isinstance(result, np.ndarray):
            return Measurement(result, np.asarray(reference, np.float64), "float32")
        return Measurement(download(result), np.asarray(reference, np.float64), result.dtype.name.lower())


class Probe:
    def __init__(self, number: str, title: str, claim: str) -> None:
        self.number, self.title, self.claim = number, title, claim
        self.cases: dict[str, Case] = {}
        self.path = Path(inspect.stack(0)[1].filename).resolve()

    def case(self, *rows: Any, tolerance: float = 0.01) -> Callable[[Experiment], Experiment]:
        """Register an experiment once per row of arguments. A row is a list, or one argument alone."""

        def register(experiment: Experiment) -> Experiment:
            for row in rows or (list[Any](),):
                case = Case(experiment, tuple(row) if isinstance(row, list) else (row,), tolerance)
                self.cases[case.name] = case
            return experiment

        return register

    def sweep(self, *axes: Iterable[Any], tolerance: float = 0.01) -> Callable[[Experiment], Experiment]:
        """Register an experiment for every combination of the axes' values."""
        return self.case(*map(list, itertools.product(*axes)), tolerance=tolerance)

    def main(self) -> None:
        """Run as ``ttport probe THIS_FILE``, with the script's own arguments."""
        (command,) = entry_points(group="console_scripts", name="ttport")
        sys.argv[:1] = ["ttport", "probe", str(self.path)]
        command.load()()


def load(path: Path) -> Probe:
    probes = [value for value in runpy.run_path(str(path)).values() if isinstance(value, Probe)]
    if len(probes) != 1:
        raise TTPortError(f"{path} must define one Probe, and defines {len(probes)}")
    return probes[0]


def built_in() -> dict[str, Probe]:
    probes = [load(path) for path in sorted(Path(__file__).parents[1].glob("p[0-9][0-9]_*.py"))]
    return {probe.number: probe for probe in probes}


def select(names: Iterable[str]) -> list[Probe]:
    """Probes by number (P5) or by file; all the built-in ones if none is named."""
    known = built_in()
    for name in names:
        if name.upper() not in known and not Path(name).is_file():
            raise TTPortError(f"{name!r} is neither a probe ({', '.join(known)}) nor a file")
    return [known.get(name.upper()) or load(Path(name)) for name in names] or list(known.values())
