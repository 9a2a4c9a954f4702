"""Tensors inside the lists, tuples and dicts that ops take and give."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

Item = TypeVar("Item")


def map_nested(function: Callable[[Item], object], value: Any, kind: type[Item]) -> Any:
    """``value`` with ``function`` applied to each ``kind`` in it."""
    if type(value) in (list, tuple):
        return type(value)(map_nested(function, item, kind) for item in value)
    if type(value) is dict:
        return {key: map_nested(function, item, kind) for key, item in value.items()}
    return function(value) if isinstance(value, kind) else value


def find_nested(value: object, kind: type[Item]) -> list[Item]:
    found: list[Item] = []
    _collect([value], kind, found)
    return found


def _collect(items: Iterable[object], kind: type[Item], found: list[Item]) -> None:
    for item in items:
        if item is None:  # most of an op's arguments
            continue
        if type(item) is list or type(item) is tuple:
            _collect(item, kind, found)
        elif type(item) is dict:
            _collect(item.values(), kind, found)
        elif isinstance(item, kind):
            found.append(item)
