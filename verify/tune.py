"""Searching for the cheapest precision plan that keeps the original's detections, and confirming it on other photos."""

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL.Image import Image

from ttport.common.images import load_image
from ttport.common.precision import Plan
from ttport.common.scope import Scope
from ttport.common.tensors import Device
from ttport.models.port import Port, WatchedPlan
from ttport.models.run import Report, silent
from ttport.rules.errors import BadInputError, TTPortError
from ttport.verify.evidence import Evidence, Example, Judge
from ttport.verify.ladder import Noise, grouped, ladder, with_cheaper_formats
from ttport.verify.work import Work, work_by_layer

CONFIDENCE = 0.95
_CHEAPER_TRIES = 3  # plans that the confirming photos may judge, besides the port's own
RISK = (1 - CONFIDENCE) / (_CHEAPER_TRIES + 1)  # for each, so that the bounds hold whichever is chosen
_SEARCH_ALLOWANCE = 2 / 3  # of the allowed loss; the rest is left for the confirmation's uncertainty
_NOISE_PHOTOS = 2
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
    return max(math.ceil(round(1 / max(1 - needed, _SMALLEST_LOSS), 6)), _FEWEST_DETECTIONS)


def ample_detections(needed: float) -> int:
    """With so many and none lost, the count alone shows that the share is kept."""
    if not needed:
        return _FEWEST_DETECTIONS
    by_count = math.ceil(math.log(RISK) / math.log(min(needed, 1 - _SMALLEST_LOSS)))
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
    searching, confirming = _split(map(judge.example, search_photos), map(judge.example, other_photos), needed)
    richest = sorted(searching, key=lambda example: -example.count)[:_NOISE_PHOTOS]
    images = [load_image(example.photo) for example in richest]

    @functools.cache
    def work_of(plan: Plan) -> Work:
        return sum(work_by_layer(port, device, images[0], plan).values(), Work())

    @functools.cache
    def searched(plan: Plan) -> Evidence:
        return judge(plan, searching)

    def is_promising(plan: Plan) -> bool:
        evidence = searched(plan)
        failures = evidence.verdict.outcome.failures
        result = f"fails ({failures[0]})" if failures else f"keeps {evidence.nearby_share:.1%}"
        report(f"a plan with {work_of(plan).share_of_hifi4:.1%} of all-HiFi4's work {result}")
        return not failures and 1 - evidence.nearby_share <= (1 - needed) * _SEARCH_ALLOWANCE

    rejections = []
    for plan in _candidates(port, device, images, stages, is_promising, report):
        cost = f"{work_of(plan).share_of_hifi4:.1%} of all-HiFi4's work"
        report(f"confirming the plan with {cost} on {len(confirming)} other photos")
        confirmed = judge(plan, confirming)
        if objection := _objection(searched(plan), confirmed, needed):
            rejections.append(f"{cost}: {objection}")
            continue
        thresholds = judge.nearby[0], judge.nearby[-1]
        return Tuned(plan, work_of(plan), work_of(port.plan), searched(plan), confirmed, thresholds, rejections)
    raise TTPortError("\n  ".join(["no plan holds, not even the port's own, so none was written", *rejections]))


def _split(first: Iterable[Example], others: Iterator[Example], needed: float) -> tuple[list[Example], list[Example]]:
    """The photos to search on, and to confirm on. The search gives up its last ones if the others have too little."""
    searching = list(first)
    confirming = list(itertools.islice(others, _ENOUGH_PHOTOS))
    while _count(confirming) < ample_detections(needed) and (example := next(others, None)):
        confirming.append(example)
    fewest = fewest_detections(needed)
    while _count(confirming) < fewest and len(searching) > 1:
        confirming.append(searching.pop())
    if _count(confirming) < fewest:
        raise BadInputError(
            f"too few detections to tell whether a plan keeps {needed:.1%}: that takes {fewest}, and the original "
            f"finds {_count(confirming)} in the {len(confirming)} photos to confirm on. Give more, or ask for less"
        )
    if sum(1 for example in confirming if example.count) < 2:
        raise BadInputError("all the detections to confirm on are in one photo, which cannot tell; give more photos")
    return searching, confirming


def _count(examples: Sequence[Example]) -> int:
    return sum(example.count for example in examples)


def _candidates(
    port: Port,
    device: Device,
    images: Sequence[Image],
    stages: int,
    is_promising: Callable[[Plan], bool],
    report: Report,
) -> list[Plan]:
    """The cheapest promising plan, then dearer ones in even steps, and last the port's own."""
    by_layer = work_by_layer(port, device, images[0])
    tunable = _tunable(port, device, by_layer)
    costs = {layer: work for layer, work in by_layer.items() if layer in tunable and work.multiply_adds}
    start = Plan(port.plan.default, {**port.plan.layers, **{layer: port.plan[layer] for layer in costs}})

    report("measuring each stage's noise at lower fidelities")
    noise = Noise(port, device, images)
    groups = grouped(start, list(costs), stages, noise)
    plans = ladder(start, groups, costs, noise)
    top = bisect.bisect(plans, False, lo=1, key=lambda plan: not is_promising(plan)) - 1

    report("trying cheaper formats")
    leaner = with_cheaper_formats(plans[top], groups, noise)
    cheapest = leaner if leaner != plans[top] and is_promising(leaner) else plans[top]
    dearer = [plans[top * step // _CHEAPER_TRIES] for step in reversed(range(_CHEAPER_TRIES))]
    return list(dict.fromkeys([cheapest, *dearer]))


def _tunable(port: Port, device: Device, names: Iterable[str]) -> set[str]:
    """Those that a plan may name. A tapped stage can do work without ever asking for a precision."""
    watched = WatchedPlan(port.plan.default, {name: port.plan[name] for name in names if name})
    port.model(Scope(device, port.weights, watched))
    return watched.layers.keys() - watched.unused()


def _objection(searched: Evidence, confirmed: Evidence, needed: float) -> str | None:
    """Why a plan does not hold, if it does not."""
    on_all = searched.verdict + confirmed.verdict
    if failures := confirmed.verdict.outcome.failures + on_all.outcome.failures:
        return f"verify would fail it ({failures[0]})"
    for photos, agreed in (("the other", confirmed.verdict.detections), ("all the", on_all.detections)):
        if agreed.share < needed:
            return f"it keeps {agreed.matched} of {agreed.count} detections in {photos} photos ({agreed.share:.1%})"
    lowest = confirmed.lowest_nearby_share(RISK)
    if lowest < needed:
        return f"around the threshold it keeps {confirmed.nearby_share:.1%}, which may be as little as {lowest:.1%}"
    return None
