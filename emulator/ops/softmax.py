"""softmax. Between its steps a kernel keeps values in memory, and reads them back cut to TF32."""

import numpy as np

from ttport.emulator.chip import formats, fpu, functions, matrix
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import FP32, TILE, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.mode import ComputeMode, multiplied
from ttport.emulator.configs import (
    Layout,
    MathFidelity,
    SoftmaxDefaultProgramConfig,
    WormholeComputeKernelConfig,
    math_of,
)
from ttport.emulator.guards import axis_of, require, warn_inexact, warn_unless_exact
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.ops.binary import combined
from ttport.emulator.ops.movement import moved, to_layout, transpose
from ttport.emulator.ops.norms import rows_of
from ttport.emulator.table import Options, op
from ttport.emulator.tensor import Tensor

# Past this width a row no longer fits a core's memory, and ttnn changes to a kernel that sums in another order.
_WIDEST_SOFTMAX = 2112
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
    rows, width = rows_of(x), x.shape[-1]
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
