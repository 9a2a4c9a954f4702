"""Elementwise ops of one tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ttport.emulator.chip import formats, functions
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import FP32, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.sfpu import VectorUnit
from ttport.emulator.configs import MemoryConfig, UnaryWithParam
from ttport.emulator.registry import modelled, op, require
from ttport.emulator.tensor import Tensor


def _kernel(x: Lanes, *scalars: Lanes, function: str, unit: VectorUnit, dtype: DataType) -> Lanes:
    return formats.pack(unit.store(getattr(functions, function)(unit, x, *scalars)), dtype)


def _run(function: str, x: Tensor, memory_config: MemoryConfig | None, *scalars: float) -> Tensor:
    unit = VectorUnit(x.platform, x.dtype is FP32)
    modelled(not x.dtype.is_integer, f"{function} of {x.dtype}")
    modelled(not (function == "tanh" and unit.fp32 and x.platform.wormhole), "float32 tanh on Wormhole")
    data = apply(_kernel, x.data, *scalars, function=function, unit=unit, dtype=x.dtype)
    return x.like(data, memory_config=memory_config)


def _unary(name: str, function: str | None = None, fast: str | None = None) -> Callable[..., Tensor]:
    def run(
        input_tensor: Tensor, *, fast_and_approximate_mode: bool = False, memory_config: MemoryConfig | None = None
    ) -> Tensor:
        modelled(fast or not fast_and_approximate_mode, f"{name} with fast_and_approximate_mode")
        return _run(fast if fast and fast_and_approximate_mode else function or name, input_tensor, memory_config)

    return op(run, name)


relu, neg, abs, floor = _unary("relu"), _unary("neg"), _unary("abs", "absolute"), _unary("floor")
exp, log, reciprocal = _unary("exp", fast="fast_exp"), _unary("log"), _unary("reciprocal")
sqrt, rsqrt = _unary("sqrt"), _unary("rsqrt")
sin, cos = _unary("sin"), _unary("cos")
sigmoid, silu, tanh, gelu = _unary("sigmoid"), _unary("silu"), _unary("tanh"), _unary("gelu")


@op
def clamp(
    input_tensor: Tensor, min: Any = None, max: Any = None, *, memory_config: MemoryConfig | None = None
) -> Tensor:
    modelled(not isinstance(min, Tensor) and not isinstance(max, Tensor), "clamp between tensors")
    require(min is not None or max is not None, "needs a min or a max")
    largest = float(np.finfo(np.float32).max)
    return _run(
        "clamp",
        input_tensor,
        memory_config,
        *(float(d if b is None else b) for b, d in ((min, -largest), (max, largest))),
    )


def activation_name(activation: UnaryWithParam | str | None) -> str | None:
    name = activation.op_type.name.lower() if isinstance(activation, UnaryWithParam) else activation
    modelled(name in (None, "relu", "sigmoid", "silu", "tanh", "gelu"), f"the activation {name}")
    return name
