"""Steps that compute on single values, or along one dimension."""

from collections.abc import Callable

import numpy as np
from scipy import special

from ttport.probes.hunt.state import State
from ttport.probes.hunt.steps import FORMATS, MEMORIES, MODES, step
from ttport.probes.kit import references

FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "silu": lambda x: x * special.expit(x),
    "gelu": lambda x: x * special.ndtr(x),
    "sigmoid": special.expit,
    "tanh": np.tanh,
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
}
_SCALAR = 0.3


@step(4, function=tuple(FUNCTIONS), memory=(None, None, None, "L1"))
def unary(x: State, function: str, memory: str | None) -> State:
    result = getattr(x.rig.ttnn, function)(x.tiled().tensor, memory_config=x.memory(memory))
    return x.then(result, FUNCTIONS[function](x.reference))


@step(
    4,
    function=("add", "add", "multiply", "subtract"),
    other=("alike", "alike", "in DRAM", "row", "scalar"),
    dtype=FORMATS,
    activation=(None, None, "relu", "silu"),
    memory=MEMORIES,
)
def binary(x: State, function: str, other: str, dtype: str | None, activation: str | None, memory: str | None) -> State:
    x, t, ttnn = x.tiled(), x.rig, x.rig.ttnn
    values = t.normal(1, 1, 1, x.channels) if other == "row" else t.normal(*x.reference.shape)
    operand: object = _SCALAR
    if other == "scalar":
        values = np.array(_SCALAR)
    elif other == "alike":
        operand = ttnn.to_memory_config(t.up(values, x.dtype), x.tensor.memory_config())
    else:
        operand = t.up(values)
    reference, fused = getattr(np, function)(x.reference, values), []
    if activation:
        reference = FUNCTIONS[activation](reference)
        fused = [ttnn.UnaryWithParam(getattr(ttnn.UnaryOpType, activation.upper()))]
    result = getattr(ttnn, function)(
        x.tensor, operand, dtype=t.dtype(dtype), activations=fused, memory_config=x.memory(memory)
    )
    return x.then(result, reference)


@step(2, dim=(-1, -1, -2), mode=MODES)
def softmax(x: State, dim: int, mode: str) -> State:
    result = x.rig.ttnn.softmax(x.interleaved().tiled().tensor, dim=dim, compute_kernel_config=x.rig.config(mode))
    return x.then(result, references.softmax(x.reference.swapaxes(dim, -1)).swapaxes(dim, -1))


@step(2, function=("sum", "mean", "max"), dim=(-1, -2, -2, 1))
def reduce(x: State, function: str, dim: int) -> State:
    result = getattr(x.rig.ttnn, function)(x.interleaved().tiled().tensor, dim=dim, keepdim=True)
    return x.then(result, getattr(np, function)(x.reference, dim, keepdims=True))


@step(1)
def typecast(x: State) -> State:
    other = "bfloat8_b" if x.dtype == "bfloat16" else "bfloat16"
    return x.holding(x.rig.ttnn.typecast(x.tiled().tensor, x.rig.dtype(other)))
