"""P4: elementwise ops."""

from collections.abc import Callable

import numpy as np
from scipy.special import erfc, expit

from ttport.probes import Outcome, Probe, Rig

probe = Probe("P4", "Elementwise ops", "Each result is within a unit in the last place of the true one.")

UNARY: dict[str, Callable[..., np.ndarray]] = {
    "relu": lambda x: np.maximum(x, 0),
    "neg": np.negative,
    "abs": np.abs,
    "floor": np.floor,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: x**-0.5,
    "reciprocal": np.reciprocal,
    "sigmoid": expit,
    "tanh": np.tanh,
    "silu": lambda x: x * expit(x),
    "gelu": lambda x: x * erfc(-x / np.sqrt(2)) / 2,
}
BINARY: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "lt": np.less,
    "ge": np.greater_equal,
    "eq": np.equal,
}
DTYPES = ("bfloat16", "float32")


@probe.sweep(UNARY)
def every_bfloat16(t: Rig, op: str) -> Outcome:
    x = t.every_bfloat16()
    return getattr(t.ttnn, op)(t.up(x)), t.judged(UNARY[op](x), x)


@probe.sweep(UNARY)
def unary_float32(t: Rig, op: str) -> Outcome:
    x = np.vstack([t.normal(40, 50, dtype="float32", scale=3), t.wide(20, 50, dtype="float32", exponents=(-30, 7))])
    x = np.abs(x) if op in ("log", "sqrt", "rsqrt") else x
    return getattr(t.ttnn, op)(t.up(x, "float32")), UNARY[op](x)


@probe.sweep(["sin", "cos"], DTYPES)
def trigonometry(t: Rig, op: str, dtype: str) -> Outcome:
    x = np.vstack([t.normal(40, 50, dtype=dtype, scale=4), t.wide(20, 50, dtype=dtype, exponents=(-30, 10))])
    return getattr(t.ttnn, op)(t.up(x, dtype)), getattr(np, op)(x)


@probe.case(tolerance=0.05)
def fast_exp(t: Rig) -> Outcome:
    x = t.uniform(40, 50, low=-100, high=10)
    return t.ttnn.exp(t.up(x), fast_and_approximate_mode=True), np.exp(x)


@probe.sweep(BINARY, DTYPES)
def binary(t: Rig, op: str, dtype: str) -> Outcome:
    a, b = t.normal(2, 40, 50, dtype=dtype), t.normal(2, 40, 50, dtype=dtype)
    b[0, :5] = a[0, :5]
    return getattr(t.ttnn, op)(t.up(a, dtype), t.up(b, dtype)), BINARY[op](a, b)


@probe.sweep(["add", "multiply", "divide", "maximum", "lt", "eq"], DTYPES)
def extremes(t: Rig, op: str, dtype: str) -> Outcome:
    """Every pair from the ends of the range, with zeros, infinities and NaN."""
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, 2.0**-130, 2.0**-126, -(2.0**-126), 2.0**127, 1.5 * 2.0**127]
    values = np.concatenate([special, t.wide(53, dtype=dtype)])
    a, b = np.meshgrid(values, values)
    return getattr(t.ttnn, op)(t.up(a[None], dtype), t.up(b[None], dtype)), t.judged(BINARY[op](a, b), a, b)[None]


@probe.sweep(["add", "multiply", "divide"], DTYPES)
def with_scalar(t: Rig, op: str, dtype: str) -> Outcome:
    x = t.normal(40, 50, dtype=dtype)
    return getattr(t.ttnn, op)(t.up(x, dtype), 0.3), BINARY[op](x, float(np.float32(0.3)))


@probe.sweep(DTYPES, tolerance=0)
def below_threshold(t: Rig, dtype: str) -> Outcome:
    x = t.rounded(np.tile(1 - np.arange(32) / 256, (32, 1)), dtype)  # holds 0.98828125
    return t.ttnn.lt(t.up(x, dtype), 0.99), x < 0.99


@probe.sweep(["subtract"], DTYPES, [(1, 50), (40, 1)])
@probe.case(["multiply", "bfloat16", (1, 1)])
def broadcast(t: Rig, op: str, dtype: str, shape: tuple[int, int]) -> Outcome:
    a, b = t.normal(2, 40, 50, dtype=dtype), t.normal(*shape, dtype=dtype)
    return getattr(t.ttnn, op)(t.up(a, dtype), t.up(b, dtype)), BINARY[op](a, b)


