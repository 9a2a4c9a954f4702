"""Choosing a precision plan: the search proposes one, and photos that it has not seen must confirm it."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ttport.common.precision import Plan
from ttport.models.port import Port
from ttport.models.run import Report, silent
from ttport.rules.errors import BadInputError, TTPortError
from ttport.targets import Device
from ttport.verify.costs.matrix_work import Work
from ttport.verify.tuning.evidence import Evidence, Example, Judge
from ttport.verify.tuning.search import Search

CONFIDENCE = 0.95
_CHEAPER_TRIES = 3  # plans that the confirming photos may judge, besides the port's own
RISK = (1 - CONFIDENCE) / (_CHEAPER_TRIES + 1)  # for each, so that the bounds hold whichever is chosen
_ENOUGH_PHOTOS = 32
_FEWEST_DETECTIONS = 20
_SMALLEST_LOSS = 0.001  # no count can show that nothing is ever lost


@dataclass(frozen=True)
class Tuned:
    plan: Plan
    work: Work
    work_before: Work  # with the port's own plan
    searched: Evidence
    confirmed: Evidence
    thresholds: tuple[float, float]  # the lowest and the highest of the nearby ones
    rejections: list[str]  # why each cheaper plan was turned down


def fewest_detections(needed: float) -> int:
    """With fewer, a single lost detection is more than the allowed loss."""
    allowed_loss = max(1 - needed, _SMALLEST_LOSS)
    for_one_loss = math.ceil(round(1 / allowed_loss, 6))  # 1 / (1 - 0.9) is a little over 10 in floats
    return max(for_one_loss, _FEWEST_DETECTIONS)


def ample_detections(needed: float) -> int:
    """With so many and none lost, the count alone shows that the share is kept."""
    if not needed:
        return _FEWEST_DETECTIONS
    share = min(needed, 1 - _SMALLEST_LOSS)
    by_count = math.ceil(math.log(RISK) / math.log(share))  # a plan with that share loses none with the chance RISK
    return max(by_count, fewest_detections(needed))


def tune(
    port: Port,
    device: Device,
    search_photos: Sequence[Path],
    other_photos: Iterable[Path],
    needed: float = 0.98,
    threshold: float | None = None,
    stages: int = 16,
    report: Report = silent,
) -> Tuned:
    """The cheapest plan found on the first photos that holds on the others, of which it reads as many as it needs."""
    if not port.tolerances:
        raise BadInputError("the port has no tolerances, so there is no output to measure a plan's noise on")
    report("running the original")
    judge = Judge(port, device, port.threshold if threshold is None else threshold)
    first, others = map(judge.example, search_photos), map(judge.example, other_photos)
    if port.detects:
        searching, confirming = _split(first, others, needed)
    else:  # only its tolerances can judge it
        searching, confirming = list(first), list(itertools.islice(others, _ENOUGH_PHOTOS))
    search = Search(port, device, judge, searching, needed, stages, report)

    rejections: list[str] = []
    for tries_left in reversed(range(_CHEAPER_TRIES + 1)):
        plan = search.candidate if tries_left else search.start
        cost = f"{search.share_of_time(plan):.1%} of the estimated time"
        report(f"confirming the plan with {cost} on {len(confirming)} other photos")
        searched = search.evidence(plan)
        confirmed = judge(plan, confirming)
        objection = _objection(searched, confirmed, needed if port.detects else None)
        if not objection:
            return Tuned(
                plan=plan,
                work=search.work_of(plan),
                work_before=search.work_of(search.start),
                searched=searched,
                confirmed=confirmed,
                thresholds=(judge.nearby[0], judge.nearby[-1]),
                rejections=rejections,
            )
        rejections.append(f"{cost}: {objection}")
        if plan == search.start:
            break
        if tries_left > 1 and confirmed.failed_on:
            confirming.remove(confirmed.failed_on)
            search.learn_from(confirmed.failed_on)
        else:
            search.retreat(steps_to_start=tries_left)
    raise TTPortError("\n  ".join(["no plan holds, not even the port's own, so none was written", *rejections]))


def _split(first: Iterable[Example], others: Iterator[Example], needed: float) -> tuple[list[Example], list[Example]]:
    """The photos to search on, and to confirm on. The search gives up its last ones if the others have too little."""
    searching = list(first)
    confirming = list(itertools.islice(others, _ENOUGH_PHOTOS))
    while _detections_in(confirming) < ample_detections(needed):
        example = next(others, None)
        if example is None:
            break
        confirming.append(example)
    fewest = fewest_detections(needed)
    while _detections_in(confirming) < fewest and len(searching) > 1:
        confirming.append(searching.pop())
    if _detections_in(confirming) < fewest:
        raise BadInputError(
            f"too few detections to tell whether a plan keeps {needed:.1%}: that takes {fewest}, and the original "
            f"finds {_detections_in(confirming)} in the {len(confirming)} photos to confirm on. "
            "Give more, or ask for less"
        )
    if sum(1 for example in confirming if example.count) < 2:
        raise BadInputError("all the detections to confirm on are in one photo, which cannot tell; give more photos")
    return searching, confirming


def _detections_in(examples: Sequence[Example]) -> int:
    return sum(example.count for example in examples)


def _objection(searched: Evidence, confirmed: Evidence, needed: float | None) -> str | None:
    """Why a plan does not hold, if it does not."""
    on_all = searched.verdict + confirmed.verdict
    failures = confirmed.verdict.outcome.failures + on_all.outcome.failures
    if failures:
        return f"verify would fail it ({failures[0]})"
    if needed is None:
        return None
    if confirmed.verdict.detections.count < fewest_detections(needed):
        return "the photos that are left to confirm on have too few detections to tell"
    for photos, agreed in (("the other", confirmed.verdict.detections), ("all the", on_all.detections)):
        if agreed.share < needed:
            return f"it keeps {agreed.matched} of {agreed.count} detections in {photos} photos ({agreed.share:.1%})"
    lowest = confirmed.lowest_nearby_share(RISK)
    if lowest < needed:
        return f"around the threshold it keeps {confirmed.nearby_share:.1%}, which may be as little as {lowest:.1%}"
    return None
