"""Traces and events. A trace is the list of ops that were called, which is run again on its inputs' new values."""

import weakref
from dataclasses import dataclass, field
from typing import cast

from ttport.emulator import dispatch
from ttport.emulator.choices import Choices
from ttport.emulator.device import Device
from ttport.emulator.events import EVENTS
from ttport.emulator.guards import require
from ttport.emulator.nesting import find_nested, map_nested
from ttport.emulator.table import OPS, Arguments, Op
from ttport.emulator.tensor import Tensor
from ttport.rules.calls import Call


@dataclass(frozen=True)
class _Slot:
    """Stands for a result, so that the trace does not keep its values alive."""

    number: int


@dataclass(frozen=True)
class _Step:
    entry: Op
    arguments: Arguments  # with slots in place of earlier results
    results: list[_Slot]
    choices: Choices | None


def _crosses_to_or_from_the_host(call: Call) -> bool:
    """Host weights count: the op would upload them."""
    inputs, results = (
        {x.device() is not None for x in find_nested(part, Tensor)} for part in (call.arguments, call.result)
    )
    writes_new_values = not inputs and True in results and call.op != "empty"
    return writes_new_values or len(inputs | results) > 1


@dataclass(eq=False)
class Trace:
    steps: list[_Step] = field(default_factory=list)
    results: dict[_Slot, weakref.ref[Tensor]] = field(default_factory=dict)
    last_use: dict[_Slot, int] = field(default_factory=dict)
    released: bool = False
    _slots: dict[int, _Slot] = field(default_factory=dict)  # by id

    def record(self, call: Call) -> None:
        crosses = _crosses_to_or_from_the_host(call) or call.op == "to_torch"
        require(not crosses, f"ttnn.{call.op}: a trace cannot hold a transfer to or from the host")
        arguments = map_nested(self._known, call.arguments, Tensor)
        results = [self._new(tensor) for tensor in find_nested(call.result, Tensor)]
        for slot in (*find_nested(arguments, _Slot), *results):
            self.last_use[slot] = len(self.steps)
        self.steps.append(_Step(OPS[call.op], arguments, results, cast(Choices | None, call.choices)))

    def _known(self, tensor: Tensor) -> _Slot | Tensor:
        slot = self._slots.get(id(tensor))
        return slot if slot and self.results[slot]() is tensor else tensor

    def _new(self, tensor: Tensor) -> _Slot:
        slot = self._slots[id(tensor)] = _Slot(len(self.results))
        self.results[slot] = weakref.ref(tensor)
        return slot

    def replay(self) -> None:
        values: dict[_Slot, Tensor] = {}
        for number, step in enumerate(self.steps):
            result = dispatch.run(step.entry, map_nested(values.__getitem__, step.arguments, _Slot), step.choices)
            for slot, tensor in zip(step.results, find_nested(result, Tensor), strict=True):
                values[slot] = tensor
                held = self.results[slot]()
                if held is not None and held.is_allocated():
                    held.take(tensor)
            values = {slot: tensor for slot, tensor in values.items() if self.last_use[slot] > number}


def begin_trace_capture(mesh_device: Device, *, cq_id: int | None = None) -> Trace:
    mesh_device.check_queue(cq_id)
    trace = Trace()
    EVENTS.listeners.append(trace.record)
    return trace


def end_trace_capture(mesh_device: Device, trace_id: Trace, *, cq_id: int | None = None) -> None:
    EVENTS.listeners.remove(trace_id.record)


def execute_trace(mesh_device: Device, trace_id: Trace, *, cq_id: int | None = None, blocking: bool = True) -> None:
    mesh_device.check_queue(cq_id)
    require(not trace_id.released, "the trace was released")
    with EVENTS.muted():  # on a device, the host makes none of these calls
        trace_id.replay()


def release_trace(mesh_device: Device, trace_id: Trace) -> None:
    trace_id.steps, trace_id.released = [], True


def record_event(mesh_device: Device, cq_id: int | None = None) -> object:
    mesh_device.check_queue(cq_id)
    return object()


def wait_for_event(cq_id: int | None, mesh_event: object) -> None:
    """Every event has happened, as every op has finished when it returns."""
