"""Elementwise ops that ttnn's host code puts together from others."""

import math
from collections.abc import Sequence

import numpy as np

from ttport.emulator.activation import activated, inverse
from ttport.emulator.chip.formats import BF16, FP32, TILE
from ttport.emulator.configs import BcastOpDim, BcastOpMath, GeluVariant, Layout, UnaryOpType, UnaryWithParam
from ttport.emulator.guards import require, require_modelled, warn_unless_exact, warn_unless_recorded
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.ops.binary import combined
from ttport.emulator.ops.movement import moved, reshape
from ttport.emulator.ops.ternary import where
from ttport.emulator.ops.transfer import from_torch
from ttport.emulator.table import CORES, ELSEWHERE, Arguments, Facts, op
from ttport.emulator.tensor import Tensor

_BY_SCALAR: Facts = {"other_names": {"value": "input_tensor_b"}, "inexact": ELSEWHERE}
_EPSILON = 1.19209e-7
_BCAST_NAMES = {BcastOpMath.ADD: "add", BcastOpMath.SUB: "subtract", BcastOpMath.MUL: "multiply"}


def _check(x: Tensor) -> None:
    require_modelled(not x.dtype.is_integer, f"this op of {x.dtype}")
    warn_unless_recorded(x.platform.arithmetic, "its steps")


def _enter_gated(name: str, function: str, facts: Facts) -> None:
    @op(name, **facts | Facts(inexact=ELSEWHERE))
    def run(input_tensor: Tensor, dim: int = -1, *, memory_config: MemoryConfig | None = None) -> Tensor:
        x = input_tensor
        require(x.shape.rank == 4 and dim in (-1, 3), "needs the last of four dimensions")
        require(x.padded_shape[-1] % (2 * TILE) == 0, "each half must be whole tiles")
        _check(x)
        half = x.padded_shape[-1] // 2
        halves = x.data[..., :half], x.data[..., half:]
        values, gate = (x.like(data.copy(), data.shape) for data in halves)  # the padding becomes values
        return combined("multiply", values, activated(gate, function), memory_config=memory_config)


def _enter_with_alpha(name: str, operation: str) -> None:
    @op(name, output="output_tensor", inexact=ELSEWHERE)
    def run(
        input_tensor_a: Tensor, input_tensor_b: Tensor, alpha: float, *, memory_config: MemoryConfig | None = None
    ) -> Tensor:
        before = (), [UnaryWithParam(UnaryOpType.MUL_UNARY_SFPU, alpha)]
        return combined(operation, input_tensor_a, input_tensor_b, memory_config=memory_config, before=before)


def _enter_scaled(name: str, factor: float) -> None:
    @op(name, output="output_tensor", placement=CORES, inexact=ELSEWHERE)
    def run(input_tensor: Tensor, *, memory_config: MemoryConfig | None = None) -> Tensor:
        return activated(input_tensor, "times", (factor,), memory_config)


_enter_gated("glu", "sigmoid", {})
_enter_gated("reglu", "relu", {})
_enter_gated("swiglu", "silu", {})
_enter_gated("geglu", "fast_gelu", {"only_on": {">=0.81.1": {"variant": GeluVariant.Accurate}}})
_enter_with_alpha("addalpha", "add")
_enter_with_alpha("subalpha", "subtract")
_enter_scaled("deg2rad", math.pi / 180)
_enter_scaled("rad2deg", 180 / math.pi)


@op(**_BY_SCALAR)
def floor_div(
    input_tensor_a: Tensor, input_tensor_b: Tensor | float, *, memory_config: MemoryConfig | None = None
) -> Tensor:
    a, b = input_tensor_a, input_tensor_b
    _check(a)
    if isinstance(b, Tensor):
        return activated(combined("divide", a, b), "floor", (), memory_config)
    if b == 0:
        return where(activated(a, "eqz"), math.nan, combined("multiply", activated(a, "sign"), math.inf))
    return activated(combined("multiply", a, inverse(b)), "floor", (), memory_config)


@op(**_BY_SCALAR)
def div_no_nan(
    input_tensor_a: Tensor, input_tensor_b: Tensor | float, *, memory_config: MemoryConfig | None = None
) -> Tensor:
    a, b = input_tensor_a, input_tensor_b
    _check(a)
    if not isinstance(b, Tensor):
        return combined("multiply", a, inverse(b)) if b else activated(a, "fill", (0,))
    quotient = (
        combined("multiply", a, activated(b, "reciprocal")) if a.dtype is b.dtype is FP32 else combined("divide", a, b)
    )
    return where(activated(b, "eqz"), 0.0, quotient, memory_config=memory_config)


