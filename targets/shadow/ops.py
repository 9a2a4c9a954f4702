"""One op on ``shadow``: a dry run in real ttnn, and then the emulator with ttnn's choices."""

import functools
from collections.abc import Callable, Mapping, Sequence

import ttnn

from ttport.emulator import dispatch
from ttport.emulator.choices import Choices
from ttport.emulator.guards import require, require_modelled
from ttport.emulator.nesting import find_nested, map_nested
from ttport.emulator.table import OPS
from ttport.emulator.tensor import Tensor
from ttport.rules.errors import NotModelledError, RefusedError
from ttport.targets.shadow import answers, golden
from ttport.targets.shadow.dry_run import occupy, release
from ttport.targets.shadow.tensor import Real, RealTensor, ShadowTensor, is_on_device, on_host
from ttport.targets.shadow.translate import translated

_TILE = (32, 32)
_ALLOCATING = ("allocate_tensor_on_device", "empty", "empty_like")


def touches_a_device(arguments: object) -> bool:
    tensors = find_nested(arguments, RealTensor)
    return any(map(is_on_device, tensors)) or bool(find_nested(arguments, ttnn.MeshDevice))


def run(name: str, function: Callable[..., Real], positional: Sequence[Real], named: Mapping[str, Real]) -> Real:
    named = {key: value for key, value in named.items() if key not in dispatch.QUEUE_OPTIONS}
    inputs = [x for x in find_nested((positional, named), RealTensor) if is_on_device(x)]
    for x in inputs:
        require(x.is_allocated(), f"ttnn.{name}: the tensor was deallocated")  # ttnn itself would crash
    compute = _computation(name, positional, named)  # first, as the dry run may free its inputs
    result, choices = answers.ask(name, function, positional, named, inputs)
    emulated = find_nested(compute(choices), Tensor)
    for x in inputs:
        if isinstance(x, ShadowTensor) and not x.is_allocated():
            release(x)

    count = len(find_nested(result, RealTensor))
    require_modelled(len(emulated) >= count, f"the {count} results of this ttnn.{name}")
    values = iter(emulated)

    def with_values(real: Real) -> Real:
        if not is_on_device(real):
            return on_host(inputs[0], next(values))
        tensor = ShadowTensor(real, next(values))
        occupy(tensor)
        return tensor

    return map_nested(with_values, result, RealTensor)


def _computation(name: str, positional: Sequence[Real], named: Mapping[str, Real]) -> Callable[[Choices], object]:
    """What the emulator lacks is raised only after the dry run, so that ttnn's own refusal comes first."""
    if name in _ALLOCATING:
        (device,) = {x.device() for x in positional if is_on_device(x)} or find_nested(
            (positional, named), ttnn.MeshDevice
        )
        return functools.partial(_allocated, translated(device))
    stand_in = golden.stand_in(name, positional, named)
    try:
        emulate = _emulation(name, positional, named)
    except NotModelledError as error:
        return stand_in or functools.partial(_raise, error)

    def compute(choices: Choices) -> object:
        try:
            return emulate(choices)
        except RefusedError as error:
            lack = NotModelledError(f"ttnn accepts this call, but the emulator does not model it ({error})")
        except NotModelledError as error:
            lack = error
        return stand_in(choices) if stand_in else _raise(lack, choices)

    return compute


def _raise(error: NotModelledError, _: Choices) -> object:
    raise NotModelledError(f"{error}; --golden lets ttnn's golden function stand in") from None


def _emulation(name: str, positional: Sequence[Real], named: Mapping[str, Real]) -> Callable[[Choices], object]:
    require_modelled(name in OPS, f"ttnn.{name}")
    entry = OPS[name]
    tiles = {tuple(x.tile.tile_shape) for x in find_nested((positional, named), RealTensor)}
    require_modelled(tiles <= {_TILE} or entry.kind != "compute", f"ttnn.{name} on other tiles than 32x32")
    options = {key: translated(value) for key, value in named.items()}
    try:
        arguments = dispatch.checked_arguments(entry, [translated(value) for value in positional], options)
    except TypeError as error:
        raise NotModelledError(f"the emulator does not model this form ({error})") from None
    return functools.partial(dispatch.run, entry, arguments)


def _allocated(device: object, choices: Choices) -> object:
    (spec,) = choices.results
    arguments = OPS["empty"].bind((spec.shape, spec.dtype, spec.layout, device, spec.memory), {})
    return dispatch.run(OPS["empty"], arguments, choices)
