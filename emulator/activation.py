"""A function of the vector unit with its parameters, run alone, in a chain, or fused into another op."""

import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ttport.emulator.chip import activations, formats, functions
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import FP32, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.mode import ComputeMode
from ttport.emulator.chip.sfpu import VectorUnit
from ttport.emulator.configs import UnaryOpType, UnaryWithParam
from ttport.emulator.guards import require, require_modelled, warn_unless_exact, warn_unless_recorded
from ttport.emulator.kernels import KERNELS, formulas, integers, steps
from ttport.emulator.kernels.logarithms import LOG_SCALES
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.tensor import Tensor
from ttport.rules.platforms import Arithmetic

Given = UnaryWithParam | UnaryOpType | str
WHOLE_TILE = 4  # sigmoid's vector_mode

# ttnn's strings, where they stand for more than the type of the same name.
_STRINGS: dict[str, tuple[str, tuple[float, ...]]] = {
    **{name: (name, (True,)) for name in ("exp", "log", "log2", "log10")},
    "gelu": ("gelu", (False,)),
    "gelu_approx": ("gelu", (True,)),
    "mish_approx": ("mish", (True,)),
    "sigmoid_approx": ("sigmoid", (WHOLE_TILE, True)),
    "hardtanh": ("hardtanh", (-1.0, 1.0)),
    "softplus": ("softplus", (1.0, 20.0)),
    "selu": ("selu", (1.67326319, 1.05070102)),
}
_FUNCTION_OF_TYPE = {
    "abs": "absolute",
    "recip": "reciprocal",
    "hardtanh": "clamp",
    "clamp_tss": "clamp",
    "prelu_sfpu": "leaky_relu",
    "logical_not_unary": "logical_not",
    "power_iterative": "small_power",
    "remainder": "scalar_remainder",
    "fmod": "scalar_fmod",
    "add_unary_sfpu": "plus",
    "mul_unary_sfpu": "times",
    "rsub": "taken_from",
}
_WITH_FAST_FORM = ("exp", "gelu", "tanh", "mish", "erf", "sqrt", "rsqrt", "sigmoid")
_FAST_UNLESS_TOLD = ("gelu", "erf")
_IGNORING_THE_FLAG = ("log1p", "hardmish")
_PARAMETER_COUNTS = {
    **dict.fromkeys(("clamp", "selu", "softplus", "threshold"), 2),
    **dict.fromkeys(("leaky_relu", "elu", "celu", "softshrink", "hardshrink", "heaviside", "relu_max", "relu_min"), 1),
    **dict.fromkeys(("power", "small_power", "scalar_remainder", "scalar_fmod", "plus", "times", "taken_from"), 1),
    **dict.fromkeys(("maximum", "minimum", "fill", "round"), 1),
}
# The rest go by the accumulator.
_CHOSEN_BY_INPUT_FORMAT = ("elu", "celu", "selu", "softplus", "erf", "fast_erf", "i1", "digamma")
_WITH_OWN_PROGRAM = ("hardswish", "log_sigmoid", "lgamma")
_NEVER_AFTER_MATRIX_OPS = (
    *("tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "tanhshrink"),
    *("cbrt", "erfc", "erfinv", "i0", "i1", "digamma"),
)
_IN_MATMULS = (
    *("relu", "relu6", "silu", "gelu", "gelu_tanh", "sigmoid"),
    *("hardsigmoid", "hardtanh", "selu", "softplus", "tanh"),
)
_CHANGED_BY_APPROX_MODE = ("sqrt", "rsqrt", "fast_sqrt", "fast_rsqrt", "reciprocal", "softsign")


class Activation(NamedTuple):
    """``name`` is a function of ``chip`` or ``kernels``."""

    name: str
    parameters: tuple[float, ...] = ()

    @classmethod
    def of(cls, given: Given | None, in_matmul: bool = False) -> "Activation | None":
        return None if given is None else resolved(given, in_matmul)

    def __call__(self, unit: VectorUnit, x: Lanes) -> Lanes:
        return _stored(self.name, unit, x, *map(x.filled, self.parameters))

    def __repr__(self) -> str:
        """Compiled loops are cached under it."""
        return f"{self.name}{self.parameters}{_kernels_digest() if self.name in KERNELS else ''}"

    def check_fused(self, math: ComputeMode) -> None:
        """Inside a matmul or a convolution."""
        require_modelled(not _is_formula(self.name), f"{self.name} fused into this op")
        require_modelled(self.name not in _NEVER_AFTER_MATRIX_OPS, f"{self.name} fused into this op")
        is_changed = math.approximate and self.name in _CHANGED_BY_APPROX_MODE
        warn_unless_exact(not is_changed, f"a fused {self.name} with math_approx_mode")
        self.check(math.vector_unit, is_fused=True)

    def check(self, unit: VectorUnit, is_fused: bool) -> None:
        require_modelled(not (is_fused and self.name in _WITH_OWN_PROGRAM), f"a fused {self.name.upper()}")
        needs_float32_tanh = self.name == "gelu_tanh" or (self.name == "tanh" and unit.fp32)
        require_modelled(not (needs_float32_tanh and unit.arithmetic.wormhole), "float32 tanh on Wormhole")
        is_mixed = is_fused and unit.fp32 and self.name in _CHOSEN_BY_INPUT_FORMAT
        warn_unless_exact(not is_mixed, f"a fused {self.name} in float32")
        if self.name in KERNELS or self.name in formulas.EXACT:
            warn_unless_recorded(unit.arithmetic, self.name)


RELU = Activation("relu")
_STORE = Activation("stored")


def resolved(given: Given, in_matmul: bool = False) -> Activation:
    """The kernel that ttnn picks. Only a matmul's own fused GELU is accurate when it is given no parameter."""
    name, parameters = _type_and_parameters(given)
    require(not in_matmul or name in _IN_MATMULS, f"Unsupported UnaryOpType for fused activation: {name.upper()}")
    require_modelled(name != "typecast", "a fused TYPECAST")
    if name == "sigmoid":
        require_modelled(parameters[:1] in ((), (WHOLE_TILE,)), "sigmoid on part of each tile")
        parameters = parameters[1:]
    if name in _WITH_FAST_FORM:
        is_fast = any(parameters) if parameters else name in _FAST_UNLESS_TOLD and not in_matmul
        return Activation(f"fast_{name}" if is_fast else name)
    if name in LOG_SCALES:
        is_fast = any(parameters)
        is_plain = name == "log" and not is_fast
        return Activation("log") if is_plain else Activation("scaled_log", (LOG_SCALES[name], float(is_fast)))
    if name in _IGNORING_THE_FLAG or (name == "relu6" and parameters == (6.0,)):
        return Activation(name)
    if name == "sub_unary_sfpu":
        return Activation("plus", (-parameters[0],))
    if name == "div_unary_sfpu":
        return Activation("times", (inverse(parameters[0]),))
    name = _FUNCTION_OF_TYPE.get(name, name)
    require_modelled(len(parameters) == _PARAMETER_COUNTS.get(name, 0), f"{name} with the parameters {parameters}")
    require_modelled(name != "small_power" or parameters[0] in range(4), "POWER_ITERATIVE above 3")
    return Activation(name, parameters)


def _type_and_parameters(given: Given) -> tuple[str, tuple[float, ...]]:
    if isinstance(given, str):
        require_modelled(given in _STRINGS or given.upper() in UnaryOpType.__members__, f"the activation {given}")
        return _STRINGS.get(given, (given, ()))
    given = given if isinstance(given, UnaryWithParam) else UnaryWithParam(given)
    return given.op_type.name.lower(), tuple(map(float, given.parameters))


def inverse(value: float) -> float:
    """As ttnn's host code computes it."""
    with np.errstate(divide="ignore", over="ignore"):
        return float(np.float32(1) / np.float32(value))


@functools.cache
def _kernels_digest() -> str:
    sources = sorted(Path(steps.__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _is_formula(name: str) -> bool:
    return name in formulas.EXACT


def _stored(name: str, unit: VectorUnit, *operands: Lanes) -> Lanes:
    function = KERNELS.get(name) or getattr(activations, name, None) or getattr(functions, name)
    return unit.store(function(unit, *operands))


def _kernel(*operands: Lanes, function: Activation, unit: VectorUnit, dtype: DataType) -> Lanes:
    if function == _STORE:
        return formats.pack(unit.store(operands[0]), dtype)
    return formats.pack(_stored(function.name, unit, *operands), dtype)


def computed(function: Activation, operands: Sequence[np.ndarray], unit: VectorUnit, dtype: DataType) -> np.ndarray:
    """The function, and then the packer. With float32 that is what the accumulator holds."""
    name, parameters = function.name, [float(value) for value in function.parameters]
    if name == "identity":
        return operands[0] if dtype is FP32 else apply(_kernel, operands[0], function=_STORE, unit=unit, dtype=dtype)
    if not _is_formula(name):
        return apply(_kernel, *operands, *parameters, function=Activation(name), unit=unit, dtype=dtype)
    with np.errstate(all="ignore"):
        values = np.asarray(formulas.EXACT[name](*operands, *parameters), np.float32)
    return apply(_kernel, values, function=_STORE, unit=unit, dtype=dtype)


def chained(
    data: np.ndarray, chain: Sequence[Activation], unit: VectorUnit, dtype: DataType, is_fused: bool = False
) -> np.ndarray:
    """Between the functions, the values stay in the accumulator."""
    for place, function in enumerate(chain, 1):
        function.check(unit, is_fused)
        data = computed(function, [data], unit, dtype if place == len(chain) else FP32)
    return data


def on_integers(data: np.ndarray, chain: Sequence[Activation], dtype: DataType, arithmetic: Arithmetic) -> np.ndarray:
    for name, parameters in chain:
        require_modelled(name in integers.UNARY and dtype in integers.UNARY[name].dtypes, f"{name} of {dtype}")
        warn_unless_recorded(arithmetic, f"{name} of integers")
        scalars = [whole_scalar(value, dtype) for value in parameters]
        data = integers.UNARY[name].formula(data, *scalars).astype(dtype.storage)
    return data


def whole_scalar(value: float, dtype: DataType) -> np.ndarray:
    limits = np.iinfo(dtype.storage)
    is_whole = limits.min <= value <= limits.max and value == int(value)
    is_rounded = isinstance(value, float) and float(np.float32(value)) != value  # ttnn takes a float as float32
    require_modelled(is_whole and not is_rounded, f"the scalar {value} with {dtype}")
    return np.array(int(value), dtype.storage)


def through(x: Tensor, chain: Sequence[Activation], memory_config: MemoryConfig | None = None) -> Tensor:
    require(chain, "needs at least one function")
    for name, _ in chain:
        require_modelled(len(chain) == 1 or name not in _WITH_OWN_PROGRAM, f"{name.upper()} in a chain")
    arithmetic = x.platform.arithmetic
    if x.dtype.is_integer:
        return x.like(on_integers(x.data, chain, x.dtype, arithmetic), memory_config=memory_config)
    data = chained(x.data, chain, VectorUnit(arithmetic, x.dtype is FP32), x.dtype)
    return x.like(data, memory_config=memory_config)


def activated(
    x: Tensor, name: str, parameters: tuple[float, ...] = (), memory_config: MemoryConfig | None = None
) -> Tensor:
    return through(x, [Activation(name, parameters)], memory_config)
