"""Elementwise ops of one tensor."""

from collections.abc import Sequence

import numpy as np

from ttport.emulator.activation import WHOLE_TILE, Activation, activated, resolved, through
from ttport.emulator.chip import formats, functions
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FACE, FP32, TILE, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.sfpu import VectorUnit
from ttport.emulator.configs import GeluVariant, SigmoidMode, UnaryOpType, UnaryWithParam
from ttport.emulator.guards import require, require_modelled, warn_unless_exact
from ttport.emulator.kernels.gamma import POLYGAMMA_ORDERS
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.ops.casts import typecast
from ttport.emulator.ops.movement import as_stored
from ttport.emulator.table import CORES, ELSEWHERE, Facts, op
from ttport.emulator.tensor import Tensor

_EVERYWHERE: Facts = {"output": "output_tensor", "placement": CORES}
_RECORDED_ONCE: Facts = {**_EVERYWHERE, "inexact": ELSEWHERE}
_FAST_RECORDED_ONCE: Facts = {**_EVERYWHERE, "inexact": f"its approximate forms, {ELSEWHERE}"}
_INTEGERS_RECORDED_ONCE: Facts = {**_EVERYWHERE, "inexact": f"of integers, {ELSEWHERE}"}
_LEFT_FACES = 2  # the vector_mode that leaves the right half of each tile as it is
_SIGMOID_BY_FAST_EXP = (Activation("neg"), Activation("fast_exp"), Activation("plus", (1.0,)), Activation("reciprocal"))


def _enter(name: str, facts: Facts, function: str | None = None) -> None:
    @op(name, **facts)
    def run(input_tensor: Tensor, *, memory_config: MemoryConfig | None = None) -> Tensor:
        return activated(input_tensor, function or name, (), memory_config)


def _enter_with_fast_form(name: str, facts: Facts) -> None:
    @op(name, **facts)
    def run(
        input_tensor: Tensor, *, fast_and_approximate_mode: bool = False, memory_config: MemoryConfig | None = None
    ) -> Tensor:
        function = resolved(UnaryWithParam(UnaryOpType[name.upper()], fast_and_approximate_mode))
        return through(input_tensor, [function], memory_config)


for _name in ("floor", "reciprocal", "sin", "cos", "relu6", "hardsigmoid", "hardswish"):
    _enter(_name, _EVERYWHERE)
for _name in ("relu", "neg", "square"):
    _enter(_name, _INTEGERS_RECORDED_ONCE)
_enter("abs", _INTEGERS_RECORDED_ONCE, "absolute")
_enter("silu", {**_EVERYWHERE, "aliases": ("swish",)})
for _name in (
    *("eqz", "nez", "ltz", "lez", "gtz", "gez", "logical_not", "bitwise_not", "sign", "signbit", "identity"),
    *("isnan", "isinf", "isposinf", "isneginf", "isfinite", "ceil", "trunc", "frac"),
    *("exp2", "expm1", "softsign", "hardmish", "log_sigmoid", "tanhshrink"),
    *("tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"),
    *("cbrt", "erfc", "erfinv", "i0", "i1", "lgamma", "digamma"),
):
    _enter(_name, _RECORDED_ONCE)
_enter("logical_not_", {"output": "input_tensor", "inexact": ELSEWHERE}, "logical_not")
_enter_with_fast_form("exp", _EVERYWHERE)
for _name in ("log", "sqrt", "rsqrt", "tanh"):
    _enter_with_fast_form(_name, _FAST_RECORDED_ONCE)
for _name in ("log2", "log10", "log1p", "erf", "mish"):
    _enter_with_fast_form(_name, _RECORDED_ONCE)


@op(**_RECORDED_ONCE)
def unary_chain(
    input_tensor: Tensor, ops_chain: Sequence[UnaryWithParam], *, memory_config: MemoryConfig | None = None
) -> Tensor:
    require(ops_chain, "needs at least one function")
    *first, last = ops_chain
    if last.op_type is not UnaryOpType.TYPECAST:
        return through(input_tensor, [resolved(given) for given in ops_chain], memory_config)
    source, dtype = (DataType(int(number)) for number in last.parameters)
    require_modelled(
        first and input_tensor.dtype is source is FP32, "TYPECAST in a chain, but after functions of float32"
    )
    return typecast(unary_chain(input_tensor, first), dtype, memory_config=memory_config)


