"""Elementwise ops of two tensors, with broadcasting."""

from collections.abc import Sequence

import numpy as np

from ttport.emulator.activation import Given, activated, resolved, whole_scalar
from ttport.emulator.chip.formats import BF16, FP32, DataType
from ttport.emulator.choices import ttnn_choices
from ttport.emulator.combining import Chain, Operand, of_floats, of_integers
from ttport.emulator.configs import Layout
from ttport.emulator.guards import require, require_modelled
from ttport.emulator.kernels.integers import COMPARISONS
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.ops.casts import typecast
from ttport.emulator.ops.movement import as_stored, to_layout
from ttport.emulator.table import CORES, ELSEWHERE, Facts, op
from ttport.emulator.tensor import Tensor
from ttport.rules.errors import RefusedError

Fused = Sequence[Given]
_ROUNDINGS = ("floor", "trunc")


def broadcast(*tensors: Tensor) -> tuple[tuple[int, ...], list[np.ndarray]]:
    """The common shape, and each tensor's padded data in a form that NumPy broadcasts to its padded shape."""
    require(all(x.device() for x in tensors), "the tensors must be on the device")
    if all(x.shape == tensors[0].shape for x in tensors[1:]):
        return tensors[0].shape, [x.data for x in tensors]
    try:
        shape = np.broadcast_shapes(*(x.shape for x in tensors))
    except ValueError:
        raise RefusedError(f"cannot broadcast {' with '.join(str(x.shape) for x in tensors)}") from None
    spread = []
    for x in tensors:
        data = x.data
        if x.is_tiled:
            (height, width), (rows, columns) = (1, 1, *x.shape)[-2:], (1, 1, *shape)[-2:]
            data = data[..., : 1 if height < rows else None, : 1 if width < columns else None]
        spread.append(data)
    return shape, spread


def _chain(given: Fused | None) -> Chain:
    return tuple(map(resolved, given or ()))


def _widened(x: Tensor) -> Tensor:
    return typecast(x, DataType.UINT16) if x.dtype is DataType.UINT8 else x


def combined(
    name: str,
    a: Tensor,
    b: Tensor | float,
    dtype: DataType | None = None,
    memory_config: MemoryConfig | None = None,
    activations: Fused = (),
    before: tuple[Fused, Fused] = ((), ()),
    is_fast: bool = False,
) -> Tensor:
    require_modelled(isinstance(a, Tensor), f"{name} with a scalar first")
    if name in COMPARISONS:
        a, b = _widened(a), _widened(b) if isinstance(b, Tensor) else b
    dtype = dtype or (FP32 if name == "divide" and a.dtype.is_integer else a.dtype)
    if isinstance(b, Tensor):
        if memory_config is None and b.is_sharded() and not a.is_sharded():
            memory_config = b.memory_config()
        if a.layout is not b.layout or a.is_sharded() or b.is_sharded():
            a, b = to_layout(a, Layout.TILE), to_layout(b, Layout.TILE)
        shape, (a_data, b_data) = broadcast(a, b)
        b_dtype = b.dtype
    else:
        shape, a_data, b_dtype = a.shape, a.data, BF16 if a.dtype.is_block else a.dtype
        b_data = whole_scalar(b, b_dtype) if b_dtype.is_integer else np.array(as_stored(b, b_dtype), np.float32)
    left, right = Operand(a_data, a.dtype, _chain(before[0])), Operand(b_data, b_dtype, _chain(before[1]))
    arithmetic = a.platform.arithmetic
    if a.dtype.is_integer or b_dtype.is_integer:
        data = of_integers(name, left, right, _chain(activations), dtype, arithmetic, shape)
    else:
        data = of_floats(name, left, right, _chain(activations), dtype, arithmetic, is_fast)
    return a.like(data, shape, dtype, memory_config=memory_config)


def _needs_scalar_kernel(name: str, dtype: DataType, scalar: float) -> bool:
    """The larger of a tensor and a scalar that its format holds is the same by either kernel."""
    if name in ("maximum", "minimum"):
        return dtype is not FP32 and as_stored(scalar, dtype) != scalar
    return name == "remainder"


def _with_scalar_kernel(
    name: str, a: Tensor, scalar: float, memory_config: MemoryConfig | None, fused: Sequence[Fused]
) -> Tensor:
    """Some ops have a kernel of their own for a scalar, which is not rounded to the tensor's format."""
    require_modelled(not any(fused), f"{name} with a scalar and fused activations")
    return activated(a, "scalar_remainder" if name == "remainder" else name, (scalar,), memory_config)


