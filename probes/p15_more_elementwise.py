"""P15: the rarer elementwise ops, integers, and functions that are fused into other ops."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from ttport.probes import Outcome, Probe, Rig
from ttport.rules.platforms import PLATFORMS
from ttport.targets import Tensor

probe = Probe("P15", "More elementwise ops", "Each result is near the true one.", recorded_on=PLATFORMS[:1])

Reference = Callable[..., Any]  # NumPy's own return types vary
DTYPES = ("bfloat16", "float32")
ENDS = [0.0, -0.0, np.inf, -np.inf, np.nan, 2.0**-130, -(2.0**-130), 2.0**-126, 2.0**127, -(2.0**127)]
SPECIAL = [*ENDS, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5, 2.0, 3.0, -2.0, -3.0]
SIGMOID = special.expit


def gelu(x: np.ndarray) -> np.ndarray:
    return np.asarray(x * special.ndtr(x))


def mish(x: np.ndarray) -> np.ndarray:
    return np.asarray(x * np.tanh(np.logaddexp(x, 0)))


def floats(t: Rig, dtype: str) -> np.ndarray:
    """Every bfloat16, or a spread of float32 with its special values."""
    if dtype == "bfloat16":
        return t.every_bfloat16()
    x = np.vstack([t.normal(32, 64, dtype=dtype, scale=3), t.wide(32, 64, dtype=dtype, exponents=(-30, 30))])
    x[-1, : len(SPECIAL)] = SPECIAL
    return x


def operands(t: Rig, dtype: str, count: int = 2) -> list[np.ndarray]:
    """Ordinary values, and then every pair of special ones."""
    values = np.concatenate([SPECIAL, t.wide(32 - len(SPECIAL), dtype=dtype)])
    across, down = np.meshgrid(values, values)
    return [np.vstack([t.normal(96, 32, dtype=dtype, scale=3), pairs]) for pairs in (across, down, across.T[::-1])][
        :count
    ]


def integers(t: Rig, dtype: str) -> list[np.ndarray]:
    """Small values, values of every size, and then every pair of the format's ends."""
    limits = np.iinfo(dtype)
    ends = [0, 1, 2, 3, 31, 32, 33, 255, -1, -2, -7, limits.max, limits.max - 1, limits.max // 2 + 1, limits.min + 1]
    values = np.concatenate([ends, t.random.randint(limits.min, limits.max, 32 - len(ends), np.int64)])
    made = []
    for pairs in np.meshgrid(values, values):
        small = t.random.randint(max(limits.min, -40), 40, (32, 32))
        any_size = t.random.randint(limits.min, limits.max, (32, 32), np.int64) >> t.random.randint(
            0, limits.bits, (32, 32)
        )
        made.append(np.vstack([small, any_size, pairs]).astype(dtype))
    return made


def moderate(t: Rig, reference: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
    """Judged on moderate inputs only, as huge results would drown the rest. All are compared with the emulator."""
    sizes = np.abs(inputs)
    is_moderate = ((sizes > 2.0**-10) & (sizes < 16)).all(0)
    return np.where(is_moderate, t.judged(np.asarray(reference, np.float64), *inputs), np.nan)


def fused(t: Rig, name: str, *parameters: float) -> object:
    return t.ttnn.UnaryWithParam(getattr(t.ttnn.UnaryOpType, name), *parameters)


# Each op's reference, and its other arguments.
UNARY: dict[str, tuple[Reference, dict[str, float]]] = {
    "elu": (lambda x: np.where(x < 0, np.expm1(x), x), {}),
    "celu": (lambda x: np.where(x < 0, np.expm1(x), x), {}),
    "selu": (lambda x: 1.0507 * np.where(x < 0, 1.67326 * np.expm1(x), x), {}),
    "softplus": (lambda x: np.logaddexp(x, 0), {}),
    "mish": (mish, {}),
    "erf": (special.erf, {}),
    "exp2": (np.exp2, {}),
    "expm1": (np.expm1, {}),
    "log2": (np.log2, {}),
    "log10": (np.log10, {}),
    "log1p": (np.log1p, {}),
    "softsign": (lambda x: x / (1 + abs(x)), {}),
    "hardmish": (lambda x: x * (x / 2 + 1).clip(0, 1), {}),
    "softshrink": (lambda x: x - x.clip(-0.5, 0.5), {}),
    "hardshrink": (lambda x: np.where(abs(x) > 0.5, x, 0), {}),
    "heaviside": (lambda x: np.heaviside(x, 0.3), {"value": 0.3}),
    "threshold": (lambda x: np.where(x > 0.3, x, 0.7), {"threshold": 0.3, "value": 0.7}),
    "relu_max": (lambda x: x.clip(0, 1.3), {"upper_limit": 1.3}),
    "relu_min": (lambda x: x.clip(0.3), {"lower_limit": 0.3}),
    "prelu": (lambda x: np.maximum(x, 0.3 * x), {"weight": 0.3}),
    "fill": (lambda x: np.full_like(x, 0.3), {"fill_value": 0.3}),
    "round": (lambda x: x.round(2), {"decimals": 2}),
    "frac": (lambda x: x - np.trunc(x), {}),
    "identity": (np.copy, {}),
    "logit": (lambda x: special.logit(x.clip(0.01, 0.99)), {"eps": 0.01}),
    **{name: (getattr(np, name), {}) for name in ("ceil", "trunc", "sign", "signbit", "logical_not")},
    **{name: (getattr(np, name), {}) for name in ("isnan", "isinf", "isposinf", "isneginf", "isfinite")},
    "eqz": (lambda x: x == 0, {}),
    "nez": (lambda x: x != 0, {}),
    "ltz": (lambda x: x < 0, {}),
    "lez": (lambda x: x <= 0, {}),
    "gtz": (lambda x: x > 0, {}),
    "gez": (lambda x: x >= 0, {}),
}


@probe.sweep(UNARY, DTYPES, tolerance=0.02)
def unary(t: Rig, op: str, dtype: str) -> Outcome:
    x, (reference, options) = floats(t, dtype), UNARY[op]
    return getattr(t.ttnn, op)(t.up(x, dtype), **options), moderate(t, reference(x), x)


FAST: dict[str, Reference] = {
    "tanh": np.tanh,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: x**-0.5,
    "log": np.log,
    "mish": mish,
    "erf": special.erf,
    "sigmoid_accurate": SIGMOID,
}


@probe.sweep(FAST, tolerance=0.1)
def fast(t: Rig, op: str) -> Outcome:
    x = t.every_bfloat16()
    return getattr(t.ttnn, op)(t.up(x), fast_and_approximate_mode=True), moderate(t, FAST[op](x), x)


@probe.sweep(DTYPES, tolerance=0.1)
def sigmoid_by_lines(t: Rig, dtype: str) -> Outcome:
    x = floats(t, dtype)
    return t.ttnn.sigmoid(t.up(x, dtype), mode=t.ttnn.SigmoidMode.FastApproximate), moderate(t, SIGMOID(x), x)


@probe.case()
def sigmoid_of_left_faces(t: Rig) -> Outcome:
    x = t.normal(40, 64)
    return t.ttnn.sigmoid(t.up(x), vector_mode=2), np.where(np.arange(64) % 32 < 16, SIGMOID(x), x)


@probe.sweep(DTYPES)
def gelu_by_tanh(t: Rig, dtype: str) -> Outcome:
    x = floats(t, dtype)
    return t.ttnn.gelu(t.up(x, dtype), variant=t.ttnn.GeluVariant.Tanh), moderate(t, gelu(x), x)


BINARY: dict[str, Reference] = {
    "pow": np.power,
    "atan2": np.arctan2,
    "remainder": np.remainder,
    "fmod": np.fmod,
    "rsub": lambda a, b: b - a,
    "logical_and": np.logical_and,
    "logical_or": np.logical_or,
    "logical_xor": np.logical_xor,
    "squared_difference": lambda a, b: (a - b) ** 2,
    "logaddexp": np.logaddexp,
    "ldexp": lambda a, b: a * 2**b,
    "bias_gelu": lambda a, b: gelu(a + b),
    "hypot": np.hypot,
    "floor_div": np.floor_divide,
}


@probe.sweep(BINARY, DTYPES, tolerance=0.05)
def binary(t: Rig, op: str, dtype: str) -> Outcome:
    a, b = operands(t, dtype)
    return getattr(t.ttnn, op)(t.up(a, dtype), t.up(b, dtype)), moderate(t, BINARY[op](a, b), a, b)


@probe.sweep(["pow"], [2, 3, 2.5, -3, 1.7], DTYPES)
@probe.sweep(["remainder"], [1.7], DTYPES, tolerance=0.1)
@probe.sweep(["fmod"], [-1.7], DTYPES, tolerance=0.1)
@probe.sweep(["maximum", "rsub", "floor_div"], [0.3], DTYPES, tolerance=0.05)
def with_scalar(t: Rig, op: str, scalar: float, dtype: str) -> Outcome:
    x, reference = floats(t, dtype), BINARY.get(op, np.maximum)
    return getattr(t.ttnn, op)(t.up(x, dtype), scalar), moderate(t, reference(x, scalar), x)


TERNARY: dict[str, tuple[Reference, dict[str, float]]] = {
    "addcmul": (lambda a, b, c: a + 0.3 * b * c, {"value": 0.3}),
    "addcdiv": (lambda a, b, c: a + 0.3 * b / c, {"value": 0.3}),
    "lerp": (lambda a, b, c: a + c * (b - a), {}),
}


@probe.sweep(TERNARY, DTYPES)
def ternary(t: Rig, op: str, dtype: str) -> Outcome:
    inputs, (reference, options) = operands(t, dtype, 3), TERNARY[op]
    return getattr(t.ttnn, op)(*(t.up(x, dtype) for x in inputs), **options), moderate(t, reference(*inputs), *inputs)


ON_INTEGERS: dict[str, Reference] = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "maximum", "bitwise_and", "logical_and")},
    "lt": np.less,
    "eq": np.equal,
    "squared_difference": lambda a, b: (a - b) ** 2,
    "gcd": np.gcd,
    "divide": np.divide,
    "remainder": np.remainder,
    "fmod": np.fmod,
    "rsub": lambda a, b: b - a,
    "bitwise_xor": np.bitwise_xor,
}


