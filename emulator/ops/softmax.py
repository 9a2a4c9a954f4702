"""softmax. Between its steps a kernel keeps values in memory, and reads them back cut to TF32."""

from dataclasses import replace

import numpy as np

from ttport.emulator.chip import formats, fpu, functions, matrix
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import FP32, TILE, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.mode import ComputeMode, added, cut_to_bf16, multiplied
from ttport.emulator.configs import (
    Layout,
    SoftmaxDefaultProgramConfig,
    WormholeComputeKernelConfig,
    math_of,
)
from ttport.emulator.guards import (
    axis_of,
    require,
    require_modelled,
    warn_inexact,
    warn_unless_exact,
    warn_unless_recorded,
)
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.ops.binary import combined
from ttport.emulator.ops.creation import full_like
from ttport.emulator.ops.movement import to_layout
from ttport.emulator.ops.norms import centred, rows_of
from ttport.emulator.table import Options, op
from ttport.emulator.tensor import Tensor, with_padding

# Past this width a row no longer fits a core's memory, and ttnn changes to a kernel that sums in another order.
_WIDEST_SOFTMAX = 2112
_WIDEST_IN_BF16 = 9000  # without a mask
_NEVER_FITS, _PASS = 11_264, 80 * TILE  # values in a row, and in each pass of the other kernel
_LONGEST_GENERAL = 480  # the same, for the kernels of other dimensions
_OTHER_KERNELS = "over long rows; and, except on Blackhole with 0.76.0, along other dimensions, of rank 5, or sharded"
_MASKED = "where softmax is, and with a mask: off the tile grid, or except on Blackhole with 0.76.0"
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


def _mode(x: Tensor, config: WormholeComputeKernelConfig | None) -> ComputeMode:
    accurate = x.platform.kernels.accurate_softmax
    fp32, approximate = accurate or x.dtype is FP32, not (accurate and x.dtype is FP32)
    phases = 3 if fp32 and x.platform.wormhole else 4
    math = math_of(config, ComputeMode(x.platform.arithmetic, phases, fp32, approximate))
    require(math.fp32 or x.dtype is not FP32, "float32 input needs fp32_dest_acc_en")
    return math


def _along_rows(x: Tensor, rows: np.ndarray, config: WormholeComputeKernelConfig | None, stable: bool) -> np.ndarray:
    """The kernel for attention. ``rows`` are the input's, after any scale and mask."""
    width, math = x.shape[-1], _mode(x, config)
    if width > _WIDEST_SOFTMAX:
        warn_unless_exact(width <= _WIDEST_IN_BF16 and not math.fp32, "softmax of rows that may not fit in L1")
        warn_unless_recorded(x.platform, f"softmax over more than {_WIDEST_SOFTMAX} values")
    if x.is_sharded():
        warn_unless_exact(not width % TILE, "softmax of shards with tile padding")
        warn_unless_recorded(x.platform, "softmax of shards")
    if width % TILE:
        rows = rows.copy()
        rows[:, width:] = -np.inf
    largest = [rows.max(-1, keepdims=True)] if stable else []
    kept_as = DataType.BFLOAT16 if config is None and x.dtype is not FP32 else math.scratch
    weights = apply(_exponentials, rows, *largest, math=math, dtype=kept_as)
    step = _PASS if width > _NEVER_FITS else weights.shape[-1]
    passes = [np.ascontiguousarray(part) for part in np.split(weights, range(step, weights.shape[-1], step), -1)]
    totals, *later = (matrix.row_sums(part, part.shape[-1], 1.0, math.phases, math.accumulator) for part in passes)
    for sums in later:
        totals = apply(added, sums, totals, math=math, dtype=math.scratch)
    return apply(multiplied, weights, apply(_inverted, totals, math=math), out=weights, math=math, dtype=x.dtype)


def _along_any(x: Tensor, axis: int, math: ComputeMode) -> np.ndarray:
    """The general kernels. They always subtract the maximum, and never approximate the exponential."""
    rank, length = x.shape.rank, x.shape[axis]
    is_usual = not x.dtype.is_block and (axis < rank - 2 or length <= _LONGEST_GENERAL)
    warn_unless_exact(is_usual, f"this softmax of a block format, or over more than {_LONGEST_GENERAL} values")
    warn_unless_recorded(x.platform, "softmax along another dimension than the last, or of rank 5,")
    data = with_padding(x.values, Layout.TILE)
    largest = data.max(axis, keepdims=True)  # their mask makes the padding zero, so that counts
    lowered = apply(centred, data, np.where(np.isneginf(largest), np.float32(0), largest), math=math)
    weights = apply(_exponentials, lowered, math=replace(math, approximate=False), dtype=math.scratch)
    np.moveaxis(weights, axis, 0)[length:] = 0
    if axis == rank - 1:
        totals = matrix.row_sums(weights, length, 1.0, math.phases, math.accumulator)
    elif axis == rank - 2:
        totals = matrix.column_sums(weights.reshape(-1, *data.shape[-2:]), 1.0, math.phases, math.accumulator)
    else:
        totals, *others = np.split(weights, length, axis)
        for tiles in others:
            totals = apply(added, totals, tiles, math=math, dtype=math.scratch)
        totals = apply(formats.unpack, totals)
    inverse = apply(_inverted, totals.reshape(largest.shape), math=math)
    return apply(multiplied, weights, inverse, math=math, dtype=x.dtype)