_RARE = f"with activations other than a last ReLU, rarer formats or fast_and_approximate_mode, {ELSEWHERE}"
_FAST = {"fast_and_approximate_mode": True}
_BARE: Facts = {"output": "output_tensor", "inexact": ELSEWHERE}
_PLACED: Facts = {**_BARE, "placement": CORES, "unmodelled": {"sub_device_id": None}}
_COMMON: Facts = {**_PLACED, "inexact": _RARE}
_ADDING: Facts = {**_COMMON, "only_on": {">=0.81.1": _FAST}}
_SCALAR_IS_INPUT_B = {"input_b": "input_tensor_b"}
_IN_PLACE: Facts = {"output": "input_tensor_a", "other_names": {"input_a": "input_tensor_a", **_SCALAR_IS_INPUT_B}}


def _enter(name: str, facts: Facts, *aliases: str) -> None:
    @op(name, **facts | Facts(aliases=aliases))
    def run(
        input_tensor_a: Tensor,
        input_tensor_b: Tensor | float,
        *,
        dtype: DataType | None = None,
        memory_config: MemoryConfig | None = None,
        activations: Fused = (),
        input_tensor_a_activations: Fused = (),
        input_tensor_b_activations: Fused = (),
    ) -> Tensor:
        a, b, before = input_tensor_a, input_tensor_b, (input_tensor_a_activations, input_tensor_b_activations)
        require_modelled(isinstance(a, Tensor), f"{name} with a scalar first")
        if not isinstance(b, Tensor) and _needs_scalar_kernel(name, a.dtype, b):
            require_modelled(dtype in (None, a.dtype), f"{name} with a scalar into another format")
            return _with_scalar_kernel(name, a, b, memory_config, (activations, *before))
        return combined(name, a, b, dtype, memory_config, activations, before)


def _enter_bitwise(name: str) -> None:
    @op(name, **_PLACED | Facts(other_names=_SCALAR_IS_INPUT_B))
    def run(
        input_tensor_a: Tensor,
        input_tensor_b: Tensor | int,
        *,
        memory_config: MemoryConfig | None = None,
        activations: Fused = (),
        input_tensor_a_activations: Fused = (),
        input_tensor_b_activations: Fused = (),
    ) -> Tensor:
        before = input_tensor_a_activations, input_tensor_b_activations
        return combined(name, input_tensor_a, input_tensor_b, None, memory_config, activations, before)


def _enter_in_place(name: str, facts: Facts, *aliases: str) -> None:
    @op(f"{name}_", **facts | _IN_PLACE | Facts(aliases=aliases))
    def run(
        input_tensor_a: Tensor,
        input_tensor_b: Tensor | float,
        *,
        activations: Fused = (),
        input_tensor_a_activations: Fused = (),
        input_tensor_b_activations: Fused = (),
    ) -> Tensor:
        before = input_tensor_a_activations, input_tensor_b_activations
        return combined(name, input_tensor_a, input_tensor_b, activations=activations, before=before)


def _enter_scaling_in_place(name: str, alias: str) -> None:
    @op(f"{name}_", **_COMMON | _IN_PLACE | Facts(aliases=(alias,)))
    def run(
        input_tensor_a: Tensor,
        input_tensor_b: Tensor | float,
        *,
        activations: Fused = (),
        input_tensor_a_activations: Fused = (),
        input_tensor_b_activations: Fused = (),
        fast_and_approximate_mode: bool = False,
    ) -> Tensor:
        a, b, before = input_tensor_a, input_tensor_b, (input_tensor_a_activations, input_tensor_b_activations)
        return combined(name, a, b, None, None, activations, before, fast_and_approximate_mode)


_enter("add", _ADDING)
_enter("subtract", _ADDING, "sub")
_enter_in_place("add", _ADDING)
_enter_in_place("subtract", _ADDING, "sub_")
_enter_scaling_in_place("multiply", "mul_")
_enter_scaling_in_place("divide", "div_")
_enter("rsub", {**_BARE, "other_names": _SCALAR_IS_INPUT_B, "only_on": {">=0.81.1": _FAST}})
_enter_in_place("rsub", {**_PLACED, "only_on": {">=0.81.1": _FAST}})
_enter("bias_gelu", {**_PLACED, "only_on": {">=0.81.1": {"fast_and_approximate_mode": False}}})
_enter_in_place("bias_gelu", _PLACED)
for _name in ("maximum", "minimum"):
    _enter(_name, {**_BARE, "other_names": _SCALAR_IS_INPUT_B, "inexact": _RARE})
for _name in COMPARISONS:
    _enter(_name, _COMMON)
    _enter_in_place(_name, _COMMON)
