"""Elementwise ops of one tensor, and the same functions as other ops fuse them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ttport.emulator.chip import activations, formats, functions
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import FP32, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.sfpu import VectorUnit
from ttport.emulator.configs import UnaryOpType, UnaryWithParam
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.registry import exact, modelled, op, require
from ttport.emulator.tensor import Tensor

_FAST = {"exp": "fast_exp", "gelu": "fast_gelu"}


class Activation(NamedTuple):
    """A function of ``chip.functions`` or ``chip.activations``, with its parameters."""

    name: str
    parameters: tuple[float, ...] = ()

    @classmethod
    def of(cls, given: UnaryWithParam | UnaryOpType | str | None) -> "Activation | None":
        if isinstance(given, str):
            kind = UnaryOpType.__members__.get(given.removesuffix("_approx").upper())
            modelled(kind, f"the activation {given}")
            given = UnaryWithParam(kind, *[True] * given.endswith("_approx"))  # type: ignore[arg-type]
        if given is None:
            return None
        given = given if isinstance(given, UnaryWithParam) else UnaryWithParam(given)
        name, parameters = given.op_type.name.lower(), tuple(map(float, given.parameters))
        exact(name not in activations.APPROXIMATED, name)
        if name in _FAST:
            return cls(_FAST[name] if any(parameters) else name)
        if name in ("leaky_relu", "elu"):
            return cls(name, parameters)
        exact(not any(parameters), f"{name} with parameters")
        return cls(name)

    def __call__(self, unit: VectorUnit, x: Lanes) -> Lanes:
        return _stored(self.name, unit, x, *map(x.filled, self.parameters))


RELU = Activation("relu")


def _stored(name: str, unit: VectorUnit, *operands: Lanes) -> Lanes:
    return unit.store((getattr(activations, name, None) or getattr(functions, name))(unit, *operands))


def _kernel(*operands: Lanes, name: str, unit: VectorUnit, dtype: DataType) -> Lanes:
    return formats.pack(_stored(name, unit, *operands), dtype)


def activated(x: Tensor, name: str, parameters: tuple[float, ...] = (), memory_config: Any = None) -> Tensor:
    unit = VectorUnit(x.platform.arithmetic, x.dtype is FP32)
    modelled(not x.dtype.is_integer, f"{name} of {x.dtype}")
    modelled(not (name == "tanh" and unit.fp32 and x.platform.wormhole), "float32 tanh on Wormhole")
    exact(name not in activations.APPROXIMATED, name)
    data = apply(_kernel, x.data, *map(float, parameters), name=name, unit=unit, dtype=x.dtype)
    return x.like(data, memory_config=memory_config)


def _unary(name: str, function: str | None = None) -> Callable[..., Tensor]:
    def run(
        input_tensor: Tensor, *, fast_and_approximate_mode: bool = False, memory_config: MemoryConfig | None = None
    ) -> Tensor:
        modelled(name in _FAST or not fast_and_approximate_mode, f"{name} with fast_and_approximate_mode")
        return activated(
            input_tensor, _FAST[name] if fast_and_approximate_mode else function or name, (), memory_config
        )

    return op(run, name)


relu, neg, abs, floor = _unary("relu"), _unary("neg"), _unary("abs", "absolute"), _unary("floor")
exp, log, reciprocal, sqrt, rsqrt = map(_unary, ("exp", "log", "reciprocal", "sqrt", "rsqrt"))
sin, cos, square, sigmoid, silu, tanh = map(_unary, ("sin", "cos", "square", "sigmoid", "silu", "tanh"))
gelu, relu6, hardsigmoid, hardswish, mish = map(_unary, ("gelu", "relu6", "hardsigmoid", "hardswish", "mish"))


@op
def clamp(
    input_tensor: Tensor, min: Any = None, max: Any = None, *, memory_config: MemoryConfig | None = None
) -> Tensor:
    modelled(not isinstance(min, Tensor) and not isinstance(max, Tensor), "clamp between tensors")
    require(min is not None or max is not None, "needs a min or a max")
    largest = float(np.finfo(np.float32).max)
    bounds = -largest if min is None else min, largest if max is None else max
    return activated(input_tensor, "clamp", bounds, memory_config)


@op
def hardtanh(
    input_tensor: Tensor, *, min_val: float = -1.0, max_val: float = 1.0, memory_config: MemoryConfig | None = None
) -> Tensor:
    return clamp(input_tensor, min_val, max_val, memory_config=memory_config)


@op
def leaky_relu(input_tensor: Tensor, negative_slope: float, *, memory_config: MemoryConfig | None = None) -> Tensor:
    return activated(input_tensor, "leaky_relu", (negative_slope,), memory_config)


@op
def elu(input_tensor: Tensor, *, alpha: float = 1.0, memory_config: MemoryConfig | None = None) -> Tensor:
    return activated(input_tensor, "elu", (alpha,), memory_config)


@op
def softplus(
    input_tensor: Tensor, *, beta: float = 1.0, threshold: float = 20.0, memory_config: MemoryConfig | None = None
) -> Tensor:
    return activated(input_tensor, "softplus", (beta, 1 / beta, threshold), memory_config)