@probe.sweep(["add", "subtract", "multiply", "lt", "eq", "bitwise_and", "logical_and"], ["int32", "uint32", "uint16"])
@probe.sweep(["maximum"], ["int32", "uint32"])
@probe.sweep(["squared_difference", "gcd", "divide", "remainder", "fmod", "rsub", "bitwise_xor"], ["int32"])
def binary_of_integers(t: Rig, op: str, dtype: str) -> Outcome:
    a, b = integers(t, dtype)
    reference = np.where(b == 0, np.nan, ON_INTEGERS[op](a, b))
    return getattr(t.ttnn, op)(t.up(a, dtype), t.up(b, dtype)), reference


@probe.sweep(["bitwise_left_shift", "bitwise_right_shift", "logical_right_shift"], ["int32", "uint32"])
@probe.sweep(["bitwise_left_shift", "bitwise_right_shift"], ["uint16"])
def shift(t: Rig, op: str, dtype: str) -> Outcome:
    """``bitwise_right_shift`` reads the top bit of a uint32 as a sign."""
    x = integers(t, dtype)[0]
    count = t.random.randint(0, 32, x.shape)
    wide = x.astype(np.uint32 if op == "logical_right_shift" else np.int32).astype(np.int64)
    reference = wide << count if "left" in op else wide >> count
    return getattr(t.ttnn, op)(t.up(x, dtype), t.up(count, dtype)), reference.astype(dtype)


