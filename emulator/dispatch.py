"""The way of a call through the emulator: options, chips, rules, outputs, and its event."""

import functools
from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from typing import Any

import numpy as np

from ttport.emulator.choices import Choices, following
from ttport.emulator.conform import conformed
from ttport.emulator.device import Device
from ttport.emulator.events import EVENTS, collecting_inexact, report_inexact
from ttport.emulator.guards import require, require_modelled, warn_inexact
from ttport.emulator.nesting import find_nested, map_nested
from ttport.emulator.table import Arguments, Op
from ttport.emulator.tensor import MeshTensor, Tensor
from ttport.rules.calls import Call
from ttport.rules.errors import NotModelledError, RefusedError

QUEUE_OPTIONS = ("queue_id", "cq_id")  # every op takes them


@functools.cache
def public(entry: Op) -> Callable[..., Any]:
    """The op as users call it."""

    def call(*positional: object, **named: object) -> Any:
        return run(entry, checked_arguments(entry, positional, named))

    call.__name__ = call.__qualname__ = entry.name
    call.__doc__ = entry.function.__doc__
    return call


def checked_arguments(entry: Op, positional: Sequence[object], named: dict[str, object]) -> Arguments:
    queues = [named.pop(name) for name in QUEUE_OPTIONS if name in named and name not in entry.defaults]
    arguments = entry.bind(positional, named)
    _check_options(entry, arguments, named.keys(), queues)
    return arguments


def run(entry: Op, arguments: Arguments, choices: Choices | None = None) -> Any:
    """Call an op with bound arguments, and with real ttnn's choices for it if there are any."""
    device = _device_in(arguments)
    call = Call(
        entry.name, arguments, None, device.platform if device else None, read_padded=_padded_values, choices=choices
    )
    try:
        with collecting_inexact() as found, following(choices):
            result = _on_one_chip(entry, call) if entry.whole_mesh else _on_each_chip(entry, call)
    except RefusedError as error:
        raise RefusedError(f"ttnn.{entry.name}: {error}") from None
    inexact = tuple(type(warning)(warning.op or entry.name, warning.what) for warning in found)
    for warning in inexact:
        report_inexact(warning)
    if EVENTS.listeners:
        EVENTS.report(call.answered(result, inexact))
    if entry.frees and not choices and entry.frees(call):  # real ttnn shows what it frees
        call.input.deallocate(force=True)
    return result


def _padded_values(x: Tensor) -> np.ndarray:
    return x.data


def _device_in(arguments: Arguments) -> Device | None:
    for value in arguments.values():
        first = value[0] if isinstance(value, list | tuple) and value else value
        device = first.device() if isinstance(first, Tensor) else first
        if isinstance(device, Device):
            return device
    return None


def _check_options(entry: Op, arguments: Arguments, given: Set[str], queues: list[object]) -> None:
    """An option that is not modelled is never dropped."""
    if entry.releases and (device := _device_in(arguments)) and not device.platform.has_release(entry.releases):
        raise AttributeError(f"ttnn {device.platform.release} has no {entry.name}")
    unknown = arguments.keys() - entry.defaults.keys()
    for releases, options in entry.only_on.items():
        chosen = options.keys() & given
        device = _device_in(arguments) if chosen else None
        if device and not device.platform.has_release(releases):
            unknown |= chosen
    if unknown:
        raise TypeError(f"ttnn.{entry.name}(): incompatible function arguments; it has no {', '.join(sorted(unknown))}")
    for name in entry.at_defaults_only.keys() & given:
        require_modelled(_is_default(arguments[name], entry.defaults[name]), f"{entry.name} with {name}")
    for queue in (*queues, *map(arguments.get, QUEUE_OPTIONS)):
        if queue and (device := _device_in(arguments)):  # every device has queue 0
            device.check_queue(queue)


def _is_default(value: object, default: object) -> bool:
    if isinstance(value, list | tuple):
        return tuple(value) == default
    return value is None or (not isinstance(value, Tensor) and value == default) or getattr(value, "is_default", False)


def _on_each_chip(entry: Op, call: Call) -> Any:
    spread = find_nested(call.arguments, MeshTensor)
    if not spread:
        return _on_one_chip(entry, call)
    results = []
    for chip in range(len(spread[0].shards)):
        results.append(_on_one_chip(entry, replace(call, arguments=_share_of(chip, call))))
    by_result = zip(*(find_nested(result, Tensor) for result in results), strict=True)
    return map_nested(lambda _: MeshTensor(list(next(by_result))), results[0], Tensor)


def _share_of(chip: int, call: Call) -> Any:
    return map_nested(lambda x: x.shards[chip], call.arguments, MeshTensor)


def _on_one_chip(entry: Op, call: Call) -> Any:
    modelled = {name: call.arguments[name] for name in entry.parameters}
    destination = call[entry.output] if entry.output else None
    if isinstance(destination, Tensor) and "dtype" in modelled:
        modelled["dtype"] = modelled["dtype"] or destination.dtype
    try:
        result = entry.function(**modelled)
        if isinstance(call.choices, Choices) and not entry.whole_mesh:
            may_be_a_view = not (entry.is_fresh or (entry.frees and entry.frees(call)))
            result = conformed(result, call.arguments if may_be_a_view else (), call.choices)
    except NotModelledError:
        _enforce_rules(entry, call)  # a defect is the more useful thing to know
        raise
    if entry.rules:
        _enforce_rules(entry, call.answered(result))
    if destination is None:
        return result
    for output, values in zip(find_nested(destination, Tensor), find_nested(result, Tensor), strict=False):
        require((output.shape, output.dtype) == (values.shape, values.dtype), "the output tensor does not fit")
        require_modelled(output.layout is values.layout, "an output tensor of another layout")
        output.take(values)
    return destination


def _enforce_rules(entry: Op, call: Call) -> None:
    for rule in entry.rules:
        can_tell = call.result is not None or not rule.reads_result
        if rule.in_emulator not in ("raises", "warns") or not can_tell or not rule.is_broken_by(call):
            continue
        if rule.in_emulator == "raises" and rule.is_certain(call):
            raise rule.error
        warn_inexact(f"what the device may do here: {rule.avoid} (rule {rule.id})")
