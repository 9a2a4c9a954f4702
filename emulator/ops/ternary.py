"""Elementwise ops of three tensors, or of tensors and scalars."""

import numpy as np

from ttport.emulator.activation import Activation, activated, computed
from ttport.emulator.chip import formats
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16_BITS, FP32, DataType
from ttport.emulator.chip.sfpu import VectorUnit
from ttport.emulator.configs import Layout
from ttport.emulator.guards import require, require_modelled, warn_unless_exact, warn_unless_recorded
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.ops.binary import broadcast, combined
from ttport.emulator.ops.casts import typecast
from ttport.emulator.ops.movement import as_stored
from ttport.emulator.table import CORES, ELSEWHERE, op
from ttport.emulator.tensor import Tensor, padded_shape

_FLOAT_BOUND = float(np.finfo(np.float32).max)
_INTEGER_BOUND = 16775716  # what ttnn puts in place of a missing one
_OR_BLOCKS = f"with block formats; otherwise, {ELSEWHERE}"


@op(output="output_tensor", placement=CORES, inexact=f"on tensors of different dtypes, {ELSEWHERE}")
def where(
    predicate: Tensor,
    true_value: Tensor | float,
    false_value: Tensor | float,
    *,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    values = [x for x in (true_value, false_value) if isinstance(x, Tensor)]
    require(all(x.is_tiled for x in (predicate, *values)), "needs TILE_LAYOUT")
    if values:
        dtype = values[0].dtype
        require_modelled(values[-1].dtype is dtype, "where between tensors of different dtypes")
    else:
        are_whole = isinstance(true_value, int) and isinstance(false_value, int)
        are_whole &= predicate.platform.has_release(">=0.81.1")  # before, ttnn takes any scalar for a float
        dtype = FP32 if predicate.dtype.is_integer and not are_whole else predicate.dtype
    if values and predicate.dtype is not dtype:
        is_cast_first = predicate.dtype.is_integer and not dtype.is_integer
        require_modelled(is_cast_first, f"where of {predicate.dtype} between {dtype}")
        warn_unless_recorded(predicate.platform.arithmetic, "where on tensors of different dtypes")
    shape, spread = broadcast(predicate, *values)
    condition = spread.pop(0)
    if not predicate.dtype.is_integer:
        condition = condition.view(np.int32)  # so -0 is true
    choices = [
        spread.pop(0) if isinstance(x, Tensor) else dtype.storage.type(as_stored(x, dtype))
        for x in (true_value, false_value)
    ]
    data = np.broadcast_to(np.where(condition, *choices), padded_shape(shape, Layout.TILE))
    if not dtype.is_integer:
        data = apply(formats.pack, data, dtype=dtype)
    return predicate.like(np.ascontiguousarray(data), shape, dtype, memory_config=memory_config)


@op("clip", inexact=f"of integers or between tensors, {ELSEWHERE}")
@op(output="output_tensor", inexact=f"of integers or between tensors, {ELSEWHERE}")
def clamp(
    input_tensor: Tensor,
    min: Tensor | float | None = None,
    max: Tensor | float | None = None,
    *,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    x = input_tensor
    require(min is not None or max is not None, "needs a min or a max")
    if isinstance(min, Tensor) or isinstance(max, Tensor):
        warn_unless_recorded(x.platform.arithmetic, "clamp between tensors")
        return _between_tensors(x, min, max, memory_config)
    if x.dtype is DataType.INT32 and not isinstance(min, int) and not isinstance(max, int):
        x = typecast(x, FP32)
    bound = _INTEGER_BOUND if x.dtype.is_integer else _FLOAT_BOUND
    return activated(x, "clamp", (-bound if min is None else min, bound if max is None else max), memory_config)


def _between_tensors(
    x: Tensor, low: Tensor | float | None, high: Tensor | float | None, memory_config: MemoryConfig | None
) -> Tensor:
    require(all(bound is None or isinstance(bound, Tensor) for bound in (low, high)), "needs bounds of one kind")
    if low is not None and high is not None:
        assert isinstance(low, Tensor)
        capped = combined("minimum", x, high)
        inside = where(combined("eq", low, 0), activated(capped, "relu"), combined("maximum", capped, low))
        return where(combined("gt", low, high), high, inside, memory_config=memory_config)
    comparison, bound = ("le", high) if low is None else ("ge", low)
    assert bound is not None
    return where(combined(comparison, x, bound), x, bound, memory_config=memory_config)


def of_kernel(function: Activation, tensors: list[Tensor], memory_config: MemoryConfig | None) -> Tensor:
    """One kernel of the vector unit on tensors of one float format."""
    first = tensors[0]
    is_modelled = all(x.dtype is first.dtype and x.is_tiled for x in tensors) and not first.dtype.is_integer
    require_modelled(is_modelled, f"{function.name} but of tiled floats of one dtype")
    warn_unless_exact(not first.dtype.is_block, f"{function.name} of {first.dtype}")
    unit = VectorUnit(first.platform.arithmetic, first.dtype is FP32)
    function.check(unit, is_fused=False)
    shape, spread = broadcast(*tensors)
    return first.like(computed(function, spread, unit, first.dtype), shape, memory_config=memory_config)


@op(output="output_tensor", inexact=f"of integers with a value that they cannot hold; {_OR_BLOCKS}")
def addcmul(
    input_a: Tensor, input_b: Tensor, input_c: Tensor, *, value: float = 1.0, memory_config: MemoryConfig | None = None
) -> Tensor:
    if not input_a.dtype.is_integer:
        return of_kernel(Activation("addcmul", (value,)), [input_a, input_b, input_c], memory_config)
    warn_unless_recorded(input_a.platform.arithmetic, "addcmul of integers")
    whole = np.array(int(np.float32(value) if isinstance(value, float) else value)).astype(input_a.dtype.storage).item()
    warn_unless_exact(whole == value, "addcmul of integers with a value that they cannot hold")
    product = combined("multiply", combined("multiply", input_b, whole), input_c)
    return combined("add", input_a, product, memory_config=memory_config)


@op(output="output_tensor", inexact=_OR_BLOCKS)
def addcdiv(
    input_a: Tensor, input_b: Tensor, input_c: Tensor, *, value: float = 1.0, memory_config: MemoryConfig | None = None
) -> Tensor:
    return of_kernel(Activation("addcdiv", (value,)), [input_a, input_b, input_c], memory_config)


@op(output="output_tensor", inexact=_OR_BLOCKS)
def lerp(input: Tensor, end: Tensor, weight: Tensor | float, *, memory_config: MemoryConfig | None = None) -> Tensor:
    if isinstance(weight, Tensor):
        return of_kernel(Activation("lerp"), [input, end, weight], memory_config)
    stored = np.float32(weight)
    if input.dtype is not FP32:  # it is cut short to fill a tile of the accumulator
        stored = (stored.view(np.uint32) & np.uint32(BF16_BITS)).view(np.float32)
    return of_kernel(Activation("lerp", (float(stored),)), [input, end], memory_config)


@op(inexact=_OR_BLOCKS)
def isclose(
    input_tensor_a: Tensor,
    input_tensor_b: Tensor,
    *,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    return of_kernel(Activation("isclose", (rtol, atol, equal_nan)), [input_tensor_a, input_tensor_b], memory_config)


@op(output="output_tensor", inexact=_OR_BLOCKS)
def snake_beta(
    input_tensor: Tensor, alpha: Tensor, beta: Tensor, *, memory_config: MemoryConfig | None = None
) -> Tensor:
    return of_kernel(Activation("snake_beta"), [input_tensor, alpha, beta], memory_config)