@op(inexact=ELSEWHERE)
def prelu(
    input_tensor_a: Tensor, weight: Tensor | Sequence[float] | float, *, memory_config: MemoryConfig | None = None
) -> Tensor:
    x = input_tensor_a
    _check(x)
    if not isinstance(weight, Tensor):
        return activated(x, "leaky_relu", tuple(weight) if isinstance(weight, Sequence) else (weight,))
    require(x.shape.rank > 1 and weight.logical_volume() == x.shape[1], "needs a weight for each channel")
    if x.shape.rank > 2:
        weight = reshape(weight, [size if axis == 1 else 1 for axis, size in enumerate(x.shape)])
    return where(activated(x, "ltz"), combined("multiply", x, weight), x, memory_config=memory_config)


@op(inexact=ELSEWHERE)
def polyval(input_tensor_a: Tensor, coeffs: Sequence[float], *, memory_config: MemoryConfig | None = None) -> Tensor:
    x = input_tensor_a
    _check(x)
    require_modelled(len(coeffs) > 1, "polyval of a constant")
    total = combined("multiply", x, coeffs[0])
    for coefficient in coeffs[1:-1]:
        total = combined("multiply", x, combined("add", total, coefficient))
    return combined("add", total, coeffs[-1], memory_config=memory_config)


def _with_a_scalar_term(input_tensor_a: Tensor, input_tensor_b: Tensor, value: float, **options: object) -> Arguments:
    return {"input_tensor_a": input_tensor_a, "input_tensor_b": input_tensor_b, "input_tensor_c": value, **options}


def _with_a_scalar_factor(input_tensor_a: Tensor, value: float, input_tensor_c: Tensor, **options: object) -> Arguments:
    return {"input_tensor_a": input_tensor_a, "input_tensor_b": value, "input_tensor_c": input_tensor_c, **options}


@op(
    other_names={"value1": "input_tensor_b", "value2": "input_tensor_c"},
    overloads=[_with_a_scalar_term, _with_a_scalar_factor],
    only_on={">=0.81.1": {"output_tensor": None, "sub_core_grids": None}},
    inexact=ELSEWHERE,
)
def mac(
    input_tensor_a: Tensor,
    input_tensor_b: Tensor | float,
    input_tensor_c: Tensor | float,
    *,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    _check(input_tensor_a)
    product = combined("multiply", input_tensor_a, input_tensor_b)
    return combined("add", product, input_tensor_c, memory_config=memory_config)


@op(inexact=ELSEWHERE)
def nextafter(input_tensor_a: Tensor, input_tensor_b: Tensor, *, memory_config: MemoryConfig | None = None) -> Tensor:
    """As ttnn has it: a fixed step, and away from the second tensor."""
    a, b = input_tensor_a, input_tensor_b
    _check(a)
    raised = where(combined("gt", a, b), combined("add", a, _EPSILON), a)
    return where(combined("lt", a, b), combined("subtract", a, _EPSILON), raised, memory_config=memory_config)


@op(inexact=ELSEWHERE)
def multigammaln(input_tensor: Tensor, *, memory_config: MemoryConfig | None = None) -> Tensor:
    """Of order 4."""
    x = input_tensor
    _check(x)
    total = activated(x, "lgamma")
    for offset in (0.5, 1.0, 1.5):
        total = combined("add", total, activated(combined("subtract", x, offset), "lgamma"))
    return combined("add", total, 3 * math.log(math.pi), memory_config=memory_config)


def _enter_triangle(name: str) -> None:
    @op(name, inexact=ELSEWHERE)
    def run(input_tensor: Tensor, *, diagonal: int = 0, memory_config: MemoryConfig | None = None) -> Tensor:
        x = input_tensor
        _check(x)
        mask = from_torch(getattr(np, name)(np.ones(x.shape), diagonal), BF16, layout=Layout.TILE, device=x.device())
        return combined("multiply", x, mask, memory_config=memory_config)


_enter_triangle("tril")
_enter_triangle("triu")


@op(output="output_tensor", inexact=f"of another format than bfloat16; and {ELSEWHERE}")
def bcast(
    input_a: Tensor,
    input_b: Tensor,
    math_op: BcastOpMath,
    dim: BcastOpDim,
    *,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    """The matrix unit spreads the second tensor's first row, column or value, however many it has."""
    a, b = input_a, input_b
    require(a.is_tiled and b.is_tiled and b.shape.rank >= 2, "needs tiled matrices")
    _check(a)
    warn_unless_exact(a.dtype is b.dtype is BF16, "bcast of another format than bfloat16")
    rows, columns = (slice(1 if side in dim.name else None) for side in "HW")
    first = moved(b, b.values[..., rows, columns])
    return combined(_BCAST_NAMES[math_op], a, first, memory_config=memory_config, is_fast=math_op is BcastOpMath.MUL)
