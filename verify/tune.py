"""Searching for the cheapest precision for each layer that keeps the original's detections."""

import bisect
import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ttport.common.images import load_image
from ttport.common.metrics import compare
from ttport.common.precision import FIDELITIES, FLOAT_FORMATS, Plan
from ttport.common.tensors import Device
from ttport.models.port import Port, detections_of
from ttport.models.run import Report, Session, silent
from ttport.rules.errors import BadInputError, RefusedError, TTPortError
from ttport.verify.agreement import THRESHOLD_MARGIN, Agreement, agreement
from ttport.verify.work import Work, work_by_layer

_FIDELITY_STEPS = ({"fidelity": "HiFi2"}, {"fidelity": "LoFi"})
_FORMAT_STEP = {"weights": "bfloat16", "activations": "bfloat16"}
_HARMLESS = 1.1  # a cheaper format saves the matrix unit nothing, so it may add only this much to the plan's noise
_NOISE_PHOTOS = 2
# A few photos have few detections near one threshold, so the search judges by all of these around it.
_NEARBY = np.linspace(-THRESHOLD_MARGIN, THRESHOLD_MARGIN, 7)


@dataclass(frozen=True)
class Tuned:
    plan: Plan
    work: Work
    work_before: Work  # with the port's own plan
    searched: float  # the share that it keeps of the first photos' detections, over the nearby thresholds
    confirmed: Agreement
    rejected: int  # how many cheaper plans the second set of photos turned down


def _with(plan: Plan, layers: Sequence[str], step: Mapping[str, str]) -> Plan:
    """``plan`` with whatever in ``step`` is cheaper than what these layers have."""
    order, changed = [*FIDELITIES[::-1], *FLOAT_FORMATS], {}
    for layer in layers:
        fields = {name: max(value, getattr(plan[layer], name), key=order.index) for name, value in step.items()}
        changed[layer] = dataclasses.replace(plan[layer], **fields)  # type: ignore[arg-type]
    return Plan(plan.default, {**plan.layers, **changed})


def _children(layers: list[str]) -> list[list[str]]:
    """Grouped by the first part of their names in which they differ."""
    parts, groups = itertools.zip_longest(*(name.split(".") for name in layers)), defaultdict(list)
    depth = next((n for n, names in enumerate(parts) if len(set(names)) > 1), 0)
    for name in layers:
        groups[tuple(name.split(".")[: depth + 1])].append(name)
    return list(groups.values())


def _stages(start: Plan, layers: list[str], count: int, noise: Callable[[Plan], float]) -> list[list[str]]:
    """About ``count`` groups. The one that a lower fidelity hurts most is split next, to single out its weak layers."""
    groups = _children(layers)
    while len(groups) < count and (wide := [group for group in groups if len(group) > 1]):
        weakest = max(wide, key=lambda group: noise(_with(start, group, _FIDELITY_STEPS[0])))
        groups[groups.index(weakest) : groups.index(weakest) + 1] = _children(weakest)
    return groups


class _Noise:
    """How far a plan moves the outputs from those of the port's own. Unlike agreement, two photos can measure it."""

    def __init__(self, port: Port, device: Device, photos: Sequence[Path]) -> None:
        self.port, self.device, self.images = port, device, [load_image(photo) for photo in photos]
        self.usual = self._outputs(port.plan)

    def _outputs(self, plan: Plan) -> list[np.ndarray]:
        session = Session(self.port, self.device, plan=plan, stages=self.port.tolerances)
        return [{**x.stages, **x.outputs}[name] for x in map(session, self.images) for name in self.port.tolerances]

    def __call__(self, plan: Plan) -> float:
        try:
            errors = [compare(*pair) for pair in zip(self._outputs(plan), self.usual, strict=True)]
        except (BadInputError, RefusedError):  # an op refuses that format
            return np.inf
        return float(np.mean([np.inf if error.bad_values else error.typical for error in errors]))


