"""Elementwise ops of one tensor, and the same functions as other ops fuse them."""

from typing import NamedTuple

import numpy as np

from ttport.emulator.chip import activations, formats, functions
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import FP32, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.sfpu import VectorUnit
from ttport.emulator.configs import GeluVariant, SigmoidMode, UnaryOpType, UnaryWithParam
from ttport.emulator.guards import require, require_modelled, warn_unless_exact
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.table import CORES, Options, op
from ttport.emulator.tensor import Tensor

_FAST = {"exp": "fast_exp", "gelu": "fast_gelu"}


def _named(activation: str) -> UnaryWithParam:
    name = activation.removesuffix("_approx").upper()
    require_modelled(name in UnaryOpType.__members__, f"the activation {activation}")
    if activation.endswith("_approx"):
        return UnaryWithParam(UnaryOpType[name], True)
    return UnaryWithParam(UnaryOpType[name])


class Activation(NamedTuple):
    """A function of ``chip.functions`` or ``chip.activations``, with its parameters."""

    name: str
    parameters: tuple[float, ...] = ()

    @classmethod
    def of(cls, given: UnaryWithParam | UnaryOpType | str | None) -> "Activation | None":
        if isinstance(given, str):
            given = _named(given)
        if given is None:
            return None
        given = given if isinstance(given, UnaryWithParam) else UnaryWithParam(given)
        name, parameters = given.op_type.name.lower(), tuple(map(float, given.parameters))
        warn_unless_exact(name not in activations.APPROXIMATED, name)
        if name in _FAST:
            return cls(_FAST[name] if any(parameters) else name)
        if name in ("leaky_relu", "elu"):
            return cls(name, parameters)
        warn_unless_exact(not any(parameters), f"{name} with parameters")
        return cls(name)

    def __call__(self, unit: VectorUnit, x: Lanes) -> Lanes:
        return _stored(self.name, unit, x, *map(x.filled, self.parameters))


RELU = Activation("relu")


def _stored(name: str, unit: VectorUnit, *operands: Lanes) -> Lanes:
    function = getattr(activations, name, None) or getattr(functions, name)
    return unit.store(function(unit, *operands))


def _kernel(*operands: Lanes, name: str, unit: VectorUnit, dtype: DataType) -> Lanes:
    return formats.pack(_stored(name, unit, *operands), dtype)


def activated(
    x: Tensor, name: str, parameters: tuple[float, ...] = (), memory_config: MemoryConfig | None = None
) -> Tensor:
    unit = VectorUnit(x.platform.arithmetic, x.dtype is FP32)
    require_modelled(not x.dtype.is_integer, f"{name} of {x.dtype}")
    require_modelled(not (name == "tanh" and unit.fp32 and x.platform.wormhole), "float32 tanh on Wormhole")
    warn_unless_exact(name not in activations.APPROXIMATED, name)
    data = apply(_kernel, x.data, *map(float, parameters), name=name, unit=unit, dtype=x.dtype)
    return x.like(data, memory_config=memory_config)


def _enter(name: str, function: str, unmodelled: Options, aliases: tuple[str, ...] = ()) -> None:
    inexact = "always" if function in activations.APPROXIMATED else ""

    @op(name, aliases=aliases, output="output_tensor", placement=CORES, unmodelled=unmodelled, inexact=inexact)
    def run(input_tensor: Tensor, *, memory_config: MemoryConfig | None = None) -> Tensor:
        return activated(input_tensor, function, (), memory_config)


for _name in ("relu", "neg", "floor", "reciprocal", "sin", "cos", "square", "relu6", "hardsigmoid", "hardswish"):
    _enter(_name, _name, {})
for _name in ("log", "sqrt", "rsqrt", "tanh", "mish"):
    _enter(_name, _name, {"fast_and_approximate_mode": False})
_enter("abs", "absolute", {})
_enter("silu", "silu", {}, aliases=("swish",))
_enter("sigmoid", "sigmoid", {"vector_mode": 4, "mode": SigmoidMode.Accurate})


@op(output="output_tensor", placement=CORES)
def exp(
    input_tensor: Tensor, *, fast_and_approximate_mode: bool = False, memory_config: MemoryConfig | None = None
) -> Tensor:
    return activated(input_tensor, "fast_exp" if fast_and_approximate_mode else "exp", (), memory_config)


@op(output="output_tensor", placement=CORES, unmodelled={"variant": GeluVariant.Accurate})
def gelu(
    input_tensor: Tensor, *, fast_and_approximate_mode: bool = False, memory_config: MemoryConfig | None = None
) -> Tensor:
    return activated(input_tensor, "fast_gelu" if fast_and_approximate_mode else "gelu", (), memory_config)


@op("clip")
@op(output="output_tensor")
def clamp(
    input_tensor: Tensor,
    min: float | None = None,
    max: float | None = None,
    *,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    require_modelled(not isinstance(min, Tensor) and not isinstance(max, Tensor), "clamp between tensors")
    require(min is not None or max is not None, "needs a min or a max")
    largest = float(np.finfo(np.float32).max)
    bounds = -largest if min is None else min, largest if max is None else max
    return activated(input_tensor, "clamp", bounds, memory_config)


@op(output="output_tensor", placement=CORES)
def hardtanh(
    input_tensor: Tensor, *, min_val: float = -1.0, max_val: float = 1.0, memory_config: MemoryConfig | None = None
) -> Tensor:
    return clamp(input_tensor, min_val, max_val, memory_config=memory_config)


@op(output="output_tensor", placement=CORES)
def leaky_relu(input_tensor: Tensor, negative_slope: float, *, memory_config: MemoryConfig | None = None) -> Tensor:
    return activated(input_tensor, "leaky_relu", (negative_slope,), memory_config)


@op(output="output_tensor", placement=CORES, inexact="always")
def elu(input_tensor: Tensor, *, alpha: float = 1.0, memory_config: MemoryConfig | None = None) -> Tensor:
    return activated(input_tensor, "elu", (alpha,), memory_config)


@op(output="output_tensor", placement=CORES, inexact="always")
def softplus(
    input_tensor: Tensor, *, beta: float = 1.0, threshold: float = 20.0, memory_config: MemoryConfig | None = None
) -> Tensor:
    return activated(input_tensor, "softplus", (beta, 1 / beta, threshold), memory_config)


def _scalar_over(x: Lanes, value: Lanes, unit: VectorUnit, dtype: DataType) -> Lanes:
    """The vector unit's reciprocal, rounded to the format, times the scalar."""
    inverse = unit.round(functions.refined_reciprocal(unit, x, 2 if unit.fp32 else 1))
    return formats.pack(unit.store(unit.multiply(inverse, value)), dtype)


@op(output="output_tensor", placement=CORES, unmodelled={"rounding_mode": None})
def rdiv(input_tensor: Tensor, value: float, *, memory_config: MemoryConfig | None = None) -> Tensor:
    x = input_tensor
    require_modelled(not x.dtype.is_integer, f"rdiv of {x.dtype}")
    unit = VectorUnit(x.platform.arithmetic, x.dtype is FP32)
    return x.like(apply(_scalar_over, x.data, float(value), unit=unit, dtype=x.dtype), memory_config=memory_config)
