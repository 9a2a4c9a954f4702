"""Comparing a photo's result with the expected one: each output and stage, and the detections."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from tabulate import tabulate

from ttport.common.detections import Detections
from ttport.common.metrics import Comparison, compare
from ttport.common.text import printable
from ttport.models.port import Arrays, Port, Result, Tolerance, detections_of
from ttport.rules.errors import BadInputError, TTPortError
from ttport.verify.comparison.agreement import THRESHOLD_MARGIN, Agreement, agreement
from ttport.verify.outcome import Outcome

HEADERS = ("output", "PCC", "rel. RMS error", "typical error", "largest error", "equal bits", "")
_ALIGNMENTS = ("left", "right", "right", "right", "right", "right", "left")
MIN_MEAN_IOU = 0.9
MAX_MEAN_SCORE_ERROR = 0.05
MAX_UNEXPLAINED_SHARE = 0.05


@dataclass(frozen=True)
class Check:
    """One output or stage on one photo. With no tolerance, every bit must be equal."""

    name: str
    comparison: Comparison
    tolerance: Tolerance | None
    lacks_own_tolerance: bool = False  # an output that is held to a stage's, which can fail it but not pass it

    @property
    def fault(self) -> str | None:
        measured, limit = self.comparison, self.tolerance
        if measured.bad_values:
            return f"{measured.bad_values} NaN or infinite values"
        if limit is None:
            return None if measured.equal_bits == 1 else "bits differ"
        if measured.rrmse > limit.rrmse:
            return f"RMS error over {limit.rrmse:.0%}"
        if measured.typical > limit.typical:
            return f"typical error over {limit.typical:.1%}"
        return None


def _row(name: str, checks: list[Check]) -> tuple[str, ...]:
    measured = [check.comparison for check in checks]
    equal_bits = min(one.equal_bits for one in measured)
    rounded_down = np.floor(equal_bits * 1e4) / 1e4  # so that only all bits show as 100.00%
    return (
        printable(name),
        f"{min(one.pcc for one in measured):.6f}",
        f"{max(one.rrmse for one in measured):.2%}",
        f"{max(one.typical for one in measured):.2%}",
        f"{max(one.max_error for one in measured):.3g}",
        f"{rounded_down:.2%}",
        _remark(checks),
    )


def _remark(checks: list[Check]) -> str:
    for check in checks:
        if check.fault:
            return check.fault
    return "no tolerance" if checks[0].lacks_own_tolerance else "ok"


@dataclass
class Verdict:
    """The checks of one or more photos. Add them up with ``+``."""

    checks: list[Check] = field(default_factory=list)
    detections: Agreement = field(default_factory=Agreement)
    boxes: list[tuple[Detections, Detections]] = field(default_factory=list)  # each photo's, found and expected
    outputs_without_twin: frozenset[str] = frozenset()  # the port's, which the original lacks
    stages_without_twin: frozenset[str] = frozenset()
    outputs_not_ported: frozenset[str] = frozenset()
    stages_compared: frozenset[str] = frozenset()
    shared_steps: frozenset[str] = frozenset()  # the port's methods that served the original too
    has_raw_outputs_only: bool = False

    def __add__(self, other: "Verdict") -> "Verdict":
        return Verdict(
            self.checks + other.checks,
            self.detections + other.detections,
            self.boxes + other.boxes,
            self.outputs_without_twin | other.outputs_without_twin,
            self.stages_without_twin | other.stages_without_twin,
            self.outputs_not_ported | other.outputs_not_ported,
            self.stages_compared | other.stages_compared,
            self.shared_steps | other.shared_steps,
            self.has_raw_outputs_only or other.has_raw_outputs_only,
        )

    @property
    def outcome(self) -> Outcome:
        return Outcome(self._failures(), self._gaps(), self._caveats())

    @property
    def faults(self) -> list[str]:
        """What is wrong, and what a pass needs but could not be checked."""
        return self.outcome.faults

    @property
    def has_faulty_output(self) -> bool:
        """Whatever the detections show."""
        return any(check.fault for check in self.checks)

    def _failures(self) -> list[str]:
        found = list(dict.fromkeys(f"{check.name}: {check.fault}" for check in self.checks if check.fault))
        agreed = self.detections
        if agreed.unexplained > MAX_UNEXPLAINED_SHARE * (agreed.found + agreed.expected):
            found.append(f"detections: {agreed.unexplained} have no counterpart")
        if agreed.mean_iou < MIN_MEAN_IOU:
            found.append(f"detections: mean IoU under {MIN_MEAN_IOU}")
        if agreed.mean_score_error > MAX_MEAN_SCORE_ERROR:
            found.append(f"detections: mean score error over {MAX_MEAN_SCORE_ERROR}")
        return found

    def _gaps(self) -> list[str]:
        unlimited = dict.fromkeys(check.name for check in self.checks if check.lacks_own_tolerance)
        gaps = [f"the output {name} has no entry in the port's tolerances" for name in unlimited]
        gaps += [f"the original has no output {name} to compare with" for name in sorted(self.outputs_without_twin)]
        if self.checks and all(check.tolerance is None for check in self.checks):
            return gaps  # equal bits give equal boxes, at any threshold
        if self.has_raw_outputs_only:
            return gaps
        if not self.detections.count:
            gaps.append("nothing was detected, so no box was compared: try other photos or a lower threshold")
        elif not self.detections.matched:
            gaps.append("no detection was matched, so no box was compared")
        return gaps

    def _caveats(self) -> list[str]:
        if self.has_raw_outputs_only:
            return ["for the raw outputs alone; with --config, boxes are compared too"]
        caveats = []
        empty = sum(1 for found, expected in self.boxes if not found and not expected)
        if empty:
            caveats.append(f"{empty} of {len(self.boxes)} photos had nothing to detect")
        if self.stages_without_twin:
            caveats.append(f"the original has no stage {', '.join(sorted(self.stages_without_twin))}")
        if self.outputs_not_ported:
            caveats.append(f"the port has no output {', '.join(sorted(self.outputs_not_ported))}")
        if self.shared_steps:
            caveats.append(f"not for {' or '.join(sorted(self.shared_steps))}, which the original shares with the port")
        return caveats

    def rows(self) -> list[tuple[str, ...]]:
        """A row for each output and stage, with the worst photo's figure in each column."""
        by_name = defaultdict(list)
        for check in self.checks:
            by_name[check.name].append(check)
        return [_row(name, checks) for name, checks in by_name.items()]

    def __str__(self) -> str:
        table = tabulate(self.rows(), HEADERS, disable_numparse=True, colalign=_ALIGNMENTS)
        return table if self.has_raw_outputs_only else f"{table}\n\ndetections: {self.detections}"