class _Judge:
    def __init__(self, port: Port, device: Device, photos: Sequence[Path], thresholds: Sequence[float]) -> None:
        self.port, self.device, self.photos, self.thresholds = port, device, photos, thresholds
        original = port.original()
        self.expected = [detections_of(port, original(load_image(photo)), min(thresholds)) for photo in photos]
        self.count = sum(len(found.reaching(threshold)) for found in self.expected for threshold in thresholds)
        if not self.count:
            raise BadInputError(f"the original finds nothing in {len(photos)} photos, so there is nothing to keep")

    def __call__(self, plan: Plan, needed: float) -> list[Agreement] | None:
        """The agreement at each threshold, or None as soon as their sum cannot reach ``needed``."""
        session, totals = Session(self.port, self.device, plan=plan), [Agreement()] * len(self.thresholds)
        for photo, expected in zip(self.photos, self.expected, strict=True):
            found = detections_of(self.port, session(load_image(photo)), min(self.thresholds))
            totals = [sum_ + agreement(found, expected, at) for sum_, at in zip(totals, self.thresholds, strict=True)]
            so_far = sum(totals, Agreement())
            to_come = self.count - so_far.expected
            if (so_far + Agreement(to_come, to_come, to_come)).share < needed:
                return None
        return totals


def _ladder(
    start: Plan, stages: list[list[str]], costs: Mapping[str, Work], noise: Callable[[Plan], float]
) -> list[Plan]:
    """Ever cheaper plans. Each lowers the fidelity of the stage where that adds the least variance for its saving."""
    moves = []
    for stage in stages:
        plan, variance, price = start, 0.0, 0.0
        for step in _FIDELITY_STEPS:
            if (lower := _with(plan, stage, step)) != plan:
                added = max(noise(lower) ** 2 - variance, 0)
                price = max(price, added / sum(costs[name].multiply_adds for name in stage))
                plan, variance = lower, variance + added
                moves.append((price, stage, step))
    moves.sort(key=lambda move: move[0])
    return list(itertools.accumulate(moves, lambda plan, move: _with(plan, *move[1:]), initial=start))


def _with_cheaper_formats(plan: Plan, stages: list[list[str]], noise: Callable[[Plan], float]) -> Plan:
    allowed = noise(plan) * _HARMLESS
    for stage in stages:
        if (lower := _with(plan, stage, _FORMAT_STEP)) != plan and noise(lower) <= allowed:
            plan = lower
    return plan


def tune(
    port: Port,
    device: Device,
    search_photos: Sequence[Path],
    confirm_photos: Sequence[Path],
    needed: float = 0.98,
    threshold: float | None = None,
    stages: int = 16,
    report: Report = silent,
) -> Tuned:
    """The cheapest plan that keeps a share of ``needed`` on the first photos, and then does so on the second."""
    threshold = port.threshold if threshold is None else threshold
    report("running the original")
    judge = _Judge(port, device, search_photos, (threshold + _NEARBY).clip(0, 1).tolist())
    confirm = _Judge(port, device, confirm_photos, [threshold])
    noise = functools.cache(_Noise(port, device, search_photos[:_NOISE_PHOTOS]))
    image = load_image(search_photos[0])
    before = work_by_layer(port, device, image)
    costs = {layer: work for layer, work in before.items() if layer and work.multiply_adds}
    start = Plan(port.plan.default, {**port.plan.layers, **{layer: port.plan[layer] for layer in costs}})

    @functools.cache
    def work_of(plan: Plan) -> Work:
        return sum(work_by_layer(port, device, image, plan).values(), Work())

    @functools.cache
    def searched(plan: Plan) -> list[Agreement] | None:
        totals = judge(plan, needed)
        outcome = f"keeps {sum(totals, Agreement()).share:.1%}" if totals else "keeps too little"
        report(f"a plan with {work_of(plan).share_of_hifi4:.1%} of all-HiFi4's work {outcome}")
        return totals

    report("measuring each stage's noise at lower fidelities")
    groups = _stages(start, list(costs), stages, noise)
    ladder = _ladder(start, groups, costs, noise)
    ladder = ladder[: bisect.bisect(ladder, False, 1, key=lambda plan: not searched(plan))]
    report("trying cheaper formats")
    leaner = _with_cheaper_formats(ladder[-1], groups, noise)
    candidates = dict.fromkeys([leaner] * bool(searched(leaner)) + ladder[::-1])
    for rejected, plan in enumerate(candidates):
        confirmed = confirm(plan, needed)
        report(f"the other photos {'confirm' if confirmed else 'turn down'} {work_of(plan).share_of_hifi4:.1%}")
        if confirmed:
            on_first = sum(searched(plan) or judge(plan, 0) or [], Agreement()).share
            return Tuned(plan, work_of(plan), sum(before.values(), Work()), on_first, confirmed[0], rejected)
    raise TTPortError(f"not even the port's own plan keeps {needed:.1%} of the detections; ask for less")