@probe.sweep(["floor", "trunc"], tolerance=0)
def integer_quotient(t: Rig, mode: str) -> Outcome:
    a, b = integers(t, "int32")
    b[b == 0] = 7
    return t.ttnn.divide(t.up(a, "int32"), t.up(b, "int32"), rounding_mode=mode), getattr(np, mode)(a / b)


OF_INTEGERS: dict[str, tuple[Reference, tuple[int, ...]]] = {
    **{name: (getattr(np, name), ()) for name in ("abs", "square", "logical_not", "bitwise_not", "signbit")},
    **{name: (UNARY[name][0], ()) for name in ("eqz", "ltz", "gez", "lez", "gtz")},
    "neg": (np.negative, ()),
    "relu": (lambda x: x.clip(0), ()),
    "relu_max": (lambda x: x.clip(0, 9), (9,)),
    "relu_min": (lambda x: x.clip(9), (9,)),
    "clamp": (lambda x: x.clip(-5, 9), (-5, 9)),
    "minimum": (lambda x: np.minimum(x, 9), (9,)),
    "remainder": (lambda x: x % 9, (9,)),
    "bitwise_or": (lambda x: x | 9, (9,)),
}


@probe.sweep(OF_INTEGERS, ["int32"], tolerance=0)
@probe.sweep(["relu", "square"], ["uint32"], tolerance=0)
@probe.sweep(["relu_max", "logical_not"], ["uint16"], tolerance=0)
def unary_of_integers(t: Rig, op: str, dtype: str) -> Outcome:
    x, (reference, scalars) = integers(t, dtype)[0], OF_INTEGERS[op]
    return getattr(t.ttnn, op)(t.up(x, dtype), *scalars), reference(x)


