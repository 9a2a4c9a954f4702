"""Hearing of the ops that code calls, on real ttnn or the emulator."""

import contextlib
import functools
import threading
from collections.abc import Callable, Collection, Iterator
from types import ModuleType
from typing import Any

from ttport.emulator.dispatch import QUEUE_OPTIONS
from ttport.emulator.events import EVENTS, Events, Listener
from ttport.emulator.nesting import find_nested
from ttport.emulator.table import OPS, Arguments, Op, built_in_ops
from ttport.emulator.tensor import Tensor as EmulatedTensor
from ttport.rules.calls import Call
from ttport.rules.platforms import Platform
from ttport.targets.devices import platform_of


@contextlib.contextmanager
def intercepted(ttnn: ModuleType, handle: Listener, names: Collection[str] | None = None) -> Iterator[None]:
    """Give ``handle`` each finished call of this thread, or those of some ops, but not the calls that ops make."""

    def listener(call: Call) -> None:
        if names is None or call.op in names:
            handle(call)

    with _events_of(ttnn).listening(listener):
        yield


def _events_of(ttnn: ModuleType) -> Events:
    if ttnn.Tensor is EmulatedTensor:
        return EVENTS
    with _hooking:
        return _hooked(ttnn)


_hooking = threading.Lock()


@functools.cache
def _hooked(ttnn: ModuleType) -> Events:
    """Make real ttnn report its calls from now on. Without a listener, that costs each op one check."""
    events, operation = Events(), ttnn.decorators.FastOperation
    call_operation = operation.__call__

    def reporting(name: str, function: Callable[..., object], /, *positional: object, **named: object) -> object:
        if not events.listeners or events.is_muted:
            return function(*positional, **named)
        entry = OPS.get(name)
        if entry is None or entry.by_user:  # it may be made of ops that the table has, which then report too
            entry, result = None, function(*positional, **named)
        else:
            with events.muted():
                result = function(*positional, **named)
        name, arguments = _bound(name, entry, positional, named)
        events.report(Call(name, arguments, result, _platform_in(ttnn, (result, arguments))))
        return result

    def reporting_operation(self: Any, *positional: object, **named: object) -> object:
        name = self.python_fully_qualified_name.removeprefix("ttnn.")
        return reporting(name, functools.partial(call_operation, self), *positional, **named)

    operation.__call__ = reporting_operation
    for entry in built_in_ops():  # a few are plain functions
        function = getattr(ttnn, entry.name, None)
        if function is not None and not isinstance(function, operation):
            setattr(ttnn, entry.name, functools.partial(reporting, entry.name, function))
    return events


def _bound(
    name: str, entry: Op | None, positional: tuple[object, ...], named: dict[str, object]
) -> tuple[str, Arguments]:
    """An op or overload that the table lacks has numbers for the names of its positional arguments."""
    if entry:
        options = {key: value for key, value in named.items() if key not in QUEUE_OPTIONS or key in entry.defaults}
        try:
            return entry.name, entry.bind(positional, options)
        except TypeError:
            name = f"{name}, in a form that a later ttnn added"
    return name, {str(number): value for number, value in enumerate(positional)} | named


def _platform_in(ttnn: ModuleType, values: object) -> Platform | None:
    for tensor in find_nested(values, ttnn.Tensor):
        if tensor.is_allocated() and tensor.device() is not None:
            return platform_of(tensor.device())
    return None
