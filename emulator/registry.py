"""The table of emulated ops, and what all of them share: checks, output tensors, meshes and watchers."""

import functools
import inspect
import threading
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from ttport.emulator.tensor import MeshTensor, Tensor
from ttport.rules.errors import InexactWarning, NotModelledError, RefusedError

OPS: dict[str, Callable[..., Any]] = {}
Function = TypeVar("Function", bound=Callable[..., Any])
_ONLY_PLACEMENT = {"sub_core_grids", "use_multicore", "cq_id", "queue_id", "keep_l1_aligned"}  # they change no value
_OUTPUTS = ("output_tensor", "optional_output_tensor")


class Call(NamedTuple):
    name: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    result: Any


class _Running(threading.local):
    def __init__(self) -> None:
        self.op: str | None = None  # the one that the user called; ops call each other
        self.watchers: list[Callable[[Call], None]] = []


running = _Running()


def map_tensors(function: Callable[[Any], Any], value: Any, kind: type = Tensor) -> Any:
    """``value`` with ``function`` applied to each ``kind`` in it, through plain lists, tuples and dicts."""
    if type(value) in (list, tuple):
        return type(value)(map_tensors(function, item, kind) for item in value)
    if type(value) is dict:
        return {key: map_tensors(function, item, kind) for key, item in value.items()}
    return function(value) if isinstance(value, kind) else value


def tensors_in(value: Any, kind: type = Tensor) -> list[Any]:
    found: list[Any] = []
    map_tensors(found.append, value, kind)
    return found


def op(function: Function, name: str | None = None, whole_mesh: bool = False) -> Function:
    """Register an op. An option that it does not take is refused by name, unless it is None.

    Unless it takes the ``whole_mesh``, it runs once for each chip's share of its tensors.
    """
    name = name or function.__name__
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())

    def run(arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        options = {key: value for key, value in options.items() if key not in _ONLY_PLACEMENT}
        outputs = [output for key in _OUTPUTS if (output := options.pop(key, None)) is not None]
        if outputs and "dtype" in parameters:
            options["dtype"] = options.get("dtype") or outputs[0].dtype
        for option in () if takes_any else options.keys() - parameters.keys():
            value = options.pop(option)
            modelled(value is None or ("tile" in option and value.is_default), f"{name} with {option}")
        result = function(*arguments, **options)
        for output, values in zip(tensors_in(outputs), tensors_in(result), strict=False):
            require((output.shape, output.dtype) == (values.shape, values.dtype), "the output tensor does not fit")
            output.take(values)
        return outputs[0] if outputs else result

    @functools.wraps(function)
    def checked(*arguments: Any, **options: Any) -> Any:
        if running.op:
            return run(arguments, options)
        running.op = name
        try:
            result = run(arguments, options) if whole_mesh else _on_each_chip(run, (arguments, options))
        except RefusedError as error:
            raise RefusedError(f"ttnn.{name}: {error}") from None
        finally:
            running.op = None
        for watch in running.watchers:
            watch(Call(name, arguments, options, result))
        return result

    checked.__name__ = checked.__qualname__ = name
    OPS[name] = checked
    return cast(Function, checked)


def _on_each_chip(run: Callable[..., Any], given: tuple[Any, ...]) -> Any:
    if not (spread := tensors_in(given, MeshTensor)):
        return run(*given)
    chips = range(len(spread[0].shards))
    results = [run(*map_tensors(lambda x, chip=chip: x.shards[chip], given, MeshTensor)) for chip in chips]  # type: ignore[misc]
    joined = (MeshTensor(list(shards)) for shards in zip(*map(tensors_in, results), strict=True))
    return map_tensors(lambda _: next(joined), results[0])


def require(condition: object, message: str) -> None:
    """Refuse what ttnn refuses."""
    if not condition:
        raise RefusedError(message)


def modelled(condition: object, what: str) -> None:
    if not condition:
        raise NotModelledError(f"the emulator does not model {what}")


def exact(condition: object, what: str) -> None:
    """Say so where the result is near the device's, within a bound that a probe measures, but lacks its bits."""
    if not condition:
        warnings.warn(InexactWarning(running.op or "", what), stacklevel=2)


def axis_of(dim: int, rank: int) -> int:
    require(-rank <= dim < rank, f"dimension {dim} is out of range for rank {rank}")
    return dim % rank
