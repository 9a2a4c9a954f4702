"""The checks behind ``ttport verify`` and the per-model tests."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from tabulate import tabulate

from ttport.common.detections import Detections
from ttport.common.metrics import Comparison, compare
from ttport.models.port import Port, Result, Tolerance, detections_of
from ttport.rules.errors import TTPortError
from ttport.verify.agreement import THRESHOLD_MARGIN, Agreement, agreement

HEADERS = ("output", "PCC", "rel. RMS error", "typical error", "largest error", "equal bits", "")
MIN_MEAN_IOU = 0.9
MAX_MEAN_SCORE_ERROR = 0.05
MAX_UNEXPLAINED_SHARE = 0.05


@dataclass(frozen=True)
class Check:
    """One output or stage on one photo. With no tolerance, every bit must be equal."""

    name: str
    comparison: Comparison
    tolerance: Tolerance | None

    @property
    def fault(self) -> str | None:
        measured, limit = self.comparison, self.tolerance
        if measured.bad_values:
            return f"{measured.bad_values} NaN or infinite values"
        if limit is None:
            return None if measured.equal_bits == 1 else "bits differ"
        if measured.rrmse > limit.rrmse:
            return f"RMS error over {limit.rrmse:.0%}"
        return f"typical error over {limit.typical:.1%}" if measured.typical > limit.typical else None


@dataclass
class Verdict:
    """The checks of one or more photos. Add them up with ``+``."""

    checks: list[Check] = field(default_factory=list)
    detections: Agreement = field(default_factory=Agreement)
    boxes: list[tuple[Detections, Detections]] = field(default_factory=list)  # each photo's, found and expected

    def __add__(self, other: "Verdict") -> "Verdict":
        return Verdict(self.checks + other.checks, self.detections + other.detections, self.boxes + other.boxes)

    @property
    def faults(self) -> list[str]:
        found = list(dict.fromkeys(f"{check.name}: {check.fault}" for check in self.checks if check.fault))
        agreed = self.detections
        if agreed.unexplained > MAX_UNEXPLAINED_SHARE * (agreed.found + agreed.expected):
            found.append(f"detections: {agreed.unexplained} have no counterpart")
        if agreed.mean_iou < MIN_MEAN_IOU:
            found.append(f"detections: mean IoU under {MIN_MEAN_IOU}")
        if agreed.mean_score_error > MAX_MEAN_SCORE_ERROR:
            found.append(f"detections: mean score error over {MAX_MEAN_SCORE_ERROR}")
        return found

    def rows(self) -> list[tuple[str, ...]]:
        """A row for each output and stage, with the worst photo's figure in each column."""
        by_name = defaultdict(list)
        for check in self.checks:
            by_name[check.name].append(check)
        return [
            (
                name,
                f"{min(c.comparison.pcc for c in checks):.6f}",
                f"{max(c.comparison.rrmse for c in checks):.2%}",
                f"{max(c.comparison.typical for c in checks):.2%}",
                f"{max(c.comparison.max_error for c in checks):.3g}",
                f"{np.floor(min(c.comparison.equal_bits for c in checks) * 1e4) / 1e4:.2%}",
                next((c.fault for c in checks if c.fault), "ok"),
            )
            for name, checks in by_name.items()
        ]

    def __str__(self) -> str:
        table = tabulate(self.rows(), HEADERS, disable_numparse=True, colalign=("left", *["right"] * 5, "left"))
        return f"{table}\n\ndetections: {self.detections}"


def check_photo(
    port: Port, actual: Result, expected: Result, threshold: float | None = None, exact: bool = False
) -> Verdict:
    """Compare each of ``actual``'s stages, each output, and the detections."""
    threshold = port.threshold if threshold is None else threshold
    aligned = expected.aligned_to(actual) if expected.aligned_to else expected
    ours, theirs = {**actual.stages, **actual.outputs}, {**aligned.stages, **aligned.outputs}
    names = [name for name in ours if exact or name in port.tolerances or name in actual.stages.keys() & theirs.keys()]
    if missing := port.tolerances.keys() - set(names):
        raise TTPortError(f"the port's result lacks {', '.join(missing)}; run it with stages=port.tolerances")
    limits = {name: None if exact else port.tolerances.get(name, port.stage_tolerance) for name in names}
    checks = [Check(name, compare(ours[name], theirs[name]), limit) for name, limit in limits.items()]

    wanted = detections_of(port, expected, threshold - THRESHOLD_MARGIN)
    try:
        found = port.detections(actual.outputs, actual.size, threshold - THRESHOLD_MARGIN)
    except TTPortError:
        if not any(check.fault for check in checks):
            raise
        found = wanted[:0]  # the outputs are unusable, and a check above says why
    return Verdict(
        checks, agreement(found, wanted, threshold), [(found.reaching(threshold), wanted.reaching(threshold))]
    )
