"""Scoring raw results, and the versioned JSON files that hold the scores: one file for each probe."""

import hashlib
import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ttport.common.files import Kind, read_json, write_text
from ttport.common.metrics import compare, same_bits, ulps
from ttport.emulator.events import collecting_inexact
from ttport.probes.kit.probe import Case, Measurement, own_error
from ttport.probes.kit.rig import Rig
from ttport.probes.kit.runner import Raw
from ttport.rules.errors import DeviceDefectError, NotModelledError, RefusedError, TTPortError
from ttport.rules.platforms import CHIPS, Chip, Grid, Platform
from ttport.targets import Emulator, Sim, Target, api
from ttport.targets.calls import intercepted
from ttport.targets.scripts import emulator_as_ttnn

FORMAT_VERSION = 2
RECORDINGS = Path(__file__).parents[1] / "recordings"
VERDICTS = ("exact", "lossy", "silently wrong", "refused", "crashed", "hung", "not measured")
NOT_JUDGED = "not judged"
_SIGNIFICANT_BITS = {"float32": 24, "bfloat16": 8, "bfloat8_b": 7, "bfloat4_b": 3}


@dataclass(frozen=True)
class Score:
    """One case on one device. The figures are None where there are no values, or where they are not finite."""

    verdict: str
    message: str | None = None
    pcc: float | None = None
    rrmse: float | None = None
    max_ulps: float | None = None
    bias: float | None = None
    bad_values: int | None = None
    repeats: bool | None = None
    equal_to_emulator: float | None = None
    emulator: str | None = None  # what it did instead of giving values
    digest: str | None = None  # of the shape, the format and every bit
    ops: str | None = None  # those that the emulator ran; where one said that it is inexact, that one alone
    emulator_digest: str | None = None  # only where it said so
    emulator_ulps: float | None = None  # then its largest distance from the device, in the largest value's last place

    def __str__(self) -> str:
        if self.verdict in ("lossy", "silently wrong"):
            error = "" if self.rrmse is None else f" {self.rrmse * 100:.2g}%"
            return self.verdict + error + (f", {self.bad_values} not finite" if self.bad_values else "")
        return self.verdict


@dataclass(frozen=True)
class Results:
    probe: str
    target: str
    arch: str
    board: str
    grid: Grid | None  # None where a file of format 1 does not tell
    ttnn: str
    sfpi: str | None
    simulator: str | None
    cases: dict[str, Score]

    @property
    def platform(self) -> Platform:
        return Platform(self.arch, self.ttnn, self.board, self.grid)

    @classmethod
    def of(cls, probe: str, target: Target, cases: dict[str, Score]) -> "Results":
        sfpi = target.sfpi_version()
        simulator = target.simulator_version()
        on = target.platform
        return cls(probe, target.name, on.arch, on.board, on.grid, on.release, sfpi, simulator, cases)

    def save(self, folder: Path) -> None:
        """A line for each case, so that a diff shows which ones changed."""
        head = json.dumps({"format": FORMAT_VERSION, **vars(self), "cases": {}}).removesuffix("}}")
        scores = {name: {k: v for k, v in asdict(s).items() if v is not None} for name, s in self.cases.items()}
        lines = ",\n".join(f" {json.dumps(name)}: {json.dumps(score)}" for name, score in scores.items())
        write_text(folder / f"{self.probe}.json", f"{head}\n{lines}\n}}}}\n")


def load(path: Path) -> Results:
    stored = read_json(path)
    try:
        version = stored.pop("format")
        if version == 1:
            stored.update(_board_of_format_1(stored["target"], CHIPS[stored["arch"]]))
        elif version != FORMAT_VERSION:
            raise TTPortError(f"{path} has format {version}, and this ttport reads {FORMAT_VERSION}: upgrade it")
        cases = {name: Score(**score) for name, score in stored["cases"].items()}
        return Results(**{**stored, "grid": stored["grid"] and tuple(stored["grid"]), "cases": cases})
    except (AttributeError, KeyError, TypeError):
        raise TTPortError(f"{path} is not a file of probe results") from None


def _holds_results(path: Path) -> bool:
    stored = read_json(path)
    return isinstance(stored, dict) and stored.keys() >= {"format", "probe", "cases"}


RESULTS_FILE = Kind("a probe's results", _holds_results)


def _board_of_format_1(target: str, chip: Chip) -> dict[str, object]:
    """It named no board. The simulator and the emulator then had every core, and the mock device the usual ones."""
    grids = {"sim": chip.largest_grid, "emulator": chip.largest_grid, "mock": Platform(chip.name).grid}
    return {"board": chip.default_board, "grid": grids.get(target)}


def load_set(path: Path) -> dict[str, Results]:
    """One results file, or a folder of them, by probe."""
    found = [load(file) for file in (sorted(path.glob("*.json")) if path.is_dir() else [path])]
    if not found:
        raise TTPortError(f"{path} holds no probe results")
    return {results.probe: results for results in sorted(found, key=lambda r: (len(r.probe), r.probe))}