@op(**_FAST_RECORDED_ONCE)
def sigmoid(
    input_tensor: Tensor,
    *,
    vector_mode: int = WHOLE_TILE,
    mode: SigmoidMode = SigmoidMode.Accurate,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    x = input_tensor
    if mode is SigmoidMode.AccurateWithFastExp:
        return through(x, _SIGMOID_BY_FAST_EXP, memory_config)
    require(vector_mode in (WHOLE_TILE, _LEFT_FACES), "vector_mode must be 2 or 4")
    result = activated(x, "sigmoid" if mode is SigmoidMode.Accurate else "fast_sigmoid", (), memory_config)
    if vector_mode == WHOLE_TILE:
        return result
    require_modelled(x.is_tiled, "a vector_mode of 2 in ROW_MAJOR_LAYOUT")
    is_left = np.arange(x.padded_shape[-1]) % TILE < FACE
    return result.like(np.where(is_left, result.data, activated(x, "identity").data))


@op(**_FAST_RECORDED_ONCE)
def sigmoid_accurate(
    input_tensor: Tensor, fast_and_approximate_mode: bool = False, *, memory_config: MemoryConfig | None = None
) -> Tensor:
    mode = SigmoidMode.AccurateWithFastExp if fast_and_approximate_mode else SigmoidMode.Accurate
    return sigmoid(input_tensor, mode=mode, memory_config=memory_config)


@op(**_EVERYWHERE | Facts(inexact=f"the tanh variant, {ELSEWHERE}"))
def gelu(
    input_tensor: Tensor,
    *,
    variant: GeluVariant = GeluVariant.Accurate,
    fast_and_approximate_mode: bool = False,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    names = {GeluVariant.Accurate: "gelu", GeluVariant.FastLut: "fast_gelu", GeluVariant.Tanh: "gelu_tanh"}
    return activated(input_tensor, "fast_gelu" if fast_and_approximate_mode else names[variant], (), memory_config)


@op(**_EVERYWHERE)
def hardtanh(
    input_tensor: Tensor, *, min_val: float = -1.0, max_val: float = 1.0, memory_config: MemoryConfig | None = None
) -> Tensor:
    require_modelled(not input_tensor.dtype.is_integer, f"hardtanh of {input_tensor.dtype}")
    return activated(input_tensor, "clamp", (min_val, max_val), memory_config)


@op(**_EVERYWHERE)
def leaky_relu(input_tensor: Tensor, negative_slope: float, *, memory_config: MemoryConfig | None = None) -> Tensor:
    return activated(input_tensor, "leaky_relu", (negative_slope,), memory_config)


@op(**_RECORDED_ONCE)
def elu(input_tensor: Tensor, *, alpha: float = 1.0, memory_config: MemoryConfig | None = None) -> Tensor:
    return activated(input_tensor, "elu", (alpha,), memory_config)


@op(**_RECORDED_ONCE)
def celu(input_tensor: Tensor, *, alpha: float = 1.0, memory_config: MemoryConfig | None = None) -> Tensor:
    return activated(input_tensor, "celu", (alpha,), memory_config)


@op(**_RECORDED_ONCE)
def selu(
    input_tensor: Tensor, *, scale: float = 1.0507, alpha: float = 1.67326, memory_config: MemoryConfig | None = None
) -> Tensor:
    return activated(input_tensor, "selu", (scale, alpha), memory_config)


@op(**_RECORDED_ONCE)
def softplus(
    input_tensor: Tensor, *, beta: float = 1.0, threshold: float = 20.0, memory_config: MemoryConfig | None = None
) -> Tensor:
    return activated(input_tensor, "softplus", (beta, threshold), memory_config)


@op(**_RECORDED_ONCE)
def softshrink(input_tensor: Tensor, *, lambd: float = 0.5, memory_config: MemoryConfig | None = None) -> Tensor:
    return activated(input_tensor, "softshrink", (lambd,), memory_config)


@op(**_RECORDED_ONCE)
def hardshrink(input_tensor: Tensor, *, lambd: float = 0.5, memory_config: MemoryConfig | None = None) -> Tensor:
    limit = as_stored(lambd, BF16) if input_tensor.dtype is BF16 else lambd
    return activated(input_tensor, "hardshrink", (limit,), memory_config)


@op(**_RECORDED_ONCE)
def heaviside(input_tensor: Tensor, value: float, *, memory_config: MemoryConfig | None = None) -> Tensor:
    return activated(input_tensor, "heaviside", (value,), memory_config)


@op(**_RECORDED_ONCE)
def threshold(
    input_tensor: Tensor, threshold: float, value: float, *, memory_config: MemoryConfig | None = None
) -> Tensor:
    return activated(input_tensor, "threshold", (threshold, value), memory_config)


@op(**_RECORDED_ONCE)
def relu_max(input_tensor: Tensor, upper_limit: float, *, memory_config: MemoryConfig | None = None) -> Tensor:
    return activated(input_tensor, "relu_max", (upper_limit,), memory_config)


@op(**_RECORDED_ONCE)
def relu_min(input_tensor: Tensor, lower_limit: float, *, memory_config: MemoryConfig | None = None) -> Tensor:
    return activated(input_tensor, "relu_min", (lower_limit,), memory_config)


@op(**_RECORDED_ONCE | Facts(inexact=f"of integers with a fraction; and {ELSEWHERE}"))
def fill(input_tensor: Tensor, fill_value: float, *, memory_config: MemoryConfig | None = None) -> Tensor:
    value = int(fill_value) if input_tensor.dtype.is_integer else fill_value
    warn_unless_exact(value is fill_value or value == fill_value, "filling integers with a fraction")
    return activated(input_tensor, "fill", (value,), memory_config)


@op("round", **_RECORDED_ONCE)
def rounded(input_tensor: Tensor, *, decimals: int = 0, memory_config: MemoryConfig | None = None) -> Tensor:
    return activated(input_tensor, "round", (decimals or 0,), memory_config)


@op(**_RECORDED_ONCE)
def logit(input_tensor: Tensor, *, eps: float | None = None, memory_config: MemoryConfig | None = None) -> Tensor:
    require_modelled(eps is None or 0 <= eps <= 0.5, "logit with an eps outside 0 to 0.5")
    x = activated(input_tensor, "identity") if eps is None else activated(input_tensor, "clamp", (eps, 1 - eps))
    return through(x, [Activation("odds"), Activation("log")], memory_config)


@op(**_RECORDED_ONCE)
def xielu(
    input_tensor: Tensor, *, alpha_p: float = 0.8, alpha_n: float = 0.8, memory_config: MemoryConfig | None = None
) -> Tensor:
    return activated(input_tensor, "xielu", (alpha_p, alpha_n), memory_config)


@op(**_RECORDED_ONCE)
def rpow(input_tensor: Tensor, exponent: float, *, memory_config: MemoryConfig | None = None) -> Tensor:
    """Despite its name, ``exponent`` is the base."""
    return activated(input_tensor, "power_of_scalar", (exponent,), memory_config)


@op(inexact=ELSEWHERE)
def polygamma(input_tensor: Tensor, k: int, *, memory_config: MemoryConfig | None = None) -> Tensor:
    require(k in POLYGAMMA_ORDERS, "k must be from 1 to 11")
    return activated(input_tensor, f"polygamma_{k}", (), memory_config)


@op(**_RECORDED_ONCE)
def alt_complex_rotate90(input_tensor: Tensor, *, memory_config: MemoryConfig | None = None) -> Tensor:
    """Each pair of columns is a complex number, and is multiplied by i."""
    x = input_tensor
    require(x.shape[-1] % 2 == 0, "needs an even width")
    data = np.empty_like(x.data)
    data[..., 0::2], data[..., 1::2] = -x.data[..., 1::2], x.data[..., 0::2]
    return activated(x.like(data), "identity", (), memory_config)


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