@op(inexact=_OTHER_KERNELS)
def softmax(
    input_tensor: Tensor,
    dim: int = -1,
    *,
    memory_config: MemoryConfig | None = None,
    compute_kernel_config: WormholeComputeKernelConfig | None = None,
    numeric_stable: bool = True,
) -> Tensor:
    x = input_tensor
    if not x.shape.rank or not x.logical_volume():
        return full_like(x, 1, memory_config=memory_config)
    x, axis = to_layout(x, Layout.TILE), axis_of(dim, x.shape.rank)
    rows = rows_of(x)
    if axis == x.shape.rank - 1 and x.shape.rank <= 4:
        data = _along_rows(x, rows, compute_kernel_config, numeric_stable)
    else:
        data = _along_any(x, axis, _mode(x, compute_kernel_config))
    return x.like(data, memory_config=memory_config)


def _mask_for(x: Tensor, mask: Tensor, is_causal: bool) -> np.ndarray:
    """As padded rows. Unless it is causal, the mask is one row for each batch entry."""
    values = mask.values
    if not is_causal:
        row = values[..., :1, :] if mask.is_tiled else values
        values = row.reshape(len(row), 1, 1, -1)
    shape = (1, 1, 1, *x.shape)[-max(4, x.shape.rank) :]
    sizes = zip(values.shape[::-1], shape[::-1], strict=False)
    require_modelled(all(ours in (1, theirs) for ours, theirs in sizes), f"a mask of {mask.shape} on {x.shape}")
    return with_padding(np.broadcast_to(values, shape), Layout.TILE).reshape(-1, x.padded_shape[-1])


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
    require(mask is not None or scale is None, "a scale needs a mask")
    x = to_layout(input_tensor, Layout.TILE)
    rows, math = rows_of(x), _mode(x, compute_kernel_config)
    if mask is not None:
        warn_unless_exact(x.shape[-1] <= _WIDEST_SOFTMAX, "softmax of long rows with a mask")
        warn_unless_exact(not x.shape[-1] % TILE, "softmax with a mask and tile padding, which the device may count")
        warn_unless_recorded(x.platform, "softmax with a mask")
        factor = apply(cut_to_bf16, 1.0 if scale is None else float(scale))
        rows = apply(multiplied, rows, factor, math=math, dtype=math.scratch)
        rows = apply(added, rows, _mask_for(x, mask, is_causal_mask), math=math, dtype=math.scratch)
    return x.like(_along_rows(x, rows, compute_kernel_config, numeric_stable), memory_config=memory_config)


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


@op(output="input_tensor", placement=_PROGRAM, inexact=_MASKED)
def scale_causal_mask_hw_dims_softmax_in_place(
    input_tensor: Tensor,
    scale: float | None = None,
    mask: Tensor | None = None,
    *,
    compute_kernel_config: WormholeComputeKernelConfig | None = None,
    numeric_stable: bool = False,
) -> Tensor:
    warn_inexact("scale_causal_mask_hw_dims_softmax_in_place, which has no recording")
    config = compute_kernel_config
    return scale_mask_softmax(
        input_tensor, scale, mask, is_causal_mask=True, compute_kernel_config=config, numeric_stable=numeric_stable
    )


@op("transformer.attention_softmax", placement=_PROGRAM, inexact=_MASKED)
def attention_softmax(
    tensor: Tensor,
    *,
    head_size: int | None = None,
    attention_mask: Tensor | None = None,
    causal_mask: bool | None = False,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    scale = float(np.float32(1 / np.sqrt(head_size or 1)))
    if attention_mask is None:
        return softmax(combined("multiply", tensor, scale), memory_config=memory_config)
    is_causal = bool(causal_mask)
    return scale_mask_softmax(tensor, scale, attention_mask, memory_config=memory_config, is_causal_mask=is_causal)


@op("transformer.attention_softmax_", output="tensor", placement={**_PROGRAM, "memory_config": None}, inexact=_MASKED)
def attention_softmax_(
    tensor: Tensor,
    *,
    head_size: int | None = None,
    attention_mask: Tensor | None = None,
    causal_mask: bool | None = False,
) -> Tensor:
    require(attention_mask is not None, "needs an attention_mask")
    return attention_softmax(tensor, head_size=head_size, attention_mask=attention_mask, causal_mask=causal_mask)