for _name in ("logical_and", "logical_or", "logical_xor", "squared_difference", "logaddexp", "logaddexp2", "ldexp"):
    _enter(_name, _PLACED)
    _enter_in_place(_name, _PLACED)
for _name in ("remainder", "logical_right_shift", "xlogy"):
    _enter(_name, _PLACED)
for _name in ("gcd", "lcm"):
    _enter(_name, _BARE)
for _name in ("and", "or", "xor", "left_shift", "right_shift"):
    _enter_bitwise(f"bitwise_{_name}")
_enter_bitwise("logical_left_shift")


@op(**_COMMON | Facts(aliases=("mul",)))
def multiply(
    input_tensor_a: Tensor,
    input_tensor_b: Tensor | float,
    *,
    fast_and_approximate_mode: bool = False,
    dtype: DataType | None = None,
    memory_config: MemoryConfig | None = None,
    activations: Fused = (),
    input_tensor_a_activations: Fused = (),
    input_tensor_b_activations: Fused = (),
) -> Tensor:
    a, b, before = input_tensor_a, input_tensor_b, (input_tensor_a_activations, input_tensor_b_activations)
    return combined("multiply", a, b, dtype, memory_config, activations, before, fast_and_approximate_mode)


@op(**_COMMON | Facts(aliases=("div",), other_names={"value": "input_tensor_b"}))
def divide(
    input_tensor_a: Tensor,
    input_tensor_b: Tensor | float,
    *,
    fast_and_approximate_mode: bool = False,
    rounding_mode: str | None = None,
    dtype: DataType | None = None,
    memory_config: MemoryConfig | None = None,
    activations: Fused = (),
    input_tensor_a_activations: Fused = (),
    input_tensor_b_activations: Fused = (),
) -> Tensor:
    a, b, before = input_tensor_a, input_tensor_b, (input_tensor_a_activations, input_tensor_b_activations)
    if (choices := ttnn_choices()) and choices.results:  # some releases ignore the dtype
        dtype = choices.results[0].dtype
    if rounding_mode is None:
        return combined("divide", a, b, dtype, memory_config, activations, before, fast_and_approximate_mode)
    require(rounding_mode in _ROUNDINGS, "rounding_mode must be None, 'trunc' or 'floor'")
    require_modelled(not any((activations, *before)), "a rounding_mode with fused activations")
    if a.dtype.is_integer:
        return combined(f"{rounding_mode}_divide", a, b, dtype, memory_config)
    is_fast = fast_and_approximate_mode and a.dtype is not BF16
    return activated(combined("divide", a, b, dtype, memory_config, is_fast=is_fast), rounding_mode)


@op(placement=CORES, unmodelled={"sub_device_id": None}, other_names={"scalar": "input_tensor_b"}, inexact=ELSEWHERE)
def fmod(
    input_tensor_a: Tensor, input_tensor_b: Tensor | float, *, memory_config: MemoryConfig | None = None
) -> Tensor:
    if isinstance(input_tensor_b, Tensor):
        return combined("fmod", input_tensor_a, input_tensor_b, memory_config=memory_config)
    return activated(input_tensor_a, "scalar_fmod", (input_tensor_b,), memory_config)


@op(inexact=ELSEWHERE)
def atan2(input_tensor_a: Tensor, input_tensor_b: Tensor, *, memory_config: MemoryConfig | None = None) -> Tensor:
    return combined("atan2", input_tensor_a, input_tensor_b, memory_config=memory_config)


@op(inexact=ELSEWHERE)
def hypot(input_tensor_a: Tensor, input_tensor_b: Tensor, *, memory_config: MemoryConfig | None = None) -> Tensor:
    return combined("hypot", input_tensor_a, input_tensor_b, memory_config=memory_config)


@op("pow", **_BARE)
def power(
    input_tensor: Tensor | float,
    exponent: Tensor | float,
    *,
    dtype: DataType | None = None,
    memory_config: MemoryConfig | None = None,
    activations: Fused = (),
    input_tensor_a_activations: Fused = (),
    input_tensor_b_activations: Fused = (),
) -> Tensor:
    base, before = input_tensor, (input_tensor_a_activations, input_tensor_b_activations)
    if not isinstance(base, Tensor):
        require(isinstance(exponent, Tensor), "needs a tensor")
        assert isinstance(exponent, Tensor)
        base = activated(exponent, "fill", (base,))
    require_modelled(dtype in (None, base.dtype), "pow into another format")
    if isinstance(exponent, Tensor):
        return combined("binary_power", base, exponent, None, memory_config, activations, before)
    name = "small_power" if exponent in range(4) else "power"
    return _with_scalar_kernel(name, base, exponent, memory_config, (activations, *before))
