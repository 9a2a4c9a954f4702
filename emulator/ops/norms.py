"""softmax and layer_norm. Between its steps a kernel keeps values in memory, and reads them back cut to TF32."""

import numpy as np

from ttport.emulator.chip import formats, fpu, functions, matrix
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import FP32, TILE, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.mode import ComputeMode, added, multiplied
from ttport.emulator.configs import (
    LayerNormDefaultProgramConfig,
    Layout,
    MathFidelity,
    SoftmaxDefaultProgramConfig,
    WormholeComputeKernelConfig,
    math_of,
)
from ttport.emulator.device import Device
from ttport.emulator.guards import axis_of, require, require_modelled, warn_inexact, warn_unless_exact
from ttport.emulator.memory import HEIGHT, CoreRangeSet, MemoryConfig
from ttport.emulator.ops.binary import combined
from ttport.emulator.ops.movement import moved, to_layout, transpose
from ttport.emulator.ops.transfer import from_torch
from ttport.emulator.table import Options, op
from ttport.emulator.tensor import Tensor

# Past these widths a row no longer fits a core's memory, and ttnn changes to kernels that sum in another order.
_WIDEST_SOFTMAX, _WIDEST_LAYER_NORM = 2112, 1024
_MASKED = "with a mask, and where softmax is"
_PROGRAM: Options = {"program_config": SoftmaxDefaultProgramConfig()}  # a sharded one comes with a sharded tensor


def _inverted(total: Lanes, math: ComputeMode) -> Lanes:
    unit = math.vector_unit
    if math.arithmetic.kernels.hardware_reciprocal:
        inverse = functions.reciprocal(unit, total, math.approximate and not math.fp32)
    else:
        inverse = functions.portable_reciprocal(unit, total, math.approximate)
    return formats.pack(unit.store(inverse), math.scratch)


def _exponentials(x: Lanes, *largest: Lanes, math: ComputeMode, dtype: DataType) -> Lanes:
    unit = math.vector_unit
    held = fpu.subtract(x, largest[0], math.accumulator) if largest else formats.unpack(x)
    exp = functions.fast_exp if math.approximate else functions.exp
    return formats.pack(unit.store(exp(unit, held)), dtype)


def _rows(x: Tensor) -> np.ndarray:
    require(x.device(), "the tensor must be on the device")
    require(x.is_tiled, "needs TILE_LAYOUT")
    require(not x.dtype.is_integer and x.dtype is not DataType.BFLOAT4_B, f"does not take {x.dtype}")
    return x.data.reshape(-1, x.padded_shape[-1])


@op(inexact="over 2,112 values, along another dimension than the last, of rank 5, or sharded")
def softmax(
    input_tensor: Tensor,
    dim: int = -1,
    *,
    memory_config: MemoryConfig | None = None,
    compute_kernel_config: WormholeComputeKernelConfig | None = None,
    numeric_stable: bool = True,
) -> Tensor:
    x, axis = to_layout(input_tensor, Layout.TILE), axis_of(dim, input_tensor.shape.rank)
    if axis != x.shape.rank - 1:
        warn_inexact("softmax along another dimension than the last")
        config = compute_kernel_config or WormholeComputeKernelConfig(
            math_fidelity=MathFidelity.HiFi4, math_approx_mode=False, fp32_dest_acc_en=True
        )
        along_rows = softmax(transpose(x, axis, -1), compute_kernel_config=config, numeric_stable=numeric_stable)
        return transpose(along_rows, axis, -1, memory_config=memory_config or x.memory_config())
    rows, width = _rows(x), x.shape[-1]
    usual = width <= _WIDEST_SOFTMAX and x.shape.rank <= 4 and not x.is_sharded()
    warn_unless_exact(usual, f"softmax over more than {_WIDEST_SOFTMAX} values, of rank 5, or of a sharded tensor")
    accurate = x.platform.kernels.accurate_softmax
    fp32, approximate = accurate or x.dtype is FP32, not (accurate and x.dtype is FP32)
    math = math_of(
        compute_kernel_config,
        ComputeMode(x.platform.arithmetic, 3 if fp32 and x.platform.wormhole else 4, fp32, approximate),
    )
    require(math.fp32 or x.dtype is not FP32, "float32 input needs fp32_dest_acc_en")
    if width % TILE:
        rows = rows.copy()
        rows[:, width:] = -np.inf
    largest = [rows.max(-1, keepdims=True)] if numeric_stable else []
    kept_as = DataType.BFLOAT16 if compute_kernel_config is None and x.dtype is not FP32 else math.scratch
    weights = apply(_exponentials, rows, *largest, math=math, dtype=kept_as)
    totals = matrix.row_sums(weights, weights.shape[-1], 1.0, math.phases, math.accumulator)
    data = apply(multiplied, weights, apply(_inverted, totals, math=math), out=weights, math=math, dtype=x.dtype)
    return x.like(data, memory_config=memory_config)


