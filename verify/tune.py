"""Searching for the cheapest precision for each layer that keeps the original's detections."""

import dataclasses
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ttport.common.images import load_image
from ttport.common.precision import FIDELITIES, FLOAT_FORMATS, Plan, Precision
from ttport.common.tensors import Device
from ttport.models.port import Port, detections_of
from ttport.models.run import Report, Session, silent
from ttport.rules.errors import BadInputError, TTPortError
from ttport.verify.agreement import THRESHOLD_MARGIN, Agreement, agreement
from ttport.verify.work import Work, work_by_layer

# Each step, with its share of the trials. Fidelity comes first, as only it changes the matrix unit's work.
_STEPS = (
    ({"fidelity": "HiFi2"}, 3),
    ({"fidelity": "LoFi"}, 2),
    ({"weights": "bfloat16", "activations": "bfloat16"}, 1),
    ({"weights": "bfloat8_b"}, 1),
)
# A few photos have few detections near one threshold, so the search judges by all of these around it.
_NEARBY = np.linspace(-THRESHOLD_MARGIN, THRESHOLD_MARGIN, 7)


@dataclass(frozen=True)
class Tuned:
    plan: Plan
    work: Work
    work_before: Work  # with the port's own plan
    searched: Agreement
    confirmed: Agreement
    rejected: int  # how many cheaper plans the second set of photos turned down


def _cheaper(setting: Precision, step: Mapping[str, str]) -> Precision:
    """``setting`` with whatever in ``step`` is cheaper than its own."""
    order = [*FIDELITIES[::-1], *FLOAT_FORMATS]
    changes = {name: max(value, getattr(setting, name), key=order.index) for name, value in step.items()}
    return dataclasses.replace(setting, **changes)  # type: ignore[arg-type]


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


def _halves(layers: list[str], costs: Mapping[str, Work]) -> list[list[str]]:
    """Two runs of neighbouring layers with about equal work."""
    running = np.cumsum([costs[layer].multiply_adds for layer in layers])
    middle = int(np.clip(np.searchsorted(running, running[-1] / 2), 1, len(layers) - 1))
    return [layers[:middle], layers[middle:]]


def _search(start: Plan, costs: Mapping[str, Work], passes: Callable[[Plan, str], bool], trials: int) -> list[Plan]:
    """Take each step on all layers, and where that fails on half of them, and so on. Returns every plan that passed."""
    plans = [Plan(start.default, {**start.layers, **{layer: start[layer] for layer in costs}})]
    for number, (step, share) in enumerate(_STEPS):
        allowed = -(-trials * share // sum(weight for _, weight in _STEPS[number:]))
        open_layers = [name for name in costs if _cheaper(plans[-1][name], step) != plans[-1][name]]
        groups = deque([open_layers] * bool(open_layers))
        while groups and allowed:
            layers, allowed, trials = groups.popleft(), allowed - 1, trials - 1
            changed = {name: _cheaper(plans[-1][name], step) for name in layers}
            plan = Plan(start.default, {**plans[-1].layers, **changed})
            if passes(plan, f"{next(iter(step.values()))} from {layers[0]} to {layers[-1]}"):
                plans.append(plan)
            elif len(layers) > 1:
                groups += _halves(layers, costs)
    return plans


def tune(
    port: Port,
    device: Device,
    search_photos: Sequence[Path],
    confirm_photos: Sequence[Path],
    needed: float = 0.98,
    threshold: float | None = None,
    trials: int = 12,
    advance: Report = silent,
) -> Tuned:
    """The cheapest plan that kept a share of ``needed`` on the first photos, and then does so on the second."""
    threshold = port.threshold if threshold is None else threshold
    judge = _Judge(port, device, search_photos, (threshold + _NEARBY).clip(0, 1).tolist())
    confirm, first_photo = _Judge(port, device, confirm_photos, [threshold]), load_image(search_photos[0])
    before, searched = work_by_layer(port, device, first_photo), {}

    def passes(plan: Plan, change: str) -> bool:
        try:
            searched[id(plan)] = totals = judge(plan, needed)
        except BadInputError:  # an op refuses that format, or the outputs are no longer finite
            totals = None
        advance(f"{change}: {f'kept, {sum(totals, Agreement()).share:.1%}' if totals else 'dropped'}")
        return bool(totals)

    costs = {layer: work for layer, work in before.items() if layer and work.multiply_adds}
    for rejected, plan in enumerate(reversed(_search(port.plan, costs, passes, trials))):
        confirmed = confirm(plan, needed)
        advance(f"on the other photos: {'confirmed' if confirmed else 'turned down'}")
        if confirmed:
            on_first = (searched.get(id(plan)) or judge(plan, 0) or [])[len(_NEARBY) // 2]
            work, own = (sum(by.values(), Work()) for by in (work_by_layer(port, device, first_photo, plan), before))
            return Tuned(plan, work, own, on_first, confirmed[0], rejected)
    raise TTPortError(f"not even the port's own plan keeps {needed:.1%} of the detections; ask for less")
