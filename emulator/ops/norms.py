"""layer_norm and rms_norm. Between its steps a kernel keeps values in memory, and reads them back cut to TF32."""

import numpy as np

from ttport.emulator.chip import formats, fpu, functions, matrix
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import FP32, TILE, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.mode import ComputeMode, added, multiplied
from ttport.emulator.configs import (
    LayerNormDefaultProgramConfig,
    WormholeComputeKernelConfig,
    math_of,
)
from ttport.emulator.device import Device
from ttport.emulator.guards import require, require_modelled, warn_unless_exact
from ttport.emulator.memory import HEIGHT, CoreRangeSet, MemoryConfig
from ttport.emulator.ops.transfer import from_torch
from ttport.emulator.table import op
from ttport.emulator.tensor import Tensor

# Past this width a row no longer fits a core's memory, and ttnn changes to kernels that sum in another order.
_WIDEST_LAYER_NORM = 1024


def rows_of(x: Tensor) -> np.ndarray:
    require(x.device(), "the tensor must be on the device")
    require(x.is_tiled, "needs TILE_LAYOUT")
    require(not x.dtype.is_integer and x.dtype is not DataType.BFLOAT4_B, f"does not take {x.dtype}")
    return x.data.reshape(-1, x.padded_shape[-1])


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
    x, rows, width = input_tensor, rows_of(input_tensor), input_tensor.shape[-1]
    usual = (
        width <= _WIDEST_LAYER_NORM and not x.is_sharded() and program_config in (None, LayerNormDefaultProgramConfig())
    )
    warn_unless_exact(
        usual, f"layer_norm over more than {_WIDEST_LAYER_NORM} values, of a sharded tensor, or by Welford's method"
    )
    math = math_of(compute_kernel_config, ComputeMode(x.platform.arithmetic, 4, True))
    if residual_input_tensor is not None:
        require(residual_input_tensor.shape == x.shape, "the residual must have the input's shape")
        rows = apply(added, rows, rows_of(residual_input_tensor), math=math, dtype=math.scratch)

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
