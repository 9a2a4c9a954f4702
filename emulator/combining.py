"""ttnn's kernel for two tensors: functions on each, an operation on the matrix or vector unit, and more functions."""

from typing import NamedTuple

import numpy as np

from ttport.emulator.activation import RELU, Activation, chained, computed, on_integers, resolved
from ttport.emulator.chip import formats, fpu, functions, lanes, sfpu
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FP32, SIGN, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.mode import ComputeMode
from ttport.emulator.chip.sfpu import VectorUnit
from ttport.emulator.guards import require_modelled, warn_unless_recorded
from ttport.emulator.kernels import KERNELS, integers
from ttport.emulator.kernels.integers import COMPARISONS
from ttport.emulator.kernels.logarithms import LOG_SCALES
from ttport.emulator.ops.casts import converted
from ttport.rules.platforms import Arithmetic

Chain = tuple[Activation, ...]


class Operand(NamedTuple):
    data: np.ndarray
    dtype: DataType
    before: Chain = ()


class _Recipe(NamedTuple):
    core: str
    before_a: Chain = ()
    before_b: Chain = ()
    after: Chain = ()


def _just(name: str) -> Chain:
    return (resolved(name),)


_NEZ, _EXP, _EXP2, _SQUARE = _just("nez"), (Activation("exp"),), _just("exp2"), _just("square")
_COMPOSED = {
    "squared_difference": _Recipe("subtract", after=_SQUARE),
    "bias_gelu": _Recipe("add", after=_just("gelu_approx")),
    "logical_and": _Recipe("multiply", _NEZ, _NEZ, _NEZ),
    "logical_or": _Recipe("add", _NEZ, _NEZ, _NEZ),
    "logical_xor": _Recipe("subtract", _NEZ, _NEZ, _NEZ),
    "ldexp": _Recipe("multiply", before_b=_EXP2),
    "logaddexp": _Recipe("add", _EXP, _EXP, (Activation("log"),)),
    "logaddexp2": _Recipe("add", _EXP2, _EXP2, (Activation("scaled_log", (LOG_SCALES["log2"], 0.0)),)),
    "hypot": _Recipe("add", _SQUARE, _SQUARE, _just("sqrt")),
}
_ON_MATRIX_UNIT = {
    "rsub": _Recipe("add", before_a=_just("neg")),
    "divide": _Recipe("multiply", before_b=_just("recip")),
    **{name: _Recipe("subtract", after=_just(f"{name}z")) for name in COMPARISONS},
}
_WITH_BF16_BETWEEN = ("ldexp", "logaddexp", "logaddexp2")
_RECORDED_EVERYWHERE = ("add", "subtract", "multiply", "divide", "maximum", "minimum", *COMPARISONS)
_OF_FLOATS = (*_RECORDED_EVERYWHERE, *_COMPOSED, "rsub", "binary_power", "atan2", "remainder", "fmod", "xlogy")


def _uses_matrix_unit(name: str, a: DataType, b: DataType, is_fast: bool) -> bool:
    if a is b is FP32:
        return False
    if name == "multiply":
        return is_fast or a.is_block or b.is_block
    if name == "divide":
        return is_fast
    if name in COMPARISONS:
        return not a is b is BF16
    return name in ("add", "subtract", "rsub", *_COMPOSED)


def _on_vector_unit(unit: VectorUnit, name: str, a: Lanes, b: Lanes) -> Lanes:
    if name in COMPARISONS:
        a, b = formats.flush_to_plus_zero(a), formats.flush_to_plus_zero(b)
        holds, unordered = COMPARISONS[name](sfpu.rank(a), sfpu.rank(b)), formats.is_nan(a) | formats.is_nan(b)
        return lanes.where(holds | unordered if name == "ne" else holds & ~unordered, 1.0, 0)
    if name in ("add", "subtract"):
        return unit.add(a, b if name == "add" else b ^ SIGN)
    if name == "rsub":
        return unit.add(b, a ^ SIGN)
    if name in ("maximum", "minimum"):
        return sfpu.larger(a, b) if name == "maximum" else sfpu.smaller(a, b)
    return functions.multiply(unit, a, b) if name == "multiply" else functions.divide(unit, a, b)


def _kernel(
    a: Lanes, b: Lanes, name: str, math: ComputeMode, on_matrix_unit: bool, relu: bool, dtype: DataType
) -> Lanes:
    if not on_matrix_unit:
        result = math.vector_unit.store(_on_vector_unit(math.vector_unit, name, a, b))
    elif name == "multiply":
        result = fpu.multiply(a, b, math.phases, math.accumulator)
    else:
        result = getattr(fpu, name)(a, b, math.accumulator)
    return formats.pack(formats.relu(result) if relu else result, dtype)