def check_photo(
    port: Port, actual: Result, expected: Result, threshold: float | None = None, exact: bool = False
) -> Verdict:
    """Compare each of ``actual``'s stages, each output, and the detections."""
    threshold = port.threshold if threshold is None else threshold
    aligned = expected.aligned_to(actual) if expected.aligned_to else expected
    ours = actual.stages | actual.outputs
    theirs = aligned.stages | aligned.outputs
    _require_limited_names(port, ours, theirs)
    checks = []
    for name, values in ours.items():
        if name not in theirs:
            continue
        if exact:
            checks.append(Check(name, _compared(name, values, theirs[name]), None))
        elif name not in port.judged_by_detections:
            tolerance = port.tolerances.get(name, port.stage_tolerance)
            lacks_own = name in actual.outputs and name not in port.tolerances
            checks.append(Check(name, _compared(name, values, theirs[name]), tolerance, lacks_own))

    without_twin = frozenset(actual.outputs.keys() - theirs.keys() - set(port.judged_by_detections))
    if not port.detects:
        return Verdict(checks, outputs_without_twin=without_twin, has_raw_outputs_only=True)
    wanted = detections_of(port, expected, threshold - THRESHOLD_MARGIN)
    try:
        found = port.detections(actual.outputs, actual.size, threshold - THRESHOLD_MARGIN)
    except TTPortError:
        if not any(check.fault for check in checks):
            raise
        found = wanted[:0]  # the outputs are unusable, and a check above says why
    return Verdict(
        checks,
        agreement(found, wanted, threshold),
        [(found.reaching(threshold), wanted.reaching(threshold))],
        outputs_without_twin=without_twin,
        stages_without_twin=frozenset(actual.stages.keys() - theirs.keys()),
        outputs_not_ported=frozenset(aligned.outputs.keys() - ours.keys()),
        stages_compared=frozenset(actual.stages.keys() & theirs.keys()),
        shared_steps=frozenset() if exact else _shared_steps(expected),
    )


def _compared(name: str, ours: np.ndarray, theirs: np.ndarray) -> Comparison:
    if ours.shape != theirs.shape:
        raise BadInputError(f"{name} has the shape {ours.shape}, and in the original {theirs.shape}")
    return compare(ours, theirs)


def _shared_steps(original: Result) -> frozenset[str]:
    steps = set()
    if original.preprocessing_is_shared:
        steps.add("preprocess()")
    if original.detections is None:
        steps.add("detections()")
    return frozenset(steps)


def _require_limited_names(port: Port, ours: Arrays, theirs: Arrays) -> None:
    if missing := sorted(port.tolerances.keys() - ours.keys()):
        raise TTPortError(f"the port's result lacks {', '.join(missing)}; run it with stages=port.tolerances")
    if missing := sorted(port.tolerances.keys() - theirs.keys()):
        raise TTPortError(f"the original's result lacks {', '.join(missing)}, which the port's tolerances name")