@probe.sweep([*DTYPES, "int32", "uint16"], ["uint8"])
@probe.sweep(["uint8"], [*DTYPES, "int32", "uint16"])
def cast_with_uint8(t: Rig, source: str, dtype: str) -> Outcome:
    x = integers(t, source)[0] if "int" in source else floats(t, source)
    return t.ttnn.typecast(t.up(x, source), t.dtype(dtype)), np.where((x >= 0) & (x < 256), np.trunc(x), np.nan)


@probe.case(["add", "bfloat16"], ["add", "bfloat8_b"], ["multiply", "float32"], tolerance=0.05)
def functions_around(t: Rig, op: str, dtype: str) -> Outcome:
    a, b = t.normal(40, 50, dtype=dtype), t.normal(40, 50, dtype=dtype)
    around = {"input_tensor_b_activations": [fused(t, "SILU")], "activations": [fused(t, "TANH")]}
    return getattr(t.ttnn, op)(t.up(a, dtype), t.up(b, dtype), **around), np.tanh(getattr(np, op)(a, b * SIGMOID(b)))


FUSED: dict[str, Reference] = {
    "SILU": lambda x: x * SIGMOID(x),
    "SIGMOID": SIGMOID,
    "GELU": gelu,
    "HARDSWISH": lambda x: x * (x / 6 + 0.5).clip(0, 1),
}


@probe.case()
def hardswish_after_add(t: Rig) -> Outcome:
    a, b = t.normal(2, 40, 50)
    return t.ttnn.add(t.up(a), t.up(b), activations=[fused(t, "HARDSWISH")]), FUSED["HARDSWISH"](a + b)


@probe.case(
    ["SILU", "HiFi4+approx"], ["SIGMOID", "HiFi4+approx"], ["GELU", "HiFi4"], ["HARDSWISH", "HiFi4"], tolerance=0.05
)
def after_convolution(t: Rig, name: str, mode: str) -> Outcome:
    x, weights = t.normal(1, 1, 64, 32), t.normal(32, 32, 3, 3, scale=0.1)
    config = t.ttnn.Conv2dConfig(
        weights_dtype=t.ttnn.bfloat16, activation=fused(t, name), shard_layout=t.ttnn.TensorMemoryLayout.HEIGHT_SHARDED
    )
    result = t.ttnn.conv2d(
        input_tensor=t.up(x),
        weight_tensor=t.host(weights),
        device=t.device,
        **{"in_channels": 32, "out_channels": 32, "batch_size": 1, "input_height": 8, "input_width": 8},
        **{"kernel_size": (3, 3), "stride": (1, 1), "padding": (1, 1)},
        conv_config=config,
        compute_config=t.config(mode),
    )
    image = np.pad(x.reshape(8, 8, 32), ((1, 1), (1, 1), (0, 0)))
    patches = np.lib.stride_tricks.sliding_window_view(image, (3, 3), (0, 1))
    sums = np.einsum("hwcij,ocij->hwo", patches, weights).reshape(x.shape)
    return result, FUSED[name](sums)


@probe.sweep(["multiply", "divide"], tolerance=0.05)
def on_matrix_unit(t: Rig, op: str) -> Outcome:
    a, b = operands(t, "bfloat16")
    return getattr(t.ttnn, op)(t.up(a), t.up(b), fast_and_approximate_mode=True), moderate(
        t, getattr(np, op)(a, b), a, b
    )


@probe.case(
    ["lt", "bfloat16", "float32", None],
    ["lt", "bfloat8_b", "bfloat8_b", None],
    ["lt", "bfloat16", "bfloat16", "uint16"],
    ["eq", "float32", "float32", "uint32"],
    ["logical_and", "bfloat16", "bfloat8_b", None],
    ["ldexp", "bfloat8_b", "bfloat8_b", None],
    tolerance=0.2,
)
def other_formats(t: Rig, op: str, first: str, second: str, result: str | None) -> Outcome:
    a, b = t.normal(40, 50, dtype=first), t.normal(40, 50, dtype=second)
    b[:5] = t.rounded(a[:5], second)
    reference = (BINARY | ON_INTEGERS)[op](a, b)
    return getattr(t.ttnn, op)(t.up(a, first), t.up(b, second), dtype=t.dtype(result)), reference


