"""Ever cheaper precision plans, in the order of the noise that they add for the time that they save."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from PIL.Image import Image

from ttport.common.metrics import compare
from ttport.common.precision import FIDELITIES, FLOAT_FORMATS, Plan, Precision
from ttport.models.port import Port
from ttport.models.run import Session
from ttport.rules.errors import BadInputError, DeviceDefectError, NotModelledError, RefusedError
from ttport.targets import Device
from ttport.verify.costs.matrix_work import Work, noting_work
from ttport.verify.kept_products import reusing_products

Group = list[str]  # the names of layers that change together
Step = Callable[[Precision], Precision]

_LOWER_FIDELITIES = ("HiFi2", "LoFi")


class Noise:
    """How far a plan moves the outputs from those of the port's own. Unlike agreement, two photos can measure it."""

    def __init__(
        self, port: Port, device: Device, images: Sequence[Image], figure: Literal["typical", "rrmse"] = "typical"
    ) -> None:
        self._port = port
        self._device = device
        self._images = images
        self._figure = figure
        self._measured: dict[Plan, float] = {}
        self._work: dict[Plan, Work] = {}
        self._usual = self._outputs(port.plan, images)

    def work_of(self, plan: Plan) -> Work:
        """On the first photo. A plan whose noise was measured does not run again."""
        if plan not in self._work:
            self._outputs(plan, self._images[:1])
        return self._work[plan]

    def __call__(self, plan: Plan) -> float:
        if plan not in self._measured:
            self._measured[plan] = self._measure(plan)
        return self._measured[plan]

    def _measure(self, plan: Plan) -> float:
        try:
            outputs = self._outputs(plan, self._images)
        except (BadInputError, DeviceDefectError, NotModelledError, RefusedError):  # an op cannot take that format
            return np.inf
        errors = [compare(found, usual) for found, usual in zip(outputs, self._usual, strict=True)]
        if any(error.bad_values for error in errors):
            return np.inf
        return float(np.mean([getattr(error, self._figure) for error in errors]))

    def _outputs(self, plan: Plan, images: Sequence[Image]) -> list[np.ndarray]:
        """Up to its first change, a plan has the products of the port's own."""
        session = Session(self._port, self._device, plan=plan, stages=self._port.tolerances)
        outputs = []
        for image in images:
            calls: list[Work] = []
            with reusing_products(keep_new=plan == self._port.plan), noting_work(self._device, calls.append):
                result = session(image)
            self._work.setdefault(plan, sum(calls, Work()))
            by_name = result.stages | result.outputs
            outputs += [by_name[name] for name in self._port.tolerances]
        return outputs


class _Move(NamedTuple):
    price: float  # added variance for each microsecond saved
    group: Group
    step: Step


def grouped(start: Plan, layers: Group, count: int, noise: Noise) -> list[Group]:
    """About ``count`` groups. The one that a lower fidelity hurts most is split next, to single out its weak layers."""

    def harm(group: Group) -> float:
        return noise(_changed(start, group, _at_most(_LOWER_FIDELITIES[0])))

    groups = _children(layers)
    while len(groups) < count:
        divisible = [group for group in groups if len(group) > 1]
        if not divisible:
            break
        weakest = max(divisible, key=harm)
        place = groups.index(weakest)
        groups[place : place + 1] = _children(weakest)
    return groups


def ladder(start: Plan, groups: Sequence[Group], time_of: Callable[[Plan], float], noise: Noise) -> list[Plan]:
    """From ``start``, each narrows a format or lowers a fidelity, where that adds the least variance for its saving."""
    chains = [_at_most(fidelity) for fidelity in _LOWER_FIDELITIES], [_in_bfloat16, _with_bfloat8_weights]
    moves = [move for group in groups for chain in chains for move in _moves(start, group, chain, time_of, noise)]
    plans = [start]
    for move in sorted(moves, key=lambda move: move.price):
        plans.append(_changed(plans[-1], move.group, move.step))
    return plans


def _moves(
    plan: Plan, group: Group, chain: Sequence[Step], time_of: Callable[[Plan], float], noise: Noise
) -> Iterator[_Move]:
    """One for each step that saves the group time. Their prices never fall, so that they keep their order."""
    variance = 0.0
    price = 0.0
    for step in chain:
        lower = _changed(plan, group, step)
        if lower == plan or noise(lower) == np.inf:
            continue
        saved = time_of(plan) - time_of(lower)
        if saved <= 0:
            continue
        added = max(noise(lower) ** 2 - variance, 0)
        price = max(price, added / saved)
        yield _Move(price, group, step)
        plan = lower
        variance += added


def _at_most(fidelity: str) -> Step:
    def lowered(now: Precision) -> Precision:
        lower = min(now.fidelity, fidelity, key=FIDELITIES.index)
        return dataclasses.replace(now, fidelity=lower)

    return lowered


def _in_bfloat16(now: Precision) -> Precision:
    """Formats that are cheaper already stay."""
    weights = max(now.weights, "bfloat16", key=FLOAT_FORMATS.index)
    activations = max(now.activations, "bfloat16", key=FLOAT_FORMATS.index)
    return dataclasses.replace(now, weights=weights, activations=activations)


def _with_bfloat8_weights(now: Precision) -> Precision:
    return dataclasses.replace(_in_bfloat16(now), weights=max(now.weights, "bfloat8_b", key=FLOAT_FORMATS.index))


def _changed(plan: Plan, group: Group, step: Step) -> Plan:
    changes = {layer: step(plan[layer]) for layer in group}
    return Plan(plan.default, {**plan.layers, **changes})


def _children(layers: Group) -> list[Group]:
    """Grouped by the first part of their names in which they differ."""
    paths = [name.split(".") for name in layers]
    levels = itertools.zip_longest(*paths)
    depth = next((depth for depth, parts in enumerate(levels) if len(set(parts)) > 1), 0)
    groups = defaultdict(list)
    for name, path in zip(layers, paths, strict=True):
        groups[tuple(path[: depth + 1])].append(name)
    return list(groups.values())
