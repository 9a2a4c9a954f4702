"""Elementwise ops of two or three tensors, with broadcasting."""

import operator
from collections.abc import Sequence

import numpy as np

from ttport.emulator.chip import formats, fpu, functions, lanes, sfpu
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FP32, SIGN, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.mode import ComputeMode
from ttport.emulator.chip.sfpu import VectorUnit
from ttport.emulator.configs import Layout, UnaryWithParam
from ttport.emulator.guards import require, require_modelled, warn_unless_exact
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.ops.movement import as_stored, to_layout
from ttport.emulator.ops.unary import RELU, Activation, activated
from ttport.emulator.table import CORES, Facts, Options, op
from ttport.emulator.tensor import Tensor, padded_shape
from ttport.rules.errors import RefusedError

_COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
_ON_INTEGERS = {
    **_COMPARISONS,
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "maximum", "minimum")},
}


def _on_vector_unit(unit: VectorUnit, name: str, a: Lanes, b: Lanes) -> Lanes:
    if name in _COMPARISONS:
        a, b = formats.flush_to_plus_zero(a), formats.flush_to_plus_zero(b)
        holds, unordered = _COMPARISONS[name](sfpu.rank(a), sfpu.rank(b)), formats.is_nan(a) | formats.is_nan(b)
        return lanes.where(holds | unordered if name == "ne" else holds & ~unordered, 1.0, 0)
    if name in ("add", "subtract"):
        return unit.add(a, b if name == "add" else b ^ SIGN)
    if name in ("maximum", "minimum"):
        return sfpu.larger(a, b) if name == "maximum" else sfpu.smaller(a, b)
    return functions.multiply(unit, a, b) if name == "multiply" else functions.divide(unit, a, b)


def _kernel(a: Lanes, b: Lanes, name: str, math: ComputeMode, dtypes: tuple[DataType, ...], relu: bool) -> Lanes:
    if name in ("add", "subtract") and dtypes[:2] != (FP32, FP32):
        result = getattr(fpu, name)(a, b, math.accumulator)
    elif name == "multiply" and (dtypes[0].is_block or dtypes[1].is_block):
        result = fpu.multiply(a, b, math.phases, math.accumulator)
    else:
        unit = math.vector_unit
        result = unit.store(_on_vector_unit(unit, name, a, b))
    if dtypes[0] is FP32 and dtypes[2] is BF16:  # a typecast is fused in
        result = formats.bf16_nearest_even(result)
    return formats.pack(formats.relu(result) if relu else result, dtypes[2])


def broadcast(*tensors: Tensor) -> tuple[tuple[int, ...], list[np.ndarray]]:
    """The common shape, and each tensor's padded data in a form that NumPy broadcasts to its padded shape."""
    try:
        shape = np.broadcast_shapes(*(x.shape for x in tensors))
    except ValueError:
        raise RefusedError(f"cannot broadcast {' with '.join(str(x.shape) for x in tensors)}") from None
    spread = []
    for x in tensors:
        require(x.device(), "the tensors must be on the device")
        data = x.data
        if x.is_tiled:
            (height, width), (rows, columns) = (1, 1, *x.shape)[-2:], (1, 1, *shape)[-2:]
            data = data[..., : 1 if height < rows else None, : 1 if width < columns else None]
        spread.append(data)
    return shape, spread


def combined(
    name: str,
    a: Tensor,
    b: Tensor | float,
    dtype: DataType | None = None,
    memory_config: MemoryConfig | None = None,
    activations: Sequence[UnaryWithParam] = (),
) -> Tensor:
    dtype = dtype or a.dtype
    fused = [function for activation in activations or () if (function := Activation.of(activation))]
    warn_unless_exact(fused in ([], [RELU]), f"{name} with a fused activation other than ReLU")
    if isinstance(b, Tensor):
        if memory_config is None and b.is_sharded() and not a.is_sharded():
            memory_config = b.memory_config()
        if a.layout is not b.layout or a.is_sharded() or b.is_sharded():
            a, b = to_layout(a, Layout.TILE), to_layout(b, Layout.TILE)
        shape, (left, right) = broadcast(a, b)
        dtypes = (a.dtype, b.dtype, dtype)
    else:
        shape, left, right = a.shape, a.data, np.array(as_stored(b, a.dtype), a.dtype.storage)
        dtypes = (a.dtype, BF16 if a.dtype.is_block else a.dtype, dtype)
    if any(kind.is_integer for kind in dtypes):
        usual = set(dtypes) == {DataType.INT32} and name in _ON_INTEGERS and not fused
        require_modelled(usual and not isinstance(b, float), f"{name} of {dtypes[0]} and {dtypes[1]} into {dtype}")
        data = _ON_INTEGERS[name](left, right).astype(np.int32)
    else:
        math = ComputeMode(a.platform.arithmetic, 4, FP32 in dtypes)
        data = apply(_kernel, left, right, name=name, math=math, dtypes=dtypes, relu=fused == [RELU])
    result = a.like(data, shape, dtype, memory_config=memory_config)
    if fused != [RELU]:
        for function in fused:
            result = activated(result, *function)
    return result