def folder_name(target: Target) -> str:
    """The board and the grid are named only where they are not the chip's usual ones."""
    platform = target.platform
    parts = [target.name, platform.arch]
    if platform.board != platform.chip.default_board:
        parts.append(platform.board)
    if not platform.has_usual_grid:
        parts.append("x".join(map(str, platform.grid)))
    return "-".join([*parts, platform.release])


def recordings(platform: Platform) -> dict[str, Results]:
    return load_set(RECORDINGS / folder_name(Sim(platform)))


def digest(measured: Measurement) -> str:
    values = measured.values
    canonical = (
        np.where(np.isnan(values), np.nan, values).astype("<f4") if values.dtype.kind == "f" else values.astype("<i8")
    )
    return hashlib.sha256(f"{values.shape} {measured.dtype}".encode() + canonical.tobytes()).hexdigest()[:16]


@dataclass(frozen=True)
class Emulated(Measurement):
    ops: frozenset[str]
    inexact: frozenset[str]


def emulate(case: Case, platform: Platform) -> Emulated | str:
    """The emulator's values or, as a word or a rule's id, why it gives none."""
    device, ops = Emulator(platform).open(), set[str]()
    try:
        with (
            emulator_as_ttnn(platform),
            collecting_inexact() as inexact,
            intercepted(api(device), lambda call: ops.add(call.op)),
        ):
            measured = case.run(device)
        return Emulated(**vars(measured), ops=frozenset(ops), inexact=frozenset(call.op for call in inexact))
    except DeviceDefectError as error:
        return error.rule
    except NotModelledError:
        return "not modelled"
    except RefusedError:
        return "refused"
    except Exception as error:  # the device's result is worth keeping, whatever the emulator lacks
        return own_error(error, case.probe.path)


def score(case: Case, raw: Raw, target: Target) -> Score:
    if raw.measurement is None:
        return Score(raw.failure, raw.message)
    if not target.has_values:
        return Score("not measured", "accepted; the mock device computes no values")
    measured, emulated = raw.measurement, emulate(case, target.platform)
    values, reference = measured.values, measured.reference
    if values.shape != reference.shape:
        message, raised = (
            f"shape {values.shape}, not {reference.shape}",
            emulated if isinstance(emulated, str) else None,
        )
        return Score("silently wrong", message, digest=digest(measured), emulator=raised)

    bit_for_bit = {"emulator": emulated} if isinstance(emulated, str) else _against(measured, emulated)
    judged = ~np.isnan(reference)
    if not judged.any():
        why = "the reference has no value but NaN"
        return Score(NOT_JUDGED, why, repeats=raw.repeats, digest=digest(measured), **bit_for_bit)
    values, reference = values[judged], reference[judged]
    with np.errstate(over="ignore"):
        nearest = Rig.rounded(reference, measured.dtype) if measured.dtype in ("float32", "bfloat16") else reference
    errors = compare(values, np.where(np.isinf(nearest), nearest, reference))
    acceptable = not errors.bad_values and errors.rrmse <= case.tolerance
    bits = _SIGNIFICANT_BITS.get(measured.dtype)
    return Score(
        "exact" if np.array_equal(values, nearest) else "lossy" if acceptable else "silently wrong",
        pcc=round(errors.pcc, 7),
        rrmse=_short(errors.rrmse),
        max_ulps=_short(ulps(values, reference, bits).max(initial=0) if bits else errors.max_error),
        bias=_short(errors.bias),
        bad_values=errors.bad_values or None,
        repeats=raw.repeats,
        digest=digest(measured),
        **bit_for_bit,
    )


def short_name(op: str) -> str:
    """Results name an op without its namespace."""
    return op.rpartition(".")[2]


def _against(measured: Measurement, emulated: Emulated) -> dict[str, Any]:
    if emulated.values.shape != measured.values.shape:
        return {"equal_to_emulator": 0.0}
    same = same_bits(emulated.values, measured.values)
    found: dict[str, Any] = {
        "equal_to_emulator": float(same.mean()) if same.size else 1.0,
        "ops": " ".join(sorted(map(short_name, emulated.inexact or emulated.ops))),
    }
    if emulated.inexact:
        found["emulator_digest"] = digest(emulated)
        if bits := _SIGNIFICANT_BITS.get(measured.dtype):
            unit = 2.0 ** (np.frexp(np.abs(measured.values).max())[1] - bits)
            found["emulator_ulps"] = _short(compare(emulated.values, measured.values).max_error / unit)
    return found


def _short(figure: float) -> float | None:
    return float(f"{figure:.3g}") if math.isfinite(figure) else None


def differences(first: dict[str, Results], second: dict[str, Results]) -> Iterator[tuple[str, str, str, str]]:
    """Probe, case and both outcomes, wherever the verdict or any bit differs, in the probes that both sets have."""
    for probe in (number for number in first if number in second):
        ours, theirs = first[probe].cases, second[probe].cases
        for name in {**ours, **theirs}:
            a, b = ours.get(name), theirs.get(name)
            if not (a and b and (a.verdict, a.digest) == (b.verdict, b.digest)):
                remark = " (other bits)" if str(a) == str(b) else ""
                yield probe, name, str(a or "absent"), f"{b or 'absent'}{remark}"
