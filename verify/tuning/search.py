"""Finding the fastest precision plan that does well on a few photos."""

import bisect
from collections.abc import Iterable

from PIL.Image import Image

from ttport.common.images import load_image
from ttport.common.precision import Plan
from ttport.common.scope import Scope
from ttport.models.port import Port, WatchedPlan
from ttport.models.run import Report
from ttport.targets import Device
from ttport.verify.costs.matrix_work import work_by_layer
from ttport.verify.kept_products import reusing_products
from ttport.verify.tuning.evidence import Evidence, Example, Judge
from ttport.verify.tuning.ladder import Noise, grouped, ladder

_SEARCH_ALLOWANCE = 2 / 3  # of the allowed loss; the rest is left for the confirmation's uncertainty
_NOISE_PHOTOS = 2


class Search:
    """``candidate`` is the cheapest plan that does well on the searched photos, and has not been turned down."""

    candidate: Plan
    _ladder: list[Plan]
    _rung: int

    def __init__(
        self,
        port: Port,
        device: Device,
        judge: Judge,
        examples: list[Example],
        needed: float,
        stages: int,
        report: Report,
    ) -> None:
        self._port = port
        self._device = device
        self._judge = judge
        self._report = report
        self._examples = examples
        self._allowed_loss = (1 - needed) * _SEARCH_ALLOWANCE
        self._hard_images: list[Image] = []
        self._evidence: dict[Plan, Evidence] = {}

        richest = sorted(examples, key=lambda example: -example.count)[:_NOISE_PHOTOS]
        images = [load_image(example.photo) for example in richest]
        with reusing_products():
            by_layer = work_by_layer(port, device, images[0])
        tunable = _tunable(port, device, by_layer)
        self._costs = {layer: work for layer, work in by_layer.items() if layer in tunable and work.multiply_adds}
        own_settings = {layer: port.plan[layer] for layer in self._costs}
        self.start = Plan(port.plan.default, {**port.plan.layers, **own_settings})

        report("measuring each stage's noise at lower precisions")
        noise = Noise(port, device, images)
        self.work_of = noise.work_of
        self._groups = grouped(self.start, list(self._costs), stages, noise)
        self._climb(noise)

    def share_of_time(self, plan: Plan) -> float:
        """Beside the port's own plan."""
        return self.work_of(plan).microseconds / self.work_of(self.start).microseconds

    def evidence(self, plan: Plan) -> Evidence:
        if plan not in self._evidence:
            self._evidence[plan] = self._judge(plan, self._examples)
        return self._evidence[plan]

    def learn_from(self, example: Example) -> None:
        """Search again with a photo that broke a tolerance. Its few large errors show which layers need precision."""
        self._report(f"searching again, with {example.photo.name}")
        self._examples = [example, *self._examples]
        self._evidence.clear()
        self._hard_images.append(load_image(example.photo))
        self._climb(Noise(self._port, self._device, self._hard_images, "rrmse"))

    def retreat(self, steps_to_start: int) -> None:
        """Go one of so many even steps back towards the port's own plan."""
        self._rung = self._rung * (steps_to_start - 1) // steps_to_start
        self.candidate = self._ladder[self._rung]

    def _climb(self, noise: Noise) -> None:
        self._ladder = ladder(self.start, self._groups, lambda plan: self.work_of(plan).microseconds, noise)
        first_poor = bisect.bisect_left(self._ladder, True, lo=1, key=lambda plan: not self._is_promising(plan))
        self._rung = first_poor - 1
        self.candidate = self._ladder[self._rung]

    def _is_promising(self, plan: Plan) -> bool:
        evidence = self.evidence(plan)
        failures = evidence.verdict.outcome.failures
        result = f"fails ({failures[0]})" if failures else f"keeps {evidence.nearby_share:.1%}"
        self._report(f"a plan with {self.share_of_time(plan):.1%} of the estimated time {result}")
        return not failures and 1 - evidence.nearby_share <= self._allowed_loss


def _tunable(port: Port, device: Device, names: Iterable[str]) -> set[str]:
    """Those that a plan may name. A tapped stage can do work without ever asking for a precision."""
    watched = WatchedPlan(port.plan.default, {name: port.plan[name] for name in names if name})
    port.model(Scope(device, port.weights, watched))
    return watched.layers.keys() - watched.unused()