def _prepared(x: Operand, own: Chain, math: ComputeMode, on_matrix_unit: bool, between: DataType) -> np.ndarray:
    """An operand after its functions, which write it back to memory."""
    chain = (*x.before, *own)
    if not chain:
        return x.data
    data = apply(formats.unpack, x.data) if on_matrix_unit else x.data
    return chained(data, chain, math.vector_unit, between, is_fused=True)


def of_floats(
    name: str, a: Operand, b: Operand, after: Chain, dtype: DataType, arithmetic: Arithmetic, is_fast: bool
) -> np.ndarray:
    require_modelled(name in _OF_FLOATS and dtype is not DataType.UINT8, f"{name} of {a.dtype} into {dtype}")
    on_matrix_unit = _uses_matrix_unit(name, a.dtype, b.dtype, is_fast)
    has_functions = bool(a.before or b.before) or after not in ((), (RELU,))
    is_rare = is_fast or dtype.is_integer or (on_matrix_unit and name in COMPARISONS)
    if name not in _RECORDED_EVERYWHERE or has_functions or is_rare:
        warn_unless_recorded(arithmetic, f"this {name}")
    recipe = (_ON_MATRIX_UNIT.get(name) if on_matrix_unit else None) or _COMPOSED.get(name, _Recipe(name))
    math = ComputeMode(arithmetic, 4, FP32 in (a.dtype, b.dtype, dtype) or dtype in (DataType.INT32, DataType.UINT32))
    has_functions_before = any((a.before, b.before, recipe.before_a, recipe.before_b))
    is_mixed = a.dtype is not b.dtype
    require_modelled(not (has_functions_before and is_mixed), f"this {name} of {a.dtype} and {b.dtype}")
    in_bf16 = on_matrix_unit and name in _WITH_BF16_BETWEEN
    left = _prepared(a, recipe.before_a, math, on_matrix_unit, BF16 if in_bf16 else a.dtype)
    right = _prepared(b, recipe.before_b, math, on_matrix_unit, BF16 if in_bf16 else b.dtype)

    after = (*recipe.after, *after)
    is_cast = dtype.is_integer or (a.dtype, dtype) == (FP32, BF16)
    packed = FP32 if is_cast else dtype
    relu = after == (RELU,) and recipe.core not in KERNELS  # the packer's own
    after = () if relu else after
    first = FP32 if after else packed
    if recipe.core in KERNELS:
        data = computed(Activation(recipe.core), [left, right], math.vector_unit, first)
    else:
        data = apply(
            _kernel, left, right, name=recipe.core, math=math, on_matrix_unit=on_matrix_unit, relu=relu, dtype=first
        )
    data = chained(data, after, math.vector_unit, packed, is_fused=True)
    return converted(data, FP32, dtype) if is_cast else data


def of_integers(
    name: str, a: Operand, b: Operand, after: Chain, dtype: DataType, arithmetic: Arithmetic, shape: tuple[int, ...]
) -> np.ndarray:
    source, what = a.dtype, f"{name} of {a.dtype} and {b.dtype} into {dtype}"
    require_modelled(source is b.dtype and name in integers.BINARY and dtype is not DataType.UINT8, what)
    formula, dtypes, goes_wrong = integers.BINARY[name]
    require_modelled(source in dtypes and (name != "divide" or (dtype is FP32 and not after)), what)
    if name not in _RECORDED_EVERYWHERE or not source is dtype is DataType.INT32:
        warn_unless_recorded(arithmetic, what)
    left, right = (on_integers(x.data, x.before, x.dtype, arithmetic) for x in (a, b))
    if goes_wrong:
        height, width = (1, 1, *shape)[-2:]
        wrong = np.atleast_2d(goes_wrong(left, right))[..., :height, :width]
        require_modelled(not wrong.any(), f"{name} of these integers, for which its kernel is not right")
    if name == "divide":
        floats = [left.astype(np.float32), right.astype(np.float32)]
        quotient = computed(Activation("integer_divide"), floats, VectorUnit(arithmetic, fp32=True), FP32)
        return np.where((left == right) & (left != 0), np.float32(1), quotient)
    with np.errstate(all="ignore"):
        data = formula(left, right).astype(source.storage)
    return converted(on_integers(data, after, source, arithmetic), source, dtype)