@probe.case(["int32", "bfloat16"], ["bfloat8_b", "bfloat16"], ["bfloat16", "bfloat8_b"], tolerance=0.03)
def where_by_other_format(t: Rig, first: str, dtype: str) -> Outcome:
    choice = t.normal(40, 50) > 0
    a, b = t.normal(40, 50), t.normal(40, 50)
    return t.ttnn.where(t.up(choice, first), t.up(a, dtype), t.up(b, dtype)), np.where(choice, a, b)


@probe.sweep(["tensors", "one scalar", "scalars"])
def where_by_minus_zero(t: Rig, form: str) -> Outcome:
    """The device takes it for true."""
    choice, a = t.random.choice([0.0, -0.0, 1.0, 1.0], (32, 32)), np.full((32, 32), 2.0)
    chosen = 2.0 if form == "scalars" else t.up(a)
    return t.ttnn.where(t.up(choice), chosen, t.up(-a) if form == "tensors" else -2.0), np.where(choice, a, np.nan)


# The call on three tensors, and its reference.
COMPOSITES: dict[str, tuple[Callable[..., Tensor], Reference]] = {
    "clamp": (lambda ttnn, a, b, c: ttnn.clamp(a, b, c), np.clip),
    "isclose": (
        lambda ttnn, a, b, _: ttnn.isclose(a, b, rtol=0.3, atol=0.2),
        lambda a, b, _: np.isclose(a, b, 0.3, 0.2),
    ),
    "addalpha": (lambda ttnn, a, b, _: ttnn.addalpha(a, b, 0.3), lambda a, b, _: a + 0.3 * b),
    "lerp": (lambda ttnn, a, b, _: ttnn.lerp(a, b, 0.3), lambda a, b, _: a + 0.3 * (b - a)),
    "div_no_nan": (lambda ttnn, a, b, _: ttnn.div_no_nan(a, b), lambda a, b, _: a / b),
    "rpow": (lambda ttnn, a, *_: ttnn.pow(1.7, a), lambda a, *_: 1.7**a),
    "polyval": (lambda ttnn, a, *_: ttnn.polyval(a, [0.3, 1.1, 2.0]), lambda a, *_: 0.3 * a**2 + 1.1 * a + 2),
    "deg2rad": (lambda ttnn, a, *_: ttnn.deg2rad(a), lambda a, *_: np.deg2rad(a)),
    "swiglu": (lambda ttnn, a, *_: ttnn.swiglu(a), lambda a, *_: a[..., :32] * a[..., 32:] * SIGMOID(a[..., 32:])),
    "geglu": (lambda ttnn, a, *_: ttnn.geglu(a), lambda a, *_: a[..., :32] * gelu(a[..., 32:])),
}


@probe.sweep(COMPOSITES, ["bfloat16"], tolerance=0.05)
@probe.sweep(["addalpha", "div_no_nan"], ["float32"])
def composite(t: Rig, op: str, dtype: str) -> Outcome:
    inputs, (run, reference) = t.normal(3, 1, 1, 64, 64, dtype=dtype), COMPOSITES[op]
    result = run(t.ttnn, *(t.up(x, dtype) for x in inputs))
    return result, reference(*inputs)


# The emulator has only their formulas. Each has a range of inputs.
CLOSE: dict[str, tuple[Reference, float, float]] = {
    "tan": (np.tan, -1.4, 1.4),
    **{f"a{name}": (getattr(np, f"arc{name}"), -0.99, 0.99) for name in ("sin", "cos", "tanh")},
    **{f"a{name}": (getattr(np, f"arc{name}"), -9, 9) for name in ("tan", "sinh")},
    **{name: (getattr(np, name), -5, 5) for name in ("sinh", "cosh", "cbrt")},
    **{name: (getattr(special, name), -5, 5) for name in ("erfc", "i0", "i1")},
    "acosh": (np.arccosh, 1, 9),
    "erfinv": (special.erfinv, -0.99, 0.99),
    "lgamma": (special.gammaln, 0.1, 9),
    "digamma": (special.digamma, 0.1, 9),
    "log_sigmoid": (special.log_expit, -9, 9),
    "tanhshrink": (lambda x: x - np.tanh(x), -5, 5),
}


@probe.sweep(CLOSE, tolerance=0.02)
def by_formula(t: Rig, op: str) -> Outcome:
    reference, low, high = CLOSE[op]
    x = t.uniform(32, 64, low=low, high=high)
    return getattr(t.ttnn, op)(t.up(x)), reference(x)


if __name__ == "__main__":
    probe.main()
