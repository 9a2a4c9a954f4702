"""The table of emulated ops, and the checks that all of them share."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ttport.rules.errors import NotModelledError, RefusedError

OPS: dict[str, Callable[..., Any]] = {}
Function = TypeVar("Function", bound=Callable[..., Any])


def op(function: Function, name: str | None = None) -> Function:
    """Register an op. An option that it does not take is refused by name, unless it is None."""
    name = name or function.__name__
    parameters = inspect.signature(function).parameters

    @functools.wraps(function)
    def checked(*arguments: Any, **options: Any) -> Any:
        for option in options.keys() - parameters.keys():
            modelled(options.pop(option) is None, f"{name} with {option}")
        if memory_config := options.get("memory_config"):
            modelled(not memory_config.is_sharded(), f"{name} into sharded memory")
        try:
            return function(*arguments, **options)
        except RefusedError as error:
            raise RefusedError(f"ttnn.{name}: {error}") from None

    checked.__name__ = checked.__qualname__ = name
    OPS[name] = checked
    return cast(Function, checked)


def require(condition: object, message: str) -> None:
    """Refuse what ttnn refuses."""
    if not condition:
        raise RefusedError(message)


def modelled(condition: object, what: str) -> None:
    if not condition:
        raise NotModelledError(f"the emulator does not model {what}")


def axis_of(dim: int, rank: int) -> int:
    require(-rank <= dim < rank, f"dimension {dim} is out of range for rank {rank}")
    return dim % rank
