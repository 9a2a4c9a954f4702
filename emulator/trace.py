"""Traces and events. A trace is the list of ops that were called, which is run again on its inputs' new values."""

import weakref
from dataclasses import dataclass, field

from ttport.emulator.device import Device
from ttport.emulator.registry import OPS, Call, map_tensors, require, running, tensors_in
from ttport.emulator.tensor import Tensor


@dataclass(frozen=True)
class _Slot:
    """Stands for a result, so that the trace does not keep its values alive."""

    number: int


@dataclass(eq=False)
class Trace:
    steps: list[Call] = field(default_factory=list)
    results: dict[_Slot, weakref.ref[Tensor]] = field(default_factory=dict)
    last_use: dict[_Slot, int] = field(default_factory=dict)
    released: bool = False
    _slots: dict[int, _Slot] = field(default_factory=dict)  # by id

    def record(self, call: Call) -> None:
        sides = [any(x.device() for x in tensors_in(part)) for part in ((call.arguments, call.options), call.result)]
        crosses = call.name.startswith("copy_host") or (sides[0] != sides[1] and call.name != "deallocate")
        require(not crosses, f"ttnn.{call.name}: a trace cannot hold a transfer to or from the host")
        arguments, options = map_tensors(self._known, (call.arguments, call.options))
        self.steps.append(Call(call.name, arguments, options, map_tensors(self._new, call.result)))
        self.last_use.update(dict.fromkeys(tensors_in(tuple(self.steps[-1]), _Slot), len(self.steps) - 1))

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
            arguments, options = map_tensors(values.__getitem__, (step.arguments, step.options), _Slot)
            result = OPS[step.name](*arguments, **options)
            for slot, tensor in zip(tensors_in(step.result, _Slot), tensors_in(result), strict=True):
                values[slot] = tensor
                if (held := self.results[slot]()) is not None and held.is_allocated():
                    held.take(tensor)
            values = {slot: tensor for slot, tensor in values.items() if self.last_use[slot] > number}


def _check_queue(device: Device, cq_id: int | None) -> None:
    require((cq_id or 0) < device.queues, f"queue {cq_id} needs a device opened with num_command_queues=2")


def begin_trace_capture(mesh_device: Device, *, cq_id: int | None = None) -> Trace:
    _check_queue(mesh_device, cq_id)
    running.watchers.append((trace := Trace()).record)
    return trace


def end_trace_capture(mesh_device: Device, trace_id: Trace, *, cq_id: int | None = None) -> None:
    running.watchers.remove(trace_id.record)


def execute_trace(mesh_device: Device, trace_id: Trace, *, cq_id: int | None = None, blocking: bool = True) -> None:
    require(not trace_id.released, "the trace was released")
    trace_id.replay()


def release_trace(mesh_device: Device, trace_id: Trace) -> None:
    trace_id.steps, trace_id.released = [], True


def record_event(mesh_device: Device, cq_id: int | None = None) -> object:
    _check_queue(mesh_device, cq_id)
    return object()


def wait_for_event(cq_id: int | None, mesh_event: object) -> None:
    """Every event has happened, as every op has finished when it returns."""