_FUSED_BEFORE: Options = {"input_tensor_a_activations": (), "input_tensor_b_activations": ()}
_USUAL: Facts = {
    "placement": CORES,
    "unmodelled": {**_FUSED_BEFORE, "sub_device_id": None},
    "inexact": "with a fused activation other than ReLU",
}
_ADDING: Facts = {**_USUAL, "only_on": {">=0.81.1": {"fast_and_approximate_mode": True}}}
_MULTIPLYING: Facts = {**_USUAL, "unmodelled": {**_USUAL["unmodelled"], "fast_and_approximate_mode": False}}
_DIVIDING: Facts = {
    **_USUAL,
    "unmodelled": {**_MULTIPLYING["unmodelled"], "rounding_mode": None},
    "other_names": {"value": "input_tensor_b"},
}
_CHOOSING: Facts = {
    "unmodelled": _FUSED_BEFORE,
    "other_names": {"input_b": "input_tensor_b"},
    "inexact": _USUAL["inexact"],
}


def _enter(name: str, facts: Facts, *aliases: str) -> None:
    facts = {**facts, "aliases": aliases, "output": "output_tensor"}

    @op(name, **facts)
    def run(
        input_tensor_a: Tensor,
        input_tensor_b: Tensor | float,
        *,
        dtype: DataType | None = None,
        memory_config: MemoryConfig | None = None,
        activations: Sequence[UnaryWithParam] = (),
    ) -> Tensor:
        return combined(name, input_tensor_a, input_tensor_b, dtype, memory_config, activations)


def _enter_in_place(name: str, facts: Facts, *aliases: str) -> None:
    facts = {**facts, "aliases": aliases, "output": "input_tensor_a"}

    @op(f"{name}_", **facts)
    def run(
        input_tensor_a: Tensor, input_tensor_b: Tensor | float, *, activations: Sequence[UnaryWithParam] = ()
    ) -> Tensor:
        return combined(name, input_tensor_a, input_tensor_b, activations=activations)


_enter("add", _ADDING)
_enter("subtract", _ADDING, "sub")
_enter("multiply", _MULTIPLYING, "mul")
_enter("divide", _DIVIDING, "div")
_enter("maximum", _CHOOSING)
_enter("minimum", _CHOOSING)
for _name in _COMPARISONS:
    _enter(_name, _USUAL)
_enter_in_place("add", _ADDING)
_enter_in_place("subtract", _ADDING, "sub_")
_enter_in_place(
    "multiply", {**_MULTIPLYING, "other_names": {"input_a": "input_tensor_a", "input_b": "input_tensor_b"}}, "mul_"
)


@op(output="output_tensor", placement=CORES)
def where(
    predicate: Tensor,
    true_value: Tensor | float,
    false_value: Tensor | float,
    *,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    tensors = [x for x in (predicate, true_value, false_value) if isinstance(x, Tensor)]
    require(all(x.is_tiled for x in tensors), "needs TILE_LAYOUT")
    require_modelled(all(x.dtype is predicate.dtype for x in tensors), "where on tensors of different dtypes")
    only_scalars = len(tensors) == 1
    dtype = FP32 if only_scalars and predicate.dtype.is_integer else predicate.dtype
    shape, spread = broadcast(*tensors)
    condition = spread.pop(0) != 0
    choices = [
        spread.pop(0) if isinstance(x, Tensor) else dtype.storage.type(as_stored(x, dtype))
        for x in (true_value, false_value)
    ]
    data = np.broadcast_to(np.where(condition, *choices), padded_shape(shape, Layout.TILE))
    if not dtype.is_integer:
        data = apply(formats.pack, data, dtype=dtype)
    return predicate.like(np.ascontiguousarray(data), shape, dtype, memory_config=memory_config)
