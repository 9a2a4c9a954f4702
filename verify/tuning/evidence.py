"""How many of the original's detections a plan keeps on some photos, and how far those photos can tell."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy import stats

from ttport.common.detections import Detections
from ttport.common.images import load_image
from ttport.common.precision import Plan
from ttport.models.port import Port, Result, detections_of
from ttport.models.run import Session
from ttport.targets import Device
from ttport.verify.comparison.agreement import THRESHOLD_MARGIN, agreement
from ttport.verify.comparison.verdict import Verdict, check_photo

_NEARBY_THRESHOLDS = 31


@dataclass(frozen=True, eq=False)
class Example:
    """A photo, and what the original makes of it."""

    photo: Path
    expected: Result
    count: int  # of its detections at the real threshold


@dataclass(frozen=True)
class Kept:
    """One photo's detections, as means over the nearby thresholds."""

    matched: float
    count: float


@dataclass
class Evidence:
    """Most lost detections have a score that crossed the threshold, and at one threshold that is luck.

    So the share is also averaged over nearby thresholds, where every error in a score counts by its size.
    """

    verdict: Verdict = field(default_factory=Verdict)  # that of ``verify``, at the real threshold
    nearby: list[Kept] = field(default_factory=list)
    failed_on: Example | None = None  # a photo with an output over its tolerance

    @property
    def nearby_share(self) -> float:
        count = sum(kept.count for kept in self.nearby)
        return sum(kept.matched for kept in self.nearby) / count if count else 1.0

    def lowest_nearby_share(self, risk: float) -> float:
        """Student's one-sided bound on a ratio. The photos are the samples, as one photo's errors go together."""
        matched = np.array([kept.matched for kept in self.nearby if kept.count])
        counts = np.array([kept.count for kept in self.nearby if kept.count])
        photos = len(counts)
        if photos < 2:
            return 0.0
        residuals = matched - self.nearby_share * counts
        standard_error = residuals.std(ddof=1) / math.sqrt(photos) / counts.mean()
        margin = float(stats.t.isf(risk, photos - 1) * standard_error)
        return max(self.nearby_share - margin, 0.0)

    def lowest_share(self, risk: float) -> float:
        """Clopper and Pearson's one-sided bound, from the count at the real threshold alone."""
        agreed = self.verdict.detections
        if not agreed.matched:
            return 0.0
        return float(stats.beta.ppf(risk, agreed.matched, agreed.count - agreed.matched + 1))


class Judge:
    """Runs a plan on examples, and gives the evidence."""

    def __init__(self, port: Port, device: Device, threshold: float) -> None:
        self._port = port
        self._device = device
        self._original = port.original()
        self.threshold = threshold
        reach = min(THRESHOLD_MARGIN, threshold / 2)
        self.nearby = np.linspace(threshold - reach, min(threshold + reach, 1), _NEARBY_THRESHOLDS)

    def example(self, photo: Path) -> Example:
        expected = self._original(load_image(photo))
        for name in expected.stages.keys() - self._port.tolerances.keys():
            del expected.stages[name]  # they are large, and no plan is judged by them
        return Example(photo, expected, len(self._detections(expected, self.threshold)))

    def _detections(self, result: Result, threshold: float) -> Detections:
        if self._port.detects:
            return detections_of(self._port, result, threshold)
        return Detections(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int64))

    def __call__(self, plan: Plan, examples: Sequence[Example]) -> Evidence:
        """It ends at the first photo whose outputs ``verify`` would fail."""
        port = self._port
        evidence = Evidence()
        session = Session(port, self._device, plan=plan, stages=port.tolerances)
        for example in examples:
            actual = session(load_image(example.photo))
            verdict = check_photo(port, actual, example.expected, self.threshold)
            evidence.verdict += verdict
            if verdict.has_faulty_output:
                evidence.failed_on = example
                break
            found = self._detections(actual, self.nearby[0])
            expected = self._detections(example.expected, self.nearby[0])
            evidence.nearby.append(_kept(found, expected, self.nearby))
        return evidence


def _kept(found: Detections, expected: Detections, thresholds: Iterable[float]) -> Kept:
    agreed = [agreement(found, expected, threshold) for threshold in thresholds]
    matched = np.mean([one.matched for one in agreed])
    count = np.mean([one.count for one in agreed])
    return Kept(float(matched), float(count))
