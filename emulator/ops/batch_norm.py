"""batch_norm, over the second dimension of NCHW."""

import numpy as np

from ttport.emulator.chip import formats, functions
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FP32, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.mode import ComputeMode, cut_to_bf16
from ttport.emulator.chip.sfpu import VectorUnit
from ttport.emulator.configs import WormholeComputeKernelConfig, math_of
from ttport.emulator.guards import require, warn_inexact, warn_unless_exact, warn_unless_recorded
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.ops.casts import typecast
from ttport.emulator.ops.sums import vector_add, vector_multiply
from ttport.emulator.ops.transfer import converted
from ttport.emulator.table import op
from ttport.emulator.tensor import Tensor

_BESIDE_CHANNELS = (0, 2, 3)


def _inverse_deviation(variance: Lanes, epsilon: Lanes, unit: VectorUnit, approximate: bool) -> Lanes:
    return unit.store(functions.rsqrt(unit, unit.add(variance, epsilon), approximate))


def _statistics(x: Tensor) -> list[np.ndarray]:
    warn_inexact("batch_norm in training")
    values = x.values.astype(np.float64)
    moments = values.mean(_BESIDE_CHANNELS, keepdims=True), values.var(_BESIDE_CHANNELS, keepdims=True)
    return [converted(moment, x.dtype) for moment in moments]


@op(output="output", inexact="in training, without fp32_dest_acc_en, and except on Blackhole with 0.76.0")
def batch_norm(
    input: Tensor,
    *,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    training: bool = False,
    eps: float = 1e-5,
    momentum: float = 0.1,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    memory_config: MemoryConfig | None = None,
    compute_kernel_config: WormholeComputeKernelConfig | None = None,
) -> Tensor:
    """In training it updates the running statistics in place."""
    x, parameters = input, [p for p in (running_mean, running_var, weight, bias) if p is not None]
    for tensor in (x, *parameters):
        require(tensor.device() and tensor.is_tiled and tensor.shape.rank == 4, "needs tiled NCHW on the device")
        require(tensor.dtype in (BF16, FP32), "needs bfloat16 or float32")
    require(all(p.shape == (1, x.shape[1], 1, 1) for p in parameters), "each parameter must be [1, channels, 1, 1]")
    if not x.logical_volume():
        return x.like(x.data, memory_config=memory_config)
    if training:
        mean, variance = _statistics(x)
    else:
        require(running_mean is not None and running_var is not None, "needs running_mean and running_var")
        assert running_mean is not None and running_var is not None
        mean, variance = running_mean.values, running_var.values

    math = math_of(compute_kernel_config, ComputeMode(x.platform.arithmetic, 4, True))
    warn_unless_exact(math.fp32, "batch_norm without fp32_dest_acc_en")
    warn_unless_recorded(x.platform, "batch_norm")
    unit = VectorUnit(math.arithmetic, fp32=True)
    kept_as: DataType = FP32 if any(tensor.dtype is FP32 for tensor in (x, *parameters)) else BF16
    epsilon = float(eps) if kept_as is FP32 else apply(cut_to_bf16, float(eps))
    scale = apply(_inverse_deviation, variance, epsilon, unit=unit, approximate=math.approximate)

    steps = [(vector_multiply, apply(formats.pack, scale, dtype=kept_as))]
    steps += [(step, p.values) for step, p in ((vector_multiply, weight), (vector_add, bias)) if p is not None]
    data = apply(vector_add, x.data, -mean, unit=unit)
    for step, operand in steps:
        data = apply(formats.pack, apply(step, data, operand, unit=unit), dtype=kept_as)
        if not math.fp32 and kept_as is FP32:
            data = apply(cut_to_bf16, data)
    # The running statistics change last, as they may be the weight and the bias too.
    for running, fresh in ((running_mean, mean), (running_var, variance)):
        if training and running is not None:
            running.overwrite(converted((1 - momentum) * running.values + momentum * fresh, running.dtype))
    return typecast(x.like(data, dtype=kept_as), x.dtype, memory_config=memory_config)