@probe.case(
    ["add", "float32", "bfloat16", None],
    ["add", "bfloat16", "float32", None],
    ["add", "bfloat16", "bfloat16", "float32"],
    ["add", "float32", "float32", "bfloat16"],
    ["multiply", "float32", "bfloat16", None],
    ["multiply", "bfloat16", "float32", None],
    ["multiply", "bfloat16", "bfloat16", "float32"],
)
@probe.case(["add", "bfloat8_b", "bfloat8_b", None], ["multiply", "bfloat8_b", "bfloat16", None], tolerance=0.03)
def mixed_formats(t: Rig, op: str, first: str, second: str, result: str | None) -> Outcome:
    a, b = t.normal(40, 50, dtype=first), t.normal(40, 50, dtype=second)
    return getattr(t.ttnn, op)(t.up(a, first), t.up(b, second), dtype=t.dtype(result)), BINARY[op](a, b)


@probe.case(["relu", "bfloat8_b"], ["sigmoid", "bfloat8_b"], tolerance=0.03)
def unary_block_format(t: Rig, op: str, dtype: str) -> Outcome:
    x = t.normal(40, 50)
    return getattr(t.ttnn, op)(t.up(x, dtype)), UNARY[op](x)


@probe.sweep(DTYPES)
def add_relu(t: Rig, dtype: str) -> Outcome:
    a, b = t.normal(40, 50, dtype=dtype), t.normal(40, 50, dtype=dtype)
    relu = t.ttnn.UnaryWithParam(t.ttnn.UnaryOpType.RELU)
    return t.ttnn.add(t.up(a, dtype), t.up(b, dtype), activations=[relu]), np.maximum(a + b, 0)


@probe.sweep(DTYPES, tolerance=0)
def where(t: Rig, dtype: str) -> Outcome:
    choice, a, b = t.normal(40, 50) > 0, t.normal(40, 50, dtype=dtype), t.normal(40, 50, dtype=dtype)
    return t.ttnn.where(t.up(choice, dtype), t.up(a, dtype), t.up(b, dtype)), np.where(choice, a, b)


@probe.sweep(DTYPES)
def clamp(t: Rig, dtype: str) -> Outcome:
    x = t.normal(40, 50, dtype=dtype)
    return t.ttnn.clamp(t.up(x, dtype), -0.3, 0.7), np.clip(x, float(np.float32(-0.3)), float(np.float32(0.7)))


@probe.sweep(["add", "multiply", "lt"], tolerance=0)
def integers(t: Rig, op: str) -> Outcome:
    a, b = t.random.randint(-40000, 40000, (2, 40, 50))
    return getattr(t.ttnn, op)(t.up(a, "int32"), t.up(b, "int32")), BINARY[op](a, b)


ACTIVATIONS: dict[str, tuple[dict[str, float], Callable[..., np.ndarray]]] = {
    "relu6": ({}, lambda x: x.clip(0, 6)),
    "leaky_relu": ({"negative_slope": 0.1}, lambda x: np.maximum(x, 0.1 * x)),
    "hardtanh": ({}, lambda x: x.clip(-1, 1)),
    "hardsigmoid": ({}, lambda x: (x / 6 + 0.5).clip(0, 1)),
    "hardswish": ({}, lambda x: x * (x / 6 + 0.5).clip(0, 1)),
    "square": ({}, np.square),
    "gelu": ({"fast_and_approximate_mode": True}, UNARY["gelu"]),
    "elu": ({}, lambda x: np.where(x < 0, np.expm1(x), x)),
    "softplus": ({}, lambda x: np.logaddexp(x, 0)),
    "mish": ({}, lambda x: x * np.tanh(np.logaddexp(x, 0))),
}


@probe.sweep(ACTIVATIONS, ["bfloat16"])
@probe.case(["hardswish", "float32"], ["leaky_relu", "float32"], ["mish", "float32"])
def activation(t: Rig, op: str, dtype: str) -> Outcome:
    x, (options, reference) = t.normal(40, 50, dtype=dtype, scale=3), ACTIVATIONS[op]
    return getattr(t.ttnn, op)(t.up(x, dtype), **options), reference(x)


@probe.case()
def fused_silu(t: Rig) -> Outcome:
    a, b = t.normal(2, 40, 50)
    silu = t.ttnn.UnaryWithParam(t.ttnn.UnaryOpType.SILU)
    return t.ttnn.add(t.up(a), t.up(b), activations=[silu]), UNARY["silu"](a + b)


if __name__ == "__main__":
    probe.main()
