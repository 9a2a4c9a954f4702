"""Counting the matrix unit's work in matmuls, convolutions and attention, from the calls that ask for it."""

import contextlib
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace

from PIL.Image import Image

from ttport.common.precision import FIDELITIES, Plan
from ttport.emulator.table import OPS
from ttport.estimator.calls import programs_of
from ttport.estimator.model import CostModel
from ttport.models.port import Port
from ttport.models.run import Session
from ttport.rules.calls import Call
from ttport.targets import Device, api, platform_of
from ttport.targets.calls import intercepted

_HIFI4_PHASES = len(FIDELITIES)  # each fidelity adds one


@dataclass(frozen=True)
class Work:
    """Tile padding and the keys that a causal mask hides are not counted.

    Zeros that the device multiplies are: between a convolution's groups, and between a transposed one's pixels.
    """

    multiply_adds: int = 0
    times_phases: int = 0
    microseconds: float = 0  # of all ops, by the cost model without ttnn's choices

    def __add__(self, other: "Work") -> "Work":
        return Work(*map(operator.add, astuple(self), astuple(other)))

    @property
    def share_of_hifi4(self) -> float:
        if not self.multiply_adds:
            return 0.0
        return self.times_phases / (_HIFI4_PHASES * self.multiply_adds)


def work_of(call: Call) -> Work:
    entry = OPS.get(call.op)
    if not (entry and entry.multiply_adds and entry.math and call.platform):
        return Work()
    multiply_adds = entry.multiply_adds(call)
    return Work(multiply_adds, multiply_adds * entry.math(call, call.platform).phases)


@contextlib.contextmanager
def noting_work(device: Device, note: Callable[[Work], None]) -> Iterator[None]:
    """Of each call, with its time."""
    cost_of = CostModel(platform_of(device))

    def on_call(call: Call) -> None:
        microseconds = sum(cost_of(program).microseconds for program in programs_of(call))
        note(replace(work_of(call), microseconds=microseconds))

    with intercepted(api(device), on_call):
        yield


def work_by_layer(port: Port, device: Device, image: Image, plan: Plan | None = None) -> dict[str, Work]:
    """In the order of running. Work counts towards the next layer that ends, or else towards the name ""."""
    totals = defaultdict[str, Work](Work)
    pending: list[Work] = []

    def book(name: str) -> None:
        totals[name] = sum(pending, totals[name])
        pending.clear()

    session = Session(port, device, plan=plan, inspector=lambda layer, _: book(layer.name))
    with noting_work(device, pending.append):
        session(image)
    book("")
    return dict(totals)
