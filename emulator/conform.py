"""Giving an op's results the shapes, layouts and places that real ttnn gave its own."""

import math

from ttport.emulator.choices import Choices, Spec
from ttport.emulator.guards import require_modelled
from ttport.emulator.nesting import find_nested, map_nested
from ttport.emulator.tensor import Opaque, Tensor, padded_shape, with_padding


def conformed(result: object, arguments: object, choices: Choices) -> object:
    specs, inputs = iter(choices.results), find_nested(arguments, Tensor)

    def conform(x: Tensor) -> Tensor:
        spec = next(specs, None)
        if spec is None or isinstance(x, Opaque) or x.device() is None:
            return x
        # A view and its source see each other's writes, so they must share here if and only if they do there.
        sources = [source for source in inputs if source.device() and source.is_allocated()]
        shared = [source for source in sources if source.buffer is x.buffer]
        if any(source is x for source in shared) and _fits(x, spec):
            return x
        if not choices.device_ops and sources and _can_view(sources[0], spec):
            return sources[0].viewed(spec.shape)
        return x if _fits(x, spec) and not shared else _copy_as(x, spec)

    return map_nested(conform, result, Tensor)


def _fits(x: Tensor, spec: Spec) -> bool:
    return Spec(tuple(x.shape), x.dtype, x.layout, x.memory_config()) == spec


def _can_view(x: Tensor, spec: Spec) -> bool:
    padded = padded_shape(spec.shape, spec.layout)
    same_form = (x.dtype, x.layout, x.memory_config()) == (spec.dtype, spec.layout, spec.memory)
    return same_form and x.volume() == math.prod(padded) and x.padded_shape[-1:] == padded[-1:]


def _copy_as(x: Tensor, spec: Spec) -> Tensor:
    what = f"a result of {spec.dtype.name} {list(spec.shape)}; its own is {x.dtype.name} {list(x.shape)}"
    require_modelled(x.dtype is spec.dtype and x.logical_volume() == math.prod(spec.shape), what)
    same_tiles = x.layout is spec.layout and (1, 1, *x.shape)[-2:] == (1, 1, *spec.shape)[-2:]
    require_modelled(same_tiles or not x.dtype.is_block, what)
    if same_tiles and x.buffer.data is not None:  # a subclass may warn when it is read, which this is not yet
        return type(x).of(x.buffer.data, spec.shape, spec.dtype, spec.layout, x.device(), spec.memory)
    data = with_padding(x.values.reshape(spec.shape), spec.layout)
    return Tensor.of(data, spec.shape, spec.dtype, spec.layout, x.device(), spec.memory)
