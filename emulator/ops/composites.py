"""Elementwise ops that ttnn's host code puts together from others."""

import math
from collections.abc import Sequence

from ttport.emulator.activation import activated, inverse
from ttport.emulator.chip.formats import FP32, TILE
from ttport.emulator.configs import GeluVariant, UnaryOpType, UnaryWithParam
from ttport.emulator.guards import require, require_modelled, warn_unless_recorded
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.ops.binary import combined
from ttport.emulator.ops.movement import reshape
from ttport.emulator.ops.ternary import where
from ttport.emulator.table import CORES, ELSEWHERE, Facts, op
from ttport.emulator.tensor import Tensor

_BY_SCALAR: Facts = {"other_names": {"value": "input_tensor_b"}, "inexact": ELSEWHERE}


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
    require_modelled(b != 0, "floor_div by a scalar zero")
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
