"""Scoring raw results, and the versioned JSON files that hold the scores: one file for each probe."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from ttport.common.files import Kind, read_json, write_text
from ttport.common.metrics import compare, same_bits, ulps
from ttport.probes.kit.emulation import Emulated, emulate
from ttport.probes.kit.probe import Case, Measurement
from ttport.probes.kit.rig import Rig
from ttport.probes.kit.runner import Raw
from ttport.probes.kit.verdicts import BROKEN, NOT_JUDGED, Verdict
from ttport.rules.errors import TTPortError
from ttport.rules.platforms import CHIPS, Chip, Grid, Platform
from ttport.targets import Emulator, Mock, Sim, Target

FORMAT_VERSION = 2
RECORDINGS = Path(__file__).parents[1] / "recordings"
_SIGNIFICANT_BITS = {"float32": 24, "bfloat16": 8, "bfloat8_b": 7, "bfloat4_b": 3}


@dataclass(frozen=True)
class Score:
    """One case on one device. The figures are None where there are no values, or where they are not finite."""

    verdict: Verdict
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
        text: str = self.verdict
        if self.verdict not in ("lossy", "silently wrong"):
            return text
        if self.rrmse is not None:
            text += f" {self.rrmse * 100:.2g}%"
        if self.bad_values:
            text += f", {self.bad_values} not finite"
        return text

    def stored(self) -> dict[str, object]:
        return {key: value for key, value in asdict(self).items() if value is not None}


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
        on, sfpi, simulator = target.platform, target.sfpi_version(), target.simulator_version()
        return cls(probe, target.name, on.arch, on.board, on.grid, on.release, sfpi, simulator, cases)

    def save(self, folder: Path) -> None:
        cases = {name: score.stored() for name, score in self.cases.items()}
        stored = {"format": FORMAT_VERSION, **vars(self), "cases": cases}
        write_text(folder / f"{self.probe}.json", json.dumps(stored, indent=1) + "\n")


def load(path: Path) -> Results:
    stored = read_json(path)
    try:
        version = stored.pop("format")
        if version == 1:
            stored.update(_board_of_format_1(stored["target"], CHIPS[stored["arch"]]))
        elif version != FORMAT_VERSION:
            raise TTPortError(f"{path} has format {version}, and this ttport reads {FORMAT_VERSION}: upgrade it")
        stored["cases"] = {name: Score(**score) for name, score in stored["cases"].items()}
        if stored["grid"]:
            stored["grid"] = tuple(stored["grid"])
        return Results(**stored)
    except (AttributeError, KeyError, TypeError):
        raise TTPortError(f"{path} is not a file of probe results") from None


def _holds_results(path: Path) -> bool:
    stored = read_json(path)
    return isinstance(stored, dict) and stored.keys() >= {"format", "probe", "cases"}


RESULTS_FILE = Kind("a probe's results", _holds_results)


def _board_of_format_1(target: str, chip: Chip) -> dict[str, object]:
    """It named no board. The simulator and the emulator then had every core, and the mock device the usual ones."""
    grids = {Sim.name: chip.largest_grid, Emulator.name: chip.largest_grid, Mock.name: Platform(chip.name).grid}
    return {"board": chip.default_board, "grid": grids.get(target)}


def load_set(path: Path) -> dict[str, Results]:
    """One results file, or a folder of them, by probe."""
    files = sorted(path.glob("*.json")) if path.is_dir() else [path]
    if not files:
        raise TTPortError(f"{path} holds no probe results")
    found = sorted(map(load, files), key=lambda results: (len(results.probe), results.probe))  # P9 before P10
    return {results.probe: results for results in found}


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


def score(case: Case, raw: Raw, target: Target) -> Score:
    measured = raw.measurement
    if measured is None:
        return Score(raw.failure or BROKEN, raw.message)
    if not target.has_values:
        return Score("not measured", f"accepted; the {target.name} device computes no values")
    emulated = emulate(case, target.platform)
    raised = emulated if isinstance(emulated, str) else None
    if measured.values.shape != measured.reference.shape:
        shapes = f"shape {measured.values.shape}, not {measured.reference.shape}"
        return Score("silently wrong", shapes, emulator=raised, digest=measured.digest)
    found = _against_reference(measured, case.tolerance)
    found = replace(found, repeats=raw.repeats, emulator=raised, digest=measured.digest)
    return _against_emulator(found, measured, emulated) if isinstance(emulated, Emulated) else found


def _against_reference(measured: Measurement, tolerance: float) -> Score:
    judged = ~np.isnan(measured.reference)
    if not judged.any():
        return Score(NOT_JUDGED, "the reference has no value but NaN")
    values, reference = measured.values[judged], measured.reference[judged]
    nearest = reference
    if measured.dtype in ("float32", "bfloat16"):
        with np.errstate(over="ignore"):
            nearest = Rig.rounded(reference, measured.dtype)
    errors = compare(values, np.where(np.isinf(nearest), nearest, reference))  # past the format's range, inf is right

    verdict: Verdict
    if np.array_equal(values, nearest):
        verdict = "exact"
    elif not errors.bad_values and errors.rrmse <= tolerance:
        verdict = "lossy"
    else:
        verdict = "silently wrong"
    bits = _SIGNIFICANT_BITS.get(measured.dtype)
    max_ulps = ulps(values, reference, bits).max(initial=0) if bits else errors.max_error  # an integer's ULP is 1
    return Score(
        verdict,
        pcc=round(errors.pcc, 7),
        rrmse=_short(errors.rrmse),
        max_ulps=_short(max_ulps),
        bias=_short(errors.bias),
        bad_values=errors.bad_values or None,
    )


def _against_emulator(found: Score, measured: Measurement, emulated: Emulated) -> Score:
    """``found``, with how the emulator's values compare."""
    if emulated.values.shape != measured.values.shape:
        return replace(found, equal_to_emulator=0.0)
    same = same_bits(emulated.values, measured.values)
    ops = sorted(map(short_name, emulated.inexact or emulated.ops))
    found = replace(found, equal_to_emulator=float(same.mean()) if same.size else 1.0, ops=" ".join(ops))
    if not emulated.inexact:
        return found
    return replace(found, emulator_digest=emulated.digest, emulator_ulps=_distance(measured, emulated))


def _distance(measured: Measurement, emulated: Emulated) -> float | None:
    """The largest, in units of the last place of the largest value. None for integers."""
    bits = _SIGNIFICANT_BITS.get(measured.dtype)
    if bits is None:
        return None
    _, exponent = np.frexp(np.abs(measured.values).max())
    last_place = 2.0 ** (exponent - bits)
    return _short(compare(emulated.values, measured.values).max_error / last_place)


def short_name(op: str) -> str:
    """Results name an op without its namespace."""
    return op.rpartition(".")[2]


def _short(figure: float) -> float | None:
    return float(f"{figure:.3g}") if math.isfinite(figure) else None


def differences(first: dict[str, Results], second: dict[str, Results]) -> Iterator[tuple[str, str, str, str]]:
    """Probe, case and both outcomes, wherever the verdict or any bit differs, in the probes that both sets have."""
    in_both = [probe for probe in first if probe in second]
    for probe in in_both:
        our_cases, their_cases = first[probe].cases, second[probe].cases
        for name in our_cases | their_cases:
            ours, theirs = our_cases.get(name), their_cases.get(name)
            if ours and theirs and (ours.verdict, ours.digest) == (theirs.verdict, theirs.digest):
                continue
            remark = " (other bits)" if str(ours) == str(theirs) else ""
            yield probe, name, str(ours or "absent"), f"{theirs or 'absent'}{remark}"
