"""Tensors inside the lists, tuples and dicts that ops take and give."""

from collections.abc import Callable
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
    if isinstance(value, kind):
        return [value]
    if type(value) is dict:
        value = list(value.values())
    if type(value) is list or type(value) is tuple:
        return [found for item in value if item is not None for found in find_nested(item, kind)]
    return []