@op(inexact=_MASKED)
def scale_mask_softmax(
    input_tensor: Tensor,
    scale: float | None = None,
    mask: Tensor | None = None,
    *,
    memory_config: MemoryConfig | None = None,
    is_causal_mask: bool = False,
    compute_kernel_config: WormholeComputeKernelConfig | None = None,
    numeric_stable: bool = True,
) -> Tensor:
    """Unless it is causal, the mask is one row for each batch entry."""
    x = input_tensor
    require(mask is not None or scale is None, "a scale needs a mask")
    if mask is not None:
        warn_inexact("softmax with a scale and a mask")
        if not is_causal_mask:
            row = mask.values[..., :1, :] if mask.is_tiled else mask.values
            mask = moved(mask, row.reshape(len(row), 1, 1, -1), layout=Layout.TILE)
        x = combined("add", combined("multiply", x, scale or 1.0), mask)
        x.overwrite(x.values)  # the mask's padding does not count
    return softmax(
        x, memory_config=memory_config, compute_kernel_config=compute_kernel_config, numeric_stable=numeric_stable
    )


@op(output="input_tensor", placement=_PROGRAM, inexact=_MASKED)
def scale_mask_softmax_in_place(
    input_tensor: Tensor,
    scale: float | None = None,
    mask: Tensor | None = None,
    *,
    is_causal_mask: bool = False,
    compute_kernel_config: WormholeComputeKernelConfig | None = None,
    numeric_stable: bool = False,
) -> Tensor:
    return scale_mask_softmax(
        input_tensor,
        scale,
        mask,
        is_causal_mask=is_causal_mask,
        compute_kernel_config=compute_kernel_config,
        numeric_stable=numeric_stable,
    )


@op(output="input_tensor", placement=_PROGRAM, inexact="where softmax is")
def softmax_in_place(
    input_tensor: Tensor,
    dim: int = -1,
    *,
    compute_kernel_config: WormholeComputeKernelConfig | None = None,
    numeric_stable: bool = True,
) -> Tensor:
    return softmax(input_tensor, dim, compute_kernel_config=compute_kernel_config, numeric_stable=numeric_stable)


def create_layer_norm_reciprocals(device: Device, core_range_set: CoreRangeSet, width: int) -> Tensor:
    return from_torch(np.tile(1 / np.arange(1, width + 1), (core_range_set.num_cores(), 1)), FP32, device=device)


def _mean(total: Lanes, reciprocal_width: Lanes, math: ComputeMode) -> Lanes:
    unit = math.vector_unit
    return formats.pack(unit.store(unit.multiply(total, reciprocal_width)), math.scratch)


def _centred(x: Lanes, mean: Lanes, math: ComputeMode) -> Lanes:
    return formats.pack(fpu.subtract(x, mean, math.accumulator), math.scratch)


def _inverse_deviation(variance: Lanes, epsilon: Lanes, math: ComputeMode) -> Lanes:
    unit = math.vector_unit
    shifted = fpu.add(variance, epsilon & formats.BF16_BITS, math.accumulator)
    return formats.pack(unit.store(functions.rsqrt(unit, shifted, math.approximate)), math.scratch)


@op(inexact="over 1,024 values, sharded, or by Welford's method")
def layer_norm(
    input_tensor: Tensor,
    *,
    epsilon: float = 1e-12,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    residual_input_tensor: Tensor | None = None,
    memory_config: MemoryConfig | None = None,
    compute_kernel_config: WormholeComputeKernelConfig | None = None,
    program_config: LayerNormDefaultProgramConfig | None = None,
    recip_tensor: Tensor | None = None,
) -> Tensor:
    require_modelled(input_tensor.is_tiled, "layer_norm of a row-major tensor")
    require(input_tensor.memory_config().memory_layout is not HEIGHT, "does not take height shards")
    x, rows, width = input_tensor, _rows(input_tensor), input_tensor.shape[-1]
    usual = (
        width <= _WIDEST_LAYER_NORM and not x.is_sharded() and program_config in (None, LayerNormDefaultProgramConfig())
    )
    warn_unless_exact(
        usual, f"layer_norm over more than {_WIDEST_LAYER_NORM} values, of a sharded tensor, or by Welford's method"
    )
    math = math_of(compute_kernel_config, ComputeMode(x.platform.arithmetic, 4, True))
    if residual_input_tensor is not None:
        require(residual_input_tensor.shape == x.shape, "the residual must have the input's shape")
        rows = apply(added, rows, _rows(residual_input_tensor), math=math, dtype=math.scratch)

    def mean(values: np.ndarray) -> np.ndarray:
        totals = matrix.row_sums(values, width, 1.0, math.phases, math.accumulator)
        return apply(_mean, totals, 1 / width, math=math)

    data = apply(_centred, rows, mean(rows), math=math)
    variance = mean(apply(multiplied, data, data, math=math, dtype=math.scratch))
    steps = [(multiplied, apply(_inverse_deviation, variance, float(epsilon), math=math))]
    steps += [(step, _row_of(p, x)) for step, p in ((multiplied, weight), (added, bias)) if p is not None]
    for index, (step, operand) in enumerate(steps, 1):
        apply(step, data, operand, out=data, math=math, dtype=x.dtype if index == len(steps) else math.scratch)
    return x.like(data, memory_config=memory_config)


def _row_of(parameter: Tensor, x: Tensor) -> np.ndarray:
    """A weight or bias: one tiled row, or row-major in pieces of 32."""
    width = x.padded_shape[-1]
    require(parameter.device(), "the weight and bias must be on the device")
    if parameter.is_tiled:
        require(
            parameter.padded_shape[-2:] == (TILE, width) and parameter.shape[-1] >= x.shape[-1],
            f"{parameter.shape} does not fit {x.shape}",
        )
    else:
        require(
            parameter.shape[-1] == TILE and parameter.volume() == width, f"{parameter.shape} does not fit {x.shape}"
        )
    return parameter.data.reshape(-1, width)[:1]
